"""Training runs on this thread or another, and a viewer is told what a user would press."""

import _thread
import copy
import threading

import pytest
import torch
from torch import nn

import actiscope
from actiscope.run import breaks as pausing
from tests.diagnose.trainings import Function, named
from tests.internals import begin_cell, breakpoints, end_cell
from tests.support import eventually, mlp, train
from tests.views.looking import Look


class Run:
    def __init__(self, scope, loop):
        self.look, self.breaks = Look(scope, watching=True), breakpoints(scope)
        self.thread, self._halt = threading.Thread(target=loop, daemon=True), None

    def press(self, command):
        """Returns what the widget then says."""
        if command:
            self.look.request(type="run", command=command)
        if self.thread.ident is None:
            self.thread.start()
        self._halt = eventually(lambda: self.breaks.halt is not self._halt and self.breaks.halt)
        self.look.do(lambda viewer: None)
        return self.look.settings.run[1]

    def finish(self):
        self.look.request(type="run", command="resume")
        self.thread.join(60)
        assert not self.thread.is_alive()


def seeded(model, steps=6):
    torch.manual_seed(1)
    train(model, steps)


def poisoned(at):
    model, calls = mlp(), []

    def poison(x):
        calls.append(1)
        return x * (torch.nan if len(calls) == at + 1 else 1)

    return named(first=model.first, bad=Function(poison), act=nn.ReLU(True), last=model.last)


def weights(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


def test_pause_step_and_module_leave_training_as_it_would_be(watch):
    model = mlp(50_000)
    twin, scope = copy.deepcopy(model), watch(model, every=1000, memory="4MB")
    run = Run(scope, lambda: seeded(model))
    assert run.press("pause") == "Paused in pass 0, after backward."
    assert run.press("step") == "Paused in step 1, before the update."
    assert run.press("step") == "Paused in step 2, before the update."

    state = torch.get_rng_state()
    seeded(twin, 2)
    assert torch.equal(weights(model), weights(twin))
    twin.zero_grad()
    hidden = twin.first(torch.randn(3, 4))
    hidden.retain_grad()
    twin.last(hidden.relu()).square().mean().backward()
    assert torch.equal(scope.tensor("first"), hidden)  # far more than the store has room for
    assert torch.equal(scope.tensor("act", "input_grad"), hidden.grad)
    assert torch.equal(scope.tensor("first", "weight.grad"), twin.first.weight.grad)
    torch.set_rng_state(state)

    for tap in ("first", "act", "last", "model"):
        assert run.press("module") == f"Paused in step 3, after {tap}."
        assert (run.look.shown.pane.tap, run.look.shown.snapshot.info.step) == (tap, 3)
    assert run.press("module") == "Paused in step 3, before the update."
    run.finish()
    torch.manual_seed(0)
    seeded(twin := mlp(50_000))
    assert torch.equal(weights(model), weights(twin))


def test_an_evaluation_stops_after_each_pass_and_accumulation_at_its_update(watch):
    scope = watch(model := mlp())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train(model, 1, optimizer)

    def loop():
        for _ in range(3):
            model(torch.ones(1, 4)).sum().backward()
        optimizer.step()
        with torch.inference_mode():
            model(torch.ones(1, 4))

    run = Run(scope, loop)
    assert run.press("pause") == "Paused in step 1, before the next pass."
    assert run.press("step") == "Paused in step 1, before the update."
    assert run.press("step") == "Paused in step 2, after the pass."
    run.finish()


@pytest.mark.parametrize("call", ["__call__", "forward"])
def test_with_nobody_attached_it_raises_before_the_weights_are_touched(watch, call):
    model, before = poisoned(at=3), []
    scope, optimizer = (
        watch(model, every=1000, break_on="nonfinite"),
        torch.optim.Adam(model.parameters()),
    )

    def loop():
        for _ in range(9):
            before.append((weights(model), x := torch.randn(3, 4)))
            getattr(model, call)(x).sum().backward()
            optimizer.step()

    with pytest.raises(actiscope.Breakpoint, match="Stopped at layer bad, step 3") as caught:
        loop()
    assert (caught.value.tap, caught.value.step, len(before)) == ("bad", 3, 4)
    assert torch.equal(weights(model), before[-1][0])
    assert torch.equal(
        scope.tensor("first"), nn.functional.linear(before[-1][1], *model.first.parameters())
    )
    assert scope.stats("act", "input").nan == 24
    optimizer.zero_grad()
    loop()
    (found,) = (each for each in scope.findings if each.kind == "nonfinite")
    assert (found.ongoing, weights(model).isfinite().all()) == (False, True)


def test_a_breakpoint_takes_the_picture_there_and_a_viewer_that_leaves_resumes(watch, caplog):
    scope = watch(model := poisoned(at=2), every=1, break_on="nonfinite")
    run = Run(scope, lambda: train(model, 4))
    assert run.press(None).startswith("Stopped at layer bad, step 2.")
    assert (run.look.shown.pane.tap, run.look.shown.pane.marked) == ("bad", (0, 0))
    run.look.do(lambda viewer: (viewer.hosts.clear(), viewer.data.breaks.hosts.clear()))
    run.thread.join(60)
    assert scope.stats("last").step == 3
    stopped, resumed = (each for each in caplog.messages if "Resume" in each)
    assert stopped.startswith("actiscope: Stopped at layer bad, step 2.")
    assert resumed == f"actiscope: {run.breaks.why}"
    assert "Resumed by itself: no widget or window answered" in resumed


def test_a_pause_and_its_end_are_logged_but_not_each_step_between(watch, caplog):
    scope = watch(model := mlp())
    run = Run(scope, lambda: train(model, 5))
    for command in ("pause", "step", "module"):
        run.press(command)
    run.finish()
    assert caplog.messages == [
        "actiscope: Paused in pass 0, after backward. Press Resume to go on.",
        "actiscope: Resumed.",
    ]


@pytest.mark.parametrize("command", ["pause", "step", "module"])
def test_what_is_pressed_between_cells_or_too_late_stops_no_later_cell(watch, command):
    look = Look(scope := watch(model := mlp()), watching=True)
    look.request(type="run", command=command)
    end_cell(scope)
    assert breakpoints(scope).state == "running"
    look.request(type="run", command=command)
    assert look.settings.run == ("running", "There is nothing to pause: no cell is running.")
    begin_cell(scope)
    assert look.settings.run == ("running", "")
    with torch.no_grad():
        model(torch.ones(4))


def test_a_thread_that_trains_between_cells_can_be_paused(watch):
    scope, is_done = watch(model := mlp()), threading.Event()

    def loop():
        while not is_done.is_set():
            train(model)

    run = Run(scope, loop)
    run.thread.start()
    eventually(lambda: scope.taps)
    end_cell(scope)
    assert run.press("pause").startswith("Paused in ")
    is_done.set()
    run.finish()


def test_a_widget_that_no_page_shows_is_nobody(watch, monkeypatch):
    monkeypatch.setattr(pausing, "PATIENCE", 0.1)
    scope = watch(model := poisoned(at=0), break_on="nonfinite")
    assert scope.widget
    with pytest.raises(actiscope.Breakpoint):
        train(model)


def test_an_interrupt_ends_a_pause_and_counts_no_step(watch):
    scope = watch(model := mlp(), every=1)
    optimizer, run = torch.optim.SGD(model.parameters(), lr=0.1), Run(scope, None)
    train(model, 2, optimizer)
    before = weights(model)
    run.look.request(type="run", command="pause")
    threading.Thread(
        target=lambda: eventually(lambda: run.breaks.halt) and _thread.interrupt_main()
    ).start()
    with pytest.raises(KeyboardInterrupt):
        train(model, 5, optimizer)
    assert (torch.equal(weights(model), before), run.breaks.state) == (True, "running")
    train(model, 1, optimizer)
    assert scope.stats("last").step == 2


def test_closing_the_scope_resumes(watch):
    scope = watch(model := mlp())
    run = Run(scope, lambda: train(model, 3))
    run.press("pause")
    scope.close()
    run.thread.join(60)
    assert not run.thread.is_alive()


@pytest.mark.parametrize(
    "predicate", [lambda stats: stats.max > 50, lambda name, stats: name != "0" and stats.max > 50]
)
def test_a_predicate_is_asked_on_every_pass_and_met_when_it_becomes_true(watch, predicate):
    model = nn.Sequential(nn.Tanh(), Function(lambda x: 100 * x))
    watch(model, every=1000, break_on=predicate)
    met = []
    for value in (0.1, 0.2, 0.9, 0.9, 0.1, 0.9):
        with torch.no_grad():
            try:
                model(torch.full((2, 2), value))
            except actiscope.Breakpoint as point:
                met.append((point.tap, point.step))
    assert met == [("1", 2), ("1", 5)]


@pytest.mark.parametrize("break_on", ["nonfinite", lambda stats: stats.nan])
def test_with_no_optimizer_a_pass_is_not_called_a_step(watch, break_on):
    scope = watch(model := poisoned(at=2), break_on=break_on)
    for _ in range(2):
        model(torch.ones(3, 4))
    with pytest.raises(actiscope.Breakpoint, match=r"bad, (at )?pass 2 \(eval"), torch.no_grad():
        model(torch.ones(3, 4))
    (finding,) = scope.findings
    assert (finding.unit, finding.step) == ("pass", 2)
    assert str(finding).startswith(
        "warning (nonfinite): NaN or Inf at layer bad, since pass 2 (eval)."
    )


def test_a_finding_outside_training_names_its_phase(watch):
    scope = watch(model := mlp())
    train(model, 2)
    with torch.no_grad():
        model.eval()(torch.full((3, 4), torch.nan))
    assert ", since step 2 (eval). " in str(scope.findings[0])


def test_a_predicate_that_is_wrong_never_reaches_training(caplog):
    with actiscope.watch(model := mlp(), break_on=lambda stats: stats.maximum > 1):
        train(model, 3)
    assert "break_on is off, since it raised AttributeError" in caplog.text
    for wrong in ("nan", True, lambda: True):
        with pytest.raises(ValueError, match="break_on must be 'nonfinite', or a function"):
            actiscope.watch(model, break_on=wrong)


def test_at_a_breakpoint_the_first_pass_is_not_taken_for_the_present_one(watch):
    model = named(first=nn.Linear(4, 2000), bad=poisoned(at=3).bad, last=nn.Linear(2000, 2))
    scope, x = watch(model, break_on="nonfinite", memory="8MB"), torch.randn(64, 4)
    with pytest.raises(actiscope.Breakpoint):
        [model(x) for _ in range(4)]
    assert scope.tensor("bad").isnan().all()
    with pytest.raises(LookupError):
        scope.tensor("bad", pass_index=0)
