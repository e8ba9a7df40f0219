"""Real architectures. The three named ones are narrowed here, and whole in test_published.py."""

import collections

import numpy as np
import pytest
import torch
from torch import nn

from tests.graph.checks import (
    assert_edges_carry_the_derivative,
    node,
    ops,
    saved_for_backward,
    traced,
)
from tests.twins.zoo import ZOO, transformers


def check_resnet(model, size):
    x = torch.randn(1, 3, size, size)
    trace = traced(model, x)
    additions = ops(trace, "add")
    assert len(additions) == 16
    assert len(ops(trace, "conv2d")) == 53
    for each in additions:
        branch, skip = (node(trace, name) for name in each.inputs)
        assert branch.module == f"{each.module}.layer.2.normalization"
        if each.module.endswith(".layers.0"):
            assert skip.module == f"{each.module}.shortcut.normalization"
        else:
            first = next(n for n in ops(trace, "conv2d") if n.module.startswith(f"{each.module}."))
            assert skip.name == first.inputs[0]
        assert [e.source for e in trace.edges if e.target == each.name] == [branch.name, skip.name]
    element = model(x).logits[0, 1]
    assert_edges_carry_the_derivative(
        trace, "classifier", (0, 1), element, dict(model.named_parameters())
    )


def check_gpt(model):
    ids = torch.randint(50, (2, 9))
    trace = traced(model, ids, attention_mask=torch.ones_like(ids))
    assert node(trace, "input_ids").kind == "input"
    # The embedding is tied to the head.
    users = [e.target for e in trace.edges if e.source == "transformer.wte.weight"]
    assert users == ["transformer.wte:embedding", "lm_head:linear"]
    element = model(ids).logits[1, 4, 7]
    up = assert_edges_carry_the_derivative(
        trace, "lm_head", (1, 4, 7), element, dict(model.named_parameters())
    )
    assert not up.notes
    assert up["input_ids"].tolist() == [[False] * 9, [True] * 5 + [False] * 4]
    for name, lit in up.upstream.items():
        if lit.ndim == 3 and lit.shape[:2] == (2, 9):
            assert not lit[0].any(), name
            assert not lit[:, 5:].any(), name
    down = trace.influence("input_ids", (1, 4))["lm_head:linear"]
    assert down.all(-1).tolist() == down.any(-1).tolist() == [[False] * 9, [False] * 4 + [True] * 5]


def check_whisper(model):
    config = model.config
    sound, ids = torch.randn(1, 80, 2 * config.max_source_positions), torch.randint(50, (1, 5))
    trace = traced(model, sound, decoder_input_ids=ids)
    crossing = {
        node(trace, edge.target).module
        for edge in trace.edges
        if edge.source == "model.encoder.layer_norm:layer_norm"
    }
    layers = range(config.decoder_layers)
    assert crossing == {
        f"model.decoder.layers.{n}.encoder_attn.{p}_proj" for n in layers for p in "kv"
    }
    leaves = {name: each for name, each in model.named_parameters() if each.requires_grad}
    element = model(sound, decoder_input_ids=ids).logits[0, 2, 3]
    up = assert_edges_carry_the_derivative(trace, "proj_out", (0, 2, 3), element, leaves)
    assert up["decoder_input_ids"].tolist() == [[True] * 3 + [False] * 2]
    assert up["input_features"].all()


def test_resnet_50():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16, 32, 32])
    check_resnet(transformers.ResNetForImageClassification(config).eval(), 32)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_gpt_2(attention):
    config = transformers.GPT2Config(
        n_layer=3, n_embd=16, n_head=2, vocab_size=50, attn_implementation=attention
    )
    check_gpt(transformers.GPT2LMHeadModel(config).eval())


def test_whisper():
    sizes = {
        "d_model": 12,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
        "max_source_positions": 10,
    }
    check_whisper(
        transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).eval()
    )


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.slow
def test_every_architecture(name):
    model, batch, loss, _ = ZOO[name]()
    x, state = batch(), torch.get_rng_state()
    before = {key: each.clone() for key, each in model.state_dict().items()}
    trace = traced(lambda: loss(model, x))
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(before[key], each) for key, each in model.state_dict().items())
    assert all(each.grad is None for each in model.parameters())

    plain = loss(model, x)
    assert torch.equal(plain, trace.output)
    assert trace.memory.saved == pytest.approx(saved_for_backward(plain, model), rel=0.02)
    plain.backward()
    for key, each in model.named_parameters():
        if each.grad is not None:
            assert torch.equal(trace.tensor(key, "grad"), each.grad), key
    assert max(collections.Counter(each.name for each in trace.nodes).values()) == 1

    model.eval()
    trace = traced(lambda: loss(model, x))
    leaves = {key: each for key, each in model.named_parameters() if each.requires_grad}
    assert_edges_carry_the_derivative(trace, ops(trace)[-1], (), loss(model, x), leaves)


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_neox", "bloom", "mamba", "mixtral"])
@pytest.mark.parametrize("is_eager", [False, True])
def test_no_later_token_lights_up(name, is_eager):
    model, batch, *_ = ZOO[name]()
    if is_eager:
        model.set_attn_implementation("eager")
    trace = traced(model, batch())
    influence = trace.influence(ops(trace, "linear")[-1], (0, 3, 1))
    assert influence["input_ids"].tolist() == [[True] * 4 + [False] * 4, [False] * 8], (
        influence.notes
    )


def test_an_lstm():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.out = nn.LSTM(3, 4, 2, batch_first=True), nn.Linear(4, 2)

        def forward(self, x):
            steps, (_, cell) = self.lstm(x)
            return self.out(steps), cell.tanh()

    model, x = Tagger(), torch.randn(2, 6, 3, requires_grad=True)
    trace = traced(model, x)
    (lstm,) = ops(trace, "lstm")
    assert set(lstm.inputs) >= {"x", *(f"lstm.{name}" for name, _ in model.lstm.named_parameters())}
    leaving = [(e.tensor, e.target, e.dims) for e in trace.edges if e.source == lstm.name]
    assert leaving == [
        ("lstm:lstm", "out:linear", ("batch", "token", "feature")),
        ("lstm:lstm[2]", "tanh", ("layer", "batch", "feature")),
    ]
    leaves = dict(model.named_parameters(), x=x)
    could = assert_edges_carry_the_derivative(trace, "out", (1, 3, 0), model(x)[0][1, 3, 0], leaves)
    assert could["x"].any(-1).tolist() == [[False] * 6, [True] * 4 + [False] * 2]
    assert trace.influence("x", (1, 3, 0), by="gradient")["out:linear"][1, :, 0].nonzero()[
        0
    ].tolist() == [3, 4, 5]


def test_a_u_net_joins_each_level_to_its_own_skip():
    """The levels' shapes are all alike, so they could not have been guessed."""

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList(nn.Conv2d(2, 2, 3, padding=1) for _ in range(3))
            self.up = nn.ModuleList(nn.ConvTranspose2d(4, 2, 3, padding=1) for _ in range(3))

        def forward(self, x):
            skips = [x := layer(x) for layer in self.down]
            for layer in self.up:
                x = layer(torch.cat([x.relu(), skips.pop()], 1))
            return x

    model, x = UNet(), torch.randn(1, 2, 16, 16, requires_grad=True)
    trace = traced(model, x)
    assert [each.inputs[1] for each in ops(trace, "cat")] == [f"down.{n}:conv2d" for n in (2, 1, 0)]
    leaves = dict(model.named_parameters(), x=x)
    could = assert_edges_carry_the_derivative(
        trace, "up.2", (0, 0, 8, 8), model(x)[0, 0, 8, 8], leaves
    )
    assert np.flatnonzero(could["x"][0, 0, 8]).tolist() == list(range(2, 15))


@pytest.mark.parametrize("is_training", [True, False])
def test_torchs_own_transformer(is_training):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).train(is_training)
    x, mask = (
        torch.randn(2, 5, 8, requires_grad=True),
        nn.Transformer.generate_square_subsequent_mask(5),
    )
    trace = traced(model, x, mask)
    assert len(ops(trace, "scaled_dot_product_attention")) == 2
    leaves = dict(model.named_parameters(), src=x)
    could = assert_edges_carry_the_derivative(
        trace, "model", (1, 2, 0), model(x, mask)[1, 2, 0], leaves
    )
    assert could["src"].any(-1).tolist() == [[False] * 5, [True] * 3 + [False] * 2]
