"""What a user does, needing nothing of POSIX. `make test-windows` runs these under wine."""

import contextlib
import copy
import json
import os
import queue
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import actiscope

pytestmark = pytest.mark.slow

# It trains until its input closes. Its ReLU dies at step 20.
SCRIPT = """
import os, sys, threading, time, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
{watch}
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(10**6):
    if step == 20:
        model[0].bias.data[:] = -99
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.randn(16, 8)), torch.randint(4, (16,))).backward()
    optimizer.step()
    if step == 0:
        print(os.getpid(), flush=True)
    if os.path.exists("stop"):
        sys.exit(7)
    time.sleep(0.01)
"""
WATCH = "import actiscope; scope = actiscope.watch(model, record='run é.actiscope')"
COMMAND = (sys.executable, "-m", "actiscope")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def eventually(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))


def train(model, steps):
    torch.manual_seed(1)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        output = model(torch.randn(16, 8))
        nn.functional.cross_entropy(output, torch.randint(4, (16,))).backward()
        optimizer.step()
    return output.detach()


def colours_in(picture):
    return len(np.unique(picture.reshape(-1, 3), axis=0))


def command(*words):
    return subprocess.run([*COMMAND, *words], capture_output=True, stdin=subprocess.DEVNULL)


@contextlib.contextmanager
def running(*words):
    """Yields the process, and the pid of the Python that trains."""
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        try:
            yield process, pid
        finally:
            if process.poll() is None:
                psutil.Process(pid).kill()


def test_watching_changes_nothing_finds_a_fault_draws_and_records(tmp_path):
    twin = copy.deepcopy(model := mlp())
    with actiscope.watch(model, every=1, record="run.actiscope") as scope:
        output = train(model, 20)
        assert torch.equal(output, train(twin, 20))
        assert scope.stats("2").mean == pytest.approx(output.double().mean().item(), abs=1e-6)
        assert (scope.findings, scope.problems) == ([], [])
        scope.select("2")
        assert colours_in(scope.screenshot("out.png")) > 50
        scope.screenshot("out.png")  # over the first
        model[2].weight.data[1, 1] = torch.nan
        train(model, 2)
        assert (scope.findings[0].kind, scope.findings[0].tap) == ("nonfinite", "2")
        scope.save("saved.actiscope")
        scope.save("saved.actiscope", overwrite=True)
    for name in ("run.actiscope", "saved.actiscope"):
        with actiscope.open(name) as recording:
            assert recording.findings[0].kind == "nonfinite"
            assert len(recording.history("2")["step"]) == 22
            recording.export("run.html")
        (tmp_path / name).unlink()  # Windows refuses while anything has it open


def test_a_script_is_attached_to_while_it_records_and_its_end_is_noticed(tmp_path):
    with running(sys.executable, "-c", SCRIPT.format(watch=WATCH)) as (process, pid):
        assert f"{pid}: Sequential".encode() in command("attach", "--list").stdout
        with actiscope.attach(pid) as scope, actiscope.attach(pid) as second:
            for each in (scope, second):
                eventually(lambda e=each: "dead_units" in [found.kind for found in e.findings])
            scope.select("0")
            assert colours_in(scope.screenshot()) > 50
            assert scope.tensor("0", "bias").max() < -90
            with actiscope.open("run é.actiscope") as recording:
                eventually(lambda: "1" in [found.tap for found in recording.findings])
            (tmp_path / "stop").touch()
            assert process.wait(60) == 7
            eventually(lambda: not scope.is_running)
    with pytest.raises(LookupError, match="has ended, or belongs to another user"):
        actiscope.attach(pid)


def test_a_killed_script_leaves_no_renderer_and_is_not_listed():
    draws = f"{WATCH}; model(torch.ones(1, 8)); scope.screenshot()"
    with (
        running(sys.executable, "-c", SCRIPT.format(watch=draws)) as (_, pid),
        actiscope.attach(pid) as scope,
    ):
        eventually(lambda: scope.taps)
        children = psutil.Process(pid).children()
        assert children
        psutil.Process(pid).kill()
        eventually(lambda: not scope.is_running)
    eventually(lambda: not any(e.is_running() and e.status() != "zombie" for e in children))
    assert str(pid).encode() not in command("attach", "--list").stdout


def test_actiscope_run_passes_on_its_arguments_and_the_status(tmp_path):
    (script := tmp_path / "my train.py").write_text(SCRIPT.format(watch=""))
    with running(*COMMAND, "run", str(script)) as (process, pid):
        table = subprocess.Popen([*COMMAND, "attach", "--table", str(pid)], stdout=subprocess.PIPE)
        with table:
            assert any(b"Dead units" in line for line in table.stdout)
            (tmp_path / "stop").touch()
            table.stdout.read()
        assert (process.wait(60), table.returncode) == (7, 0)


def test_inspect_trace_check_and_show():
    model, x = mlp(), torch.randn(5, 8)
    torch.save(model.state_dict(), "model.pt")
    save_file(model.state_dict(), "model.safetensors")
    for name in ("model.pt", "model.safetensors"):
        with actiscope.inspect(name) as report:
            assert "420" in str(report)
        printed = command("inspect", name)
        assert (printed.returncode, b"420" in printed.stdout) == (0, True)
    with actiscope.trace(model, x) as trace:
        assert torch.equal(trace.tensor(trace.nodes[-1]), model(x))
    assert actiscope.check(model, x).findings == []
    with actiscope.show(torch.randn(30, 30)) as shown:
        assert colours_in(shown.screenshot()) > 50


def test_doctor_tries_the_routes_and_a_busy_kernel():
    report = json.loads(command("doctor", "--json").stdout)
    assert report["routes"]["cpu"]["works"]
    assert report["routes"]["gpu"]["works"], report["routes"]["gpu"]
    assert report["input_while_busy"]["works"], report["input_while_busy"]
    assert not report["routes"]["interop"]["works"] or sys.platform == "linux"


def test_the_gpu_route_draws_what_the_cpu_route_does():
    pictures = []
    for route in ("cpu", "gpu"):
        with actiscope.watch(model := mlp(), renderer=route) as scope:
            train(model, 1)
            pictures.append(scope.screenshot().astype(int))
            assert scope.route == route
    assert np.abs(pictures[0] - pictures[1]).max() <= 1


def test_a_notebook_streams_frames_while_its_cell_runs():
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client, frames = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(120)
        client.execute(SCRIPT.format(watch=WATCH))

        def tell(comm, **request):
            data = {"method": "custom", "content": {"viewport": "test", **request}}
            client.shell_channel.send(
                client.session.msg("comm_msg", {"comm_id": comm, "data": data})
            )

        def has_frames():
            with contextlib.suppress(queue.Empty):
                while len(frames) < 10:
                    content = (message := client.get_iopub_msg(0.1))["content"]
                    data = content.get("data", {})
                    if message["msg_type"] == "comm_open" and "css_width" in data["state"]:
                        frames.append(content["comm_id"])
                    elif message["msg_type"] == "stream" and len(frames) == 1:
                        screen = {"width": 400, "height": 300, "ratio": 1, "background": [0] * 3}
                        tell(frames[0], type="screen", **screen, visible=True, answers=None)
                    elif (update := data.get("content", {})).get("type") in (
                        "framebufferdata",
                        "caption",
                    ):
                        frames.extend([bytes(message["buffers"][0])] * bool(update["mimetype"]))
                        tell(frames[0], type="seen", index=update["index"], delay=0)
            return len(frames) >= 10

        eventually(has_frames, 180)
        assert len(set(frames)) > 5
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_window_shows_the_picture(request):
    from PIL import ImageGrab

    if sys.platform != "win32":
        request.getfixturevalue("desktop")

    def colours_on_screen():
        return colours_in(np.array(ImageGrab.grab(xdisplay=None if os.name == "nt" else "")))

    before = colours_on_screen()
    with actiscope.watch(model := mlp()) as scope:
        train(model, 1)
        scope.pop_out()
        # Text alone is all greys.
        eventually(lambda: colours_on_screen() > before + 400)
