"""`actiscope attach` and `actiscope run`."""

import os
import re
import subprocess
import sys

import pytest

import actiscope
from actiscope.io import discovery
from tests.browser.jupyter import free_port
from tests.io.launching import SCRIPT, torchrun
from tests.support import eventually, is_gone, mlp, renderers, train

PLAIN = """
import os, sys, time
assert "torch" not in sys.modules and "numpy" not in sys.modules
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 8), nn.Linear(8, 2)
    def forward(self, x):
        return self.head(self.body(x))

def wait():
    print("waiting", flush=True)
    while not os.path.exists("stop"):
        time.sleep(0.02)

torch.manual_seed(0)
teacher, net, x = Net(), Net(), torch.randn(3, 4)
"""
FINE_TUNES = """
optimizer = torch.optim.SGD(net.head.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    (net(x) - teacher(x)).square().mean().backward()
    optimizer.step()
wait()
print(__name__, sys.argv, sys.path, __file__, net.head.weight.tolist(), torch.rand(1))
print(sys.modules["sitecustomize"].WHOSE)
sys.exit(7)
"""
GAN = """
G, D = Net(), nn.Sequential(nn.Linear(2, 1))
optimizers = [torch.optim.Adam(each.parameters()) for each in (G, D)]
D(G(x)).mean().backward()
wait()
"""
BY_HAND = """
for _ in range(3):
    net(x).sum().backward()
wait()
raise KeyError("lost")
"""
WATCHES_ITSELF = """
import actiscope
actiscope.watch(net, include="head")
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net(x).sum().backward()
wait()
"""
DDP = """
torch.distributed.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net(x + int(os.environ["RANK"])).sum().backward()
wait()
torch.distributed.destroy_process_group()
"""
BARE_TENSORS = """
for _ in range(30):
    torch.optim.SGD([nn.Parameter(torch.zeros(2))], lr=0.1)
"""
LOOKING = "actiscope: looking for a model that is being trained\n"
GIVEN_UP = (
    "actiscope: the trained parameters belong to no nn.Module, so the search for a model has "
    "stopped\n"
)


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "actiscope", *words], capture_output=True, text=True
    )


def test_run_changes_nothing_of_the_script(launch, tmp_path):
    (tmp_path / "train.py").write_text(PLAIN + FINE_TUNES)
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("WHOSE = 'the user'")
    words, path = ("train.py", "--help", "-x", "--", "a b", ""), {"PYTHONPATH": str(own)}
    watched, plain = launch("-m", "actiscope", "run", *words, **path), launch(*words, **path)
    watched.says("waiting")
    with actiscope.attach(watched.pid) as scope:
        assert scope.taps == ["body", "head", "model"]
        assert list(scope.history("head")["step"]) == list(range(5))
    watched.tell("stop")
    assert watched.wait() == plain.wait() == 7
    note = f"actiscope: watching Net; `actiscope attach {watched.pid}` shows it\n"
    assert watched.output == LOOKING + note + plain.output
    assert "__main__ ['train.py', '--help', '-x', '--', 'a b', '']" in plain.output


@pytest.mark.parametrize(
    ("rest", "taps", "ending"),
    [
        (GAN, ["G.body", "G.head", "G", "D.0", "D"], "The script has ended."),
        (BY_HAND, ["body", "head", "model"], "The script has ended with KeyError: 'lost'."),
        (WATCHES_ITSELF, ["head"], "The script has ended."),
    ],
    ids=["GAN", "no optimizer", "watches itself"],
)
def test_run_finds_what_is_trained(launch, tmp_path, rest, taps, ending):
    (tmp_path / "train.py").write_text(PLAIN + rest)
    script = launch("-m", "actiscope", "run", "train.py")
    script.says("waiting")
    assert len(discovery.find()[0]) == 1
    with actiscope.attach() as scope:
        assert scope.taps == taps
        script.tell("stop")
        eventually(lambda: not scope.is_running)
        assert scope._source.data.breaks.why.startswith(ending)


@pytest.mark.parametrize(
    ("rest", "rank", "said"),
    [("net(x)", "0", LOOKING), (BARE_TENSORS, "0", LOOKING + GIVEN_UP), (BARE_TENSORS, "1", "")],
    ids=["inference", "bare tensors", "another rank"],
)
def test_run_says_why_nothing_is_watched(launch, rest, rank, said):
    script = launch("-m", "actiscope", "run", "-c", PLAIN + rest, RANK=rank)
    assert (script.wait(), script.output) == (0, said)


def test_run_reaches_the_ranks_that_torchrun_starts(launch, tmp_path):
    (tmp_path / "train.py").write_text(PLAIN + DDP)
    job = launch("-m", "actiscope", "run", *torchrun(free_port(), 2), "train.py")
    job.says("waiting")
    with actiscope.attach(job.pid) as scope:
        first = scope.tensor("body", "input")
        scope.rank = 1
        assert (scope.tensor("body", "input") == first + 1).all()
    job.tell("stop")
    assert job.wait() == 0
    assert job.output.count("actiscope: watching Net") == 1


def test_the_list_has_a_notebook_beside_a_script(launch, watch, monkeypatch):
    script = launch(SCRIPT)
    script.says("training")
    monkeypatch.setattr("actiscope.api.scope.is_notebook", lambda: True)
    watch(model := mlp())
    train(model)
    listed = command("attach", "--list").stdout.splitlines()
    assert [int(line.split(":")[0]) for line in listed] == [os.getpid(), script.pid]
    assert "in a notebook" in listed[0]


def test_the_list_and_the_table(launch, watch):
    assert command("attach", "--list").stdout == "No run is watched on this machine.\n"
    failed = command("attach")
    assert (failed.returncode, "The script must call" in failed.stderr) == (1, True)

    script = launch(SCRIPT, "--name", "[red]x\x1b")
    script.says("training")
    scope = watch(model := mlp())
    model.first.bias.data[:] = float("nan")
    scope.log(early=1)
    train(model, 2)
    scope.log(late=2)
    listed = command("attach", "--list").stdout.splitlines()
    assert [int(line.split(":")[0]) for line in listed] == [os.getpid(), script.pid]
    assert r"Sequential in script.py --name '[red]x\x1b', since" in listed[1]
    assert "several runs. Give a pid" in command("attach").stderr

    table = launch("-m", "actiscope", "attach", os.getpid())
    table.says(scope.findings[0].advice)
    assert "NaN or Inf at layer first, since" in table.output
    assert re.search(r"\nlast +1 +- +- +- .* 6\n", table.output)
    assert "early 1 (step 0)   loss nan   lr 0.01   late 2\n" in table.output
    scope.close()
    assert table.wait() == 0
    assert "The script has closed its scope" in table.output

    table = launch("-m", "actiscope", "attach", FORCE_COLOR="1", TERM="xterm", COLUMNS="100")
    eventually(lambda: len(set(re.findall(r"conv +([\d,]+) ", table.output))) > 1)
    assert "[red]x" in table.output
    script.tell("stop")
    assert table.wait() == 0


def test_with_a_display_it_opens_the_window(launch, desktop):
    script = launch(SCRIPT)
    script.says("training")
    viewer = launch("-m", "actiscope", "attach")
    window = desktop.window()
    eventually(lambda: "conv" in window.title)
    window.press("Right")
    eventually(lambda: "act" in window.title.split())
    before = window.picture()
    eventually(lambda: (window.picture() != before).any())
    children = renderers(viewer.pid)
    assert not renderers(script.pid)
    window.press("Escape")
    assert viewer.wait() == 0
    assert all(map(is_gone, children))
    script.tell("stop")
    script.says("equal: True")


@pytest.mark.parametrize("has_mistake", [True, False])
def test_run_prints_the_report_of_a_script_that_ends_with_a_warning(tmp_path, has_mistake):
    loop = f"""
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for _ in range(8):
    {"" if has_mistake else "optimizer.zero_grad()"}
    net(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()
raise KeyError("lost")
"""
    (script := tmp_path / "train.py").write_text(PLAIN + loop)
    command = [sys.executable, "-m", "actiscope", "run", script]
    said = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120).stderr
    assert ("report on" in said) == has_mistake
    assert ("The script has ended with KeyError" in said) == has_mistake
    assert ("warning: Gradients not cleared" in said) == has_mistake
