"""Ctrl-C, or a fault of our own, at each line that a sampled step runs on the training thread."""

import copy
import dis
import functools
import gc
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import actiscope
from actiscope.capture.hooks import ErrorBoundary
from tests.gpu.viewing import Onlooker
from tests.internals import break_a_hook
from tests.support import hook_count
from tests.twins.oracle import assert_same

pytestmark = pytest.mark.slow

OURS = str(Path(actiscope.__file__).parent)
X = torch.linspace(-1, 1, 24).view(2, 3, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act, self.last = nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 2)

    def forward(self, x):
        x = self.act(self.first(x))
        actiscope.tap(x.argmax(-1), "winner")
        return self.last(x)


def step(call, optimizer):
    optimizer.zero_grad()
    output = call(X)
    output.square().sum().backward()
    optimizer.step()
    return output


def traced(work, on_line):
    def trace(frame, event, _):
        if event == "line" and not leaves_a_with_block(frame):
            on_line(frame)
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename.startswith(OURS) else None)
    gc.disable()  # hypothesis has a callback there, which could swallow an interrupt
    try:
        return work()
    finally:
        sys.settrace(None)
        gc.enable()


def leaves_a_with_block(frame):
    """Python reports that as a line, though no signal is handled there."""
    return frame.f_lasti > with_lines(frame.f_code).get(frame.f_lineno, sys.maxsize)


@functools.cache
def with_lines(code):
    found = (each for each in dis.get_instructions(code) if each.opname == "BEFORE_WITH")
    return {each.positions.lineno: each.offset for each in found}


def place_of(frame):
    return frame.f_code.co_filename, frame.f_lineno


def is_guarded(frame):
    while frame := frame.f_back:
        if frame.f_code is ErrorBoundary.run.__code__:
            return "work(*args)" in source_line(frame.f_code.co_filename, frame.f_lineno)
    return False


@functools.cache
def source_line(path, number):
    return Path(path).read_text().splitlines()[number - 1]


def can_be_interrupted(frame):
    return source_line(*place_of(frame)).strip() not in ("try:", "return None")


def at(place, error, only=lambda frame: True):
    def on_line(frame):
        if place_of(frame) == place and only(frame):
            raise error

    return on_line


@pytest.fixture(params=["call", "forward"])
def run(request):
    model = Net()
    twin = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(each.parameters(), lr=1e-4) for each in (model, twin)]
    with actiscope.watch(model, every=1, renderer="cpu") as scope:
        onlooker = Onlooker(scope, "first", "grad")

        def watched_step():
            onlooker.look()
            return step(model if request.param == "call" else model.forward, optimizers[0])

        watched_step()
        step(twin, optimizers[1])
        shared = []
        if request.param == "forward":
            onlooker.look()
            shared = lines_of(functools.partial(step, model, optimizers[0]))
            step(twin, optimizers[1])
        # Every line is tried under a call. Of those that `forward` shares, one in four is enough.
        skipped = set(shared) - set(shared[::4])

        def places(only):
            return [each for each in lines_of(watched_step, only) if each not in skipped]

        yield scope, model, twin, watched_step, functools.partial(step, twin, optimizers[1]), places
    assert hook_count(model) == 0


def lines_of(work, only=lambda frame: True):
    places = set()
    traced(work, lambda frame: only(frame) and places.add(place_of(frame)))
    assert len(places) > 300
    return sorted(places)


def assert_next_step_is_true(scope, model, watched_step):
    weight = model.last.weight.clone()
    output = watched_step()
    assert scope.taps[:4] == ["first", "act", "winner", "last"]
    assert_same(scope.tensor("last"), output)
    assert_same(scope.tensor("last", "grad"), 2 * output)
    assert_same(scope.tensor("last", "weight"), weight)
    assert_same(scope.tensor("last", "weight.grad"), model.last.weight.grad)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_reaches_the_user_and_the_next_step_is_true(run):
    scope, model, _, watched_step, _, places_where = run
    for place in places_where(can_be_interrupted):
        reached = []

        def on_line(frame, place=place, reached=reached):
            if place_of(frame) == place:
                reached.append(frame.f_code.co_name)
                raise KeyboardInterrupt

        try:
            traced(watched_step, on_line)
            assert not reached, f"Ctrl-C was swallowed at {place}"
        except KeyboardInterrupt:
            pass
        with torch.device("meta"), torch.autocast("cpu"):
            assert torch.ones(1).is_meta
            assert (X @ X.mT).dtype == torch.bfloat16
        assert torch.is_grad_enabled()
        assert_next_step_is_true(scope, model, watched_step)
    assert scope.problems == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_fault_in_a_hook_changes_nothing_and_is_said(run):
    scope, model, twin, watched_step, twin_step, places_where = run
    places = places_where(is_guarded)
    twin_step()
    for place in places:
        assert_same(traced(watched_step, at(place, ZeroDivisionError, is_guarded)), twin_step())
        assert_next_step_is_true(scope, model, watched_step)
        twin_step()
    assert_same(model.state_dict(), twin.state_dict())
    assert "ZeroDivisionError" in scope.problems[0]


def test_with_nobody_looking_a_fault_is_logged_once(monkeypatch, caplog):
    model = Net()
    break_a_hook(monkeypatch)
    with actiscope.watch(model, every=1):
        for _ in range(5):
            model(X)
    assert ["ZeroDivisionError" in each for each in caplog.messages] == [True]
