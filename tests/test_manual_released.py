"""Every code sample of version 0.1.0's manual still runs, apart from the changelog's breaks."""

import contextlib
import copy
import re
from inspect import Parameter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import actiscope
from actiscope.api.display import open_displays
from tests import samples
from tests.diagnose.trainings import cnn, fit, images, named
from tests.twins.zoo import transformers

MANUAL = Path(__file__).with_name("manual_0.1.0.md")
# Each break has what the parameter is now, and the words with which the changelog lists it.
BREAKS = {
    ("watch", "budget"): ((Parameter.KEYWORD_ONLY, None), "the default `budget` of 0.01"),
    ("watch", "memory"): ((Parameter.KEYWORD_ONLY, "512MB"), "the default `memory`"),
    ("show", "x"): ((Parameter.POSITIONAL_ONLY, Parameter.empty), "`show(x=tensor)`"),
}
SCRIPT = """import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(2)).sum().backward()
optimizer.step()
dist.barrier()
dist.destroy_process_group()
time.sleep(1)  # for gloo's threads, as in tests/io/job.py
"""


def released(wanted):
    found = []
    for page, text in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", MANUAL.read_text(), re.MULTILINE):
        for number, (language, code) in enumerate(samples.samples_in(text)):
            if ("signature" if language == "python" and ", *," in code else language) == wanted:
                found.append(pytest.param(code, id=f"{Path(page).stem}-{number}"))
    assert found
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("last", "epoch1", "epoch9"):
        torch.save(cnn().state_dict(), f"{name}.ckpt")
    Path("train.py").write_text(SCRIPT)


@pytest.fixture
def given(folder):
    """What the samples take for granted: a model in training, and a scope on it."""
    model = named(
        encoder=named(conv=nn.Conv2d(1, 8, 3), relu=nn.ReLU(), grid=nn.AdaptiveAvgPool2d(7)),
        blocks=nn.Sequential(
            nn.Flatten(), nn.Linear(392, 784), nn.Tanh(), nn.Unflatten(1, (196, 4))
        ),
        flat=nn.Flatten(),
        head=nn.Linear(784, 10),
    )
    before, scope = open_displays(), actiscope.watch(model)
    fit(model, 2)
    batch, sizes = images(8)[0], {"n_layer": 4, "n_embd": 8, "n_head": 2, "vocab_size": 9}
    names = {"actiscope": actiscope, "torch": torch, "nn": nn, "copy": copy}
    names |= {"model": model, "scope": scope, "batch": batch, "images": batch, "x": batch}
    names |= {"loss": 1.0, "epochs": 2, "train_one_epoch": lambda: fit(model, 2)}
    names |= {"gpt": transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))}
    names |= {"tokenizer": str, "ids": torch.arange(5)[None], "tokens": list("abcdefgh")}
    with SummaryWriter("logs") as names["writer"], contextlib.ExitStack() as stack:
        yield names
        for each in set(open_displays()) - set(before):
            stack.enter_context(each)


@pytest.mark.parametrize("code", released("python"))
def test_a_python_sample_runs(code, given):
    model = given["model"]
    exec(code, given)
    fit(model, 1)
    samples.assert_nothing_has_failed()


@pytest.mark.parametrize("code", released("signature"))
def test_a_signature_differs_only_by_the_listed_breaks(code):
    name, written = samples.written_signature(code)
    name = name.removeprefix("actiscope.")
    for (function, parameter), (now, words) in BREAKS.items():
        if function == name:
            assert written[parameter] != now
            assert words in (samples.ROOT / "CHANGELOG.md").read_text()
            written[parameter] = now
    own = samples.parameters_of(getattr(actiscope, name))
    assert written.items() <= own.items()
    assert [each for each in own if each in written] == list(written)


@pytest.mark.parametrize("code", released("sh"))
@pytest.mark.slow
def test_a_shell_sample_runs(code, folder):
    for words in samples.commands_in(code):
        samples.run_command(words)


@pytest.mark.parametrize("code", released("toml"))
def test_a_family_is_as_its_rules_have_it(code):
    samples.assert_is_a_family(code)
