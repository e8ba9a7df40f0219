"""This module indexes the modules of a watched model, and says what is known of each.

`ModuleIndex` keeps a `ModuleNode` for each module, under the name that the user gave it, without
the prefixes of DDP, FSDP, checkpoint and compile wrappers. The functions here look through those
wrappers, classify a module by its type, and list its parameters.
"""

import enum
import functools
import inspect
import logging
import re
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import Tensor, nn

from actiscope.capture.torch_internals import children_of, parameters_of, wrapped_in
from actiscope.core.names import ACTIVATION_KINDS, free_name, is_under, module_in, nearest
from actiscope.run.taps import Activation, Branch, Preset, TapIndex

_ATTENTION = re.compile(r"att(entio)?n|mha", re.IGNORECASE)
# Activations that are flat far below zero. By name, since transformers and timm have their own.
_RECTIFIER = re.compile(r"(?!Leaky|[PR]ReLU)\w*?(ReLU|GELU|SiLU|Mish|[Ss]wish)\w*")

Models = nn.Module | Mapping[str, nn.Module]
Selector = str | type[nn.Module] | nn.Module
Selectors = Selector | Iterable[Selector] | None
_WeakSelector = str | type[nn.Module] | weakref.ref[nn.Module]

_log = logging.getLogger("actiscope")

_PARAMETER_HOLDERS = (nn.ParameterList, nn.ParameterDict)


class HookModule(nn.Module):
    """A module that returns its input unchanged, and is tapped under a name of its own."""

    def __init__(self, name: str, gamma: float, sample_rate: int | None) -> None:
        super().__init__()
        self.name, self.gamma, self.sample_rate = name, gamma, sample_rate

    def forward(self, x: Tensor) -> Tensor:
        return x

    def preset(self) -> Preset:
        return Preset(self.gamma, self.sample_rate)


def unwrapped(module: nn.Module, *, wholly: bool = False) -> nn.Module:
    """Return the module inside any DDP, FSDP, checkpoint or compile wrappers.

    Unless `wholly`, stop at a wrapper that hides its child's calls, since its own calls can be
    seen.
    """
    while (wrapped := wrapped_in(module)) is not None and (wholly or wrapped[1]):
        module = children_of(module)[wrapped[0]]
    return module


def plainly_named(root: nn.Module, prefix: str) -> Iterator[tuple[str, str, nn.Module]]:
    """Yield the plain name, the full path and the module, for each module that `unwrapped` leaves.

    A plain name has no wrappers' prefixes. A wrapper that stays has the same plain name as its
    child, and comes first.
    """
    known: dict[str, tuple[str, str | None]] = {}  # with the name of the child that it wraps
    for full, module in root.named_modules():
        above, _, own = full.rpartition(".")
        name, inner = known.get(above, (above, None)) if full else (prefix, "")
        name = name if own == inner else f"{name}.{own}" if name else own
        wrapped = wrapped_in(module)
        known[full] = name, wrapped and wrapped[0]
        if not (wrapped and wrapped[1]):
            yield name, full, module


class ModuleFamily(enum.Enum):
    """A group of module types whose tensors have the same arrangement of axes."""

    OTHER = enum.auto()  # such as an activation or a block, whose axes are its neighbours'
    CONVOLUTION = enum.auto()
    TRANSPOSED = enum.auto()
    CHANNELS_FIRST = enum.auto()
    LINEAR = enum.auto()
    FEATURES_LAST = enum.auto()
    EMBEDDING = enum.auto()
    BATCH_FIRST = enum.auto()  # this and the next take sequences
    TOKENS_FIRST = enum.auto()


CHANNELS_FIRST_FAMILIES = (
    ModuleFamily.CONVOLUTION,
    ModuleFamily.TRANSPOSED,
    ModuleFamily.CHANNELS_FIRST,
)
_BY_TYPE = (
    ((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), ModuleFamily.TRANSPOSED),
    ((nn.Conv1d, nn.Conv2d, nn.Conv3d), ModuleFamily.CONVOLUTION),
    ((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm), ModuleFamily.CHANNELS_FIRST),
    ((nn.Linear,), ModuleFamily.LINEAR),
    ((nn.Embedding,), ModuleFamily.EMBEDDING),
)


def family_of(module: nn.Module) -> ModuleFamily:
    if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
        module = module.self_attn
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention | nn.Transformer):
        return ModuleFamily.BATCH_FIRST if module.batch_first else ModuleFamily.TOKENS_FIRST
    # Not a subclass: those of timm and transformers may take channels first.
    if type(module) in (nn.LayerNorm, nn.RMSNorm):
        return ModuleFamily.FEATURES_LAST
    return next(
        (family for types, family in _BY_TYPE if isinstance(module, types)), ModuleFamily.OTHER
    )


def activation_of(module: nn.Module) -> Activation | None:
    if isinstance(module, nn.Sigmoid | nn.Hardsigmoid):
        return Activation.SIGMOID
    if isinstance(module, nn.Tanh):
        return Activation.TANH
    if children_of(module) or not (match := _RECTIFIER.fullmatch(type(module).__name__)):
        return None
    return {"ReLU": Activation.RELU, "GELU": Activation.GELU}.get(match[1], Activation.SILU)


def passes_on(module: nn.Module) -> bool:
    """Whether a module's output can reuse the last statistics, if it seems to be the same tensor.

    That holds for containers and a few of torch's layers. Any other layer may have changed its
    input by a kernel that leaves the version counter alone.
    """
    kinds = (nn.Identity, nn.Flatten, nn.Unflatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d)
    return bool(children_of(module)) or type(module) in kinds


def may_attend(module: nn.Module) -> bool:
    """Whether a module looks like an attention layer, by its class name or its `forward` code."""
    kind: type = type(module)
    return _may_attend(kind)


@functools.lru_cache(maxsize=1024)
def _may_attend(kind: type) -> bool:
    forward = inspect.getattr_static(kind, "forward", None)
    code = inspect.unwrap(forward).__code__ if inspect.isfunction(forward) else None
    parts = [code, *filter(inspect.iscode, code.co_consts)] if code else []  # comprehensions too
    calls_it = any("scaled_dot_product_attention" in each.co_names for each in parts)
    return calls_it or _ATTENTION.search(kind.__name__) is not None


@dataclass(eq=False, slots=True)
class ModuleNode:
    """A node describes one module of a watched model: its name, type and place in the tree."""

    name: str
    module: weakref.ref[nn.Module]
    class_name: str = ""  # kept for the layer list, which can outlive the module
    alias: str = ""  # its name with its wrappers' prefixes
    tapped: bool = True  # whether `include` and `exclude` select it
    preset: Preset | None = None
    family: ModuleFamily = ModuleFamily.OTHER
    attends: bool = False
    activation: Activation | None = None
    passes_on: bool = False  # whether its output may be the very values of the layer before
    parent: "ModuleNode | None" = None
    children: tuple[int, ...] = ()  # the ids of its child modules, at the last refresh
    inside: tuple["ModuleNode", ...] | None = None  # caches this node and all below it
    # Its torch.compile wrapper, if that hides its calls. The wrapper's calls count as its own.
    wrapper: weakref.ref[nn.Module] | None = None

    def is_called_as(self, module: object) -> bool:
        return module is self.module() or (self.wrapper is not None and module is self.wrapper())

    def ancestors(self) -> Iterator["ModuleNode"]:
        node, visited = self.parent, {self}
        while node is not None and node not in visited:
            visited.add(node)
            yield node
            node = node.parent

    def is_inside(self, other: "ModuleNode") -> bool:
        return other is self or other in self.ancestors()


class ModuleIndex:
    """Names the modules of the watched models, and applies `include` and `exclude` to them.

    It holds the modules weakly.
    """

    def __init__(self, models: Models, include: Selectors, exclude: Selectors) -> None:
        self._prefixed = not isinstance(models, nn.Module)
        roots = _roots(models)
        self._roots = {name: weakref.ref(unwrapped(root)) for name, root in roots.items()}
        self._wrapping = {name: _prefix_of(root) for name, root in roots.items()}
        kinds = (type(unwrapped(root, wholly=True)).__name__ for root in roots.values())
        self.title = ", ".join(self._roots if self._prefixed else kinds)
        self.aliases: dict[str, str] = {}
        self._nodes: dict[int, ModuleNode] = {}
        self._by_wrapper: dict[int, ModuleNode] = {}
        self.names: dict[str, ModuleNode] = {}
        wanted = None if include is None else as_list(include, "include")
        left_out = as_list(exclude, "exclude")
        self._include = None if wanted is None else _held_weakly(wanted)
        self._exclude = _held_weakly(left_out)
        self._excluded_globs = [each for each in left_out if isinstance(each, str)]
        self.refresh()
        self.choose(wanted or ())
        if not any(node.tapped for node in self):
            raise ValueError("include and exclude leave no module to watch.")
        # Only a warning: an exclusion may be for a tap(), a module added later, or another model.
        for selector in (each for each in left_out if not self.matching(each)):
            _log.warning("actiscope: %s", self._mismatch("exclude", selector))

    def __iter__(self) -> Iterator[ModuleNode]:
        return iter(tuple(self._nodes.values()))

    @property
    def roots(self) -> list[weakref.ref[nn.Module]]:
        return list(self._roots.values())

    @property
    def titles(self) -> dict[str, str]:
        """What another scope's viewer calls each model, by the name of its root."""
        return {
            name: name if self._prefixed else f"the other {type(root()).__name__}"
            for name, root in self._roots.items()
        }

    def parts_with_weights(self, root: ModuleNode) -> list[nn.Module]:
        """The modules below `root` that have parameters, also once `root` itself has gone."""
        modules = (node.module() for node in self if root in node.ancestors())
        return [each for each in modules if each is not None and parameters_of(each)]

    def outermost(self) -> list[ModuleNode]:
        return [node for node in self if node.parent is None]

    def split(self, tap: str) -> tuple[str, str]:
        """Split a tap's name into the name of its root and the rest, such as ".fc1"."""
        roots = (name for name in self._roots if is_under(tap, name))
        root = max(roots, key=len, default=None)
        if root is None or (not self._prefixed and tap in self.names and tap != root):
            return next(iter(self._roots)), f".{tap}"
        return root, tap.removeprefix(root)

    def join(self, root: str, rest: str) -> str:
        """Return the name of a tap from its two parts. This is the inverse of `split`."""
        is_bare = not self._prefixed and module_in(rest[1:]) in self.names
        return rest[1:] if is_bare and rest.startswith(".") else root + rest

    def add(self, hook: HookModule) -> None:
        """Add a `HookModule` as one more root. It gets a node at the next `refresh`."""
        self._roots = {**self._roots, hook.name: weakref.ref(hook)}

    def is_stale(self) -> bool:
        """Whether a module has been added, replaced or removed."""
        for node in self._nodes.values():
            if (module := node.module()) is None:
                # Its replacement may have the same id, so the parent's ids would not show it.
                if node.parent is not None and node.parent.module() is not None:
                    return True
            elif _child_ids(module) != node.children:
                return True
        return False

    def refresh(self) -> None:
        """Rebuild the index. A module that is still there keeps its node, but may be renamed."""
        nodes: dict[int, ModuleNode] = {}
        for root_name, reference in self._roots.items():
            root, prefix = reference(), root_name if self._prefixed else ""
            wrapping, last = self._wrapping.get(root_name, ""), None
            for name, path, module in () if root is None else plainly_named(root, prefix):
                is_wrapped, last = name == last, name
                if id(module) not in nodes:
                    node = nodes[id(module)] = self.find(module) or ModuleNode(
                        "", weakref.ref(module), type(module).__name__
                    )
                    node.name = (name or root_name) + " (wrapped)" * is_wrapped
                    node.alias = ".".join(filter(None, (prefix, wrapping, path)))
                    node.parent = node.inside = None
                    node.children = _child_ids(module)
                    node.family, node.attends = family_of(module), may_attend(module)
                    node.activation, node.passes_on = activation_of(module), passes_on(module)
        for node in reversed(nodes.values()):  # a shared module belongs to its first parent
            for child in filter(None, map(nodes.get, node.children)):
                child.parent = node
        for reference in self._roots.values():
            if root_node := nodes.get(id(reference())):
                root_node.parent = None
        names = {
            node.name: node for node in nodes.values() if not isinstance(node.module(), HookModule)
        }
        for node in nodes.values():
            if isinstance(hook := node.module(), HookModule):
                node.name, node.preset = free_name(hook.name, names), hook.preset()
                names[node.name] = node
        self._nodes, self.names = nodes, names
        self.aliases = {n.alias: n.name for n in nodes.values() if n.alias and n.alias not in names}

        chosen = set(self) if self._include is None else self._matching_any(self._include)
        chosen -= self._matching_any(self._exclude)
        for node in self:
            node.tapped = node in chosen
        self.left_out = [node for node in self if not (node.tapped or node.children)]

    def find(self, module: nn.Module) -> ModuleNode | None:
        node = self._nodes.get(id(module))
        # A freed module's id can be reused by an unrelated module.
        return node if node is not None and node.module() is module else None

    def add_wrapper(self, node: ModuleNode, wrapper: nn.Module) -> None:
        node.wrapper, self._by_wrapper[id(wrapper)] = weakref.ref(wrapper), node

    def find_called(self, module: nn.Module) -> ModuleNode | None:
        """Return the node that a call of `module` counts for."""
        node = self._nodes.get(id(module)) or self._by_wrapper.get(id(module))
        return node if node is not None and node.is_called_as(module) else None

    def within(self, module: nn.Module) -> Iterator[ModuleNode]:
        return filter(None, map(self.find, module.modules()))

    def inside(self, node: ModuleNode) -> tuple[ModuleNode, ...]:
        if node.inside is None:
            module = node.module()
            node.inside = () if module is None else tuple(self.within(module))
        return node.inside

    def _matching_any(self, selectors: Iterable[_WeakSelector]) -> set[ModuleNode]:
        alive = (each() if isinstance(each, weakref.ref) else each for each in selectors)
        return {node for each in alive if each is not None for node in self.matching(each)}

    def excludes_mark(self, name: str) -> bool:
        return any(name_matches(name, glob) for glob in self._excluded_globs)

    def matching(self, selector: Selector) -> set[ModuleNode]:
        if isinstance(selector, str):
            found = {node for node in self if name_matches(node.name, selector)}
            return found or {n for n in self if n.alias and name_matches(n.alias, selector)}
        if isinstance(selector, type):
            return {node for node in self if isinstance(node.module(), selector)}
        return set(self.within(selector))

    def choose(self, selectors: Iterable[Selector]) -> set[ModuleNode]:
        """Return the nodes that match. A selector that matches none raises, as it may be a typo."""
        chosen: set[ModuleNode] = set()
        for selector in selectors:
            if not (found := self.matching(selector)):
                raise ValueError(self._mismatch("include", selector))
            chosen |= found
        return chosen

    def _mismatch(self, argument: str, selector: Selector) -> str:
        if isinstance(selector, str):
            hint = nearest(selector.strip("*"), (node.name for node in self))
            return f"{argument}={selector!r} matches no module. {hint}"
        if isinstance(selector, type):
            types = dict.fromkeys(type(node.module()).__name__ for node in self)
            name = selector.__name__
            return f"{argument}={name} matches no module. {nearest(name, types)}"
        return f"The {type(selector).__name__} given as {argument} is not part of the model."


def _held_weakly(selectors: Iterable[Selector]) -> list[_WeakSelector]:
    return [weakref.ref(each) if isinstance(each, nn.Module) else each for each in selectors]


def _child_ids(module: nn.Module) -> tuple[int, ...]:
    return tuple(id(unwrapped(each)) for each in children_of(module).values() if each is not None)


def _prefix_of(root: nn.Module) -> str:
    inner = unwrapped(root)
    return next(str(name) for name, each in root.named_modules() if each is inner)


def name_matches(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)


def as_list(selectors: Selectors, argument: str) -> list[Selector]:
    if selectors is None:
        return []
    if isinstance(selectors, str | type | nn.Module) or not isinstance(selectors, Iterable):
        selectors = [selectors]
    listed = list(selectors)
    for each in listed:
        is_type = isinstance(each, type) and issubclass(each, nn.Module)
        if not (is_type or isinstance(each, str | nn.Module)):
            raise TypeError(f"{argument} takes globs, module types or modules, not {each!r}.")
    return listed


def _roots(models: Models) -> dict[str, nn.Module]:
    if isinstance(models, nn.Module):
        taken = any(name == "model" for name, _ in unwrapped(models, wholly=True).named_children())
        return {"model (root)" if taken else "model": models}
    if not isinstance(models, Mapping):
        raise TypeError(
            f"watch() needs a torch.nn.Module or a dict of them, not {_describe(models)}"
        )
    if not models:
        raise ValueError("watch() was given an empty dict of models.")
    for name, model in models.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"The keys of a dict of models must be strings, not {name!r}.")
        if not isinstance(model, nn.Module):
            raise TypeError(f"watch() needs a torch.nn.Module for {name!r}, not {_describe(model)}")
    return dict(models)


def _describe(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}. Make an instance first."
    held = [name for name, part in getattr(value, "__dict__", {}).items() if _is_module(part)]
    if held:
        entries = ", ".join(f"{name!r}: x.{name}" for name in held[:5])
        return f"a {type(value).__name__}. To watch the modules in it: watch({{{entries}}})"
    return f"a {type(value).__name__}."


def _is_module(value: object) -> bool:
    return isinstance(value, nn.Module)


def holders_in(module: nn.Module) -> dict[str, nn.Module]:
    """The children that are there only to hold parameters, and are never called."""
    return {
        name: child
        for name, child in children_of(module).items()
        if isinstance(child, _PARAMETER_HOLDERS)
        or name == "parametrizations"
        or (name == "out_proj" and isinstance(module, nn.MultiheadAttention))
    }


def parameter_places(module: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """Yield the kind of each parameter, with the module that has it and its name there."""
    for name, value in parameters_of(module).items():
        if value is not None:
            yield f"{name} (parameter)" if name in ACTIVATION_KINDS else name, module, name
    for prefix, holder in holders_in(module).items() if children_of(module) else ():
        for path, inner in holder.named_modules(prefix=prefix):
            own = parameters_of(inner).items()
            yield from ((f"{path}.{name}", inner, name) for name, value in own if value is not None)


def own_parameters(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters by kind, with those of its holders."""
    return {kind: parameters_of(inner)[name] for kind, inner, name in parameter_places(module)}


class LayerTree:
    """Arranges the taps as a tree, each under its parent module, in the order that they ran."""

    def __init__(self, module_index: ModuleIndex, taps: TapIndex) -> None:
        self._module_index, self._taps = module_index, taps
        self._known: tuple[object, Sequence[Branch]] = (None, [])

    def forget(self) -> None:
        """Invalidate the tree, since a cell may have frozen some layers."""
        self._known = None, self._known[1]

    def branches(self) -> Sequence[Branch]:
        if (listing := self._taps.listing) is not self._known[0]:
            self._known = listing, self._grow(listing)
        return self._known[1]

    def _grow(self, listing: Sequence[str]) -> list[Branch]:
        children: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
        for tap in listing:
            name: str | None = tap
            while name is not None and name not in children[parent := self._parent(name)]:
                children[parent][name] = None
                name = parent
        branches: list[Branch] = []
        waiting = [(name, -1) for name in reversed(children[None])]
        while waiting:
            name, above = waiting.pop()
            waiting += [(each, len(branches)) for each in reversed(children[name])]
            branches.append(self._branch(name, above))
        return branches

    def _parent(self, name: str) -> str | None:
        """Return the parent module's name. A second call or output is a sibling of the first."""
        node = self._module_index.names.get(self._taps.origin_of(name))
        return node.parent.name if node and node.parent else None

    def _branch(self, name: str, parent: int) -> Branch:
        node = self._module_index.names.get(self._taps.origin_of(name))
        if node is None or (module := node.module()) is None:
            return Branch(name, parent, node.class_name if node else "", False)
        is_trainable = any(each.requires_grad for each in own_parameters(module).values())
        return Branch(name, parent, type(module).__name__, is_trainable)
