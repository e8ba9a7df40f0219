"""What runs in the kernel: a watched model, and an unwatched twin, in turns."""

import contextlib
import copy
import json
import time
from pathlib import Path

import psutil
import torch
from torch import nn

import actiscope
from actiscope.api.cli.quickstart import code_cells
from actiscope.capture import step_hooks

TURN_SECONDS = 0.25
# Early steps are sampled and copied more often than the rest, so they are timed apart.
EARLY_STEPS = 400


def small_mlp():
    """Three layers on the quick start's data."""
    _, images, _ = digits_cnn()
    hidden = nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(128, 10))

    def batch():
        inputs, labels = images()
        return inputs.flatten(1), labels

    return model, batch, "2"


def digits_cnn():
    """The quick start's model and data."""
    names = {}
    exec(code_cells()[0], names)

    def batch():
        rows = torch.randint(len(names["labels"]), (32,))
        return names["images"][rows], names["labels"][rows]

    return names["make_model"](), batch, "conv2"


class Block(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self._heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(*layers, nn.Dropout(0.1))

    def forward(self, x):
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def small_gpt():
    """Four blocks of width 128, predicting the next byte of this file."""
    blocks = [Block(128) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(256, 128), *blocks, nn.Linear(128, 256), nn.Flatten(0, 1))
    windows = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, 65, 1)

    def batch():
        rows = windows[torch.randint(len(windows), (8,))]
        return rows[:, :-1], rows[:, 1:].flatten()

    return model, batch, "2.mlp.1"


MODELS = {"MLP": small_mlp, "Digits CNN": digits_cnn, "Small GPT": small_gpt}


class Trainer:
    def __init__(self, model, batch):
        self.model, self.batch, self.scope = model, batch, None
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(self):
        inputs, targets = self.batch()
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(inputs), targets).backward()
        self.optimizer.step()

    def run(self, steps):
        """Return the process's CPU time and the wall time, with the scope's analysis finished."""
        with only_hooks_of(self.scope):
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(steps):
                self.step()
            if self.scope is not None:
                self.scope._source.settle()
            return time.process_time() - cpu, time.perf_counter() - wall


@contextlib.contextmanager
def only_hooks_of(scope):
    """Every scope hears every optimizer and backward pass, and no other model must pay for that."""
    own = scope and scope._source.capture.training
    tables = step_hooks._BEFORE, step_hooks._AFTER
    listeners = step_hooks._listeners
    others = [
        (table, hook)
        for table in tables
        for hook in table._hooks
        if not own or hook.__self__ is not own._updates
    ]
    for table, hook in others:
        table.remove(hook)
    for each in listeners:
        if each is not own:
            step_hooks.stop_listening(each)
    try:
        yield
    finally:
        for table, hook in others:
            table.add(hook)
        for each in listeners:
            if each is not own:
                step_hooks.listen(each)


class Comparison:
    def __init__(self, make, wrap=lambda model: model, threads=1, **options):
        torch.set_num_threads(threads)
        model, batch, layer = make()
        self.twin = Trainer(wrap(copy.deepcopy(model)), batch)
        self.watched = Trainer(wrap(model), batch)
        self.twin.run(5)
        step = self.twin.run(5)[1] / 5
        self.steps = max(round(TURN_SECONDS / step), 1)
        self._turn_seconds = self.steps * step
        self._resident = psutil.Process().memory_info().rss
        self.scope = self.watched.scope = actiscope.watch(model, renderer="cpu", **options)
        self._layer = layer
        self.scope.select(layer)

    def added_megabytes(self):
        return round((psutil.Process().memory_info().rss - self._resident) / 1e6)

    def take_early_turns(self):
        return self._turns(round(EARLY_STEPS / self.steps))

    def run_alone(self, seconds):
        self.watched.run(round(self.steps * seconds / TURN_SECONDS))

    def print_turns(self, turns):
        cost = self.scope._source.capture.meter.cost
        print(json.dumps({"steps": self.steps, "turns": turns, "meter": cost}))

    def take_turns_after_a_choice(self, seconds):
        """The picture moves faster for a while after the user has chosen something."""
        self.watched.run(EARLY_STEPS)
        self.scope.select(self._layer, "input")
        self.scope.select(self._layer)
        return self.take_turns(seconds, after=0)

    def take_turns_later(self, seconds, seconds_alone):
        """The picture slows down 30 s after the last choice or cell, so this is all one cell."""
        slow_at = time.perf_counter() + 30
        while time.perf_counter() < slow_at:
            self.run_alone(1)
        turns = self.take_turns(seconds, after=0)
        self.run_alone(seconds_alone)
        return turns

    def take_turns(self, seconds, after=EARLY_STEPS):
        self.watched.run(after)  # each time, since every cell of a notebook begins with early steps
        return self._turns(round(seconds / self._turn_seconds / 2))

    def _turns(self, count):
        turns = []
        for _ in range(max(count, 1)):
            twin = self.twin.run(self.steps)
            self.scope._source.capture.meter.rest()
            turns.append([twin, self.watched.run(self.steps)])
        return turns


def describe(watched, twin):
    """Each is CPU and wall times, by turn."""
    cpu, wall = map(ratio, watched, twin)
    return f"{wall} wall, {cpu} CPU"


def ratio(watched, twin):
    """Of the totals, with its standard error over the turns."""
    value = watched.sum() / twin.sum()
    error = (watched - value * twin).std() / twin.mean() / len(twin) ** 0.5
    return f"{value:.3f} ± {error:.3f}"
