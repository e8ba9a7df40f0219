"""What it costs to sample every step, beside other tools, and how that grows with the model."""

import contextlib
import copy
import functools
import tempfile

import numpy as np
import torch
from torch import nn

import actiscope
from benchmarks.peers import PEERS
from benchmarks.training import MODELS, Comparison, Trainer, describe, no_optimizer_hooks

ROUNDS, TURN_SECONDS = 40, 0.1
BREAKING = '`break_on="nonfinite"`'


def watching(trainer, _folder, **options):
    return actiscope.watch(trainer.model, every=1, renderer="cpu", **options)


OURS = {
    "`every=1`, outputs only": functools.partial(watching, gradients=False),
    "`every=1`, with gradients": watching,
}


def race(model, batch, ways):
    """Seconds a step, by way, by clock and by round. The first way is no watching at all."""
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        trainers = [Trainer(copy.deepcopy(model), batch) for _ in range(1 + len(ways))]
        for trainer, way in zip(trainers[1:], ways, strict=True):
            stack.enter_context(way(trainer, folder))
        for trainer in trainers:
            trainer.run(5)
        turns = [(each, max(round(TURN_SECONDS * 3 / each.run(3)[1]), 2)) for each in trainers]
        ours = [False, *(getattr(way, "func", way) is watching for way in ways)]
        rounds = [list(map(_take_turn, turns, ours)) for _ in range(ROUNDS)]
    return np.array(rounds).transpose(1, 2, 0)


def _take_turn(turn, is_ours):
    trainer, steps = turn
    with contextlib.nullcontext() if is_ours else no_optimizer_hooks():
        return np.divide(trainer.run(steps), steps)


def every_step(_server):
    ways = OURS | PEERS
    for name, make in MODELS.items():
        twin, *others = race(*make()[:2], ways.values())
        for way, times in zip(ways, others, strict=True):
            yield f"{name} ({1000 * twin[1].mean():.2g} ms step), {way}", describe(times, twin)


@contextlib.contextmanager
def bare_checks(trainer, _folder):
    """The least that Python can do: they name nothing, and allow for nothing unusual."""

    def check(tensor):
        tensor.detach().sum().item()

    def hook(_module, _args, output):
        check(output)
        output.register_hook(check)

    def before_update(*_):
        for parameter in trainer.model.parameters():
            check(parameter.grad)

    for module in trainer.model.modules():
        if not list(module.children()):
            module.register_forward_hook(hook)
    trainer.optimizer.register_step_pre_hook(before_update)
    yield


def guard(_server):
    """With all else as by default, so surveys are part of it."""
    for name, make in MODELS.items():
        for way, options in (
            ("`guard=True`", {"guard": True}),
            (BREAKING, {"break_on": "nonfinite"}),
        ):
            comparison = Comparison(make, **options)
            with comparison.scope:
                twin, watched = np.array(comparison.take_turns(24)).transpose(1, 2, 0)
            step = 1000 * twin[1].mean() / comparison.steps
            yield f"{name} ({step:.2g} ms step), {way}", describe(watched, twin)
        twin, bare = race(*make()[:2], [bare_checks])
        yield f"{name}, bare hooks that sum the same tensors", describe(bare, twin)
        turns = []
        for _ in range(ROUNDS // 2):
            with torch.autograd.set_detect_anomaly(True):
                slow = comparison.twin.run(comparison.steps)
            turns.append([comparison.twin.run(comparison.steps), slow])
        twin, slow = np.array(turns).transpose(1, 2, 0)
        yield f"{name}, torch's anomaly mode", describe(slow, twin)


def stack_of(blocks, rows):
    layers = [each for _ in range(blocks) for each in (nn.Linear(64, 64), nn.LayerNorm(64))]
    batch = torch.randn(rows, 64), torch.randint(64, (rows,))
    return nn.Sequential(*layers), lambda: batch, "0"


def scaling(_server):
    for blocks, rows in ((25, 32), (250, 32), (2, 4096), (2, 40960)):
        make = functools.partial(stack_of, blocks, rows)
        name = f"{2 * blocks} modules, tensors of {64 * rows:,}"
        for memory in ("256MB", "2GB") if rows > 32 else ("256MB",):
            twin, watched = race(*make()[:2], [functools.partial(watching, memory=memory)])
            yield f"{name}, one survey, {memory}", f"{1000 * (watched - twin)[0].mean():.1f} ms"
        comparison = Comparison(make)
        with comparison.scope:
            twin, watched = np.array(comparison.take_turns(30)).transpose(1, 2, 0)
        yield f"{name}, default, hidden", describe(watched, twin)
