"""This module splits a checkpoint's tree into models, optimizers, other tensors and metadata.

`find_sections` finds the sections. `plain` converts what remains into JSON values of a bounded
size, and `highlights` picks the training progress, such as the epoch and step, out of that.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from actiscope.checkpoint.contents import OpaqueObject, StateDict
from actiscope.checkpoint.limits import LONGEST_NAME, check_count, checked_name
from actiscope.checkpoint.stored import StoredTensor

MODEL, OPTIMIZER, OTHER = "model", "optimizer", "other"

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_PARALLEL = "module."
_LONGEST_LOOP_KEY = 50
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_MODEL_WORDS = {"model", "net", "network", "params", "weights", "dict", "sd", "module", "generator"}
_MODEL_WORDS |= {"g", "gen", "student", "actor", "policy", "online"}

_MOST_ITEMS, _MOST_LEVELS, _LONGEST_TEXT, _MOST_CHARACTERS = 200, 8, 4000, 2 * 10**6
_SMALL_TENSOR = 16
_FACTS = {
    "epoch": re.compile(r"(current_|start_|cur_|last_)?epochs?(_num|_idx)?"),
    "step": re.compile(
        r"(global_|num_|n_|total_|train_)?(steps?|iters?|iterations?|updates)(_num)?"
    ),
    "best": re.compile(r"best_?\w*|\w+_best"),
}
# The keys of a param group that identify each optimizer. The first match is taken.
_OPTIMIZERS = {
    "Adam or AdamW": {"betas", "amsgrad"},
    "SGD": {"momentum", "nesterov"},
    "RMSprop": {"alpha", "centered"},
    "Adagrad": {"lr_decay"},
    "Adadelta": {"rho"},
    "L-BFGS": {"history_size"},
    "Adam-like": {"betas"},
}


# Words that rank a model below the main one: copies of it, and then auxiliary models.
_COPY_WORDS = {"ema", "teacher", "target", "swa", "avg", "average", "averaged", "best", "momentum"}
_AUXILIARY_WORDS = {"d", "disc", "discriminator", "critic", "mpd", "msd"}
_AUXILIARY_WORDS |= {"loss", "criterion", "callbacks"}
_NON_MODEL_WORDS = {"rng", "random", "scheduler", "schedulers", "scaler", "loops"}
_NON_MODEL_WORDS |= {"history", "metrics"}
_LAYER_TENSOR_NAMES = re.compile(r"weight|bias|kernel|embedding|scale|[wWb]\d*")
# Keys that a training loop may add to the model's own state dict.
_TRAINING_LOOP_KEYS = re.compile(r"(\w+_)?(rng\w*|random_states?|loss(es)?|history|epoch)|best_\w+")


@dataclass(eq=False)
class Section:
    """A section is a group of a checkpoint's tensors: a model, an optimizer's state or the rest."""

    name: str  # the keys that lead to it in the tree, joined by "/"
    role: str
    tensors: StateDict
    prefixes: tuple[str, ...] = ()  # wrapper prefixes that were removed from its tensors' names

    @property
    def has_layers(self) -> bool:
        """Whether the tensors look like a model's, unlike data such as a replay buffer."""
        return self.tensors.is_described or any(map(_is_layer_tensor, self.tensors))


def is_optimizer(node: Any) -> bool:
    if not isinstance(node, dict):
        return False
    parts = {"param_groups", "state"}
    # torch.distributed can flatten one, into keys such as "param_groups.fc.weight.lr".
    return parts <= node.keys() or parts == {str(key).partition(".")[0] for key in node}


def _unflattened(optimizer: dict[str, Any]) -> dict[str, Any]:
    if "state" in optimizer:
        return optimizer
    parts: dict[str, dict[str, dict[str, Any]]] = {"state": {}, "param_groups": {}}
    for key, each in optimizer.items():
        part, _, rest = key.partition(".")
        parameter, _, name = rest.rpartition(".")
        parts[part].setdefault(parameter, {})[name] = each
    return {"state": parts["state"], "param_groups": list(parts["param_groups"].values())}


def find_sections(tree: Any) -> tuple[list[Section], Any]:
    """Returns the sections, the likeliest main model first, and the tree without the models."""
    finder = _SectionFinder()
    rest = finder.visit(tree, ())
    models = sorted((each for each in finder.sections if each.role == MODEL), key=_unlikeliness)
    others = [each for each in finder.sections if each.role != MODEL]
    if finder.loose:
        loose = Section("other tensors", OTHER if models else MODEL, finder.loose)
        (others if models else models).append(loose)
    return [*models, *others], rest


class _SectionFinder:
    """Walks a checkpoint's tree, collecting its sections and the `loose` tensors outside them."""

    def __init__(self) -> None:
        self.sections: list[Section] = []
        self.loose = StateDict()
        self._count = 0

    def visit(self, node: Any, path: tuple[str, ...]) -> Any:
        """Collects the sections under `node`, and returns what remains of it as metadata."""
        if isinstance(node, StoredTensor):
            if node.size != 1 or not path:
                self.loose[checked_name("/".join(path)) or "tensor"] = node
            return node
        if isinstance(node, list):
            return [
                self.visit(each, (*path, str(n)))
                if isinstance(each, StoredTensor | dict | list)
                else each
                for n, each in enumerate(node)
            ]
        if not isinstance(node, dict):
            return node
        if is_optimizer(node):
            node = _unflattened(node)
            self._add(path, OPTIMIZER, StateDict(_flat(node["state"], "")))
            return node
        if _is_model(node, path):
            return self._model(node, path)
        rest = OpaqueObject(node.name) if isinstance(node, OpaqueObject) else {}
        rest.update(self._rest(node, path))
        return rest if rest or not node or isinstance(node, OpaqueObject) else None

    def _rest(self, node: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        for key, each in node.items():
            if (left := self.visit(each, (*path, key))) is not None or each is None:
                yield key, left

    def _model(self, node: dict[str, Any], path: tuple[str, ...]) -> Any:
        """Adds `node` as a model's section, and returns whatever else it holds."""
        tensors, rest = StateDict(), {}
        if isinstance(node, StateDict):
            vars(tensors).update(vars(node))
        for key, each in node.items():
            is_apart = is_optimizer(each) or (isinstance(each, StateDict) and "." not in key)
            is_added = not tensors.is_described and _is_training_loop_key(key)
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
            self.sections.append(
                Section(checked_name("/".join(path)) or role, role, tensors, prefixes)
            )


def _words(path: tuple[str, ...]) -> set[str]:
    return {word.lower() for key in path for word in _WORDS.findall(key[:LONGEST_NAME])}


def _is_model(node: dict[str, Any], path: tuple[str, ...]) -> bool:
    if isinstance(node, StateDict):
        # A state dict may also hold an epoch or an optimizer, or be used as an ordinary dict.
        return any(isinstance(each, StoredTensor | list | OpaqueObject) for each in node.values())
    tensors = [key for key, each in node.items() if isinstance(each, StoredTensor)]
    if not (tensors or all(isinstance(each, dict) for each in node.values())):
        return False
    if isinstance(node, OpaqueObject) or _words(path) & _NON_MODEL_WORDS:
        return False
    if any(map(_is_layer_tensor, tensors)):
        return not any(_holds_model(key, each) for key, each in node.items())
    if tensors:
        return len(tensors) == len(node) and any(node[key].size > 1 for key in tensors)
    return bool(node) and all(_is_layer(key, each) for key, each in node.items())


def _is_layer_tensor(name: str) -> bool:
    return "." in name or bool(_LAYER_TENSOR_NAMES.fullmatch(name))


def _is_training_loop_key(key: str) -> bool:
    return len(key) < _LONGEST_LOOP_KEY and bool(_TRAINING_LOOP_KEYS.fullmatch(key))


def _holds_model(key: str, node: Any) -> bool:
    is_apart = isinstance(node, dict) and "." not in key and not is_optimizer(node)
    return is_apart and any("." in each for each in node)


def _is_layer(key: str, node: Any) -> bool:
    """Whether `node` looks like a layer of weights nested by module, as JAX stores them."""
    if isinstance(node, StoredTensor):
        return "." not in key
    if type(node) is not dict or _words((key,)) & (_MODEL_WORDS | _COPY_WORDS | _AUXILIARY_WORDS):
        return False
    return bool(node) and all(_is_layer(*each) for each in node.items())


def _flat(node: Any, name: str) -> Iterator[tuple[str, StoredTensor]]:
    if isinstance(node, StoredTensor):
        yield checked_name(name), node
    elif isinstance(node, dict | list):
        for key, each in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(each, StoredTensor | dict | list):
                yield from _flat(each, checked_name(f"{name}.{key}" if name else str(key)))


def _unwrap(tensors: StateDict) -> tuple[str, ...]:
    """Removes, in place, what wrappers such as DataParallel and torch.compile add to names.

    Returns the prefixes that it removed. If names would then collide, it changes nothing.
    """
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
    """Returns a sort key that is lowest for the section most likely to be the main model."""
    words = _words((section.name,))
    size = sum(each.size for each in section.tensors.values())
    is_named = bool(words & (_MODEL_WORDS | _COPY_WORDS))
    return (
        bool(words & _AUXILIARY_WORDS),
        not is_named,
        not section.has_layers,
        bool(words & _COPY_WORDS),
        -size,
    )


def plain(tree: Any) -> dict[str, Any]:
    """Converts `tree` into a dict of plain values of a bounded size."""
    found = _Trimmer().trimmed(tree, 0)
    return found if isinstance(found, dict) else {} if found is None else {"value": found}


class _Trimmer:
    """Converts a tree into JSON values, shortening whatever is too long or too deeply nested.

    `_room` is roughly how many characters are left for the whole tree.
    """

    def __init__(self) -> None:
        self._room = _MOST_CHARACTERS

    def trimmed(self, node: Any, level: int) -> Any:
        self._room -= 10
        if isinstance(node, StoredTensor):
            if not 0 < node.explicit == node.size <= _SMALL_TENSOR:
                return f"<{node.dtype} tensor of shape {list(node.shape)}>"
            values = node.whole()
            return self.trimmed(
                values.astype(float).tolist() if values.dtype.kind == "V" else values.tolist(),
                level,
            )
        if isinstance(node, dict | list):
            if node and (level >= _MOST_LEVELS or self._room < 0):
                return f"<{len(node):,} items>"
            return self._dict(node, level) if isinstance(node, dict) else self._list(node, level)
        if node is None or isinstance(node, bool):
            return node
        # msgspec refuses subclasses of float and int.
        if isinstance(node, float):
            return float(node)
        if isinstance(node, int):
            return int(node) if node.bit_length() < 200 else "<a very large integer>"
        return self._text(str(node))

    def _text(self, text: str) -> str:
        most = _LONGEST_TEXT if self._room > 0 else 100
        self._room -= min(len(text), most)
        return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"

    def _list(self, node: list[Any], level: int) -> list[Any]:
        more = [f"<{len(node) - _MOST_ITEMS:,} more>"] * (len(node) > _MOST_ITEMS)
        return [*(self.trimmed(each, level + 1) for each in node[:_MOST_ITEMS]), *more]

    def _dict(self, node: dict[str, Any], level: int) -> dict[str, Any]:
        if is_optimizer(node):
            node = _optimizer(_unflattened(node))
        found: dict[str, Any] = {"class": node.name} if isinstance(node, OpaqueObject) else {}
        for number, (key, each) in enumerate(node.items()):
            if number == _MOST_ITEMS:
                return found | {"…": f"<{len(node) - number:,} more>"}
            found[self._text(str(key))] = self.trimmed(each, level + 1)
        return found


def _optimizer(node: dict[str, Any]) -> dict[str, Any]:
    """Summarises an optimizer's state dict: its likely class, step, state keys and settings."""
    groups = node["param_groups"] if isinstance(node["param_groups"], list) else []
    groups = [each for each in groups if isinstance(each, dict)]
    states = node["state"].values() if isinstance(node["state"], dict) else ()
    state = next((each for each in states if isinstance(each, dict)), {})
    settings = set(groups[0]) if groups else set()
    kind = next((name for name, needs in _OPTIMIZERS.items() if needs <= settings), "unknown")
    counted = [
        {k: len(v) if isinstance(v, list) and k.startswith("param") else v for k, v in each.items()}
        for each in groups
    ]
    return {
        "optimizer": node.name if isinstance(node, OpaqueObject) else kind,
        **({"step": state["step"]} if "step" in state else {}),
        "state": list(state),
        "param_groups": counted,
    }


def highlights(metadata: dict[str, Any]) -> dict[str, str]:
    """Returns how far training had come: the epoch, step, best score, optimizer and scheduler.

    Where a fact appears several times, the outermost is used.
    """
    found: dict[str, str] = {}
    for node in _outermost_first(metadata):
        groups = node.get("param_groups")
        if "optimizer" in node and isinstance(groups, list):
            rates = (
                _short(each["lr"]) for each in groups if isinstance(each, dict) and "lr" in each
            )
            listed = ", ".join(list(dict.fromkeys(rates))[:4])
            found.setdefault("optimizer", f"{node['optimizer']}" + f", lr {listed}" * bool(listed))
        elif "last_epoch" in node and {"base_lrs", "_last_lr"} & node.keys():
            rates_now = f", lr {_short(node['_last_lr'])}" if "_last_lr" in node else ""
            found.setdefault("scheduler", f"at step {_short(node['last_epoch'])}{rates_now}")
        elif node.get("best_model_score") is not None:  # Lightning's ModelCheckpoint
            score = _short(node["best_model_score"])
            found.setdefault("best", f"{score} ({node.get('monitor')})")
    # Only near the top: a config's "epochs" is how many were planned.
    for top in (metadata, *(metadata.get(key) for key in ("meta", "safetensors", "train_state"))):
        for key, value in top.items() if isinstance(top, dict) else ():
            for fact, pattern in _FACTS.items():
                if pattern.fullmatch(key[:100].lower()) and isinstance(value, int | float | str):
                    named = f" ({key})" if fact == "best" and key != fact else ""
                    found.setdefault(fact, _short(value) + named)
    return {key: found[key] for key in (*_FACTS, "optimizer", "scheduler") if key in found}


def _outermost_first(metadata: dict[str, Any]) -> Iterator[dict[str, Any]]:
    level: list[Any] = [metadata]
    while level:
        yield from (each for each in level if isinstance(each, dict))
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for part in parts for each in part if isinstance(each, dict | list)]


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(list(dict.fromkeys(map(_short, value)))[:4])
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)[:80]
