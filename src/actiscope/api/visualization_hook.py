"""This module has `VisualizationHook`, a layer that shows its input without a call to `watch`.

Inside a watched model a hook is one more tap. All other hooks share `VIEWER`, which opens by
itself.
"""

import contextlib
import functools
import math
import numbers
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future

import torch
from torch import Tensor, nn
from torch.utils.data import get_worker_info

from actiscope.api.arguments import check_sample_rate, chosen_route, parse_memory
from actiscope.api.scope import Scope
from actiscope.capture.context import CaptureOptions
from actiscope.capture.job import own_rank
from actiscope.capture.marks import is_watched, mark
from actiscope.capture.modules import HookModule, ModuleIndex
from actiscope.capture.torch_internals import is_replay, never_compiled
from actiscope.core import processes
from actiscope.core.names import free_name
from actiscope.ui.notebook.cells import Execution, current_execution, is_notebook
from actiscope.ui.viewer import Viewer
from actiscope.ui.window.host import why_no_display

# A model is often run once or twice only to check its shapes.
_WARM_UP_CALLS = 3
_MEMORY = "256MB"
_MOST_HOOKS = 1024


class HookViewer:
    """Shows the VisualizationHooks that are outside any watched model.

    Each hook passes its tensor to a proxy module, and a scope watches the proxies. So the user's
    own modules never carry a PyTorch hook, and each call is one pass.
    """

    def __init__(self) -> None:
        self._reset()
        self._off_for_good = False
        self._joining = threading.RLock()  # between the user's threads only
        processes.on_fork(after_in_child=self._turn_off)

    def hook_made(self) -> None:
        self.is_off = self._off_for_good

    def stop(self) -> None:
        scope, self._off_for_good = self.scope, False
        self._reset()
        self.is_off = True
        if scope is not None:
            scope.close()

    def hand_over(self, modules: Iterable[nn.Module | None]) -> None:
        """Drop the hooks in `modules`, which `watch` has taken. Close if none is left."""
        with self._joining:
            leaving = [
                self._proxies.pop(each, None) for each in modules if isinstance(each, HookModule)
            ]
            if any(leaving) and not self._proxies:
                scope = self.scope
                self._reset()
                self.is_off = self._off_for_good
                if scope is not None:
                    scope._close("These hooks are now shown by watch().")

    def show(self, hook: HookModule, x: Tensor) -> None:
        if self.is_off:
            return
        try:
            proxy = self._proxies.get(hook) or self._join(hook)
            if proxy is not None and self._open_when_ready(proxy):
                proxy(x)
        except Exception as error:
            self._give_up(f"{type(error).__name__}: {error}")

    def _reset(self) -> None:
        self.is_off = False
        self.scope: Scope | None = None
        self._proxies: weakref.WeakKeyDictionary[HookModule, HookModule] = (
            weakref.WeakKeyDictionary()
        )
        self._by_name: dict[str, HookModule] = {}
        self._calls: Counter[str] = Counter()
        self._shown_by = Execution(None, None)

    def _join(self, hook: HookModule) -> HookModule | None:
        """Register a hook under an unused name, and return its proxy; None past the limit.

        A hook that was garbage-collected frees its name, as when one is created in each forward.
        """
        with self._joining:
            name = free_name(hook.name, {each.name for each in self._proxies.values()})
            is_name_reused = name != hook.name and name not in self._by_name
            if (proxy := self._by_name.get(name)) is None:
                if len(self._by_name) >= _MOST_HOOKS:
                    _warn(f"actiscope shows only {_MOST_HOOKS:,} hooks.")
                    return None
                proxy = self._by_name[name] = HookModule(name, hook.gamma, hook.sample_rate)
            proxy.gamma, proxy.sample_rate = hook.gamma, hook.sample_rate
            if self.scope is not None:
                self.scope._source.add(proxy)
                if is_name_reused:
                    viewer = self.scope._viewer
                    viewer.worker.post(
                        functools.partial(_select_newer_hook, viewer, hook.name, name)
                    )
            self._proxies[hook] = proxy
            return proxy

    def _open_when_ready(self, proxy: HookModule) -> bool:
        """Return whether the viewer is open, opening it after the warm-up calls."""
        if self.scope is None:
            with self._joining:
                self._calls[proxy.name] += 1
                if self.scope is None and self._calls[proxy.name] >= _WARM_UP_CALLS:
                    self._open()
        elif self._shown_by.request is not None:
            self._show_again_if_rerun(self.scope)
        return self.scope is not None

    def _open(self) -> None:
        if get_worker_info() is not None or own_rank():
            self._turn_off()  # one viewer is enough
            return
        if not is_notebook() and (reason := why_no_display()):
            self._give_up(f"this is not a notebook, and {reason}")
            return
        module_index, memory = ModuleIndex(self._by_name, None, None), parse_memory(_MEMORY)
        scope = Scope(
            module_index, memory, chosen_route("auto"), CaptureOptions(follows_phase=True)
        )
        # It belongs to no cell, so that a rerun cell's watch() does not replace it.
        scope._execution = Execution(None, None)
        self.scope = scope
        if is_notebook():
            self._shown_by = current_execution()
            scope.widget.show_now()
        else:
            opening = scope._pop_out.open(on_closed=functools.partial(self._window_closed, scope))
            opening.add_done_callback(functools.partial(self._opened, scope))

    def _show_again_if_rerun(self, scope: Scope) -> None:
        """Display the widget again if its cell was rerun, which cleared the output."""
        now = current_execution()
        if now.cell == self._shown_by.cell and now.request not in (None, self._shown_by.request):
            self._shown_by = now
            scope.widget.show_now()

    # The next two are called on a window's thread, perhaps after its scope has stopped.

    def _opened(self, scope: Scope, refusal: Future[str | None]) -> None:
        if refusal.result() and scope is self.scope:
            self._give_up(f"no window could be opened: {refusal.result()}")

    def _window_closed(self, scope: Scope) -> None:
        if scope is self.scope:
            self._turn_off_and_close()

    def _give_up(self, reason: str) -> None:
        self._turn_off_and_close()
        _warn(f"VisualizationHook will show nothing: {reason}.")

    def _turn_off(self) -> None:
        self.is_off = self._off_for_good = True

    def _turn_off_and_close(self) -> None:
        self._turn_off()
        if (scope := self.scope) is not None:
            self.scope = None
            scope.close()


def _select_newer_hook(viewer: Viewer, family: str, name: str) -> None:
    """Select the new hook `name` if the one on screen was also created as `family`.

    A new hook with the same name most likely belongs to a new model.
    """
    tap = viewer.showing()[viewer.view.active].pane.tap
    if tap is not None and (tap == family or tap.startswith(f"{family} (")):
        viewer.choose(tap=name)


def _warn(message: str) -> None:
    with contextlib.suppress(UserWarning):  # -W error must not raise it into a forward
        warnings.warn(message, stacklevel=1)


VIEWER = HookViewer()


class VisualizationHook(HookModule):
    """This module returns its input unchanged, and shows it. It needs no `watch`.

    At the hook's third call, the widget appears in a notebook, or a window opens in a script.
    Inside a watched model, the hook is one more tap. See docs/widget.md#visualizationhook.

    It adds nothing to a `state_dict`, though in a `Sequential` it renumbers the layers after it. It
    can be copied, pickled, scripted, traced, exported and compiled. It shows nothing from inside
    the last four, except from compiled code under `watch(model, compiled=True)`.

    Args:
        name: The name under which the tensor is shown.
        gamma: The gamma of the colour map. Above 1, it darkens the low end.
        sample_rate: The sample rate in hertz, with which the tensor's last axis can be played.
    """

    def __init__(self, name: str, gamma: float = 2.2, *, sample_rate: int | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A VisualizationHook's name must be a non-empty string, not {name!r}.")
        if not isinstance(gamma, numbers.Real) or not 0 < gamma < math.inf:
            raise ValueError(f"gamma must be a number above 0, not {gamma!r}.")
        super().__init__(name, float(gamma), check_sample_rate(sample_rate))
        if not torch.compiler.is_compiling():
            VIEWER.hook_made()

    def forward(self, x: Tensor) -> Tensor:
        # TorchScript leaves out only a branch that has this exact form.
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            _show(self, x)
        return x

    def extra_repr(self) -> str:
        return f"{self.name!r}, gamma={self.gamma:g}"

    @staticmethod
    def stop_visualization() -> None:
        """Close the widget or window that hooks opened, and free its memory.

        It stays closed until a new hook is made. You can call this twice, and need not call it at
        exit.
        """
        VIEWER.stop()


@never_compiled
def _show(hook: VisualizationHook, x: Tensor) -> None:
    if torch.compiler.is_compiling():
        return
    if is_watched() or is_replay():
        mark(x, hook.name, hook)
    else:
        VIEWER.show(hook, x)
