"""From what a pickle describes to a plain tree, in which each container is entered once."""

from collections.abc import Callable
from typing import Any

from actiscope.checkpoint.limits import LONGEST_NAME, CheckpointError, check_count, check_levels
from actiscope.checkpoint.opcodes import PERSISTENT, Call, Name, key_text
from actiscope.checkpoint.rebuilding import Rebuilder, Storage, numpy_text
from actiscope.checkpoint.stored import Stored
from actiscope.checkpoint.tree import StateDict, Thing

_DICTS = ("collections.OrderedDict", "collections.defaultdict", "collections.Counter")
_LISTS = ("builtins.set", "builtins.frozenset", "collections.deque", "torch.Size")
_SCRIPTED = "__torch__."
_SHORT = 16  # a list of so few scalars may be given again, as Adam's betas are for each group
_AGAIN = "<the same object as elsewhere in the file>"
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")


class Unfolder:
    def __init__(self, storage_of: Callable[[Call], Storage | Stored]) -> None:
        self.placeholders: set[str] = set()
        self._rebuilder = Rebuilder(storage_of)
        self._entered: dict[int, Any] = {}  # each is kept, so that its id is not used again
        self._tensors: dict[Call, Stored | None] = {}
        self._count = 0

    def tree(self, root: Any) -> Any:
        try:
            return self._unfold(root, 0)
        except CheckpointError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise CheckpointError(
                "it is damaged: a tensor or object is described wrongly"
            ) from None

    def _unfold(self, value: Any, level: int) -> Any:
        if isinstance(value, Name):
            return value.text
        if isinstance(value, bytes | bytearray):
            return f"<{len(value):,} bytes>"
        if not isinstance(value, Call | dict | list | tuple):
            return value
        check_levels(level)
        if isinstance(value, Call) and (tensor := self._tensor(value)) is not None:
            return tensor
        if not self._enter(value):
            return _AGAIN
        if isinstance(value, Call):
            return self._object(value, level)
        if isinstance(value, dict):
            return self._items(value, level)
        return [self._unfold(each, level + 1) for each in value]

    def _enter(self, value: Any) -> bool:
        is_new = id(value) not in self._entered
        self._entered[id(value)] = value
        return is_new or _is_small(value)

    def _tensor(self, call: Call) -> Stored | None:
        if call not in self._tensors:
            self._tensors[call] = self._rebuilder.tensor(call)
        self._count += self._tensors[call] is not None
        check_count(self._count)
        return self._tensors[call]

    def _items(self, items: dict[str, Any], level: int) -> dict[str, Any]:
        return {key: self._unfold(each, level + 1) for key, each in items.items()}

    def _object(self, call: Call, level: int) -> Any:
        name, args, state = _class_of(call), call.args, _attributes(call)
        if name in _DICTS:
            pairs = args[0] if args and isinstance(args[0], list | dict) else []
            if not isinstance(pairs, dict):  # as Python 2 wrote an OrderedDict
                pairs = {key_text(key, n): each for n, (key, each) in enumerate(pairs)}
            items = self._items(
                (pairs if self._enter(args and args[0]) else {}) | call.items, level
            )
            return StateDict(items) if "_metadata" in state else items
        if name in _LISTS or name.startswith("torch.jit._pickle."):
            return self._unfold(args[0] if args and args[0] else call.elements, level + 1)
        if name == "torch.device" or name.startswith("pathlib."):
            words = (str(each) for each in args[:100] if isinstance(each, str | int))
            return (":" if name == "torch.device" else "/").join(words).replace("//", "/")
        if name == "_codecs.encode":
            return f"<{len(args[0]):,} bytes>"
        if (text := numpy_text(call)) is not None:
            return text
        if _is_module(call):
            model = StateDict()
            model.buffers = None if name.startswith(_SCRIPTED) else set()
            self._module(call, "", model, level)
            return model
        if name.startswith("omegaconf.") and {"_content", "_val"} & state.keys():
            return self._unfold(state.get("_content", state.get("_val")), level + 1)
        self.placeholders.add(name)
        thing = Thing(name)
        thing.update(self._items(call.items | state, level) if self._enter(state) else {})
        others = {
            "args": args if name == call.name else (),
            "elements": call.elements,
            "state": None if state else call.state,
        }
        thing.update(self._items({key: each for key, each in others.items() if each}, level))
        return thing

    def _module(self, call: Call, prefix: str, model: StateDict, level: int) -> None:
        """Adds what its `state_dict()` would hold."""
        check_levels(level)
        if len(prefix) > LONGEST_NAME:
            raise CheckpointError(f"a name is longer than the limit of {LONGEST_NAME:,} characters")
        model.classes[prefix[:-1]] = _class_of(call).rpartition(".")[2]
        state = _attributes(call)
        if call.name.startswith(_SCRIPTED):
            tables = [state or {"packed": call.state}]
        else:
            tables = [_table(state.get(each, {})) for each in _MODULE_PARTS]
            if "_packed_params" in state:
                tables.append({"_packed_params": state["_packed_params"]})
            assert model.buffers is not None
            model.buffers.update(prefix + key for key in tables[1])
        for table in filter(self._enter, tables):
            for key, part in table.items():
                if not (isinstance(part, Call) and _is_module(part)):
                    model[prefix + key] = self._unfold(part, level + 1)
                elif self._enter(part):
                    self._module(part, f"{prefix}{key}.", model, level + 1)
        # Such as `training`, and a bias that is None.
        if not prefix:
            for key in [
                k for k, part in model.items() if not isinstance(part, Stored | list | Thing)
            ]:
                del model[key]


def _class_of(call: Call) -> str:
    first = call.args[0] if call.args else None
    if call.name in ("copyreg._reconstructor", "copy_reg._reconstructor"):
        return first.text if isinstance(first, Name) else call.name
    return "torch.Storage" if call.name == PERSISTENT else call.name


def _attributes(call: Call) -> dict[str, Any]:
    state = call.state
    if type(state) is tuple and len(state) == 2 and isinstance(state[1], dict):  # with slots
        state = state[0] or state[1]
    return state if isinstance(state, dict) else {}


def _table(table: Any) -> dict[str, Any]:
    if not isinstance(table, Call):
        return table if isinstance(table, dict) else {}
    return table.items or {key_text(k, n): v for n, (k, v) in enumerate((*table.args, ())[0])}


def _is_module(call: Call) -> bool:
    return call.name.startswith(_SCRIPTED) or "_modules" in _attributes(call)


def _is_small(value: Any) -> bool:
    if isinstance(value, Call):
        return not (value.items or value.elements or value.state) and _is_small(value.args)
    parts = value.values() if isinstance(value, dict) else value
    return len(value) <= _SHORT and all(
        each is None or isinstance(each, str | int | float | Name) for each in parts
    )
