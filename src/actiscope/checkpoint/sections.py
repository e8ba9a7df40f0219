"""Sorting a file's tensors into models, optimizers and the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from actiscope.checkpoint.limits import LONGEST_NAME, CheckpointError, check_count
from actiscope.checkpoint.stored import Stored
from actiscope.checkpoint.tree import StateDict, Thing

MODEL, OPTIMIZER, OTHER = "model", "optimizer", "other"

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_PARALLEL = "module."
_LONGEST_WORDS = 50
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_OF_MODELS = {"model", "net", "network", "params", "weights", "dict", "sd", "module", "generator"}
_OF_MODELS |= {"g", "gen", "student", "actor", "policy", "online"}
_SECOND = {"ema", "teacher", "target", "swa", "avg", "average", "averaged", "best", "momentum"}
_LAST = {"d", "disc", "discriminator", "critic", "loss", "criterion", "mpd", "msd", "callbacks"}
_NO_MODELS = {"rng", "random", "scheduler", "schedulers", "scaler", "loops", "history", "metrics"}
_OF_LAYERS = re.compile(r"weight|bias|kernel|embedding|scale|[wWb]\d*")
# What a training loop adds to the state dict itself.
_OF_THE_LOOP = re.compile(r"(\w+_)?(rng\w*|random_states?|loss(es)?|history|epoch)|best_\w+")


@dataclass(eq=False)
class Section:
    name: str  # its keys, joined by "/"
    role: str
    tensors: StateDict
    prefixes: tuple[str, ...] = ()  # that were taken off its names

    @property
    def has_layers(self) -> bool:
        """As data, such as a replay buffer or a generator's state, has not."""
        return self.tensors.is_described or any(map(_is_of_layer, self.tensors))


def is_optimizer(node: Any) -> bool:
    return isinstance(node, dict) and "param_groups" in node and "state" in node


def sort_out(tree: Any) -> tuple[list[Section], Any]:
    """The likeliest main model comes first. Also returns the tree without those tensors."""
    sorter = _Sorter()
    rest = sorter.visit(tree, ())
    models = sorted((each for each in sorter.sections if each.role == MODEL), key=_unlikeliness)
    others = [each for each in sorter.sections if each.role != MODEL]
    if sorter.loose:
        loose = Section("other tensors", OTHER if models else MODEL, sorter.loose)
        (others if models else models).append(loose)
    return [*models, *others], rest


class _Sorter:
    def __init__(self) -> None:
        self.sections: list[Section] = []
        self.loose = StateDict()
        self._count = 0

    def visit(self, node: Any, path: tuple[str, ...]) -> Any:
        if isinstance(node, Stored):
            if node.size != 1 or not path:
                self.loose[_name("/".join(path)) or "tensor"] = node
            return node
        if isinstance(node, list):
            return [
                self.visit(each, (*path, str(n)))
                if isinstance(each, Stored | dict | list)
                else each
                for n, each in enumerate(node)
            ]
        if not isinstance(node, dict):
            return node
        if is_optimizer(node):
            self._add(path, OPTIMIZER, StateDict(_flat(node["state"], "")))
            return node
        if _is_model(node, path):
            return self._model(node, path)
        rest = Thing(node.name) if isinstance(node, Thing) else {}
        rest.update(self._rest(node, path))
        return rest if rest or not node or isinstance(node, Thing) else None

    def _rest(self, node: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        for key, each in node.items():
            if (left := self.visit(each, (*path, key))) is not None or each is None:
                yield key, left

    def _model(self, node: dict[str, Any], path: tuple[str, ...]) -> Any:
        """Returns what else it holds."""
        tensors, rest = StateDict(), {}
        if isinstance(node, StateDict):
            vars(tensors).update(vars(node))
        for key, each in node.items():
            is_apart = is_optimizer(each) or (isinstance(each, StateDict) and "." not in key)
            is_added = not tensors.is_described and _is_of_the_loop(key)
            if not (is_apart or is_added) and (found := dict(_flat(each, key))):
                tensors.update(found)
            else:
                rest[key] = each
        self._add(path, MODEL, tensors)
        return dict(self._rest(rest, path)) or None

    def _add(self, path: tuple[str, ...], role: str, tensors: StateDict) -> None:
        self._count += len(tensors)
        check_count(self._count)
        if tensors:
            prefixes = _unwrap(tensors) if role == MODEL else ()
            self.sections.append(Section(_name("/".join(path)) or role, role, tensors, prefixes))


def _words(path: tuple[str, ...]) -> set[str]:
    return {word.lower() for key in path for word in _WORDS.findall(key[:LONGEST_NAME])}


def _is_model(node: dict[str, Any], path: tuple[str, ...]) -> bool:
    if isinstance(node, StateDict):
        # Some add an epoch or an optimizer to a state dict, and others use one as any dict.
        return any(isinstance(each, Stored | list | Thing) for each in node.values())
    tensors = [key for key, each in node.items() if isinstance(each, Stored)]
    if not (tensors or all(isinstance(each, dict) for each in node.values())):
        return False
    if isinstance(node, Thing) or _words(path) & _NO_MODELS:
        return False
    if any(map(_is_of_layer, tensors)):
        return not any(_holds_model(key, each) for key, each in node.items())
    if tensors:
        return len(tensors) == len(node) and any(node[key].size > 1 for key in tensors)
    return bool(node) and all(_is_layer(key, each) for key, each in node.items())


def _is_of_layer(name: str) -> bool:
    return "." in name or bool(_OF_LAYERS.fullmatch(name))


def _is_of_the_loop(key: str) -> bool:
    return len(key) < _LONGEST_WORDS and bool(_OF_THE_LOOP.fullmatch(key))


def _holds_model(key: str, node: Any) -> bool:
    return isinstance(node, dict) and "." not in key and any("." in each for each in node)


def _is_layer(key: str, node: Any) -> bool:
    """Of weights that are nested by module, as JAX keeps them."""
    if isinstance(node, Stored):
        return "." not in key
    if type(node) is not dict or _words((key,)) & (_OF_MODELS | _SECOND | _LAST):
        return False
    return bool(node) and all(_is_layer(*each) for each in node.items())


def _flat(node: Any, name: str) -> Iterator[tuple[str, Stored]]:
    if isinstance(node, Stored):
        yield _name(name), node
    elif isinstance(node, dict | list):
        for key, each in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(each, Stored | dict | list):
                yield from _flat(each, _name(f"{name}.{key}" if name else str(key)))


def _name(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise CheckpointError(f"a name is longer than the limit of {LONGEST_NAME:,} characters")
    return name


def _unwrap(tensors: StateDict) -> tuple[str, ...]:
    """Takes off what DataParallel, torch.compile and the like have put on."""
    found = {match[0] for name in tensors for match in _WRAPPERS.finditer(name)}
    names = {name: _WRAPPERS.sub("", name) if found else name for name in tensors}
    while (dotted := [each for each in names.values() if "." in each]) and all(
        each.startswith(_PARALLEL) for each in dotted
    ):
        found.add(_PARALLEL)
        names = {old: new.removeprefix(_PARALLEL) for old, new in names.items()}
    if not found or len(set(names.values())) < len(names):
        return ()
    renamed = {names[name]: each for name, each in tensors.items()}
    layers = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in names.items()}
    tensors.clear()
    tensors.update(renamed)
    tensors.classes = {
        new: tensors.classes[old] for old, new in layers.items() if old in tensors.classes
    }
    tensors.buffers = tensors.buffers and {names[each] for each in tensors.buffers if each in names}
    return tuple(sorted(found))


def _unlikeliness(section: Section) -> tuple[int, ...]:
    words = _words((section.name,))
    size = sum(each.size for each in section.tensors.values())
    is_named = bool(words & (_OF_MODELS | _SECOND))
    return bool(words & _LAST), not is_named, not section.has_layers, bool(words & _SECOND), -size
