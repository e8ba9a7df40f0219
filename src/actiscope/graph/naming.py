"""This module names a pass's modules and tensors, and finds where each operation was called.

`UserNames` takes names from the user's models, arguments and variables. `Callers` reads Python's
stack for the source line and the running modules, so the modules need no hooks.
"""

import contextlib
import functools
import inspect
import itertools
import linecache
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import Tensor, nn

from actiscope.capture.modules import plainly_named, unwrapped
from actiscope.capture.tensors import tensors_in
from actiscope.capture.torch_internals import MODULE_CALL, module_of
from actiscope.core.graph_messages import TensorRole
from actiscope.core.names import call_name
from actiscope.graph.flow import BUFFER, CONSTANT, INPUT, PARAMETER, ModuleCall, SourceLine
from actiscope.graph.torch_internals import HANDS_TO_MODE, RELAYS

ROOT = "model"

_LIBRARIES = ("torch", "einops", "actiscope")


class UserNames:
    """Gives modules and tensors the names that the user's code has for them.

    It keeps a reference to each named object, so that Python cannot reuse its id.
    """

    def __init__(self) -> None:
        self._modules: dict[int, tuple[nn.Module, str]] = {}
        self._tensors: dict[int, tuple[Tensor, str, TensorRole]] = {}
        self._taken: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()

    @property
    def modules(self) -> list[tuple[nn.Module, str]]:
        return list(self._modules.values())

    def release(self) -> None:
        """Releases the named objects. Names that have been given out stay taken."""
        self._modules, self._tensors = {}, {}

    def add_model(self, model: nn.Module, name: str | None = None) -> None:
        """Names a model, its submodules and their tensors.

        Without `name`, submodules are named as `watch` names them, and the model is ROOT, or its
        class name if ROOT is taken. A wrapper gets no name: its child takes the one they share.
        """
        parts = {plain: module for plain, _, module in plainly_named(model, name or "")}
        root = ROOT if ROOT not in parts else type(unwrapped(model, wholly=True)).__name__
        for plain, module in parts.items():
            self.add_module(module, plain or root, prefix=plain)

    def add_module(self, module: nn.Module, name: str, prefix: str) -> None:
        if id(module) in self._modules:
            return
        self._modules[id(module)] = module, name
        owned: Iterable[tuple[str, Tensor, TensorRole]] = itertools.chain(
            ((*each, PARAMETER) for each in module.named_parameters(prefix, recurse=False)),
            ((*each, BUFFER) for each in module.named_buffers(prefix, recurse=False)),
            (
                (f"{prefix}.{key}" if prefix else key, each, CONSTANT)
                for key, each in vars(module).items()
                if isinstance(each, Tensor)
            ),
        )
        for full, tensor, role in owned:
            self._tensors.setdefault(id(tensor), (tensor, full, role))

    def add_variables(self, variables: Iterable[tuple[str, object]]) -> None:
        for name, value in variables:
            for path, tensor in tensors_in(value):
                role: TensorRole = PARAMETER if isinstance(tensor, nn.Parameter) else INPUT
                self._tensors.setdefault(id(tensor), (tensor, name + path, role))

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._tensors

    def name_alike(self, tensor: Tensor, known: Tensor) -> None:
        """Gives `tensor` the name and role of `known`."""
        self._tensors[id(tensor)] = tensor, *self._tensors[id(known)][1:]

    def of_module(self, module: nn.Module) -> str | None:
        """Returns a module's name, or None for an unnamed wrapper, whose child names the call."""
        if id(module) not in self._modules:
            if unwrapped(module, wholly=True) is not module:
                return None
            kind = type(module).__name__
            self.add_model(module, self.unused(kind))
        return self._modules[id(module)][1]

    def of_call(self, module: str) -> str:
        return _numbered(module, self._calls)

    def of_tensor(self, tensor: Tensor, variables: Mapping[str, object]) -> tuple[str, TensorRole]:
        """Returns a tensor's name and role. `variables` are the globals of the code using it."""
        if id(tensor) not in self._tensors:
            self.add_variables(each for each in list(variables.items()) if each[1] is tensor)
        role: TensorRole = PARAMETER if isinstance(tensor, nn.Parameter) else CONSTANT
        _, name, role = self._tensors.get(id(tensor), (None, "tensor", role))
        return self.unused(name), role

    def unused(self, name: str) -> str:
        """Reserves and returns `name`, with a number appended if it is already taken."""
        return _numbered(name, self._taken)


def variables_of(function: Callable[..., Any]) -> Iterator[tuple[str, object]]:
    """Yields a function's closure variables, its defaults, and the globals that it mentions."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents
    for name, parameter in inspect.signature(function).parameters.items():
        yield name, parameter.default
    for name in dict.fromkeys(_names_in(code)):
        if name in function.__globals__:
            yield name, function.__globals__[name]


def named_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, object]]:
    names: list[str] = []
    if isinstance(function, nn.Module):
        function = unwrapped(function, wholly=True)
    with contextlib.suppress(ValueError, TypeError):  # a builtin may have no signature
        signature = inspect.signature(getattr(function, "forward", function))
        names = [n for n, each in signature.parameters.items() if each.kind < each.VAR_POSITIONAL]
    return [
        *zip(itertools.chain(names, itertools.repeat(INPUT)), args, strict=False),
        *kwargs.items(),
    ]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _numbered(name: str, counts: Counter[str]) -> str:
    counts[name] += 1
    return name if counts[name] == 1 else _numbered(call_name(name, counts[name]), counts)


class CallSite(NamedTuple):
    """A call site is the module call and the source line in which an operation ran."""

    call: ModuleCall | None
    line: SourceLine | None
    variables: Mapping[str, object]  # the globals of the user's calling code
    einops: FrameType | None  # the outermost einops frame, if einops made the call


class Callers:
    """Finds each operation's `CallSite` by walking Python's stack."""

    def __init__(self, names: UserNames) -> None:
        self._names = names
        # Frames are held until the next operation, since a new frame could reuse an id.
        self._stack: list[tuple[FrameType, ModuleCall | None]] = []
        self._line = functools.cache(line_at)

    def clear(self) -> None:
        self._stack = []

    def site(self, frame: FrameType | None, is_outside: Callable[[FrameType], bool]) -> CallSite:
        calls, own, torchs, einops, called = [], None, None, None, ""
        while frame is not None and not is_outside(frame):
            if frame.f_code is MODULE_CALL:
                calls.append(frame)
            elif own is None:
                if (package := package_of(frame)) not in _LIBRARIES:
                    own = frame
                elif package == "einops":
                    einops = frame
                elif (
                    package == "torch"
                    and frame.f_code.co_name not in RELAYS
                    and called != HANDS_TO_MODE
                ):
                    torchs = torchs or frame
            called, frame = frame.f_code.co_name, frame.f_back
        where = own or torchs
        line = where and self._line(where.f_code, where.f_lineno)
        return CallSite(self._enter(calls[::-1]), line, own.f_globals if own else {}, einops)

    def _enter(self, frames: list[FrameType]) -> ModuleCall | None:
        """Updates the stack of running module calls from `frames`, and returns the innermost."""
        stack, same = self._stack, 0
        while same < min(len(stack), len(frames)) and stack[same][0] is frames[same]:
            same += 1
        del stack[same:]
        for frame in frames[same:]:
            module = module_of(frame)
            name, parent = self._names.of_module(module), stack[-1][1] if stack else None
            kind = getattr(module, "original_name", None) or type(module).__name__
            call = parent
            if name is not None:
                call = ModuleCall(name, self._names.of_call(name), kind, parent)
            stack.append((frame, call))
        return stack[-1][1] if stack else None


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def einops_pattern(frame: FrameType) -> str | None:
    """Returns the pattern of the einops function or layer that is running in `frame`."""
    pattern = frame.f_locals.get("pattern") or getattr(frame.f_locals.get("self"), "pattern", None)
    return pattern if isinstance(pattern, str) else None


def line_of_error(error: Exception) -> SourceLine | None:
    """Returns the innermost line of a traceback that is outside torch, einops and actiscope."""
    walked = traceback.walk_tb(error.__traceback__)
    frames = [(frame, line) for frame, line in walked if package_of(frame) not in _LIBRARIES]
    return line_at(frames[-1][0].f_code, frames[-1][1]) if frames else None


def line_at(code: CodeType, number: int) -> SourceLine:
    return SourceLine(code.co_filename, number, linecache.getline(code.co_filename, number).strip())
