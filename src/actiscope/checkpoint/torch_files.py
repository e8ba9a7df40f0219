"""This module reads the files that torch.save and torch.jit.save write: zip, legacy and tar.

Each format holds a pickle and the storages that it refers to. The readers here locate the
storages' bytes, and `pickles` interprets the pickle. Plain pickle files are read here too.
"""

import contextlib
import io
import re
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from actiscope.checkpoint.contents import Contents
from actiscope.checkpoint.limits import (
    MOST_AXES,
    CheckpointError,
    check_claimed_size,
    check_count,
    reported_as,
)
from actiscope.checkpoint.pickles import (
    PickledCall,
    PickledStorage,
    as_contents,
    item_bytes,
    raw_bytes,
    read_pickle,
    storage_dtype,
)
from actiscope.checkpoint.stored import (
    ByteRange,
    Deflated,
    File,
    InMemory,
    read_bytes,
)

_MAGIC = 0x1950A86A20F9469CFC6C
# The opcodes that end a storage's id. Counting these is far faster than parsing the pickle.
_END_OF_ID = re.compile(rb"t(?:q.|r....|\x94)?Q", re.DOTALL)
_LOOK_AHEAD_AT, _LOOK_AHEAD_BYTES = 2000, 100 * 10**6


def read_zip(file: File) -> Contents:
    """Reads the zip format of torch.save since 1.6, or a TorchScript archive."""
    with file.open() as stream, _reporting_damage():
        records = _records(file, stream)
        if "data.pkl" not in records:
            is_exported = "archive_format" in records or "serialized_state_dict.pt" in records
            raise CheckpointError(
                "it is a torch.export archive: save the module's state_dict() instead"
                if is_exported
                else "it is a zip archive that torch.save did not write: unpack it first"
            )

        def block(name: str) -> ByteRange:
            if name not in records:
                raise CheckpointError(f"it is damaged: its record {name[:80]} is missing")
            record = records[name]
            if not 0 <= record.header_offset < file.size:
                raise CheckpointError("it is damaged: its zip directory points outside it")
            stream.seek(record.header_offset + 26)
            start = record.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
            packed = file.block(start, record.compress_size)
            return Deflated.of(packed, record) if record.compress_type else packed

        def content(name: str) -> bytes:
            return bytes(read_bytes(block(name)))

        is_big_endian = "byteorder" in records and content("byteorder") == b"big"

        def read_tree(format_name: str, name: str) -> Contents:
            blocks: dict[str, ByteRange] = {}

            def storage_of(call: PickledCall) -> PickledStorage:
                _, kind, key, *_ = call.args[0]
                path = name + "/" + key
                blocks[path] = blocks.get(path) or block(path)
                return PickledStorage(blocks[path], storage_dtype(kind), 0, is_big_endian)

            root = _counted_pickle(io.BytesIO(content(f"{name}.pkl")), [])
            return as_contents(format_name, root, storage_of)

        if "constants.pkl" not in records:
            return read_tree("torch zip", "data")
        contents = read_tree("torchscript", "data")
        # Freezing turns weights into constants.
        constants = read_tree("torchscript", "constants").tree
        contents.tree.update((f"constant{n}", each) for n, each in enumerate(constants))
        return contents


def _records(file: File, stream: IO[bytes]) -> dict[str, zipfile.ZipInfo]:
    """Returns the zip's records by name, without the archive's top folder."""
    stream.seek(max(file.size - 98, 0))
    if (end := stream.read()).startswith(b"PK\6\6"):  # zipfile would list every record first
        check_count(struct.unpack_from("<Q", end, 32)[0])
    try:
        records = zipfile.ZipFile(stream).infolist()
    except (zipfile.BadZipFile, NotImplementedError):
        raise CheckpointError("it is truncated or damaged: its zip directory is missing") from None
    # Of several archives in a row, zipfile reads only the last.
    if min((each.header_offset for each in records), default=0) > 0:
        raise CheckpointError(
            "it is several archives in a row, as a part of a torch.distributed.checkpoint is: "
            "open its folder"
        )
    check_claimed_size(sum(each.file_size for each in records), "bytes", file.size)
    return {each.filename.partition("/")[2]: each for each in records}


def read_pickles(file: File) -> Contents:
    """Reads the format of torch.save before 1.6, or a plain pickle."""
    with file.open() as stream, _reporting_damage():
        first = read_pickle(stream)
        if isinstance(first, int) and first == _MAGIC:
            return as_contents("torch legacy", *_after_magic(stream, file.block))
        return as_contents("pickle", first, _embedded_storages())


def _after_magic(
    stream: IO[bytes], block: Callable[[int, int], ByteRange]
) -> tuple[Any, Callable[[PickledCall], PickledStorage]]:
    """Reads a legacy file after its magic number. Returns its root object and a storage lookup."""
    read_pickle(stream)  # the version
    read_pickle(stream)  # the machine that saved it; storages are little-endian on any
    ids: list[PickledCall] = []
    root = _counted_pickle(stream, ids)
    dtypes = {_key(each.args[0][2]): storage_dtype(each.args[0][1]) for each in ids}
    blocks = {
        key: _next_storage(stream, dtypes[key], block) for key in map(_key, read_pickle(stream))
    }

    def storage_of(call: PickledCall) -> PickledStorage:
        _, _, key, _, _, view = call.args[0]
        dtype = dtypes[_key(key)]
        return PickledStorage(blocks[_key(key)], dtype, _offset(view[1] if view else 0, dtype))

    return root, storage_of


def _embedded_storages() -> Callable[[PickledCall], PickledStorage]:
    """Returns a storage lookup for a plain pickle, which embeds each storage as a legacy file."""
    found: dict[int, PickledStorage] = {}

    def storage_of(call: PickledCall) -> PickledStorage:
        if id(call.args[0]) not in found:
            content = raw_bytes(call.args[0]) or b""
            read_pickle(stream := io.BytesIO(content))
            root, inner = _after_magic(stream, lambda at, size: InMemory(content[at : at + size]))
            found[id(call.args[0])] = inner(root)
        return found[id(call.args[0])]

    return storage_of


def read_tar(file: File) -> Contents:
    """Reads torch's first format, a tar archive, which torchvision's first weights are in."""
    with file.open() as stream, _reporting_damage():
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            starts = {
                each.name: each.offset_data for each, _ in zip(archive, range(8), strict=False)
            }
        if not {"storages", "tensors", "pickle"} <= starts.keys():
            raise CheckpointError(
                "it is truncated"
                if starts.keys() & {"sys_info", "storages", "tensors", "pickle"}
                else "it is a tar archive that torch.save did not write: unpack it first"
            )
        found: dict[str, Any] = {}
        for key, _, kind in _tar_entries(stream, starts["storages"]):
            dtype = storage_dtype(kind)
            found[_key(key)] = PickledStorage(_next_storage(stream, dtype, file.block), dtype)
        for key, whole, offset, _ in read_pickle(stream):
            storage = found[_key(whole)]
            found[_key(key)] = storage._replace(start=_offset(offset, storage.dtype))
        for key, storage, _ in _tar_entries(stream, starts["tensors"]):
            axes = min(struct.unpack("<I4x", stream.read(8))[0], MOST_AXES + 1)
            *sizes, offset = struct.unpack(f"<{2 * axes + 1}q", stream.read(16 * axes + 8))
            found[_key(key)] = found[_key(storage)].view(offset, sizes[:axes], sizes[axes:])

        stream.seek(starts["pickle"])
        return as_contents("torch tar", read_pickle(stream), lambda call: found[_key(call.args[0])])


def _tar_entries(stream: IO[bytes], start: int) -> Iterator[Any]:
    stream.seek(start)
    check_count(count := read_pickle(stream))
    return (read_pickle(stream) for _ in range(count))


def _next_storage(
    stream: IO[bytes], dtype: str, block: Callable[[int, int], ByteRange]
) -> ByteRange:
    """Reads a storage's element count, skips its elements, and returns their byte range."""
    if len(count := stream.read(8)) < 8:
        raise CheckpointError("it is truncated")
    found = block(stream.tell(), int.from_bytes(count, "little") * item_bytes(dtype))
    stream.seek(found.size, io.SEEK_CUR)
    return found


def _key(key: object) -> str:
    if not isinstance(key, str | int):
        raise TypeError
    return str(key)


def _offset(elements: object, dtype: str) -> int:
    return int(_key(elements)) * item_bytes(dtype)


def _counted_pickle(stream: IO[bytes], ids: list[PickledCall]) -> Any:
    """Reads a pickle, appending its storage ids to `ids` and stopping early if it has too many."""

    def count(call: PickledCall) -> None:
        if call.args[0][0] == "module":  # in a legacy file: a class, with its source
            call.name = call.args[0][1].text
            return
        ids.append(call)
        check_count(len(ids))
        if len(ids) == _LOOK_AHEAD_AT:
            at = stream.tell()
            check_count(len(ids) + len(_END_OF_ID.findall(stream.read(_LOOK_AHEAD_BYTES))))
            stream.seek(at)

    return read_pickle(stream, count)


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turns the errors that parsing a damaged file raises into a CheckpointError."""
    with (
        reported_as("it is truncated or damaged", (tarfile.TarError, struct.error)),
        reported_as("it is damaged: its storages are described wrongly"),
    ):
        yield
