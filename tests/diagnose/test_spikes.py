"""A loss spike is put down to what moved first, and its steps stay in the history."""

import numpy as np
import pytest
import torch

import actiscope
from benchmarks.diagnosis.parts import GPT, adam, digits, mlp, text, train

AT = 150


def spike_of(scope):
    (spike,) = [each for each in scope.findings if each.kind == "loss_spike"]
    assert spike.level == "note"
    return spike


def once(change, batch=digits):
    return lambda step: change(*batch()) if step == AT else batch()


def test_a_batch_that_is_scaled_wrongly(watch):
    scope = watch(model := mlp())
    train(model, steps=AT + 30, batch=once(lambda x, y: (x * 255, y)))
    spike = spike_of(scope)
    assert (spike.tap, spike.step, spike.tensor, spike.ongoing) == ("0", AT, "output", False)
    assert f"The input of step {AT} was unusual: its std" in spike.message


def test_a_batch_of_one_token(watch):
    scope = watch(model := GPT())
    train(model, steps=AT + 2, batch=once(lambda x, y: (x * 0 + 7, y * 0 + 7), text))
    spike = spike_of(scope)
    assert spike.step == AT
    assert spike.figures["is_input_unusual"]


def test_wrong_targets_move_no_output(watch):
    scope = watch(model := mlp())
    train(model, steps=AT + 2, batch=once(lambda x, y: (x, (y + 1) % 10)))
    spike = spike_of(scope)
    assert spike.figures["is_input_unusual"] is False
    assert spike.tensor.endswith(".grad")
    assert "targets" in spike.advice


@pytest.mark.parametrize("layer", ["0", "2", "4"])
def test_the_layer_whose_weights_were_damaged(watch, layer):
    def damage(step):
        if step == AT:
            weight = model.get_submodule(layer).weight.data
            weight += 5 * weight.std() * torch.randn_like(weight)

    scope = watch(model := mlp())
    train(model, steps=AT + 2, before=damage)
    spike = spike_of(scope)
    assert (spike.tap, spike.figures["first_moved_at"], spike.ongoing) == (layer, AT, True)


def test_a_gradient_that_moved_a_step_before_the_loss(watch):
    scope, steps = watch(model := mlp()), iter(range(AT + 5))
    model[2].weight.register_hook(
        lambda gradient: 300 * gradient.flip(0) if next(steps) == AT - 1 else gradient
    )
    train(model, torch.optim.SGD(model.parameters(), 0.2), steps=AT + 5)
    spike = spike_of(scope)
    assert (spike.tap, spike.tensor, spike.step) == ("2", "weight.grad", AT)
    assert f"earliest sign was in step {AT - 1}" in spike.message


@pytest.mark.parametrize("steps", [1, 8])
def test_a_jump_in_the_rate_is_named(watch, steps):
    scope, optimizer = watch(model := mlp()), adam(model)
    rates = optimizer.param_groups[0]
    train(
        model,
        optimizer,
        steps=AT + 8,
        before=lambda s: rates.update(lr=0.2 if AT <= s < AT + steps else 3e-3),
    )
    assert "The learning rate had just gone from 0.003 to 0.2" in spike_of(scope).message


@pytest.mark.parametrize("size", [16, 64])
def test_ordinary_noise_is_no_spike(watch, size):
    scope = watch(model := mlp())
    train(model, steps=600, batch=lambda _: digits(size=size))
    assert scope.findings == []


def test_the_steps_around_a_spike_are_never_thinned(watch, tmp_path):
    scope = watch(model := mlp(), memory="4MB")
    train(model, steps=2000, batch=once(lambda x, y: (x, (y + 1) % 10)))
    scope.save(tmp_path / "run.actiscope")
    with actiscope.open(tmp_path / "run.actiscope") as recording:
        for source in (scope, recording):
            for address in (("loss",), ("3",), ("2", "weight")):
                steps = source.history(*address)["step"]
                assert len(steps) < 1000
                assert np.isin(np.arange(AT - 8, AT + 9), steps).all()
