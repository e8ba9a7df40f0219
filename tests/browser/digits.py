"""Training for the kernels under test. It runs until a file named `stop` appears."""

import time
from collections import OrderedDict
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

torch.set_num_threads(1)
IMAGES, LABELS = map(torch.tensor, load_digits(return_X_y=True))
IMAGES = IMAGES.float().view(-1, 1, 8, 8) / 16


def cnn():
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 6, 3, padding=1),
            relu=nn.ReLU(),
            conv2=nn.Conv2d(6, 12, 3),
            flatten=nn.Flatten(),
            scores=nn.Linear(12 * 6 * 6, 10),
        )
    )


def train(*models, steps=10**9, step_time=0.02, computes=False):
    """Saves the first model's conv2 outputs, from a hook of its own, as the tests' oracle.

    The rest of each `step_time` is spent asleep, which leaves the cores to the browsers. With
    `computes` it is spent on arithmetic, as in real training.
    """
    optimizer = torch.optim.Adam([p for model in models for p in model.parameters()])
    seen = []
    with models[0].conv2.register_forward_hook(
        lambda *call: seen.append(call[2].detach()[:2].clone())
    ):
        while len(seen) < steps and not Path("stop").exists():
            end, batch = time.perf_counter() + step_time, torch.randint(len(LABELS), (16,))
            optimizer.zero_grad()
            for model in models:
                nn.functional.cross_entropy(model(IMAGES[batch]), LABELS[batch]).backward()
            optimizer.step()
            while computes and time.perf_counter() < end:
                torch.ones(100, 100) @ torch.ones(100, 100)
            time.sleep(max(end - time.perf_counter(), 0))
    torch.save(torch.stack(seen), "conv2.pt")
