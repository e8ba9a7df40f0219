"""`check` names each wiring mistake at its layer, and passes the same model without it."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import actiscope
from benchmarks.diagnosis.parts import Wired, cnn
from tests.wiring.models import Recurrent, Text, convolutions, ids, masked_mean, padded


def found(*args, **kwargs):
    return [(each.kind, each.tap, each.level) for each in actiscope.check(*args, **kwargs).findings]


def one(kind, tap):
    return [(kind, tap, "warning")]


def test_a_sound_model_passes_every_item():
    result = actiscope.check(Text(), *padded(), causal=True)
    assert result.findings == []
    assert set(result.results.values()) == {"passed"}
    assert len(result.results) == 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(3, 10), (1, 2), (4, 4), (10, 3)], ids=str)
@pytest.mark.parametrize(
    ("flaw", "tap"),
    [
        ("no causal mask", "layers.1.mix"),
        ("zero start", "layers.1.mix"),
        ("mask off by one", "layers.1.mix"),
        ("softmax over queries", "layers.1.mix"),
        ("heads merged by reshape", "layers.1.mix"),
        ("norm over tokens", "layers.1"),
    ],
)
def test_a_token_that_sees_a_later_one(flaw, tap, shape, dtype):
    batch = torch.randperm(39)[torch.arange(shape[0] * shape[1]) % 39].view(shape) + 1
    assert found(Text(flaw).to(dtype), batch, causal=True) == one("sees_future", tap)
    assert found(Text().to(dtype), batch, causal=True) == []


def test_causality_is_checked_only_if_asked_for_or_declared():
    model = Text("no causal mask")
    assert actiscope.check(model, ids()).results["causal"] == "not checked"
    model.layers[0].mix.is_causal = True
    assert found(model, ids()) == one("sees_future", "layers.1.mix")
    assert found(model, ids(), causal=False) == []


def test_a_bidirectional_lstm_and_a_centred_convolution_see_later_tokens():
    assert found(Recurrent(bidirectional=True), ids(), causal=True) == one("sees_future", "rnn")
    assert found(Recurrent(), ids(), causal=True) == []
    x = torch.randn(2, 4, 12)
    assert found(convolutions(is_causal=False), x, causal=True) == one("sees_future", "2")
    assert (
        actiscope.check(convolutions(is_causal=True), x, causal=True).results["causal"] == "passed"
    )


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: h.T.reshape(len(h), -1),
        lambda h: h.softmax(0),
        lambda h: h / h.abs().max(),
        lambda h: h.flip(0),
    ],
)
def test_samples_that_are_mixed_between_two_layers(mix):
    model = Wired(lambda m, x: m.head(m.fc2(mix(m.fc1(x))).relu()))
    (finding,) = actiscope.check(model, torch.rand(8, 64)).findings
    assert (finding.kind, finding.tap) == ("mixes_batch", "fc2")
    assert "after fc1 and before fc2" in finding.message


def test_a_transpose_is_found_though_most_of_the_units_are_dead():
    model = Wired(lambda m, x: m.head(m.fc2(m.fc1(x).relu().T)))
    model.fc1.bias.data[torch.arange(64) != 20] = -100
    model.fc1.bias.data[20] = 1
    assert found(model, torch.rand(64, 64)) == one("mixes_batch", "fc2")


def test_samples_that_are_mixed_inside_a_layer():
    assert found(Text("norm over the batch"), ids()) == one("mixes_batch", "layers.1")
    model = Text("mask tiled for the heads", masked_mean)
    assert found(model, *padded())[:1] == one("mixes_batch", "layers.1.mix")


@pytest.mark.parametrize("tracks", [True, False])
def test_batch_norm_in_training_is_no_fault(tracks):
    model = cnn()
    model[2] = nn.BatchNorm2d(8, track_running_stats=tracks)
    result = actiscope.check(model.train(), torch.rand(4, 64))
    assert (result.findings, result.results["samples"]) == ([], "passed")
    assert (model[2].running_mean is not None) == tracks


def test_batch_first_is_a_fault_only_where_the_batch_is_known_to_be_first():
    classifier = Recurrent(batch_first=False, read=lambda states: states[:, -1])
    assert found(classifier, ids()) == one("mixes_batch", "rnn")
    time_first = Recurrent(batch_first=False, read=lambda states: states[-1])
    assert actiscope.check(time_first, ids().T).results["samples"] == "passed"
    either = Recurrent(batch_first=False)
    assert found(either, ids()) == [("mixes_batch", "rnn", "note")]
    assert found(either, ids(), batch_dim=0) == one("mixes_batch", "rnn")
    result = actiscope.check(either, ids().T, batch_dim=1, causal=True)
    assert (result.results["samples"], result.results["causal"]) == ("passed", "passed")


@pytest.mark.parametrize("lengths", [(10, 6, 8), (9, 9), (4, 3, 2, 4)])
@pytest.mark.parametrize(
    ("flaw", "pool", "tap"),
    [
        ("padding mask unused", masked_mean, "layers.1.mix"),
        (None, lambda x, _: x.mean(1), "head"),
        (None, lambda x, mask: (x * mask[..., None]).mean(1), "head"),
        (None, lambda x, _: x[:, -1], "head"),
    ],
)
def test_padding_that_changes_the_output(flaw, pool, tap, lengths):
    assert found(Text(flaw, pool), *padded(lengths)) == one("sees_padding", tap)
    assert actiscope.check(Text(None, masked_mean), *padded(lengths)).results["padding"] == "passed"


def test_padding_with_no_mask_and_positions_that_count_padding_on_the_left():
    (finding,) = actiscope.check(Text(None, masked_mean), padded()[0]).findings
    assert (finding.kind, finding.tap) == ("sees_padding", "layers.0.mix")
    assert "attention_mask" in finding.advice
    (finding,) = actiscope.check(Text(), *padded(left=True), causal=True).findings
    assert finding.kind == "sees_padding"
    assert "count positions from the first real token" in finding.advice


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_torchs_own_padding_mask_is_understood(batch_first, dtype):
    class Encoder(nn.Module):
        def __init__(self, is_used):
            super().__init__()
            self.layer, self.is_used = (
                nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=batch_first),
                is_used,
            )

        def forward(self, x, src_key_padding_mask):
            return self.layer(
                x, src_key_padding_mask=src_key_padding_mask if self.is_used else None
            )

    x, mask = torch.randn(3, 10, 8), padded()[1] == 0
    mask = mask if dtype == torch.bool else torch.zeros(3, 10).masked_fill(mask, -torch.inf)
    x = x if batch_first else x.transpose(0, 1)
    results = actiscope.check(Encoder(True), x, mask).results
    assert (results["samples"], results["padding"]) == ("passed", "passed")
    assert found(Encoder(False), x, mask) == one("sees_padding", "layer.self_attn")


@pytest.mark.parametrize("packs", [True, False])
def test_lengths_say_what_is_padding(packs):
    class Classifier(Recurrent):
        def forward(self, ids, lengths):
            x = self.tokens(ids)
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False) if packs else x
            return self.head(self.rnn(x)[1][0][-1])

    tokens, mask = padded()
    result = actiscope.check(Classifier(), tokens, mask.sum(1))
    assert result.results["padding"] == ("passed" if packs else "failed")


@pytest.mark.parametrize("masks", [True, False])
def test_a_model_of_one_length_gets_other_padding_in_place_of_none(masks):
    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.head = nn.Embedding(40, 4), nn.Linear(40, 2)

        def forward(self, ids, mask):
            return self.head((self.tokens(ids) * (mask[..., None] if masks else 1)).flatten(1))

    assert actiscope.check(Flat(), *padded()).results["padding"] == (
        "passed" if masks else "failed"
    )


def test_dropout_that_stays_on_does_not_hide_or_fake_other_faults():
    result = actiscope.check(Text("functional dropout"), *padded(), causal=True)
    assert [(each.kind, each.tap) for each in result.findings] == [
        ("not_repeatable", "layers.1.mix")
    ]
    assert "random numbers" in result.findings[0].message
    assert (result.results["samples"], result.results["causal"]) == ("passed", "passed")


def test_state_that_is_kept_between_passes():
    def forward(m, x):
        m.memory = m.fc1(x).detach() + m.memory
        return m.head(m.fc2(m.fc1(x) + m.memory))

    model = Wired(forward, memory=0)
    result = actiscope.check(model, torch.rand(4, 64))
    assert [(each.kind, each.tap) for each in result.findings] == [("not_repeatable", "fc2")]
    assert "keeps some state from one pass to the next" in result.findings[0].message
    assert result.results["samples"] == "not checked"
    assert model.memory == 0


@pytest.mark.parametrize(
    ("forward", "tap", "words"),
    [
        (lambda m, x: m.head(m.fc2(m.fc1(x).detach())), "fc1", "does not reach"),
        (lambda m, x: m.head(m.fc2(m.fc1(x)).data), "fc2", "The same goes for fc1"),
        (lambda m, x: m.head(m.fc1(m.fc1(x))), "fc2", "does not use"),
        (lambda m, x: m.head(m.fc2(m.fc1(x).sign())), "fc1", "exactly zero"),
        (lambda m, x: m.head(m.fc2(checkpoint(m.fc1, x, use_reentrant=True))), "fc1", "reentrant"),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_parameter_with_no_gradient(forward, tap, words):
    (finding,) = actiscope.check(Wired(forward), torch.rand(4, 64)).findings
    assert (finding.kind, finding.tap) == ("no_gradient", tap)
    assert words in f"{finding.message} {finding.advice}"


def test_a_result_that_is_dropped():
    assert found(Text("result dropped"), ids()) == one("no_gradient", "layers.1.mlp.2")


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.head(m.fc2(m.fc1(x))).softmax(-1),
        lambda m, x: m.head(checkpoint(m.fc2, m.fc1(x), use_reentrant=True)),
        lambda m, x: m.head(m.fc1(x) if m.training else m.fc2(x)),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_gradients_that_are_only_hard_to_see(forward):
    model = Wired(forward)
    assert actiscope.check(model, torch.rand(4, 64)).results["gradients"] == "passed"
    assert all(each.grad is None for each in model.parameters())


def through(m, x, layer):
    return m.head(m.fc2(layer(m.fc1(x))))


@pytest.mark.parametrize(
    ("extra", "layer", "name", "fix"),
    [
        (lambda: [nn.Linear(64, 64)], lambda e: e[0], "extra[0].weight", "nn.ModuleList"),
        (lambda: {"a": nn.Linear(64, 64)}, lambda e: e["a"], "extra['a'].bias", "nn.ModuleDict"),
        (lambda: torch.ones(64, requires_grad=True), lambda e: e.mul, "extra", "nn.Parameter"),
        (lambda: nn.Parameter(torch.ones(64).double()).float(), lambda e: e.mul, "extra", "last"),
        (lambda: None, lambda _: nn.LayerNorm(64), "a [64] tensor", "__init__"),
    ],
)
def test_a_parameter_that_the_model_does_not_own(extra, layer, name, fix):
    model = Wired(lambda m, x: through(m, x, layer(m.extra)), extra=extra())
    (finding,) = actiscope.check(model, torch.rand(4, 64)).findings
    assert (finding.kind, finding.level) == ("not_owned", "warning")
    assert name in finding.figures["parameters"]
    assert fix in finding.advice


def test_a_frozen_network_outside_the_model_is_only_a_note_and_an_unused_list_is_nothing():
    frozen = nn.Linear(64, 64).requires_grad_(False)
    model = Wired(lambda m, x: through(m, x, m.extra[0]), extra=[frozen])
    assert found(model, torch.rand(4, 64)) == [("not_owned", "model", "note")]
    model = Wired(lambda m, x: through(m, x, functional.relu), extra=[nn.Linear(64, 64)])
    assert found(model, torch.rand(4, 64)) == []


def test_unregistered_layers_are_checked_in_eval_mode_too():
    extra = [nn.Sequential(nn.BatchNorm1d(64), nn.Dropout())]
    model = Wired(lambda m, x: through(m, x, m.extra[0]), extra=extra)
    assert found(model, torch.rand(4, 64)) == one("not_owned", "model")
    assert all(each.training for each in extra[0].modules())


class Around(nn.Module):
    """Calls `function` with an inner model and its own arguments."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, *args, **kwargs):
        return self.function(self.inner, *args, **kwargs)


@pytest.mark.parametrize("fill", [-1e4, -1e9, -torch.inf])
def test_a_masked_logit_hides_nothing(fill):
    def masked(inner, tokens):
        return inner(tokens).index_fill(-1, torch.arange(25), fill)

    expected = one("sees_future", "inner.layers.1.mix")
    assert found(Around(Text("no causal mask"), masked), ids(), causal=True) == expected
    assert found(Around(Text(), masked), ids(), causal=True) == []


def test_nothing_passes_if_the_output_is_all_nan():
    result = actiscope.check(Around(Text(), lambda m, x: m(x) * torch.nan), ids(), causal=True)
    assert set(result.results.values()) == {"not checked"}
    assert "all NaN" in str(result)


@pytest.mark.parametrize(
    ("zeroed", "result"),
    [(["fc2"], "passed"), (["fc2", "head"], "passed"), (["fc1", "fc2"], "failed")],
)
def test_weights_that_start_at_zero_are_a_fault_only_if_they_stay_there(zeroed, result):
    model = Wired(lambda m, x: m.head(x + functional.linear(x @ m.fc1.weight, m.fc2.weight)))
    model.fc1.bias = model.fc2.bias = None
    for name in zeroed:
        nn.init.zeros_(model.get_submodule(name).weight)
    assert actiscope.check(model, torch.rand(4, 64)).results["gradients"] == result
    assert not any(model.get_submodule(name).weight.any() for name in zeroed)


def test_the_layer_is_named_inside_an_encoder_that_skips_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    mask = padded()[1] == 0
    faults = found(encoder, torch.randn(3, 10, 8), src_key_padding_mask=mask, causal=True)
    assert faults == one("sees_future", "layers.0.self_attn")
    assert encoder.use_nested_tensor


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("left", [False, True])
def test_a_masks_meaning_is_read_from_the_batch_even_beside_an_image(left, is_inverted):
    def forward(inner, image, tokens, mask):
        x = inner["tokens"](tokens)
        return (
            inner["head"](pool(x, ~mask if is_inverted else mask)) + image.mean((1, 2, 3))[:, None]
        )

    model = Around(nn.ModuleDict({"tokens": nn.Embedding(40, 4), "head": nn.Linear(4, 2)}), forward)
    tokens, mask = (each[1:] for each in padded((10, 4, 7), left=left))
    batch = {"image": torch.rand(2, 3, 10, 10), "tokens": tokens, "mask": (mask > 0) ^ is_inverted}
    for pool, result in ((masked_mean, "passed"), (lambda x, _: x.mean(1), "failed")):  # noqa: B007
        assert actiscope.check(model, **batch).results["padding"] == result


@pytest.mark.parametrize("flaw", [None, "no causal mask"])
def test_the_tokens_need_not_be_the_first_input_nor_be_named_as_a_target(flaw):
    def with_source(inner, x, y):
        return inner(y) + inner.head(inner.tokens(x).mean(1, keepdim=True))

    for first, forward in (
        (ids(), with_source),
        (torch.rand(3, 5), lambda m, x, y: m(y) * x[:, :1, None]),
    ):
        result = actiscope.check(Around(Text(flaw), forward), x=first, y=ids(), causal=True)
        assert result.results["causal"] == ("failed" if flaw else "passed")


def test_a_broadcast_and_positions_along_the_batch():
    model = Around(nn.Linear(4, 1), lambda m, x: m(x) + m(x)[:, 0])
    assert found(model, torch.rand(5, 4)) == one("mixes_batch", "model")
    positions = torch.randn(12, 1, 4)
    model = Around(nn.Linear(4, 2), lambda m, x: m(x + positions[: len(x)]))
    (finding,) = actiscope.check(model, torch.rand(3, 7, 4)).findings
    assert "Two copies of one sample" in finding.message


def test_a_batch_in_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        ids: torch.Tensor
        attention_mask: torch.Tensor

    model = Around(
        Text("padding mask unused", masked_mean), lambda m, b: m(b.ids, b.attention_mask)
    )
    assert found(model, Batch(*padded())) == one("sees_padding", "inner.layers.1.mix")
