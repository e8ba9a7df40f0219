"""`check` leaves everything as it was, passes real architectures, and shows its results."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from benchmarks.diagnosis.parts import Wired, cnn
from tests.twins.oracle import assert_same
from tests.twins.zoo import ZOO, transformers
from tests.wiring.models import Text, ids, padded

CAUSAL = ("gpt2", "llama", "gemma2", "mixtral", "gpt_neox", "bloom", "mamba", "t5", "bart")
TEXT = (*CAUSAL, "bert", "albert", "deberta-v2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_a_real_architecture_passes(name):
    subject = ZOO[name]()
    x, given = subject.batch(), {}
    expected = dict.fromkeys(("samples", "repeatable", "gradients", "ownership"), "passed")
    expected["causal"] = "passed" if name in CAUSAL else "not checked"
    expected["padding"] = "passed" if name in TEXT else "not checked"
    if name in TEXT:
        given = {"attention_mask": padded((8, 5))[1], "labels": x}
    result = actiscope.check(subject.model, x, **given)
    if name == "deberta-v2":  # its settings give it relative positions that no layer reads
        expected["gradients"] = "failed"
        subject.loss(subject.model, x).backward()
        unreached = [name for name, each in subject.model.named_parameters() if each.grad is None]
        assert [each.figures["parameters"] for each in result.findings] == [unreached]
    assert result.results == expected, result


def test_a_language_model_that_is_not_a_decoder_is_found_by_its_own_name():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.RobertaConfig(vocab_size=40, num_hidden_layers=2, **sizes)
    (finding,) = actiscope.check(
        transformers.RobertaForCausalLM(config), ids().clamp(min=3)
    ).findings
    assert finding.kind == "sees_future"
    assert finding.tap == "roberta.encoder.layer.0.attention.self"


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.parametrize("is_watched", [False, True])
@pytest.mark.parametrize(
    ("make", "batch"),
    [
        (cnn, lambda: torch.rand(4, 64)),
        (lambda: Text("zero start"), ids),
        (lambda: Text("functional dropout"), ids),
        (lambda: nn.Sequential(nn.ReLU(inplace=True), nn.LazyLinear(3)), lambda: torch.randn(4, 5)),
    ],
)
def test_training_with_checks_in_mid_step_equals_its_twin(watch, make, batch, is_watched):
    def train(checks):
        torch.manual_seed(1)
        model = make()
        scope = watch(model) if is_watched and checks else None
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            x, before = batch(), random_states()
            if checks:
                actiscope.check(model, x, causal=True)
                assert random_states() == before
            loss = model(x).square().mean()
            if checks:
                actiscope.check(model, x)
            loss.backward()
            if checks:
                actiscope.check(model, x)
            optimizer.step()
        if scope is not None:
            assert scope.history("model")["pass_index"].tolist() == [0, 1]
        modes = [each.training for each in model.modules()]
        return model.state_dict(), [each.grad for each in model.parameters()], modes, x

    assert_same(train(checks=True), train(checks=False))


def test_the_models_own_error_is_raised_and_all_is_put_back():
    model = Text("zero start")
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(IndexError):
        actiscope.check(model, ids(length=13))
    assert_same(model.state_dict(), before)
    assert model.training
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_it_works_in_any_mode(mode):
    model, batch = Text(), padded()
    with mode():
        assert set(actiscope.check(model, *batch, causal=True).results.values()) == {"passed"}


@pytest.mark.parametrize(
    ("model", "x", "why"),
    [
        (lambda: nn.Linear(4, 2), torch.ones(1, 4), "only one sample"),
        (lambda: nn.Linear(4, 2), torch.ones(3, 4), "are the same"),
        (lambda: Wired(lambda m, x: m.fc1(x).sum()), torch.eye(64), "no output has an axis"),
        (lambda: Wired(lambda m, x: m.fc1(x * 0)), torch.eye(64)[:3], "does not change"),
        (lambda: Wired(lambda m, x: m.fc1(x.inverse())), torch.eye(64), "raised"),
    ],
)
def test_what_cannot_be_tested_does_not_pass(model, x, why):
    result = actiscope.check(model(), x)
    assert result.results["samples"] == "not checked"
    assert why in str(result).splitlines()[1]


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not a function"):
        actiscope.check(lambda x: x, ids())
    with pytest.raises(ValueError, match="needs a batch"):
        actiscope.check(Text())
    with pytest.raises(ValueError, match="batch_dim must be 0 or 1"):
        actiscope.check(Text(), ids(), batch_dim=2)


def test_it_prints_a_line_for_each_item_and_names_stay_text():
    model = nn.Sequential()
    model.add_module("<b>x", Text("no causal mask"))
    result = actiscope.check(model, ids(), causal=True)
    lines = str(result).splitlines()
    assert lines[0] == "Check of Sequential: 4 passed, 1 failed, 1 not checked"
    assert lines[2].split()[0] == "failed"
    assert "Output depends on later tokens at <b>x.layers.1.mix" in lines[3]
    assert "<b>x" not in result._repr_html_()
    assert "&lt;b&gt;x" in result._repr_html_()


def test_a_failure_opens_in_the_trace():
    model = Text("no causal mask")
    result = actiscope.check(model, ids(), causal=True)
    with result.trace() as traced:
        assert traced.error is None
        assert traced.tensor("layers.1.mix").shape == (3, 10, 16)
    assert all(each.training for each in model.modules())
    with pytest.raises(IndexError, match="no finding 1"):
        result.trace(1)
