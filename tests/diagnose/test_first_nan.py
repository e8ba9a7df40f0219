"""The first NaN is put at its true step and cause, by default, however late it comes."""

import copy

import pytest
import torch
from torch import nn

from tests import internals
from tests.diagnose.runs import Gate, fit, loss_of, network, of_kind, sgd

LATE = 333  # a step that is neither sampled nor copied


def root_of_zero(x):
    """It is finite, and its derivative is not."""
    return x + (x * 0).sqrt()


def in_a_layer(model, optimizer):
    model.gate.fault = torch.log
    fit(model, optimizer, 1)
    model.gate.fault = None


def in_the_batch(model, optimizer):
    batch = torch.randn(8, 6)
    batch[5, 2] = torch.nan
    fit(model, optimizer, 1, lambda model: model(batch).mean())


def in_the_loss(model, optimizer):
    fit(model, optimizer, 1, lambda model: loss_of(model) * torch.nan)


def in_backward(model, optimizer):
    model.gate.fault = root_of_zero
    optimizer.zero_grad()
    loss_of(model).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # which spreads it to every gradient
    optimizer.step()
    model.gate.fault = None


def in_the_update(model, optimizer):
    optimizer.state[model.mid.weight]["momentum_buffer"][0, 0] = torch.nan
    fit(model, optimizer, 1)


CAUSES = {
    in_a_layer: ("layer", "gate"),
    in_the_batch: ("batch", "first"),
    in_the_loss: ("loss", "model"),
    in_backward: ("backward", "mid"),
    in_the_update: ("update", "mid"),
}


def with_momentum(model):
    return torch.optim.SGD(model.parameters(), 0.01, momentum=0.5)


def incidents(scope):
    return [(e.step, e.figures["origin"], e.tap, e.ongoing) for e in of_kind(scope, "nonfinite")]


@pytest.mark.parametrize("fault", CAUSES)
def test_a_late_nan_has_one_finding_with_its_step_and_cause(watch, fault):
    scope, optimizer = watch(model := network()), with_momentum(model)
    fit(model, optimizer, LATE)
    fault(model, optimizer)
    fit(model, optimizer, 20)
    with torch.no_grad():
        assert model(torch.randn(8, 6)).isnan().all()
    assert incidents(scope) == [(LATE, *CAUSES[fault], True)]
    assert len(scope.findings) == 1


def fail_and_reload(model, optimizer, fault):
    """The fault is at step 34, and the next step is 37."""
    fit(model, optimizer, 34)
    saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    fault(model, optimizer)
    fit(model, optimizer, 2)
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])


@pytest.mark.parametrize("second", CAUSES)
@pytest.mark.parametrize("first", CAUSES)
def test_a_nan_after_a_recovery_is_a_new_incident(watch, first, second):
    scope, optimizer = watch(model := network()), with_momentum(model)
    fail_and_reload(model, optimizer, first)
    fit(model, optimizer, 1)
    assert incidents(scope) == [(34, *CAUSES[first], False)]
    second(model, optimizer)
    fit(model, optimizer, 2)
    assert incidents(scope) == [(34, *CAUSES[first], False), (38, *CAUSES[second], True)]


def test_a_nan_is_found_after_more_findings_than_a_run_keeps(watch):
    scope = watch(model := nn.Sequential(*(Gate() for _ in range(23))))
    for gate in model[:-1]:
        for fault in [torch.log, None] * 10:
            gate.fault = fault
            model(-torch.ones(8, 6))
    model[-1].fault = torch.log
    model(-torch.ones(8, 6))
    found = incidents(scope)
    assert found[:-1] == [(2 * n, "layer", str(n // 10), False) for n in range(199)]
    assert found[-1] == (440, "layer", "22", True)


@pytest.mark.parametrize("fault", CAUSES)
def test_a_nan_in_the_first_step_of_a_cell_that_reloads_is_a_new_incident(watch, fault):
    scope, optimizer = watch(model := network()), with_momentum(model)
    fail_and_reload(model, optimizer, in_the_loss)
    internals.end_cell(scope)
    fault(model, optimizer)
    fit(model, optimizer, 2)
    found = [(step, origin, is_ongoing) for step, origin, _, is_ongoing in incidents(scope)]
    assert found == [(34, "loss", False), (37, CAUSES[fault][0], True)]


def skip_bad_batches(model, optimizer, count, steps_before_each):
    for _ in range(count):
        fit(model, optimizer, steps_before_each)
        model(torch.full((8, 6), torch.nan))


def test_bad_batches_that_the_loop_skips_are_each_an_incident(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    skip_bad_batches(model, optimizer, count=2, steps_before_each=20)
    fit(model, optimizer, 1)
    assert incidents(scope) == [(20, "batch", "first", False), (40, "batch", "first", False)]


def test_a_nan_that_lasts_has_its_own_step_after_many_that_were_skipped(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    skip_bad_batches(model, optimizer, count=15, steps_before_each=2)
    fit(model, optimizer, 20)
    in_the_batch(model, optimizer)
    fit(model, optimizer, 2)
    skipped = [(2 * n, "batch", "first", False) for n in range(1, 10)]
    assert incidents(scope) == [*skipped, (50, "batch", "first", True)]


def test_a_nan_of_backward_names_the_layers_that_it_lies_between(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    fit(model, optimizer, LATE)
    in_backward(model, optimizer)
    (finding,) = scope.findings
    assert finding.figures["between"] == ("mid", "head")
    assert "It began in backward, between here and head" in finding.message
    assert "gate" in finding.message
    assert finding.batch is None


def test_a_nan_that_clipping_makes_is_not_put_in_backward(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    fit(model, optimizer, 40)
    loss_of(model).backward()
    nn.utils.clip_grad_norm_(model.parameters(), torch.nan)
    optimizer.step()
    (finding,) = scope.findings
    assert finding.step == 40
    assert "finite at the end of backward" in finding.message


@pytest.mark.parametrize("fault", [torch.log, root_of_zero])
def test_the_guard_adds_the_very_layer_the_batch_and_the_sample(watch, fault):
    scope, optimizer = watch(model := network(), guard=True), sgd(model)
    fit(model, optimizer, 40)
    model.gate.fault = lambda x: torch.cat([x[:3], fault(-x[3:4].abs()), x[4:]])
    batch = torch.randn(8, 6)
    fit(model, optimizer, 3, lambda model: model(batch).mean())
    (finding,) = scope.findings
    assert (finding.tap, finding.step) == ("gate", 40)
    assert [finding.figures[each] for each in ("sample", "count", "size")] == [3, 16, 128]
    assert torch.equal(finding.batch.args[0], batch)
    assert (scope.history("mid")["grad_rms"][:40] > 0).all()


@pytest.mark.parametrize("options", [{"every": 50}, {"budget": 1e-6}], ids=str)
@pytest.mark.parametrize("fault", CAUSES)
def test_between_strides_no_layer_is_named_that_was_not_seen(watch, fault, options):
    scope, optimizer = watch(model := network(), **options), with_momentum(model)
    fit(model, optimizer, 23)
    fault(model, optimizer)
    fit(model, optimizer, 40)
    assert 23 not in scope.history("mid")["step"]
    (finding,) = scope.findings
    # These two spoil the weights, and show in the output of the next step.
    assert finding.step == 23 + (fault in (in_backward, in_the_update))
    assert finding.tap == "model"
    assert finding.figures["origin"] == {in_the_batch: "batch", in_the_loss: "loss"}.get(
        fault, "unknown"
    )


@pytest.mark.parametrize("fault", [in_backward, in_the_update])
def test_weights_spoilt_just_before_a_measured_step_blame_no_layer(watch, fault):
    scope, optimizer = watch(model := network(), every=10), with_momentum(model)
    fit(model, optimizer, 19)
    fault(model, optimizer)
    fit(model, optimizer, 3)
    assert incidents(scope) == [(20, "unknown", "model", True)]


def test_under_a_grad_scaler_a_nan_of_forward_is_still_found(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    scaler = torch.amp.GradScaler("cpu")
    for batch in range(30):
        model.gate.fault = torch.log if batch in (10, 21) else None
        optimizer.zero_grad()
        scaler.scale(loss_of(model)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert incidents(scope) == [(10, "layer", "gate", False), (20, "layer", "gate", False)]


def test_a_nan_that_passes_from_one_model_to_another_is_one_incident(watch):
    maker, critic = network(), nn.Linear(2, 1)
    scope, optimizers = watch({"G": maker, "D": critic}), (sgd(critic), sgd(maker))
    for step in range(30):
        maker.gate.fault = torch.log if step == 20 else None
        fake = maker(torch.randn(8, 6))
        for optimizer, given in zip(optimizers, (fake.detach(), fake), strict=True):
            optimizer.zero_grad()
            critic(given).square().mean().backward()
            optimizer.step()
    assert incidents(scope) == [(20, "layer", "G.gate", True)]


def test_a_nan_in_one_batch_of_an_accumulation_is_one_incident(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    for step in range(30):
        optimizer.zero_grad()
        for batch in range(3):
            model.gate.fault = torch.log if (step, batch) == (20, 0) else None
            loss_of(model).backward()
        optimizer.step()
    assert incidents(scope) == [(20, "layer", "gate", True)]
