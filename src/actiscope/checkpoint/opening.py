"""A path's contents, be it one file, an index of shards or a folder."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from actiscope.checkpoint.blocks import File
from actiscope.checkpoint.formats import head_of, is_json, read_file, reader_for, refusal_of
from actiscope.checkpoint.limits import CheckpointError, check_count
from actiscope.checkpoint.neighbours import beside, config_beside, read_json
from actiscope.checkpoint.progress import progress
from actiscope.checkpoint.stored import Stored
from actiscope.checkpoint.torch_files import DISTRIBUTED
from actiscope.checkpoint.tree import Contents, StateDict

_SHARD = re.compile(r"(?i)(.*)(?<!epoch)(?<!step)(?<!fold)-(\d{1,6})-of-(\d{1,6})(\..*)")
_USUAL = re.compile(
    r"(adapter_|pytorch_|diffusion_pytorch_)?model\.(safetensors|bin|onnx)(\..*json)?"
)
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".tar")


def open_path(path: Path) -> Contents:
    if path.is_dir():
        return _folder(path)
    head = head_of(path)
    contents = _indexed(path) if is_json(head) and not reader_for(head) else read_file(path)
    if (shard := _SHARD.fullmatch(path.name)) and int(shard[3]) > 1:
        contents.notes.append(
            f"This is shard {int(shard[2])} of {int(shard[3])}. Open its folder for all of them."
        )
    return _configured(contents, path)


def _configured(contents: Contents, path: Path) -> Contents:
    if (config := config_beside(path, contents.notes)) is not None:
        contents.metadata["config.json"] = config
    return contents


def _folder(folder: Path) -> Contents:
    if (folder / "model_index.json").is_file():
        return _pipeline(folder)
    if (folder / ".metadata").is_file() and any(folder.glob("*.distcp")):
        raise CheckpointError(f"it is {DISTRIBUTED}")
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
        return _configured(_shards(folder / shard[0], names, {}), folder / shard[0])
    if len(paths) == 1:
        return _named(paths[0])
    listed = ", ".join(each.name for each in paths[:5]) + ", …" * (len(paths) > 5)
    raise CheckpointError(
        f"it holds {len(paths):,} checkpoints, so name one: {listed}"
        if paths
        else "there is no checkpoint in this folder"
    )


def _candidates(folder: Path) -> list[Path]:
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
    try:
        return open_path(path)
    except CheckpointError as error:
        raise CheckpointError(f"{path.name}: {error}") from None


def _pipeline(folder: Path) -> Contents:
    """diffusers keeps each model in a folder of its own."""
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
        whole.metadata[part.name] = contents.metadata
    return whole


def _indexed(path: Path) -> Contents:
    index = read_json(path)
    places = index.get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(each, str) for each in places.values()):
        raise CheckpointError(
            "it is JSON, but no index of shards"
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
    """`places` gives each tensor's shard, as far as an index says."""
    found = {name: beside(anchor, name, "shard").resolve() for name in names}
    paths = {path: name for name, path in found.items()}
    whole = Contents("", StateDict())
    holders: dict[str, str] = {}
    for path, name in progress(paths.items(), desc="Listing", unit="shard"):
        try:
            shard = read_file(path)
        except CheckpointError as error:
            raise CheckpointError(f"{name}: {error}") from None
        for key, each in _tensors_of(shard, name).items():
            if key in places and found[places[key]] != path:
                continue
            if isinstance(each, Stored | dict) and holders.setdefault(key, name) != name:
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
