"""This module reads a folder that torch.distributed.checkpoint has written.

Its `.metadata` is a pickle, which says where each rank's part of each tensor lies. Every part, and
every item that is not a tensor, is a torch.save archive inside one of the ranks' files.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actiscope.checkpoint.contents import Contents
from actiscope.checkpoint.limits import (
    CheckpointError,
    beside,
    check_count,
    check_levels,
    in_file,
    progress,
    reported_as,
)
from actiscope.checkpoint.pickles import PickledCall, item_bytes, read_pickle
from actiscope.checkpoint.stored import (
    Array,
    ByteRange,
    File,
    FilePiece,
    StoredTensor,
    is_size,
    numpy_dtype,
)
from actiscope.checkpoint.torch_files import read_zip
from actiscope.core.form import Shape

METADATA = ".metadata"
_DAMAGED = f"it is damaged: its {METADATA} does not describe it"
_MOST_METADATA_BYTES = 10**9


class _SavedItem(NamedTuple):
    """A saved item is the archive of one rank's part of a tensor, or of one other value."""

    file: File
    block: ByteRange

    def read(self) -> Contents:
        return read_zip(FilePiece(self.file, self.block))


@dataclass(eq=False)
class ShardedTensor(StoredTensor):
    """A sharded tensor is put together from its ranks' parts, each with its offsets and shape."""

    parts: list[tuple[Shape, Shape, _SavedItem]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if numpy_dtype(self.dtype) is None:
            self.unreadable = f"Its dtype is {self.dtype}, which actiscope cannot decode."
        self.nbytes = self.size * item_bytes(self.dtype)
        for offsets, sizes, _ in self.parts:
            spans = zip(offsets, sizes, self.shape, strict=True)
            if not all(is_size(a) and is_size(n) and a + n <= most for a, n, most in spans):
                raise CheckpointError(_DAMAGED)
        if sum(math.prod(sizes) for _, sizes, _ in self.parts) != self.size:
            self.unreadable = "Its saved parts do not make up the whole tensor."

    def _read(self) -> Array:
        values = np.zeros(self.shape, numpy_dtype(self.dtype))
        for offsets, sizes, item in self.parts:
            part = item.read().tree
            if (
                not isinstance(part, StoredTensor)
                or part.shape != sizes
                or part.dtype != self.dtype
            ):
                raise CheckpointError(_DAMAGED)
            place = tuple(slice(a, a + n) for a, n in zip(offsets, sizes, strict=True))
            values[place] = part.whole()
        return values


def read_distributed(folder: Path) -> Contents:
    file = File(folder / METADATA)
    if file.size > _MOST_METADATA_BYTES:
        raise CheckpointError(f"its {METADATA} is past the limit of {_MOST_METADATA_BYTES:,} bytes")
    with file.open() as stream:
        metadata = read_pickle(stream)
    contents = Contents("torch distributed", {}, [file])
    with reported_as(_DAMAGED):
        _fill(contents, metadata.state, file.path)
    return contents


def _fill(contents: Contents, metadata: dict[str, Any], anchor: Path) -> None:
    described, paths = metadata["state_dict_metadata"], metadata.get("planner_data") or {}
    check_count(len(described))
    files: dict[str, File] = {}
    items: dict[str, dict[Shape, _SavedItem]] = defaultdict(dict)
    for each in metadata["storage_data"].values():
        place, index = each.state, each.key.state
        if place.get("transform_descriptors"):
            raise CheckpointError(
                "it was saved with an extension such as compression: save it without"
            )
        if (name := place["relative_path"]) not in files:
            files[name] = File(beside(anchor, name, "file"))
        with in_file(name):
            block = files[name].block(place["offset"], place["length"])
        items[index["fqn"]][_shape(index.get("offset"))] = _SavedItem(files[name], block)
    contents.files += files.values()
    for name, about in progress(described.items(), desc="Listing", unit="item"):
        if about.name.endswith("BytesStorageMetadata"):
            inner = items[name][()].read()
            value = inner.tree
            contents.placeholders |= inner.placeholders
        else:
            value = _tensor(about.state, items[name])
        _put(contents.tree, paths.get(name, (name,)), value)
    contents.tree = _with_lists(contents.tree)


def _tensor(about: dict[str, Any], items: dict[Shape, _SavedItem]) -> ShardedTensor:
    properties = about["properties"].state
    dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
    chunks = {_shape(e.state["offsets"]): _shape(e.state["sizes"]) for e in about["chunks"]}
    parts = [(at, sizes, items[at]) for at, sizes in chunks.items() if math.prod(sizes)]
    return ShardedTensor(_shape(about["size"]), dtype.text.removeprefix("torch."), parts)


def _shape(size: PickledCall | None) -> Shape:
    return () if size is None else tuple(size.args[0])


def _put(tree: dict[Any, Any], path: tuple[str | int, ...], value: object) -> None:
    """Puts a value back where it was before the state dict was flattened."""
    check_levels(len(path))
    if not all(isinstance(key, str | int) for key in path):
        raise TypeError
    for key in path[:-1]:
        tree = tree.setdefault(key, {})
    tree[path[-1]] = value


def _with_lists(node: Any) -> Any:
    """Turns the dicts that have numbers for keys, as lists get when flattened, back into lists."""
    if type(node) is not dict:
        return node
    if node and all(isinstance(key, int) for key in node):
        return [_with_lists(node[key]) for key in sorted(node)]
    return {str(key): _with_lists(each) for key, each in node.items()}
