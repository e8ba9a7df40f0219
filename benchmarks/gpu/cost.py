"""What each route, and two obvious other ways, cost a training step on a GPU."""

import copy
import time

import numpy as np
import torch
from torch import nn

import actiscope
from actiscope.capture import budget
from benchmarks.gpu.audience import Audience
from benchmarks.training import ratio

ROUTES = ("interop", "gpu", "cpu")
SHARE = 0.01  # watch()'s default budget
FRAME_INTERVAL = 1 / 30
MOST_ROUNDS = 20  # of turns, while no frame has come: the budget spaces out costly ones


class Trainer:
    def __init__(self, workload, gpu):
        self._workload, self._gpu = workload, gpu
        self._optimizer = torch.optim.AdamW(workload.model.parameters(), lr=1e-5)

    def run(self, steps):
        """Wall time, until the GPU is through. Nothing in the loop waits for it."""
        model, inputs, targets, _ = self._workload
        began = time.perf_counter()
        for _ in range(steps):
            self._optimizer.zero_grad()
            with torch.autocast(self._gpu.device, torch.bfloat16):
                loss = nn.functional.cross_entropy(model(inputs), targets)
            loss.backward()
            self._optimizer.step()
        self._gpu.synchronize()
        return time.perf_counter() - began


class Comparison:
    """A watched model and an unwatched twin, in turns."""

    def __init__(self, workload, gpu, turns=8, turn_seconds=0.4):
        self._workload, self._gpu, self._turns = workload, gpu, turns
        self._twin, self._watched = Trainer(copy.deepcopy(workload), gpu), Trainer(workload, gpu)
        self._twin.run(3), self._watched.run(3)
        self.step_seconds = self._twin.run(5) / 5
        self._steps = max(round(turn_seconds / self.step_seconds), 1)
        self.streaming = {}  # by route

    def rows(self):
        for route in ROUTES:
            before = self._gpu.used_bytes()
            try:
                scope = actiscope.watch(
                    self._workload.model, renderer=route, memory=self._gpu.memory, show=False
                )
            except RuntimeError as error:
                yield route, str(error)
                continue
            with scope:
                yield from self._route(scope, route, before)
        yield "`.cpu()` in a hook", self._baseline(lambda output: output.cpu())
        yield "whole copy and a device sync", self._baseline(self._copy_and_sync)
        if self.streaming:
            yield "cheapest route while streaming", min(self.streaming, key=self.streaming.get)

    def _route(self, scope, route, before):
        scope.select(self._workload.layer)
        audience = Audience(scope)
        audience.look(True)
        surveying = self._survey_share(scope)
        self._watched.run(self._steps)
        scope.screenshot()
        for state in ("hidden", "streaming"):
            audience.look(state == "streaming")
            self._watched.run(self._steps)
            audience.forget()
            rounds = [self._take_turns(scope._source._budget)]
            while state == "streaming" and not audience.passes and len(rounds) < MOST_ROUNDS:
                rounds.append(self._take_turns(scope._source._budget))
            watched, twin = np.hstack(rounds)
            watched *= 1 + surveying
            yield f"{route}, {state}", ratio(watched, twin)
        self.streaming[route] = watched.sum() / twin.sum()
        rate = len(audience.passes) / watched.sum()
        yield (
            f"{route}, frames",
            f"{rate:.1f} a second, {audience.frame_seconds * 1000:.1f} ms each",
        )
        yield f"{route}, GPU memory", f"{(self._gpu.used_bytes() - before) / 1e6:.0f} MB"
        problem = scope._source.status().problem or scope._viewer.problem
        problem = problem or (None if audience.passes else "no frame came")
        if problem or scope.route != route:
            del self.streaming[route]
            yield f"{route}, NOT VALID", problem or scope._viewer.renderer.route.reason

    def _survey_share(self, scope):
        """Surveys are too far apart to fall in the turns. So time one, and stop them.

        The budget allows a fixed share of the time to what it charges; this scales that share by
        what a survey really added.
        """
        source, charged = scope._source, []
        for _ in range(2):
            self._watched.run(1)
        source.settle()
        source._budget._accounts["train"].credit = -1e9
        source._budget.charge_survey = lambda _phase, seconds: charged.append(seconds)
        plain = self._twin.run(1)
        source.watcher.rest()
        surveyed = self._watched.run(1)
        source.settle()
        return SHARE * budget._SURVEY_PART * max(surveyed - plain, 0) / sum(charged)

    def _take_turns(self, watched_budget=None):
        turns = []
        for _ in range(self._turns):
            twin = self._twin.run(self._steps)
            if watched_budget:  # it must not earn anything from the twin's turn
                watched_budget._last_pass += twin
                watched_budget._focus_due += twin
            turns.append((self._watched.run(self._steps), twin))
        return np.array(turns).T

    def _baseline(self, copy_out):
        due = 0.0

        def hook(_module, _args, output):
            nonlocal due
            if (now := time.perf_counter()) >= due:
                due = max(due, now - FRAME_INTERVAL) + FRAME_INTERVAL
                copy_out(output.detach())

        with self._workload.model.get_submodule(self._workload.layer).register_forward_hook(hook):
            return ratio(*self._take_turns())

    def _copy_and_sync(self, output):
        output.to(torch.float32, copy=True)
        self._gpu.synchronize()
