"""This module records the graph of one real training step on request, without tensor values."""

import threading
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch
from msgspec import UNSET
from torch import nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.compiler_internals import is_compiled, is_under_compile
from actiscope.capture.modules import ModuleIndex
from actiscope.core.actions import GraphCommand, OpenGraph, RecordGraph
from actiscope.core.graph_messages import GraphParts
from actiscope.core.names import PassInfo
from actiscope.core.text import time_text
from actiscope.core.view import Pane
from actiscope.graph.dims import name_axes
from actiscope.graph.flow import Flow
from actiscope.graph.naming import UserNames, named_arguments
from actiscope.graph.outline import Outline
from actiscope.graph.recorder import FunctionListener, OpObserver, OpRecorder

_WAITING = "The next forward pass will be recorded. If training has ended, run the model once more."
_INSTEAD = "Use actiscope.trace(model, batch) to see the graph."
_COMPILED = f"Recording compiled or scripted code could change what it does. {_INSTEAD}"
_FAST_PATH = (
    f"Recording would take nn.MultiheadAttention off its fast path in eval mode. {_INSTEAD}"
)


class LiveGraphTracer:
    """Records a watched model's next step when the viewer asks for its graph.

    It is the viewer's `GraphProvider`. `listener_for` is called on the training thread.
    """

    scene = None

    def __init__(self, module_index: ModuleIndex, changed: Callable[[], None]) -> None:
        self._module_index, self._changed = module_index, changed
        self.is_wanted = False
        self._step_recorder: _StepRecorder | None = None
        self._latest: tuple[Flow, PassInfo] | str = _WAITING
        self._drawn: object = None
        self._parts = GraphParts()

    def close(self) -> None:
        self.is_wanted = False
        if self._step_recorder is not None:
            self._step_recorder.close()
        self._step_recorder = None

    def rest(self) -> None:
        """Stops any recording in progress, because a notebook cell has ended."""
        if self._step_recorder is not None:
            self.close()

    def listener_for(self, pass_info: PassInfo) -> "_StepRecorder | None":
        """Returns the recorder for a pass that is starting, or None if it is not to be recorded.

        Each model that runs in the step adds its pass, until a model runs again or the step ends.
        """
        recorder = self._step_recorder
        if recorder is not None and recorder.thread != threading.get_ident():
            return None
        if recorder is not None and (
            pass_info.entry in recorder.entries or pass_info.step != recorder.step
        ):
            self.close()
        elif reason := self._why_not(pass_info.entry):
            self._publish(reason)
            self.close()
        else:
            self._step_recorder = recorder = recorder or _StepRecorder(
                self._module_index, pass_info, self._publish
            )
            recorder.entries.append(pass_info.entry)
            return recorder
        return None

    def parts(self) -> Mapping[str, object]:
        if (latest := self._latest) is not self._drawn:
            self._drawn = latest
            if isinstance(latest, str):
                self._parts = GraphParts(self._parts.graph, latest)
            else:
                flow, pass_info = latest
                name_axes(flow)
                when = time_text(pass_info.time, stepped=pass_info.stepped)
                self._parts = GraphParts(Outline(flow).content, f"Recorded at {when}.")
        return self._parts.by_name()

    def apply_request(self, request: GraphCommand) -> None:
        if request == RecordGraph() or (request == OpenGraph() and self._parts.graph is UNSET):
            self._latest, self._step_recorder, self.is_wanted = _WAITING, None, True

    def press(self, key: str) -> bool:
        return False

    def click(self, pane: Pane, element: tuple[int, ...]) -> bool:
        return False

    def _publish(self, latest: tuple[Flow, PassInfo] | str) -> None:
        self._latest = latest
        self._changed()

    def _why_not(self, entry: str) -> str | None:
        """Returns the reason why recording could change this module's pass, if there is one."""
        node = self._module_index.names.get(entry)
        modules = list(module.modules()) if node and (module := node.module()) is not None else []
        if is_under_compile() or any(
            isinstance(each, torch.jit.ScriptModule) or is_compiled(each) for each in modules
        ):
            return _COMPILED
        is_fast = any(
            isinstance(each, nn.MultiheadAttention) and not each.training for each in modules
        )
        return _FAST_PATH if is_fast else None


class _StepRecorder:
    """Records the operations of one step's passes."""

    def __init__(
        self,
        module_index: ModuleIndex,
        pass_info: PassInfo,
        publish: Callable[[tuple[Flow, PassInfo] | str], None],
    ) -> None:
        self._module_index, self._pass_info, self._publish = module_index, pass_info, publish
        self.thread, self.step, self.entries = threading.get_ident(), pass_info.step, list[str]()
        self._names, self._is_listening = UserNames(), False
        self._recorder = OpRecorder(self._names, OpObserver(), lambda _frame: False)
        self._listener, self._has_failed = FunctionListener(self._recorder, self._guarded), False

    def begin(self, args: tuple[object, ...], frame: FrameType) -> None:
        if self._is_listening:
            return
        roots = [root() for root in self._module_index.roots]
        for node in self._module_index:
            if (module := node.module()) is not None:
                is_bare = len(roots) == 1 and module is roots[0]
                self._names.add_module(module, node.name, "" if is_bare else node.name)
        entry = self._module_index.names[self.entries[-1]].module()
        if entry is not None and entry is internals.module_of(frame):
            self._names.add_variables(named_arguments(entry, args, internals.keywords_of(frame)))
        self._is_listening = True
        internals.insert_mode(self._listener)

    def end(self) -> None:
        internals.remove_mode(self._listener)
        self._is_listening = False
        self._recorder.release_frames()
        self._names.release()
        flow = self._recorder.flow
        if not self._has_failed:
            self._publish((Flow(list(flow.ops), list(flow.sources)), self._pass_info))

    def close(self) -> None:
        self._has_failed = True  # stops the recording, even when called from another thread
        if threading.get_ident() == self.thread:
            internals.remove_mode(self._listener)
            self._recorder.close()

    def _guarded(self, work: Callable[..., Any] | None, *args: Any) -> Any:
        """Runs recording work. An error stops the recording and is shown, but is not raised."""
        if work is None or self._has_failed:
            return None
        try:
            return internals.without_modes(work, *args)
        except Exception as error:
            self._has_failed = True
            self._publish(f"Training goes on, but the graph could not be recorded: {error}")
            return None
