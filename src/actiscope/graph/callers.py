"""Where an operation was called from, read off Python's stack. No module needs a hook for it."""

import functools
import linecache
import traceback
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import NamedTuple

from actiscope.capture.torch_internals import MODULE_CALL, module_of
from actiscope.graph.flow import Call, Line
from actiscope.graph.naming import Names
from actiscope.graph.torch_internals import HANDS_TO_MODE, RELAYS

_LIBRARIES = ("torch", "einops", "actiscope")


class Site(NamedTuple):
    call: Call | None
    line: Line | None
    variables: Mapping[str, object]  # the globals there
    einops: FrameType | None  # the outermost call into it


class Callers:
    def __init__(self, names: Names) -> None:
        self._names = names
        # Frames are held until the next operation, since a new one may be given the same id.
        self._stack: list[tuple[FrameType, Call | None]] = []
        self._line = functools.cache(line_at)

    def clear(self) -> None:
        self._stack = []

    def site(self, frame: FrameType | None, is_outside: Callable[[FrameType], bool]) -> Site:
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
        return Site(self._enter(calls[::-1]), line, own.f_globals if own else {}, einops)

    def _enter(self, frames: list[FrameType]) -> Call | None:
        stack, same = self._stack, 0
        while same < min(len(stack), len(frames)) and stack[same][0] is frames[same]:
            same += 1
        del stack[same:]
        for frame in frames[same:]:
            module = module_of(frame)
            name, parent = self._names.of_module(module), stack[-1][1] if stack else None
            kind = getattr(module, "original_name", None) or type(module).__name__
            call = parent if name is None else Call(name, self._names.of_call(name), kind, parent)
            stack.append((frame, call))
        return stack[-1][1] if stack else None


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def line_of_error(error: Exception) -> Line | None:
    """The innermost that is no library's."""
    frames = [
        each
        for each in traceback.walk_tb(error.__traceback__)
        if package_of(each[0]) not in _LIBRARIES
    ]
    return line_at(frames[-1][0].f_code, frames[-1][1]) if frames else None


def line_at(code: CodeType, number: int) -> Line:
    return Line(code.co_filename, number, linecache.getline(code.co_filename, number).strip())
