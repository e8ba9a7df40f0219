"""A transformer's signals agree with eager attention and float64 NumPy, wherever they are read."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import actiscope
from benchmarks.diagnosis.parts import GPT, Experts, digits, mlp, text, train
from tests.twins.oracle import assert_same
from tests.twins.zoo import ZOO, transformers
from tests.wiring.models import Text, ids, padded


def heads(scope, tap, signal, **where):
    table = scope.history(tap, signal, **where)
    return np.array([table[name][-1] for name in table if name.startswith(("head_", "expert_"))])


def taps_with(scope, signal):
    found = []
    for tap in scope.taps:
        try:
            scope.history(tap, signal)
        except LookupError:
            continue
        found.append(tap)
    return found


def entropy_of(weights):
    return -(weights * np.log(np.where(weights > 0, weights, 1))).sum(-1)


def assert_attention(scope, tap, scores, is_real=None):
    """`scores` are batch × head × query × key, with -Inf for a masked key."""
    scores = scores.double().numpy().transpose(1, 0, 2, 3)
    is_seeing = np.isfinite(scores).any(-1) & (True if is_real is None else is_real.numpy())
    rows = [own[chosen] for own, chosen in zip(scores, is_seeing, strict=True)]
    weights = [np.exp(each - each.max(-1, keepdims=True)) for each in rows]
    entropies = [entropy_of(each / each.sum(-1, keepdims=True)).mean() for each in weights]
    logits = [each.max() for each in rows]
    np.testing.assert_allclose(heads(scope, tap, "attention_logit"), logits, 1e-4, 1e-5)
    np.testing.assert_allclose(heads(scope, tap, "attention_entropy"), entropies, 1e-4, 1e-5)
    assert scope.history(tap, "attention_logit")["value"][-1] == pytest.approx(
        max(logits), 1e-4, 1e-5
    )
    assert scope.history(tap, "attention_entropy")["value"][-1] == pytest.approx(
        min(entropies), 1e-4, 1e-5
    )


class Fused(nn.Module):
    def forward(self, q, k, **options):
        return functional.scaled_dot_product_attention(q, k, k, **options)


@settings(max_examples=40)
@given(
    size=st.integers(1, 9),
    key_heads=st.integers(1, 3),
    group=st.integers(1, 3),
    queries=st.sampled_from([1, 5, 32, 70]),
    keys=st.sampled_from([2, 5, 70]),
    mask=st.sampled_from(["none", "causal", "padding", "additive", "some queries see nothing"]),
    scale=st.sampled_from([None, 3.0]),
)
def test_fused_attention_equals_eager_on_the_same_queries(
    size, key_heads, group, queries, keys, mask, scale
):
    q, k = torch.randn(size, key_heads * group, queries, 4), torch.randn(size, key_heads, keys, 4)
    scores = q.double() @ k.double().repeat_interleave(group, 1).mT * (scale or 0.5)
    options, allowed = {"scale": scale, "enable_gqa": group > 1}, torch.ones(queries, keys) > 0
    if mask == "causal":
        options["is_causal"], allowed = True, allowed.tril()
    elif mask == "padding":
        options["attn_mask"] = allowed = torch.arange(keys) <= torch.randint(keys, (size, 1, 1, 1))
    elif mask == "additive":
        options["attn_mask"] = bias = torch.randn(key_heads * group, queries, keys)
        scores += bias
    elif mask != "none":
        options["attn_mask"] = allowed = allowed & (torch.arange(queries)[:, None] >= queries // 2)
    with actiscope.watch(model := Fused(), show=False) as scope:
        model(q, k, **options)
        # The manual's sample: up to 4 samples and 32 queries, evenly spaced back from the last.
        samples = torch.arange(size - 1, -1, -math.ceil(size / 4))
        chosen = torch.arange(queries - 1, -1, -math.ceil(queries / 32))
        assert_attention(
            scope, "model", scores.masked_fill(~allowed, -math.inf)[samples][:, :, chosen]
        )
        assert scope.problems == []


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("is_training", [True, False])
def test_multihead_attention_equals_its_own_weights(watch, batch_first, is_training):
    layer = nn.MultiheadAttention(8, 2, batch_first=batch_first).train(is_training)
    x, padding = 3 * torch.randn(8, 6, 8), torch.arange(6) > torch.randint(6, (8, 1))
    x = x if batch_first else x.transpose(0, 1)
    masks = {"key_padding_mask": padding, "attn_mask": torch.ones(6, 6).triu(1) > 0}
    with torch.no_grad():
        expected, weights = layer(x, x, x, average_attn_weights=False, **masks)
        scope = watch(layer)
        assert torch.equal(layer(x, x, x, average_attn_weights=False, **masks)[0], expected)
    entropies = entropy_of(weights[1::2].double().numpy()).mean((0, 2))
    np.testing.assert_allclose(heads(scope, "model", "attention_entropy"), entropies, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_a_padded_batch_equals_the_librarys_eager_attention(watch, kind, implementation, left):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "intermediate_size": 16, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(kind, vocab_size=40, **sizes)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    tokens, mask = padded(left=left)
    eager = model(tokens, attention_mask=mask, output_attentions=True).attentions
    model = copy.deepcopy(model)
    model.set_attn_implementation(implementation)
    scope = watch(model)
    with torch.no_grad():
        model(tokens, attention_mask=mask)
    for tap, weights in zip(taps_with(scope, "attention_entropy"), eager, strict=True):
        by_query = entropy_of(weights.detach().double().numpy()).transpose(1, 0, 2)
        expected = by_query[:, mask.numpy() > 0].mean(1)
        np.testing.assert_allclose(heads(scope, tap, "attention_entropy"), expected, 1e-3)
    assert taps_with(scope, "logsumexp") == []  # it has no head


def test_attention_and_blocks_are_found_by_what_they_compute(watch):
    model, (tokens, mask), seen = Text(), padded(), {}
    for name in ("layers.1.mix.qkv", "layers.1", "head"):
        model.get_submodule(name).register_forward_hook(
            lambda _module, _args, output, name=name: seen.update({name: output.detach().double()})
        )
    scope = watch(model)
    model.eval()
    for _ in range(2):  # the first pass shows where to look
        model(tokens, attention_mask=mask).sum().backward()
    q, k, _ = seen["layers.1.mix.qkv"].view(3, 10, 3, 2, 8).permute(2, 0, 3, 1, 4)
    allowed = (torch.ones(10, 10).tril() * mask[:, None, None]) > 0
    scores = (q @ k.mT / math.sqrt(8)).masked_fill(~allowed, -math.inf)
    assert_attention(scope, "layers.1.mix", scores, mask > 0)
    assert taps_with(scope, "attention_logit") == ["layers.0.mix", "layers.1.mix"]
    assert taps_with(scope, "residual_rms") == ["layers.0", "layers.1"]

    stream, cosines = seen["layers.1"].numpy(), []
    for sample, length in zip(stream, mask.sum(1), strict=True):
        units = sample[:length] / np.linalg.norm(sample[:length], axis=1, keepdims=True)
        cosines += list((units @ units.T)[~np.eye(length, dtype=bool)])
    expected = {
        ("layers.1", "residual_rms"): np.sqrt((stream**2).mean()),
        ("layers.1", "token_similarity"): np.mean(cosines),
        ("model", "logsumexp"): np.log(np.exp(seen["head"].numpy()).sum(-1))[mask > 0].mean(),
    }
    found = {key: scope.history(*key)["value"][-1] for key in expected}
    assert found == pytest.approx(expected, 1e-4)
    assert "2 attention layers checked in 1 pass" in scope.coverage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "attention", "blocks", "routers"),
    [
        *((each, 2, 2, 0) for each in ("gpt2", "llama", "gemma2", "gpt_neox", "bloom", "bert")),
        *((each, 2, 2, 0) for each in ("albert", "deberta-v2", "clip", "vit")),
        *(("mixtral", 2, 2, 2), ("t5", 3, 2, 0), ("bart", 3, 2, 0), ("swin", 3, 3, 0)),
        *((each, 0, 0, 0) for each in ("mamba", "resnet", "efficientnet", "convnext")),
    ],
)
def test_each_architectures_parts_are_found(watch, name, attention, blocks, routers):
    subject = ZOO[name]()
    scope = watch(subject.model)
    for _ in range(2):
        subject.loss(subject.model, subject.batch()).backward()
    found = [taps_with(scope, each) for each in ("attention_logit", "residual_rms", "expert_share")]
    assert list(map(len, found)) == [attention, blocks, routers], found
    assert "skipped attention" not in scope.coverage


@pytest.mark.parametrize("chosen", [1, 2])
def test_each_experts_share_is_of_the_routers_choices(watch, chosen):
    scope = watch(model := Experts(chosen=chosen))
    model(x := digits()[0])
    with torch.no_grad():
        picks = np.argsort(-model.ranker(model.stem(x).relu()).numpy())[:, :chosen]
    expected = np.bincount(picks.ravel(), minlength=4) / picks.size
    np.testing.assert_allclose(
        heads(scope, "ranker", "expert_share", phase="train"), expected, 1e-6
    )


def test_a_prediction_among_as_many_classes_as_layers_is_no_router(watch):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.head = (
                nn.ModuleList(nn.Linear(5, 5) for _ in range(3)),
                nn.Linear(5, 3),
            )

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            assert not torch.overrides.has_torch_function([x])
            return self.head(x).argmax(-1)

    scope = watch(model := Classifier())
    model(torch.randn(7, 5))
    assert taps_with(scope, "expert_share") == []


def test_a_model_without_attention_never_runs_under_a_function_mode(watch):
    model, modes = mlp(nn.Softmax(-1)), []
    model[1].register_forward_hook(
        lambda _m, args, _out: modes.append(torch.overrides.has_torch_function(args))
    )
    scope = watch(model)
    train(model, steps=3)
    assert modes == [False] * 3
    with pytest.raises(LookupError, match="not been measured in any layer"):
        scope.history("0", "attention_logit")


def test_a_fast_path_is_left_alone_and_reported(watch):
    class Both(Fused):
        def __init__(self):
            super().__init__()
            self.frozen = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()

        def forward(self, x):
            x = self.frozen(x)
            return functional.scaled_dot_product_attention(x, x, x)

    model, x = Both(), torch.randn(2, 5, 8)
    with torch.no_grad():
        expected, scope = model(x), watch(model)
        assert torch.equal(model(x), expected)
    assert "skipped attention or routing in 1 layer as it would leave" in scope.coverage


@pytest.mark.slow
def test_compiled_code_is_left_alone_and_reported(watch):
    compiled = []
    model = GPT()
    for block in model.blocks:
        block.mlp.compile(backend=lambda graph, _inputs: compiled.append(graph) or graph)
    scope = watch(model)
    train(model, steps=12, batch=text)
    assert len(compiled) <= 1
    assert "in 2 layers as it would disturb torch.compile" in scope.coverage


def test_signals_are_measured_by_counting_steps_and_change_nothing(watch):
    model = GPT(dropout=0.1)
    twin, scope, outcomes = copy.deepcopy(model), watch(model), []
    for each in (model, twin):
        torch.manual_seed(1)
        outcomes.append((train(each, steps=100, batch=text), each.state_dict()))
    assert_same(*outcomes)
    steps = scope.history("blocks.0", "attention_logit")["step"].tolist()
    assert steps == [*range(9), 10, 12, 15, 18, 22, 27, 33, 41, 51, 63, 78, 97]


def test_a_recording_a_page_and_a_writer_have_the_signals(watch, tmp_path):
    class Writer:
        def __init__(self):
            self.scalars = {}

        def add_scalar(self, tag, value, step):
            self.scalars.setdefault(tag, {})[step] = value

        add_text = flush = lambda *_: None

    scope = watch(model := GPT(), record=tmp_path / "run.actiscope", writer=(writer := Writer()))
    train(model, steps=12, batch=text)
    keys = [("blocks.1", "attention_entropy"), ("blocks.0", "residual_rms"), ("model", "logsumexp")]
    live = [scope.history(*each) for each in keys]
    assert list(live[0]) == ["step", "pass_index", "value", "head_0", "head_1"]
    scope.close()
    with actiscope.open(tmp_path / "run.actiscope") as recording:
        np.testing.assert_equal([recording.history(*each) for each in keys], live)
        recording.export(tmp_path / "run.html")
    assert '"token_similarity":{' in (tmp_path / "run.html").read_text()
    for name, column in (("", "value"), ("/head_1", "head_1")):
        written = writer.scalars[f"Signals/blocks.1/train/attention_entropy{name}"]
        assert written == dict(zip(live[0]["step"], live[0][column], strict=True))


def test_a_layer_that_attends_once_for_each_sample_keeps_its_history(watch):
    class Looping(nn.Module):
        def forward(self, xs):
            return torch.stack([functional.scaled_dot_product_attention(x, x, x) for x in xs])

    scope = watch(model := Looping())
    for size in (2, 3, 1):
        model(torch.randn(size, 5, 4))
    assert len(scope.history("model", "attention_logit")["value"]) == 3
    assert "no residual stream statistics" in scope.coverage


def test_left_out_layers_have_no_signals(watch):
    scope = watch(model := Text(), exclude="layers.0*")
    for _ in range(2):
        model(ids()).sum().backward()
    assert "1 attention layer checked in" in scope.coverage


def test_attention_with_a_module_for_each_head_is_not_taken_for_a_block(watch):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v = (nn.Linear(16, 8) for _ in range(3))

        def forward(self, x):
            return (self.q(x) @ self.k(x).mT).softmax(-1) @ self.v(x)

    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.heads, self.out = nn.ModuleList([Head(), Head()]), nn.Linear(16, 16)

        def forward(self, x, _mask):
            return self.out(torch.cat([each(x) for each in self.heads], -1))

    model = Text()
    model.layers[0].mix = Heads()
    scope = watch(model)
    for _ in range(2):
        model(ids()).sum().backward()
    assert taps_with(scope, "residual_rms") == ["layers.0", "layers.1"]
    assert len(taps_with(scope, "attention_logit")) == 3
