"""Files that are broken or that would run code: each is opened inertly, or refused in one line."""

import gzip
import json
import os
import pickle
import random
import re
import struct
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import actiscope
from actiscope.checkpoint.limits import MOST_LEVELS, MOST_TENSORS
from tests.checkpoint.checks import check_tensors, command, net, refusal
from tests.checkpoint.test_formats import WRITERS, sharded


class Calling:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("writer", ["torch zip", "torch legacy", "pickle"])
@pytest.mark.parametrize("way", ["mkdir", "exec", "nested pickle", "array of objects"])
def test_the_marker_never_appears(tmp_path, writer, way):
    marker = tmp_path / "marker"
    making = Calling(os.mkdir, str(marker))
    extra = {
        "mkdir": making,
        "exec": Calling(exec, f"open({str(marker)!r}, 'w').close()"),
        "nested pickle": Calling(pickle.loads, pickle.dumps(making)),
        "array of objects": np.array([making], object),
    }[way]
    state, path = net().state_dict(), tmp_path / "model"
    WRITERS[writer]({"model": state, "extra": extra}, path)
    check_tensors(report := actiscope.inspect(path), state)
    report.export(tmp_path / "page.html")
    assert "neither imported nor called" in command(path).stdout
    assert not marker.exists()
    # An ordinary load does make it.
    pickle.loads(path.read_bytes()) if writer == "pickle" else torch.load(path, weights_only=False)
    assert marker.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b'{"error": "Access is restricted"}', "Access is restricted"),
        (b"Entry not found", "Entry not found"),
        (gzip.compress(b"weights", mtime=0), "compressed"),
        (bytes(1000), "unknown format"),
    ],
)
def test_what_a_failed_download_leaves(tmp_path, content, cause):
    (path := tmp_path / "model.safetensors").write_bytes(content)
    assert cause in refusal(path).rpartition("model.safetensors")[2]
    assert cause in refusal(tmp_path).rpartition("model.safetensors")[2]


def test_paths_that_are_no_checkpoint(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent")
    assert "no checkpoint in this folder" in refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "not an ordinary file" in refusal(tmp_path / "pipe")
    for name in "ab":
        torch.save({}, tmp_path / f"{name}.pt")
    assert "the path of one: a.pt, b.pt" in refusal(tmp_path)


def onnx_file(_state, path, **options):
    import onnx
    from onnx import helper

    ports = [[helper.make_tensor_value_info(name, 1, [1, 30])] for name in "xy"]
    weight = onnx.numpy_helper.from_array(np.eye(30, dtype="f4"), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ports, [weight]
    )
    onnx.save(helper.make_model(graph), path, **options)


EVERY_WRITER = WRITERS | {"onnx": onnx_file}


@pytest.mark.parametrize("writer", EVERY_WRITER)
def test_a_file_cut_short_anywhere(tmp_path, writer):
    EVERY_WRITER[writer](net().state_dict(), path := tmp_path / "model")
    whole = path.read_bytes()
    for length in {*range(12, len(whole), 41), len(whole) - 1}:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model: it is truncated"):
            actiscope.inspect(path)
    assert "it is truncated" in refusal(path)


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("writer", EVERY_WRITER)
def test_damaged_bytes_give_a_report_or_one_line(tmp_path, writer):
    model = net()
    content = model.state_dict() if writer == "safetensors" else {"model": model, "a": np.ones(2)}
    EVERY_WRITER[writer](content, path := tmp_path / "model")
    whole, draw, lines = path.read_bytes(), random.Random(0), []
    for _ in range(200):
        damaged = bytearray(whole)
        for _ in range(draw.randint(1, 3)):
            damaged[int(len(whole) * draw.random() ** 2)] = draw.randrange(256)
        path.write_bytes(damaged)
        try:
            found = (report := actiscope.inspect(path)).to_dict()
        except ValueError as error:
            lines.append(str(error))
        else:
            json.dumps(found, allow_nan=False)
            report.export(tmp_path / "page.html")
    assert lines
    assert [each for each in lines if not re.fullmatch(r"Cannot open .*: .*\.", each)] == []


def test_a_missing_shard(tmp_path):
    _, index = sharded(tmp_path)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    assert "shard model-00002-of-00002.safetensors is missing" in refusal(index)
    index.unlink()
    assert "shard model-00002-of-00002.safetensors is missing" in refusal(tmp_path)


@pytest.mark.parametrize("way", ["up", "backslash", "absolute", "link"])
def test_a_path_that_leaves_the_folder(tmp_path, way):
    import onnx

    (home := tmp_path / "home").mkdir()
    safetensors.torch.save_file({"a": torch.ones(900)}, outside := tmp_path / "outside")
    (home / "link").symlink_to(outside)
    name = {"up": "../outside", "backslash": "..\\outside", "absolute": str(outside)}.get(way, way)
    (home / "index").write_text(json.dumps({"weight_map": {"a": name}}))
    assert "outside the checkpoint's folder" in refusal(home / "index")
    onnx_file(None, home / "graph", save_as_external_data=True, location="data")
    proto = onnx.load(home / "graph", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = name
    (home / "graph").write_bytes(proto.SerializeToString())
    assert "outside the checkpoint's folder" in refusal(home / "graph")


def _nested(path):
    content = torch.ones(1)
    for _ in range(MOST_LEVELS + 1):
        content = {"a": content}
    torch.save(content, path)


def _many_in_a_header(path):
    entry = '"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    header = ("{" + ",".join(entry % n for n in range(MOST_TENSORS + 1)) + "}").encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)


def _inflating(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/data.pkl", bytes(320 * 10**6))


PAST_A_LIMIT = {
    "nested dicts": _nested,
    "nested lists": lambda path: path.write_bytes(b"\x80\2" + b"]" * 10**6 + b"a" * 999_999 + b"."),
    "nested JSON": lambda path: path.write_text('{"a":' * 10**5),
    "many in a header": _many_in_a_header,
    "many names for one": lambda path: torch.save([torch.ones(2)] * (MOST_TENSORS + 1), path),
    "a broadcast": lambda path: torch.save({"a.weight": torch.ones(1).expand(10**6, 10**6)}, path),
    "a header's length": lambda path: path.write_bytes(struct.pack("<Q", 2**39) + b'{"a"'),
    "a record that inflates": _inflating,
    "a long name": lambda path: torch.save({"a." * 2000: torch.ones(2)}, path),
    "many axes": lambda path: torch.save({"a.weight": torch.ones([1] * 33)}, path),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit(tmp_path, case):
    PAST_A_LIMIT[case](path := tmp_path / "model")
    assert "limit of" in refusal(path)


def test_a_list_that_is_shared_at_every_level_is_entered_once(saved):
    content = [torch.ones(2)]
    for _ in range(60):
        content = [content, content]
    assert actiscope.inspect(saved(content)).parameters == 2


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    name = "a\x1b[2J\x07\r\x9b\u202e\ud800.weight"
    state = {name: torch.full((2, 2), torch.nan)}
    (folder := tmp_path / "in\x1b[1m").mkdir()
    torch.save({"net\x1b": state, "other\x1b": state, "note\x1b": name}, path := folder / "\x1b")
    torch.save({name + "2": torch.ones(2, 2)}, other := folder / "other")
    (folder / "index").write_text(json.dumps({"weight_map": {"a": "\x1b[2J\n"}}))
    page = ["--html", folder / "page"]
    runs = [[path], [path, "--all"], [path, "--json"], [path, other], [path, *page], [folder]]
    runs += [[folder / "index"], [folder / "\x07"], [path, "--model", "\x1b"]]
    texts = [command(*each).output for each in runs]
    report = actiscope.inspect(path)
    texts += [str(report), repr(report), *map(str, report.findings)]
    assert all(text and text.replace("\n", "").isprintable() for text in texts), texts
    assert "\\x1b[2J" in texts[0]


def test_a_recording_is_pointed_to_open(watch, tmp_path):
    watch(net()).save(tmp_path / "run.actiscope")
    with pytest.raises(ValueError, match=r"it is a recording: use actiscope\.open"):
        actiscope.inspect(tmp_path / "run.actiscope")
