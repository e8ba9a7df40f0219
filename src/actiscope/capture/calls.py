"""Passes, as the hooks of eager module calls report them."""

import _thread
import functools
import sys
import weakref
from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from actiscope.capture import torch_cuda
from actiscope.capture import torch_internals as internals
from actiscope.capture.budget import Budget
from actiscope.capture.finite_only_recording import FiniteOnlyRecording
from actiscope.capture.hook_barrier import Payer
from actiscope.capture.passes import IN_GRAPH, Forwards, Pass, mark_frame
from actiscope.core.findings import Breakpoint
from actiscope.core.moment import Moment
from actiscope.core.names import MAX_TURNS, TRAIN

if TYPE_CHECKING:
    from actiscope.capture.watcher import Watcher


class Calls:
    """torch calls `before`, `after` and `last` from a function inside the module's call."""

    def __init__(
        self, watcher: "Watcher", budget: Budget, lull_until: Callable[[Moment, float], float]
    ) -> None:
        self._watcher, self._budget, self._lull_until = watcher, budget, lull_until
        self._thread, self._entries = watcher.thread, watcher.entries
        self._barrier = watcher.barrier
        self._forwards = Forwards()

    def modules_changed(self) -> None:
        self._forwards = Forwards()
        self._thread.lulls.clear()
        self._budget.end_lulls()

    @internals.never_compiled
    def before(self, module: nn.Module, args: tuple[object, ...]) -> None:
        thread = self._thread
        lull = thread.lulls.get(id(module))
        # Most passes of a fast loop end here. With cold caches, each call costs microseconds.
        if (
            lull is not None
            and thread.current is None
            and perf_counter() < lull.lull_until
            and lull.state == (trains := torch.is_grad_enabled(), thread.phase, self._budget.epoch)
            and internals.running_backward() == -1
            and lull.entry.module() is module
        ):
            lull.moment = self._watcher.steps.begin_pass(lull.entry, lull.moment.phase, trains)
            lull.call = id(sys._getframe(2))
            thread.current, thread.only = lull, self._entries
        elif (current := thread.current) is None or not self._is_inner(current, module):
            self._barrier.run(self._enter, module, args, sys._getframe(2))

    @internals.never_compiled
    def after(self, module: nn.Module, args: tuple[object, ...], output: object) -> None:
        thread, call = self._thread, id(sys._getframe(2))
        if (current := thread.current) is not None and current.lull_until and current.call == call:
            thread.only = thread.current = None
            if current.moment.phase == TRAIN and current.moment.turn < MAX_TURNS - 1:
                self._barrier.run(self._watcher.output_check.look, current.moment, output)
        elif current is not None and self._is_inner(current, module):
            self._barrier.run(
                self._returned, current.finite_only, module, args, output, sys._getframe(2)
            )
        else:
            self._barrier.run(self._leave, module, args, output, call)

    @internals.never_compiled
    def last(self, module: nn.Module, _args: tuple[object, ...], output: object) -> None:
        """The user's own hooks on the entry are part of its pass."""
        current = self._thread.current
        if current and current.call == id(sys._getframe(2)) and current.entry.module() is module:
            self._barrier.run(self._watcher.finish, current, output)

    @internals.never_compiled
    def _forward_returned(self, marker: weakref.ref[Any]) -> object:
        try:
            if (current := self._thread.current) is not None and current.marker is marker:
                self._barrier.run(self._watcher.finish, current, None)
        except KeyboardInterrupt:
            return _Interrupt()
        except Breakpoint as met:  # it would be swallowed here, so the next hook raises it
            self._barrier.afterwards(functools.partial(_raise, met))
        return None

    def _is_inner(self, current: Pass, module: nn.Module) -> bool:
        """Of a finite-only pass. A module that ever began a pass may be ending one cut short."""
        return (
            current.finite_only is not None
            and self._watcher.catalogue.find(module) not in self._entries
        )

    def _returned(
        self,
        finite_only: FiniteOnlyRecording,
        module: nn.Module,
        args: tuple[object, ...],
        output: object,
        call: FrameType,
    ) -> Payer | None:
        if (node := self._watcher.catalogue.find(module)) is None:
            return None
        if internals.is_replay():
            return self._watcher.rerun(node.name, output, None if node.children else args)
        finite_only.returned(node, module, args, output, call)
        return None

    def _enter(self, module: nn.Module, args: tuple[object, ...], call: FrameType) -> Payer | None:
        if (node := self._watcher.catalogue.find(module)) is None or internals.is_replay():
            return None
        if (current := self._watcher.running(call.f_back)) is None:
            if node.parent is not None and (around := self._forwards.around(node, call)):
                self._entries.add(node)  # nothing else would notice the next pass
                entry, frame = around
                current = self._watcher.begin(
                    entry, id(frame), mark_frame(frame, self._forward_returned)
                )
            else:
                current = self._watcher.begin(node, id(call))
        if (recording := current.recording) is None:
            return None
        recording.enter(node, args, call)
        return recording.sink

    def _leave(
        self, module: nn.Module, args: tuple[object, ...], output: object, call: int
    ) -> Payer | None:
        if (node := self._watcher.catalogue.find(module)) is None:
            return None
        current = self._thread.current
        is_entry = current is not None and current.call == call and current.entry is node
        if not is_entry and internals.is_replay():
            return self._watcher.rerun(node.name, output, None if node.children else args)
        if current is None:
            self._watcher.wiring.attach(node)  # the user has cleared its pre-hooks
            return None
        if (recording := current.recording) is not None:
            recording.leave(node, module, args, output)
        if is_entry and not len(internals.forward_hooks_of(module)):
            return self._watcher.finish(current, output)
        return recording.sink if recording else None

    def begin_lull(self, after: Pass) -> None:
        if after.marker is not None or after.call == IN_GRAPH or self._watcher.steps.is_inferred:
            return
        if internals.is_in_checkpoint() or torch_cuda.is_capturing():
            return
        thread = self._thread
        after.state = (torch.is_grad_enabled(), thread.phase, self._budget.epoch)
        after.lull_until = self._lull_until(after.moment, perf_counter())
        thread.lulls[id(after.entry.module())] = after


def _raise(error: Exception) -> None:
    raise error


class _Interrupt:
    """Python swallows what a weak reference's callback raises. Dropping this raises it again."""

    __del__ = staticmethod(_thread.interrupt_main)
