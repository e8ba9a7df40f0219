"""Kills, full disks, and files that are not what they should be."""

import contextlib
import copy
import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import actiscope
from tests.support import eventually, hook_count, mlp, train

VERSION_1 = Path(__file__).with_name("version1.actiscope")


def killed(folder, at_random, in_a_write):
    """For each run: the seconds that were lost, and whether a write was cut off."""
    command = [
        sys.executable,
        "-m",
        "tests.record.victims",
        folder,
        str(at_random),
        str(in_a_write),
    ]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=600).stdout
    for path, killed_at, was_writing in json.loads(report):
        ends = list(map(float, Path(path).with_suffix(".steps").read_text().split("\n")[:-1]))
        with actiscope.open(path) as recording:
            passes = recording.history("last")["pass_index"] if recording.taps else []
            if len(passes):
                assert list(passes[-100:]) == list(range(passes[-1] + 1))[-100:]
                assert recording.tensor("first").shape == (3, 256)
        lost = ends[passes[-1] + 1 if len(passes) else 0 :]
        yield killed_at - lost[0] if lost else 0.0, was_writing


def test_fifty_kills_at_random_lose_under_a_second(tmp_path):
    losses = [lost for lost, _ in killed(tmp_path, 50, 0)]
    print(f"lost: median {np.median(losses):.2f} s, most {max(losses):.2f} s")
    assert len(losses) == 50
    assert max(losses) < 1


def test_a_kill_in_the_middle_of_a_write_is_undone(tmp_path):
    assert sum(was_writing for _, was_writing in killed(tmp_path, 0, 4)) > 0


@pytest.mark.parametrize(
    ("last_line", "note"),
    [
        ("", None),
        ("raise MemoryError('a secret')", "The run ended with MemoryError."),
        ("os._exit(1)", "This recording is not finished: its run is still going, or was killed."),
    ],
)
def test_a_recording_says_how_its_script_ended(launch, tmp_path, last_line, note):
    script = """import os, actiscope, torch
scope = actiscope.watch(model := torch.nn.ReLU(), record="run")
model(torch.ones(2))
scope._outputs[0].flush()
"""
    launch("-c", script + last_line).wait()
    with actiscope.open(tmp_path / "run") as recording:
        assert recording._viewer.notice == note
    assert b"secret" not in (tmp_path / "run").read_bytes()


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_stops_the_recording_with_one_warning(tmp_path, caplog):
    model, path = mlp(512), tmp_path / "run"
    twin, steps = copy.deepcopy(model), 0
    with actiscope.watch(model, every=1, record=path) as scope:
        torch.manual_seed(1)
        train(model, 5)
        scope._outputs[0].flush()
        with files_limited_to(path.stat().st_size + 200_000):
            for steps in range(10, 305, 5):  # noqa: B007
                train(model, 5)
                scope._outputs[0].flush()
        assert scope.stats("last").pass_index == steps - 1
        assert "the recording has stopped" in scope._source.status().problem
    torch.manual_seed(1)
    train(twin, steps)

    assert all(map(torch.equal, model.parameters(), twin.parameters()))
    (warning,) = [each.message for each in caplog.records if "recording" in each.message]
    assert "Training goes on" in warning
    assert "may be full" in warning
    with actiscope.open(path) as recording:
        assert 5 <= len(recording.history("last")["step"]) < steps
        assert "stopped before its run did" in recording._source.status().hidden


def test_a_save_that_fails_leaves_the_older_file(watch, tmp_path):
    scope, path = watch(model := mlp(4096)), tmp_path / "run"
    train(model, 20)
    path.write_text("older")
    with files_limited_to(100_000):
        for each in (path, tmp_path / "new"):
            with pytest.raises(OSError, match="may be full"):
                scope.save(each, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "older")


def test_a_reader_that_holds_the_file_delays_it_and_loses_nothing(watch, tmp_path):
    scope = watch(model := mlp(), record=tmp_path / "run")
    with contextlib.closing(sqlite3.connect(tmp_path / "run", 30)) as other:
        other.execute("BEGIN EXCLUSIVE")
        train(model, 7)
        scope._outputs[0].flush()
    scope.close()
    with actiscope.open(tmp_path / "run") as recording:
        assert len(recording.history("last")["step"]) == 7


def test_a_deleted_file_is_reported(tmp_path, caplog):
    with actiscope.watch(model := mlp(), record=tmp_path / "run"):
        (tmp_path / "run").unlink()
        eventually(lambda: "moved, deleted or replaced" in caplog.text)
        train(model)


def test_nothing_is_overwritten_unasked(watch, tmp_path):
    model, path = mlp(), tmp_path / "run"
    scope = watch(model, record=tmp_path / "live")
    hooks = hook_count(model)
    path.write_text("precious")
    for attempt in (lambda: watch(model, record=path), lambda: scope.save(path)):
        with pytest.raises(FileExistsError, match="exists, and is not overwritten"):
            attempt()
    with pytest.raises(FileExistsError, match="is a folder"):
        scope.save(tmp_path, overwrite=True)
    with pytest.raises(FileExistsError, match="is being recorded to"):
        scope.save(tmp_path / "live", overwrite=True)
    assert (path.read_text(), hook_count(model)) == ("precious", hooks)
    train(model)
    scope.save(path, overwrite=True)
    with actiscope.open(path) as recording:
        assert recording.taps == scope.taps != []


def altered(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        file.execute(statement, values)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (Path.unlink, FileNotFoundError, "There is no recording"),
        (lambda p: p.unlink() or p.mkdir(), IsADirectoryError, "is a folder, not a recording"),
        (lambda p: p.write_bytes(b""), ValueError, "not an actiscope recording: it is empty"),
        (lambda p: torch.save(mlp().state_dict(), p), ValueError, "not an actiscope recording"),
        (lambda p: altered(p, "PRAGMA application_id = 0"), ValueError, "another program's"),
        (lambda p: altered(p, "PRAGMA user_version = 2"), ValueError, "version 2, from a newer"),
        (lambda p: p.write_bytes(p.read_bytes()[:9000]), ValueError, "was not copied whole"),
        (lambda p: p.write_bytes(p.read_bytes()[:-1]), ValueError, "was not copied whole"),
        (lambda p: altered(p, "UPDATE parts SET json = '[[' "), ValueError, "is damaged"),
        (lambda p: altered(p, "UPDATE parts SET arrays = 'x' "), ValueError, "is damaged"),
        (lambda p: altered(p, "DROP TABLE parts"), ValueError, "is damaged"),
    ],
)
def test_what_cannot_be_opened_is_named(tmp_path, spoil, error, message):
    spoil(path := Path(shutil.copy(VERSION_1, tmp_path)))
    with pytest.raises(error, match=message) as raised:
        actiscope.open(path)
    assert str(path) in str(raised.value)


def test_kinds_and_fields_of_a_later_release_are_passed_over(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path)
    altered(path, "INSERT INTO parts (kind, json, arrays) VALUES ('novel', '?', '?')")
    altered(path, "UPDATE parts SET json = '{\"novel\":1,' || substr(json, 2) WHERE kind = 'run'")
    with actiscope.open(path) as recording:
        assert len(recording.taps) == 4


def test_random_damage_is_named_or_harmless(tmp_path):
    chance, whole, outcomes = random.Random(0), VERSION_1.read_bytes(), set()
    used = [at for at, byte in enumerate(whole) if byte]
    for number in range(150):
        data = bytearray(whole)
        for at in chance.sample(used, 4):
            data[at] = chance.choice([*b'09-"', chance.randrange(256)])
        (path := tmp_path / str(number)).write_bytes(data)
        try:
            with actiscope.open(path) as recording:
                for tap in recording.taps:
                    with contextlib.suppress(LookupError):
                        recording.history(tap), recording.tensor(tap)
            outcomes.add("opened")
        except ValueError as error:
            outcomes.add("named" if str(path) in str(error) else repr(error))
    assert outcomes == {"opened", "named"}
