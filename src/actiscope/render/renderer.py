"""This module keeps a renderer process running, on the best route that works.

It runs in the viewer's process. render/routes.py tests and chooses the routes.
"""

import contextlib
import math
import threading
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from actiscope.core.source import Placement
from actiscope.render import routes
from actiscope.render.child_process import ChildError, ChildHungError
from actiscope.render.jobs import DecodedWords, Drawing, Failure, RenderJob, WordsRequest
from actiscope.render.routes import RendererProcess, Route, SelfTests
from actiscope.run.cuda_driver import CudaError
from actiscope.run.rings import Rings

_DRAW_TIMEOUT = 20.0
_MOST_CRASHES = 3
# Seconds to wait before a restart. Each start briefly takes a CPU core, which training may need.
_FIRST_REST, _LONGEST_REST = 2.0, 60.0
_SHORTAGE_INTERVAL = 2.0


class RenderError(RuntimeError):
    """Raised when a frame cannot be drawn. The message is written for the user."""


class GpuBytes(NamedTuple):
    """Holds the bytes of GPU memory that the ring and the renderer process use."""

    ring: int
    process: int | None  # an estimate, if there is one


class Renderer:
    """Sends jobs to a renderer process, restarts it if it dies, and changes route when needed.

    Only `close`, `interrupt` and the properties may be used from more than one thread. Self-tests
    run on a background thread, which leaves its choice in `_offer`. NumPy draws until then, so
    nobody waits.
    """

    def __init__(
        self,
        rings: Rings,
        choice: str,
        placement: Placement,
        changed: Callable[[], None],
        idle_limit: float = math.inf,
    ) -> None:
        self._rings, self._changed, self._automatic = rings, changed, choice == "auto"
        self._self_tests = SelfTests(rings.host)
        self._chooser: threading.Thread | None = None
        self._chosen_for: object = None
        self._offer: RendererProcess | None = None
        self._failed_routes: dict[str, str] = {}  # the routes that failed in use, and how
        self._crashes = 0  # in a row
        self._rest, self._rests_until, self._why_resting = _FIRST_REST, -math.inf, ""
        self._shortage_checked_at = self._drew_at = -math.inf
        self._idle_limit = idle_limit  # seconds, after which the process ends until it is needed
        self._has_drawn = self._closed = False
        if choice in ("auto", "cpu"):
            reason = "looking for a graphics adapter" if self._automatic else "it was asked for"
            self._process = RendererProcess(Route("cpu", reason), rings.host.handle)
        else:
            self._process = routes.by_name(choice, placement, self._self_tests)
            rings.gpu = self._process.ring

    @property
    def route(self) -> Route:
        return self._process.route

    @property
    def gpu_bytes(self) -> GpuBytes:
        process = self._process
        return GpuBytes(process.ring.nbytes if process.ring else 0, process.process_bytes)

    @property
    def is_backing_off(self) -> bool:
        """Whether the process has failed repeatedly, and its restart is being delayed."""
        return perf_counter() < self._rests_until

    def start(self) -> None:
        """Starts the process early. This is optional, since the first `draw` starts it too."""
        if not (self._closed or self.is_backing_off):
            with contextlib.suppress(ChildError):  # draw tries again, and says why it cannot
                self._drew_at = perf_counter()
                self._process.start()

    def draw(
        self, make_job: Callable[[], RenderJob], decode_token: Callable[[int], str]
    ) -> Drawing:
        """Draws one frame, restarting the process or falling back to the `cpu` route if need be.

        `make_job` is called for each attempt, since a change of route changes the rings.
        """
        if self.is_backing_off:
            raise RenderError(self._why_resting)
        while not self._closed:
            try:
                answer = self._process.ask(make_job(), _DRAW_TIMEOUT)
                while isinstance(answer, WordsRequest):
                    words = DecodedWords(list(map(decode_token, answer.ids)))
                    answer = self._process.ask(words, _DRAW_TIMEOUT)
                if isinstance(answer, Drawing):
                    self._drew_at = perf_counter()
                    self._crashes, self._rest = 0, _FIRST_REST
                    self._process.measure_gpu_memory()
                    if not self._has_drawn:
                        self._has_drawn = True
                        self._changed()
                    return answer
                assert isinstance(answer, Failure)
                self._give_up("drawn", answer.message)
            except CudaError as error:
                self._give_up("read", str(error))
            except ChildError as error:
                self._crashes += 1
                if self._crashes >= _MOST_CRASHES or isinstance(error, ChildHungError):
                    self._handle_crash(str(error))
        raise RenderError("The scope is closed.")

    def reconsider(self, placement: Placement) -> float | None:
        """Switches to a route that has passed its self-test, or starts a test if one is due.

        Under "auto" it also falls back to `cpu` when GPU memory is short. Returns the seconds after
        which to call it again, even if nobody is watching.
        """
        if self._closed:
            return None
        if (offer := self._offer) is not None:
            self._offer = self._chooser = None
            self._move_to(offer)
        if self._automatic and self.route.backend and (problem := self._memory_shortage(placement)):
            self._fall_back_to_cpu(problem)
        # Not before the first picture: loading a driver takes a core for a second.
        ready = (
            self._has_drawn and self._chooser is None and (self._automatic or self._failed_routes)
        )
        cause = (placement, *self._failed_routes)
        if ready and cause != self._chosen_for:
            self._chosen_for = cause
            self._chooser = threading.Thread(
                target=self._choose,
                args=(placement, dict(self._failed_routes)),
                name="actiscope self-test",
                daemon=True,
            )
            self._chooser.start()
        if (rest := self._rests_until - perf_counter()) > 0:
            return rest
        on_a_gpu = self._automatic and self.route.backend and placement.gpus
        return _SHORTAGE_INTERVAL if on_a_gpu else None

    def end_if_idle(self) -> float | None:
        """Ends the process if it has been idle for `idle_limit`, or returns the seconds left."""
        if self._idle_limit < math.inf and self._process.is_running:
            if (left := self._drew_at + self._idle_limit - perf_counter()) > 0:
                return left
            self._process.stop_process()
        return None

    def interrupt(self) -> None:
        """Ends a draw that has hung, and makes all later draws fail. Safe from any thread."""
        self._closed = True
        self._process.kill()

    def close(self) -> None:
        self._closed, self._rings.gpu = True, None
        self._self_tests.cancel()
        if self._chooser is not None:
            self._chooser.join()
        for process in filter(None, (self._process, self._offer)):
            process.close()

    def _choose(self, placement: Placement, barred: dict[str, str]) -> None:
        if not self._automatic:
            barred.setdefault("interop", "")  # a route chosen by name never moves up to interop
        self._offer = routes.best(placement, barred, self._self_tests, self._rings.host)
        self._changed()

    def _move_to(self, new: RendererProcess) -> None:
        old = self._process
        if old.route.name == new.route.name == "cpu":
            old.route = new.route
            return
        self._process, self._rings.gpu, self._crashes = new, new.ring, 0
        self._rests_until = -math.inf
        old.close()

    def _give_up(self, attempt: str, cause: str) -> None:
        """Falls back to the `cpu` route after a failed job, or raises if already on it."""
        if self.route.backend is None:
            raise RenderError(f"This picture could not be {attempt}: {cause}.")
        self._fall_back_to_cpu(f"failed: {cause}")

    def _handle_crash(self, what_happened: str) -> None:
        """Falls back to the `cpu` route. If already on it, delays the next restart and raises."""
        if self.route.backend is None:
            self._why_resting = f"The renderer {what_happened}. It will be started again."
            self._rests_until = perf_counter() + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
            self._changed()
            raise RenderError(self._why_resting)
        self._fall_back_to_cpu(what_happened)

    def _fall_back_to_cpu(self, what_happened: str) -> None:
        name = self.route.name
        self._failed_routes[name] = f"the {name} renderer {what_happened}"
        self._move_to(
            RendererProcess(Route("cpu", self._failed_routes[name]), self._rings.host.handle)
        )
        self._changed()

    def _memory_shortage(self, placement: Placement) -> str | None:
        if perf_counter() < self._shortage_checked_at + _SHORTAGE_INTERVAL:
            return None
        self._shortage_checked_at = perf_counter()
        return routes.shortage(placement)
