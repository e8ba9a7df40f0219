"""The socket: who can reach it, bad messages, and what a killed run leaves."""

import contextlib
import copy
import os
import signal
import socket
import stat
import struct

import psutil
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import actiscope
from actiscope.core.form import ROLES
from actiscope.core.view import VIEWS
from actiscope.io import discovery, protocol
from actiscope.io.job_store import MOST_VIEWERS
from actiscope.io.parts import Part, content_of, part_of
from actiscope.io.protocol import Command, Reply, Request, WantedPane
from tests.io.launching import banner
from tests.support import eventually, mlp, train

FORKS = """
import os, time, torch, actiscope
actiscope.watch(model := torch.nn.Linear(2, 2))
model(torch.ones(1, 2))
while not os.path.exists("fork"):
    time.sleep(0.02)
print("worker", os.fork() or time.sleep(600), flush=True)
time.sleep(600)
"""


def wish(*panes, errands=()):
    return part_of(protocol.REQUEST, Request(0, 0, list(panes), True, list(errands), None))


def framed(data):
    return struct.pack("!I", len(data)) + data


@contextlib.contextmanager
def connected():
    (path,) = discovery.sockets()
    with contextlib.closing(discovery.connect(path)[0]) as channel:
        yield channel


def test_the_folder_is_private_and_no_port_is_opened(watch, monkeypatch):
    monkeypatch.setenv("ACTISCOPE_RUNS", str(folder := discovery.folder() / "new"))
    ports = psutil.Process().net_connections("inet")
    scope = watch(mlp())
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [each.is_socket() for each in folder.iterdir()] == [True]
    assert psutil.Process().net_connections("inet") == ports
    scope.close()
    assert not list(folder.iterdir())


@pytest.mark.parametrize("flaw", ["open", "link", "another's"])
def test_a_folder_that_others_could_use_is_refused(watch, monkeypatch, caplog, tmp_path, flaw):
    (folder := tmp_path / "runs").mkdir(0o700)
    if flaw == "open":
        folder.chmod(0o750)
    elif flaw == "link":
        (folder := tmp_path / "link").symlink_to(tmp_path / "runs")
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    monkeypatch.setenv("ACTISCOPE_RUNS", str(folder))
    scope = watch(model := mlp())
    train(model)
    assert scope.taps
    assert "attach() cannot reach this run" in caplog.text
    assert not list(folder.iterdir())
    with pytest.raises(PermissionError, match="not a folder that only you can open"):
        actiscope.attach()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("!I", 2**32 - 1), "over the limit"),
        (framed(b"\xc1 no msgpack"), "malformed"),
        (framed(b"\x91" * 100_000), "Expected"),
        (framed(protocol.encoded([])), "not a request"),
        (framed(protocol.encoded([Part("request", "[" * 100_000)])), "recursion"),
        (framed(protocol.encoded([wish(WantedPane("act", "output", "train", sample=-1))])), ">= 0"),
        (framed(protocol.encoded([wish(*[WantedPane("act", "output", "train")] * 33)])), "<= 32"),
        (framed(protocol.encoded([wish(errands=[Command(1, "exec")])])), "'exec'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_message_drops_that_viewer_alone(watch, data, cause):
    watch(model := mlp(), every=1)
    with actiscope.attach() as other, connected() as channel:
        channel.socket.sendall(data)
        ((kind, text, _),) = channel.receive(1000)
        assert kind == protocol.REFUSAL
        assert cause in text
        assert channel.socket.recv(1) == b""
        train(model, 3)
        assert other.stats("last").pass_index == 2


def test_a_viewer_that_stalls_holds_up_neither_training_nor_closing(watch):
    scope = watch(model := mlp(100_000))
    train(model)
    with connected() as mute, connected() as is_input_blocked:
        mute.socket.sendall(b"\0\0")
        is_input_blocked.send([wish(WantedPane("act", "output", "train"))])
        train(model, 3)
        scope.close()
        assert mute.socket.recv(1) == b""


def test_too_many_viewers_are_told_so(watch):
    watch(mlp())
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_VIEWERS):
            (channel := stack.enter_context(connected())).send([wish()])
            channel.receive(10**6)
        with pytest.raises(LookupError, match="has 8 viewers already"):
            actiscope.attach()


def test_another_version_is_named(watch):
    watch(mlp())
    with socket.socket(socket.AF_UNIX) as newer:
        newer.connect(str(discovery.sockets()[0]))
        newer.sendall(b"ActS" + struct.pack("!I", 99))
        assert newer.recv(100, socket.MSG_WAITALL) == b"ActS\0\0\0\2"


def test_a_run_of_another_version_is_named(launch):
    code = "import actiscope.io.discovery as r, socket; s = r.listen(); print('ready')\n"
    code += "while True: (c := s.accept(99)).sendall(b'ActS\\0\\0\\0\\1')"
    with launch("-c", code) as newer:
        newer.says("ready")
        with pytest.raises(LookupError, match="speaks version 1 of the protocol"):
            actiscope.attach(newer.pid)
    discovery.clear_leftovers()


def test_a_killed_run_is_noticed_despite_its_workers_and_its_file_is_cleared(launch):
    script = launch("-c", FORKS)
    with actiscope.attach(script.pid) as scope:
        eventually(lambda: scope.taps)
        picture = scope.screenshot()
        script.tell("fork")
        script.says("worker")
        try:
            script.process.kill()
            eventually(lambda: not scope.is_running)
        finally:
            os.kill(int(script.output.split()[1]), signal.SIGKILL)
        assert "may have been killed. This is the last state that it sent" in banner(scope)
        assert (scope.screenshot() == picture).all()
    eventually(lambda: discovery.find() == ([], []) and not discovery.sockets())


def test_watch_clears_what_killed_runs_have_left(watch):
    listener = discovery.listen()
    left = listener.path
    listener.close()
    (other := left.with_name("notes.socket")).write_text("not ours")
    watch(mlp())
    assert (left.exists(), other.exists()) == (False, True)
    other.unlink()


NUMBERS = st.sampled_from([0, 1, 2, 5, 40, 2**40])
AXES = st.sampled_from(["batch", "channel", "height", "width", "", "x"])
PANES = st.builds(
    WantedPane,
    tap=st.sampled_from(["0", "model", "none"]),
    kind=st.sampled_from(["output", "input", "grad", "weight", "weight.grad", "attention", "?"]),
    phase=st.sampled_from(["train", "train", "?"]),
    turn=st.none() | st.integers(0, 3),
    rewound=st.none() | NUMBERS,
    minus=st.sampled_from([None, "kept", "?"]),
    sample=NUMBERS,
    channel=st.none() | NUMBERS,
    within=st.lists(NUMBERS, max_size=2),
    region=st.none() | st.tuples(*[st.tuples(NUMBERS, NUMBERS, NUMBERS.filter(bool))] * 4),
    view=st.none() | st.sampled_from(VIEWS),
    dims=st.lists(AXES, max_size=5) | st.just(["batch", "channel", "height", "width"]),
    pattern=st.sampled_from(["", "b c h w -> b h w c", "b c h w -> b (c h) w", "(("]),
    roles=st.lists(st.tuples(AXES, st.sampled_from(ROLES)), max_size=3),
    at=st.lists(st.tuples(AXES, NUMBERS), max_size=2),
)


def test_no_wish_changes_training_or_troubles_the_scope(watch):
    model = nn.Sequential(nn.Conv2d(3, 8, 3))
    twin, scope = copy.deepcopy(model), watch(model, memory="1MB", every=1)
    optimizers = {each: torch.optim.SGD(each.parameters(), lr=0.01) for each in (model, twin)}

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(PANES)
    def check(pane):
        batch = torch.randn(2, 3, 64, 64)
        for _ in range(2):
            channel.send([wish(pane)])
            assert content_of(channel.receive(10**8)[-1].json, Reply).problem is None
            for each, optimizer in optimizers.items():
                optimizer.zero_grad()
                each(batch).square().mean().backward()
                optimizer.step()
        assert scope.problems == []

    with connected() as channel:
        check()
    assert all(map(torch.equal, model.parameters(), twin.parameters()))
