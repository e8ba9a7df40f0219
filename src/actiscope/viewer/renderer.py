"""Choosing a route, and keeping a renderer process alive on it."""

import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from actiscope.core.names import nearest
from actiscope.render.jobs import Drawing, Failure, Job, Verdict
from actiscope.ring.host import RingHandle
from actiscope.viewer.child import Child, ChildError

_CHOICES = ("auto", "gpu", "cpu")
_BACKENDS = ("Metal",) if sys.platform == "darwin" else ("OpenGL", "Vulkan")
_START_TIMEOUT, _DRAW_TIMEOUT = 60.0, 20.0
_TEST_DELAY = 3.0
_MOST_CRASHES = 3

# By whether a software adapter will do. Re-running a cell need not wait for a driver again.
_verdicts: dict[bool, Verdict] = {}


class Route(NamedTuple):
    name: str
    reason: str
    backend: str | None = None


class RenderError(RuntimeError):
    pass


def check_choice(choice: object, origin: str) -> None:
    if choice == "interop":
        raise ValueError(f"{origin}: this version has no 'interop' route. Use one of {_CHOICES}.")
    if choice not in _CHOICES:
        raise ValueError(f"{origin} cannot be {choice!r}. {nearest(str(choice), _CHOICES)}")


class Renderer:
    """No process runs until `start` or the first `draw`. Only one thread may call those."""

    def __init__(self, ring: RingHandle, choice: str, changed: Callable[[], None]) -> None:
        self._ring, self._changed = ring, changed
        self._child: Child | None = None
        self._child_backend: str | None = None
        self._tester: Child | None = None
        self._testing: threading.Thread | None = None
        self._has_drawn = threading.Event()
        self._crashes = 0  # in a row
        self._closed = False
        self._choose = choice == "auto"
        self.route = Route("cpu", "looking for a graphics adapter" if self._choose else "asked for")
        if choice == "gpu":
            verdict = self._test(software=True)
            if verdict.backend is None:
                raise RuntimeError(
                    f"The 'gpu' route cannot work here: {verdict.reason}. "
                    "Install a graphics driver (libegl1, on Debian), or use renderer='auto'."
                )
            self.route = Route("gpu", verdict.reason, verdict.backend)

    def start(self) -> None:
        if self._closed:
            raise RenderError("The scope is closed.")
        route = self.route
        if self._child is not None and self._child_backend != route.backend:
            self._child.close()
            self._child = None
        if self._child is None:
            child = Child([self._ring.descriptor])
            child.ask(("serve", self._ring, route.backend), _START_TIMEOUT)
            self._child, self._child_backend = child, route.backend
        if self._choose and self._testing is None:
            self._testing = threading.Thread(
                target=self._look_for_hardware, name="actiscope self-test", daemon=True
            )
            self._testing.start()

    def draw(self, job: Job) -> Drawing:
        while True:
            try:
                self.start()
                assert self._child is not None
                answer = self._child.ask(job, _DRAW_TIMEOUT)
                if isinstance(answer, Drawing):
                    self._crashes = 0
                    self._has_drawn.set()
                    return answer
                assert isinstance(answer, Failure)
                if self._child_backend is None:
                    raise RenderError(f"This picture could not be drawn: {answer.message}")
                self._leave_gpu(f"failed: {answer.message}")
            except ChildError as error:
                self._child, self._crashes = None, self._crashes + 1
                if self._crashes < _MOST_CRASHES:
                    continue
                if self.route.backend is None:
                    raise RenderError(f"The renderer {error}.") from None
                self._leave_gpu(str(error))

    def close(self) -> None:
        self._closed = True
        self._has_drawn.set()
        if self._child is not None:
            self._child.close()
            self._child = None
        while self._testing is not None and self._testing.is_alive():
            if (tester := self._tester) is not None:
                tester.kill()
            self._testing.join(0.05)

    def _leave_gpu(self, what_happened: str) -> None:
        self.route, self._crashes = Route("cpu", f"the gpu renderer {what_happened}"), 0

    def _look_for_hardware(self) -> None:
        # Loading a driver takes a core for a second, which the first picture needs more.
        self._has_drawn.wait(_TEST_DELAY)
        if self._closed:
            return
        verdict = self._test(software=False)
        self.route = Route("gpu" if verdict.backend else "cpu", verdict.reason, verdict.backend)
        self._changed()

    def _test(self, *, software: bool) -> Verdict:
        if software in _verdicts:
            return _verdicts[software]
        reasons = []
        for backend in _BACKENDS:
            try:
                tester = self._tester = Child()
                verdict: Verdict = tester.ask(("test", backend, software), _START_TIMEOUT)
                tester.close()
            except (ChildError, OSError) as error:
                verdict = Verdict(None, f"the {backend} self-test {error}")
            if self._closed:
                return Verdict(None, "closed before the self-test was through")
            if verdict.backend is not None:
                break
            reasons.append(verdict.reason)
        else:
            verdict = Verdict(None, "; ".join(reasons))
        return _verdicts.setdefault(software, verdict)
