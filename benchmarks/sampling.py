"""What watching costs beside other tools and with other settings, and how that grows."""

import contextlib
import copy
import functools
import tempfile

import numpy as np
import torch
from torch import nn

import actiscope
from benchmarks.peers import PEERS
from benchmarks.training import EARLY_STEPS, MODELS, Comparison, Trainer, describe

ROUNDS, TURN_SECONDS = 20, 0.15
BREAKING = '`break_on="nonfinite"`'


def watching(trainer, _folder, **options):
    trainer.scope = actiscope.watch(trainer.model, renderer="cpu", **options)
    if "every" not in options:
        trainer.run(EARLY_STEPS)
    return trainer.scope


OURS = {
    "Default": watching,
    "`every=1`": functools.partial(watching, every=1),
}


def race(model, batch, ways, wrap=lambda model: model):
    """Seconds a step, by way, by clock and by round. The first way is no watching at all."""
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        trainers = [Trainer(wrap(copy.deepcopy(model)), batch) for _ in range(1 + len(ways))]
        for trainer, way in zip(trainers[1:], ways, strict=True):
            stack.enter_context(way(trainer, folder))
        for trainer in trainers:
            trainer.run(5)
        turns = [(each, max(round(TURN_SECONDS * 3 / each.run(3)[1]), 2)) for each in trainers]
        rounds = [[np.divide(e.run(steps), steps) for e, steps in turns] for _ in range(ROUNDS)]
    return np.array(rounds).transpose(1, 2, 0)


def beside_peers(_server):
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
    for name, make in MODELS.items():
        for way, options in (
            ("`guard=True`", {"guard": True}),
            (BREAKING, {"break_on": "nonfinite"}),
        ):
            comparison = Comparison(make, **options)
            with comparison.scope:
                twin, watched = np.array(comparison.take_turns(12)).transpose(1, 2, 0)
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


def two_threads(_server):
    for name, make in MODELS.items():
        yield _default(f"{name}, two threads", make, threads=2)


def stack_of(blocks, width, rows):
    layers = [e for _ in range(blocks) for e in (nn.Linear(width, width), nn.LayerNorm(width))]
    batch = torch.randn(rows, width), torch.randint(width, (rows,))
    return nn.Sequential(*layers), lambda: batch, "0"


def scaling(_server):
    name, make = "50 modules, tensors of 2,048", functools.partial(stack_of, 25, 64, 32)
    yield _default(name, make)
    # This is timed from its third step, though the early ones are the most costly.
    yield _default("5,000 modules, tensors of 16", functools.partial(stack_of, 2500, 4, 4), 2, 60)


def _default(name, make, after=EARLY_STEPS, seconds=20, **options):
    comparison = Comparison(make, **options)
    with comparison.scope:
        twin, watched = np.array(comparison.take_turns(seconds, after)).transpose(1, 2, 0)
        step = 1000 * twin[1].mean() / comparison.steps
        return f"{name} ({step:.3g} ms step)", describe(watched, twin)
