"""Recomputed attention, against the eager implementations' own weights."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.overrides import _get_current_function_mode_stack
from torch.utils.checkpoint import checkpoint

from actiscope.capture.attention import fused_inputs
from tests.internals import limit_attention
from tests.support import BOTH_SCHEDULES
from tests.twins.zoo import transformers
from tests.views.looking import Look

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
MODELS = {
    "gpt2": ({"scale_attn_by_inverse_layer_idx": True}, "h.1.attn"),
    "bert": ({"intermediate_size": 32}, "encoder.layer.1.attention.self"),
    "llama": ({"intermediate_size": 32, "num_key_value_heads": 2}, "layers.1.self_attn"),
    "mistral": (
        {"intermediate_size": 32, "num_key_value_heads": 1, "sliding_window": 3},
        "layers.1.self_attn",
    ),
}


class Attention(nn.Module):
    def __init__(self, **how):
        super().__init__()
        self.project, self.how = nn.Linear(8, 8), how

    def forward(self, x, fail=None):
        heads = self.project(x).unflatten(-1, (4, 2)).transpose(1, 2)
        if fail:
            raise fail
        return functional.scaled_dot_product_attention(heads, heads, heads, **self.how)


@pytest.mark.parametrize("padding", ["none", "left", "right"])
@pytest.mark.parametrize("kind", MODELS)
def test_it_equals_eager_and_changes_nothing(watch, kind, padding):
    more, layer = MODELS[kind]
    config = transformers.AutoConfig.for_model(kind, **SIZES, **more, initializer_range=0.3)
    model, eager = (
        transformers.AutoModel.from_config(copy.deepcopy(config), attn_implementation=each).eval()
        for each in ("sdpa", "eager")
    )
    eager.load_state_dict(model.state_dict())
    ids, mask = torch.randint(3, 50, (2, 7)), torch.ones(2, 7, dtype=torch.long)
    mask[1, {"none": slice(0), "left": slice(3), "right": slice(5, None)}[padding]] = 0
    unwatched = model(ids, attention_mask=mask).last_hidden_state
    expected = eager(ids, attention_mask=mask, output_attentions=True).attentions
    for each in (model, eager):
        scope = watch(each)
        scope.select(layer, "attention")
        output = each(ids, attention_mask=mask).last_hidden_state
        assert each is eager or torch.equal(output, unwatched)
        for name, theirs in ((layer.replace("1", "0"), expected[0]), (layer, expected[1])):
            # To padding that may see no key, eager gives even weights and the kernel gives none.
            real = mask.bool()[:, None, :].expand(2, 4, 7)
            assert (scope.tensor(name, "attention") - theirs)[real].abs().max() < 1e-5


@given(
    groups=st.sampled_from([(4, 4), (4, 2), (4, 1), (1, 1)]),
    lengths=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    mask=st.sampled_from([None, "causal", torch.bool, torch.float32]),
    spread=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    scale=st.none() | st.floats(0.1, 2),
)
def test_it_is_what_the_kernel_multiplies_values_by(groups, lengths, mask, spread, scale):
    query, key = torch.randn(3, groups[0], lengths[0], 5), torch.randn(3, groups[1], lengths[1], 5)
    how = {"scale": scale, "enable_gqa": True, "is_causal": mask == "causal"}
    if isinstance(mask, torch.dtype):
        shape = [n if full else 1 for n, full in zip(query.shape, spread, strict=False)]
        noise = torch.randn(*shape, lengths[1])
        how["attn_mask"] = noise > 0 if mask == torch.bool else noise
    info = torch.eye(lengths[1]).expand(*key.shape[:2], -1, -1)
    expected = functional.scaled_dot_product_attention(query, key, info, **how)
    scores = fused_inputs(query, key, None, **how)
    torch.testing.assert_close(scores.weights(), expected, rtol=0, atol=1e-5)
    heads = slice(groups[0] // 2, None)
    torch.testing.assert_close(scores.weights(2, heads), expected[2:, heads], rtol=0, atol=1e-5)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kdim", [None, 6])
def test_multihead_attention_keeps_its_fast_path(watch, batch_first, kdim):
    model = nn.MultiheadAttention(8, 2, batch_first=batch_first, kdim=kdim, vdim=kdim).eval()
    nn.init.normal_(model.in_proj_bias)
    query = torch.randn(3, 3, 8)
    key = torch.randn(3, 3, 6) if kdim else query
    masks = {
        "key_padding_mask": torch.tensor([[0, 0, 1]] * 3).bool(),
        "attn_mask": torch.ones(3, 3).triu(1).bool(),
    }
    with torch.no_grad():
        expected = model(query, key, key, average_attn_weights=False, **masks)[1]
        with torch.autocast("cpu"):  # where the two paths differ
            unwatched = model(query, key, key, need_weights=False)[0]
            scope = watch(model, every=1)
            scope.select("model", "attention")
            assert torch.equal(model(query, key, key, need_weights=False)[0], unwatched)
        model(query, key, value=key, need_weights=False, **masks)
    torch.testing.assert_close(scope.tensor("model", "attention"), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("reentrant", [None, False, True])
@BOTH_SCHEDULES
def test_training_with_dropout_is_bit_for_bit_the_same(watch, reentrant, schedule):
    results = []
    for watched in (False, True):
        torch.manual_seed(0)
        model = Attention(dropout_p=0.3, is_causal=True)
        if watched:
            scope = watch(model, **schedule)
            scope.select("model", "attention")
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            x = torch.randn(2, 5, 8, requires_grad=True)
            with torch.autocast("cpu"):
                y = model(x) if reentrant is None else checkpoint(model, x, use_reentrant=reentrant)
            y.sum().backward()
            optimizer.step()
        results.append([model.project.weight, torch.get_rng_state()])
    assert all(map(torch.equal, *results))
    assert scope.stats("model", "attention").note == "recomputed, before dropout"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("is_collected_elsewhere", [False, True])
@BOTH_SCHEDULES
def test_an_error_inside_leaves_the_users_own_modes_in_order(
    watch, error, is_collected_elsewhere, schedule
):
    class Own(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    model, x = Attention(), torch.randn(2, 5, 8)
    watch(model, **schedule).select("model", "attention")
    # This alone holds the call's frames. gc.collect() does nothing while another thread collects.
    held = []
    try:
        with torch.device("cpu"), Own():
            model(x, error)
    except error as caught:
        held.append(caught)
    assert held
    with ThreadPoolExecutor() as pool:
        pool.submit(held.clear).result() if is_collected_elsewhere else held.clear()
    if is_collected_elsewhere:  # only its own thread can take a mode off
        assert len(_get_current_function_mode_stack()) == 1
        model(x)
    assert not _get_current_function_mode_stack()
    torch.set_default_device("cpu")
    with pytest.raises(error):
        model(x, error())
    torch.set_default_device(None)
    model(x)
    assert not _get_current_function_mode_stack()


def test_after_the_first_pass_it_is_recomputed_only_when_asked_for(watch):
    model = nn.Sequential(Attention(), nn.Flatten(2), nn.TransformerEncoderLayer(10, 2, 4))
    scope = watch(model, every=1)
    model(torch.randn(2, 5, 8))
    model(torch.randn(2, 5, 8))
    assert scope.stats("0", "attention").pass_index == 0
    for name, reason in (("1", "called neither"), ("2", "'self_attn'")):
        scope.select(name, "attention")
        model(torch.randn(2, 5, 8))
        with pytest.raises(LookupError, match=reason):
            scope.stats(name, "attention")
    scope.select("1")
    with scope.capture(kind="attention") as run:
        model(torch.randn(2, 5, 8))
    assert {name: each[0].shape for name, each in run.items()} == {
        "0": (2, 4, 5, 5),
        "2.self_attn": (4, 2, 2, 2),
    }


@pytest.mark.parametrize("watching", [False, True])
def test_a_long_context_is_recomputed_for_one_sample_and_some_heads(watch, monkeypatch, watching):
    limit_attention(monkeypatch, whole_batch=10, excerpt=60)
    model, x = Attention(), torch.randn(3, 5, 8)
    scope = watch(model, every=1)
    look = Look(scope, watching)
    model(x)
    scope.select("model", "attention")
    look.choose(sample=2)
    look.choose(channel=3)
    with torch.enable_grad():
        model(x)
    heads = model.project(x).unflatten(-1, (4, 2)).transpose(1, 2)
    expected = (heads @ heads.mT / 2**0.5).softmax(-1)
    frame = look.frame()
    assert (frame["slice"], frame["shape"], frame["counted"]) == ("[2, 3, :, :]", [3, 4, 5, 5], 50)
    assert frame["notes"] == ["statistics are of sample 2, heads 2 to 3; recomputed"]
    assert frame["max"] == pytest.approx(expected[2, 2:].max().item())
    shown = list(map(float, frame.texts("light", "dark")))
    assert shown == pytest.approx(expected[2, 3].flatten().tolist(), rel=0.01)


def test_only_a_softmax_over_keys_passes_for_attention(watch):
    class Linear(nn.Module):
        def forward(self, x):
            return x.softmax(-2), functional.softmax(2 * x, dim=-1)

    model, x = Linear(), torch.randn(1, 2, 3, 4)
    scope = watch(model)
    scope.select("model", "attention")
    assert torch.equal(model(x)[1], scope.tensor("model", "attention"))
    assert scope.stats("model", "attention").note == "the first softmax in this layer"
