"""This module opens a checkpoint path: a single file, an index of shards or a folder.

`open_path` is the entry point. `read_file` picks a reader from a file's first bytes. The
safetensors reader is here, and the others are in the modules named `*_files`.
"""

import json
import re
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from actiscope.checkpoint import torch_files
from actiscope.checkpoint.contents import Contents, StateDict
from actiscope.checkpoint.distributed_files import METADATA, read_distributed
from actiscope.checkpoint.limits import (
    MOST_JSON_BYTES,
    TOO_DEEP,
    CheckpointError,
    beside,
    check_count,
    in_file,
    progress,
)
from actiscope.checkpoint.stored import DenseTensor, File, StoredTensor, numpy_dtype

_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (4, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
}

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
    rb"(?s)SQLite format 3\0.{52}ActS": "it is a recording: use actiscope.open(path) in Python",
    rb"\x89HDF": "it is an HDF5 file, which is not supported",
    rb"\x93NUMPY": "it is one NumPy array: use actiscope.show(numpy.load(path))",
}

_SHARD = re.compile(r"(?i)(.*)(?<!epoch)(?<!step)(?<!fold)-(\d{1,6})-of-(\d{1,6})(\..*)")
_USUAL = re.compile(
    r"(adapter_|pytorch_|diffusion_pytorch_)?model\.(safetensors|bin|onnx)(\..*json)?"
)
_CONFIGS = ("config.json", "adapter_config.json")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".tar", ".gguf")


class _HeaderEntry(msgspec.Struct):
    """A header entry describes one tensor of a safetensors file."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def read_safetensors(file: File) -> Contents:
    """Reads and checks a safetensors header. The library would map the whole file to do that."""
    with file.open() as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > MOST_JSON_BYTES:
            raise CheckpointError(
                f"its header claims {length:,} bytes, past the limit of {MOST_JSON_BYTES:,}"
            )
        file.block(8, length)
        text = stream.read(length)
    check_count(text.count(b'"data_offsets"'))
    try:
        header = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        about = header.pop("__metadata__", b"null")
        metadata = msgspec.json.decode(about, type=dict[str, str] | None)
        entries = {name: msgspec.json.decode(e, type=_HeaderEntry) for name, e in header.items()}
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise CheckpointError(f"it is damaged: its header is not valid: {error}") from None
    end = 0
    for start, stop in sorted(each.data_offsets for each in entries.values()):
        if not end == start <= stop:
            raise CheckpointError("it is damaged: its tensors overlap, or have gaps between them")
        end = stop
    if 8 + length + end != file.size:
        raise CheckpointError(
            "it is truncated, or has bytes added: its size is not what its header says"
        )
    tensors = StateDict()
    tensors.is_in_order = False
    for name, entry in entries.items():
        start, stop = entry.data_offsets
        dtype = _DTYPES.get(entry.dtype, entry.dtype.lower().replace("f8_", "float8_"))
        tensor = DenseTensor(entry.shape, dtype, file.block(8 + length + start, stop - start))
        if numpy_dtype(dtype) is not None and tensor.nbytes != stop - start:
            raise CheckpointError(
                f"it is damaged: the shape of {name[:200]} does not fit its bytes"
            )
        tensors[name] = tensor
    return Contents("safetensors", tensors, metadata={"safetensors": metadata} if metadata else {})


def _read_onnx(file: File) -> Contents:
    try:
        from actiscope.checkpoint.onnx_files import read_onnx
    except ModuleNotFoundError:
        raise CheckpointError("it is an ONNX file: pip install 'actiscope[onnx]'") from None
    return read_onnx(file)


def _read_gguf(file: File) -> Contents:
    try:
        from actiscope.checkpoint.gguf_files import read_gguf
    except ModuleNotFoundError:
        raise CheckpointError("it is a GGUF file: pip install 'actiscope[gguf]'") from None
    return read_gguf(file)


# safetensors is tried first: it starts with a length, which can look like any other format's start.
_READERS: dict[bytes, Callable[[File], Contents]] = {
    rb'.{5}\0\0\0\s*\{|.{8}\{"': read_safetensors,
    rb"PK\x03\x04": torch_files.read_zip,
    rb"GGUF": _read_gguf,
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
    """Returns why a file that starts with `head` cannot be read, if the reason is a known one."""
    if not head:
        return "it is empty"
    return next((why for start, why in _REFUSALS.items() if re.match(start, head)), None)


def read_file(path: Path) -> Contents:
    if (read := reader_for(head := head_of(path))) is None:
        is_text = re.fullmatch(rb"[\s -~]+", head)
        start = f"text that starts {head[:60].decode()!r}" if is_text else "of an unknown format"
        raise CheckpointError(
            refusal_of(head)
            or f"it is {start}, not a torch.save, safetensors, GGUF, ONNX or TorchScript file"
        )
    contents = read(file := File(path))
    contents.files.insert(0, file)
    return contents


def open_path(path: Path) -> Contents:
    if path.is_dir():
        return _folder(path)
    if path.name == METADATA or (path.suffix == ".distcp" and path.with_name(METADATA).is_file()):
        return read_distributed(path.parent)
    head = head_of(path)
    contents = _read_index(path) if is_json(head) and not reader_for(head) else read_file(path)
    if (shard := _SHARD.fullmatch(path.name)) and int(shard[3]) > 1:
        contents.notes.append(
            f"This is shard {int(shard[2])} of {int(shard[3])}. Open its folder for all of them."
        )
    return _with_config(contents, path)


def _with_config(contents: Contents, path: Path) -> Contents:
    """Adds the config next to `path` to the metadata of `contents`, or a note if it is unreadable.

    The parent of a folder named "onnx" is searched too, since ONNX exports are kept there.
    """
    folder = path.parent.parent if path.parent.name == "onnx" else path.parent
    names = _CONFIGS[:: -1 if path.name.startswith("adapter") else 1]
    for file in filter(Path.is_file, (home / n for home in (path.parent, folder) for n in names)):
        try:
            config = _read_json(file)
        except (CheckpointError, OSError) as error:
            contents.notes.append(f"{file.name} was ignored: {error}.")
            continue
        if isinstance(config, dict):
            contents.metadata["config.json"] = config
        break
    return contents


def _read_json(path: Path) -> Any:
    if path.stat().st_size > MOST_JSON_BYTES:
        raise CheckpointError(f"it is larger than the limit of {MOST_JSON_BYTES:,} bytes for JSON")
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise CheckpointError(TOO_DEEP) from None
    except ValueError as error:
        raise CheckpointError(f"it is truncated, or not valid JSON: {error}") from None


def _folder(folder: Path) -> Contents:
    if (folder / "model_index.json").is_file():
        return _read_pipeline(folder)
    if (folder / METADATA).is_file():
        return read_distributed(folder)
    if any(folder.glob("*.distcp")):
        raise CheckpointError(
            f"it is a torch.distributed.checkpoint with no {METADATA}: its saving did not finish, "
            "or a copy left that hidden file out"
        )
    paths = _candidates(folder) or _candidates(folder / "onnx")
    usual = [each for each in paths if _USUAL.fullmatch(each.name)]
    indexes = [each for each in paths if each.name.endswith(".index.json")]
    if chosen := sorted(usual, key=lambda each: "safetensors" not in each.name) or indexes[:1]:
        return _named(chosen[0])
    if shard := next(filter(None, (_SHARD.fullmatch(each.name) for each in paths)), None):
        stem, number, total, suffix = shard.groups()
        first = 0 if (folder / f"{stem}-{0:0{len(number)}}-of-{total}{suffix}").exists() else 1
        numbers = range(first, first + int(total))
        names = [f"{stem}-{n:0{len(number)}}-of-{total}{suffix}" for n in numbers]
        return _with_config(_shards(folder / shard[0], names, {}), folder / shard[0])
    if len(paths) == 1:
        return _named(paths[0])
    listed = ", ".join(each.name for each in paths[:5]) + ", …" * (len(paths) > 5)
    raise CheckpointError(
        f"it holds {len(paths):,} checkpoints, so pass the path of one: {listed}"
        if paths
        else "there is no checkpoint in this folder"
    )


def _candidates(folder: Path) -> list[Path]:
    """Returns the files in `folder` that look like checkpoints, even unreadable ones."""
    return [
        path
        for path in sorted(folder.glob("*"))
        if path.is_file()
        and (
            path.name.endswith(".index.json")
            or _USUAL.fullmatch(path.name)
            or reader_for(head := head_of(path))
            or (path.suffix in _WEIGHTS and refusal_of(head))
        )
    ]


def _named(path: Path) -> Contents:
    """Opens `path`, and puts its name at the start of any CheckpointError."""
    with in_file(path.name):
        return open_path(path)


def _read_pipeline(folder: Path) -> Contents:
    """Reads a diffusers pipeline, which keeps each model in a folder of its own."""
    whole = Contents("pipeline", {})
    for part in sorted(each for each in folder.iterdir() if each.is_dir() and _candidates(each)):
        if (part / "model_index.json").exists():
            continue
        contents = _named(part)
        whole.tree[part.name] = model = StateDict(_tensors_of(contents, part.name))
        model.is_in_order = getattr(contents.tree, "is_in_order", True)
        model.config = contents.metadata.get("config.json")
        whole.files += contents.files
        whole.notes += contents.notes
        whole.placeholders |= contents.placeholders
        whole.metadata[part.name] = contents.metadata
    return whole


def _read_index(path: Path) -> Contents:
    """Reads the shards that the JSON index at `path` lists."""
    index = _read_json(path)
    places = index.get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(each, str) for each in places.values()):
        raise CheckpointError(
            "it is JSON, but not an index of shards"
            + (f": it says {str(index['error'])[:200]!r}" if "error" in index else "")
        )
    check_count(len(places))
    contents = _shards(path, sorted(set(places.values())), places)
    if lost := next((name for name in places if name not in contents.tree), None):
        raise CheckpointError(f"its shard {places[lost]} lacks the tensor {lost[:200]}")
    contents.files.insert(0, File(path))
    if "metadata" in index:
        contents.metadata["index"] = index["metadata"]
    return contents


def _shards(anchor: Path, names: Sequence[str], places: Mapping[str, str]) -> Contents:
    """Merges the shards `names`, which lie next to `anchor`, into one state dict.

    `places` maps tensor names to their shards, and is empty if there is no index.
    """
    found = {name: beside(anchor, name, "shard").resolve() for name in names}
    paths = {path: name for name, path in found.items()}
    whole = Contents("", StateDict())
    holders: dict[str, str] = {}
    for path, name in progress(paths.items(), desc="Listing", unit="shard"):
        with in_file(name):
            shard = read_file(path)
        for key, each in _tensors_of(shard, name).items():
            if key in places and found[places[key]] != path:
                continue
            if isinstance(each, StoredTensor | dict) and holders.setdefault(key, name) != name:
                raise CheckpointError(
                    f"{holders[key]} and {name} both hold {key[:200]}, as the parts of a "
                    "tensor-parallel model do: open one of them at a time"
                )
            whole.tree[key] = each
        check_count(len(whole.tree))
        whole.format = f"sharded {shard.format}"
        whole.tree.is_in_order = getattr(shard.tree, "is_in_order", True)
        whole.files += shard.files
        whole.placeholders |= shard.placeholders
        whole.metadata = shard.metadata | whole.metadata
    return whole


def _tensors_of(contents: Contents, name: str) -> dict[str, object]:
    if not isinstance(contents.tree, dict):
        raise CheckpointError(f"{name} holds no dict of tensors")
    return contents.tree
