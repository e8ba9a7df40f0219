"""Which format a file is in, by its first bytes."""

import re
import stat
from collections.abc import Callable
from pathlib import Path

from actiscope.checkpoint import torch_files
from actiscope.checkpoint.blocks import File
from actiscope.checkpoint.limits import CheckpointError
from actiscope.checkpoint.safetensors_files import read_safetensors
from actiscope.checkpoint.tree import Contents

_START = rb"(?:\xef\xbb\xbf)?\s*"
_IS_JSON = re.compile(_START + rb'\{\s*["}]')
_REFUSALS = {
    _START + rb"version https://git-lfs": (
        "it is a Git LFS pointer, not the file itself: run git lfs pull"
    ),
    rb"/annex/objects/": "it is a git-annex pointer, not the file itself: run git annex get",
    _START + rb"(?i:<!doctype|<html|<head|<body|<\?xml|<!--)": (
        "it is an HTML or XML page, as a failed download leaves: download the file again"
    ),
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": (
        "it is compressed: unpack it first"
    ),
    rb"GGUF": "it is a GGUF file, which is not a format that is read",
    rb"\x89HDF": "it is an HDF5 file, which is not a format that is read",
    rb"\x93NUMPY": "it is one NumPy array: use actiscope.show(numpy.load(path))",
}


def _read_onnx(file: File) -> Contents:
    try:
        from actiscope.checkpoint.onnx_files import read_onnx
    except ModuleNotFoundError:
        raise CheckpointError("it is an ONNX file: pip install 'actiscope[onnx]'") from None
    return read_onnx(file)


# safetensors starts with a length, which can look like any other format's start.
_READERS: dict[bytes, Callable[[File], Contents]] = {
    rb'.{5}\0\0\0\s*\{|.{8}\{"': read_safetensors,
    rb"PK\x03\x04": torch_files.read_zip,
    rb".{257}ustar": torch_files.read_tar,
    rb"\x80[\x02-\x05]|L119547037146038801333356L": torch_files.read_pickles,
    rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": _read_onnx,
}


def head_of(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise CheckpointError("it is not an ordinary file")
    with path.open("rb") as stream:
        return stream.read(512)


def is_json(head: bytes) -> bool:
    return bool(_IS_JSON.match(head))


def reader_for(head: bytes) -> Callable[[File], Contents] | None:
    return next(
        (read for start, read in _READERS.items() if re.match(start, head, re.DOTALL)), None
    )


def refusal_of(head: bytes) -> str | None:
    if not head:
        return "it is empty"
    return next((why for start, why in _REFUSALS.items() if re.match(start, head)), None)


def read_file(path: Path) -> Contents:
    if (read := reader_for(head := head_of(path))) is None:
        is_text = re.fullmatch(rb"[\s -~]+", head)
        start = f"text that starts {head[:60].decode()!r}" if is_text else "of an unknown format"
        raise CheckpointError(
            refusal_of(head)
            or f"it is {start}, not a torch.save, safetensors, ONNX or TorchScript file"
        )
    contents = read(file := File(path))
    contents.files.insert(0, file)
    return contents
