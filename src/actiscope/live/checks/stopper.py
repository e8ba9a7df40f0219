"""Where training stops: at the user's word, or when `break_on` is met."""

import functools
import logging
import threading
from collections.abc import Callable, Collection, Sequence
from time import perf_counter

from torch import Tensor

from actiscope.capture import torch_cuda
from actiscope.capture.job import job_size, own_rank
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.torch_internals import undisturbed
from actiscope.capture.watcher import Watcher
from actiscope.core.findings import Breakpoint
from actiscope.core.moment import Moment
from actiscope.core.names import ATTENTION, GRAD, OUTPUT
from actiscope.core.text import time_text
from actiscope.health.breaks import MODULE, PATIENCE, PAUSE, Breaks, Halt
from actiscope.live.checks.hold import Hold
from actiscope.live.labelling import Labelling
from actiscope.live.outlets import Outlets

# The points at which it can, as the user is told of them.
_AFTER_MODULE, _AFTER_PASS, _AFTER_BACKWARD = "after", "after the pass", "after backward"
_BEFORE_UPDATE, _BEFORE_PASS = "before the update", "before the next pass"
# Passes with gradients, after which no update is waited for any longer.
_MOST_PASSES = 64
_OTHERS_WAIT = "The other ranks are waiting for this one, and their timeout is running."
_RESUMED_BY_ITSELF = f"Resumed by itself: no widget or window answered within {PATIENCE:g} s."

_log = logging.getLogger("actiscope")


class Stopper:
    """A stop comes when all that a step makes is there, and the weights are still as they were."""

    def __init__(self, outlets: Outlets, watcher: Watcher, size: int, *, is_armed: bool) -> None:
        """`size` is the memory for the tensors of one step."""
        self._outlets, self._watcher, self._is_armed = outlets, watcher, is_armed
        self.hold, self.breaks = Hold(outlets.courier, size), Breaks(self._changed, self._is_idle)
        self._stopping = threading.Lock()
        self._met: Halt | None = None
        self._is_excused = (
            False  # the user has gone on past a NaN, and nothing has been finite since
        )
        self.gave_up: Callable[[], None] = lambda: None  # on a step, by an exception
        self._moment: Moment | None = (
            None  # of the latest tensor, if there is one since the last stop
        )
        self._tap: str | None = None
        self._training_passes, self._backwards, self._is_over = 0, 0, False
        self._is_between_cells = False
        self._background: threading.Thread | None = None  # the last other one to run the model
        self._is_logged_as_paused = False

    @property
    def is_active(self) -> bool:
        return self._is_armed or self.breaks.want is not None

    def sink(self, moment: Moment, *, trains: bool) -> Sink | None:
        """Called for every pass that is not in a lull."""
        if (thread := threading.current_thread()) is not threading.main_thread():
            self._background = thread
        if self._is_over or self.hold.is_open or not self.is_active:
            self._start_again()
        if not self.is_active:
            return None
        is_accumulating = self._backwards and self.breaks.want == PAUSE
        if self._met or is_accumulating or self._training_passes >= _MOST_PASSES:
            self.reached(_BEFORE_PASS)
        self._training_passes += trains
        return _Holding(self, self._outlets, moment)

    def meet(self, halt: Halt) -> None:
        """From any thread."""
        if self._is_armed and self._met is None and not self._is_excused:
            self._met = halt._replace(is_breakpoint=True)

    def rearm(self) -> None:
        self._is_excused = False

    def before_update(self) -> None:
        if self.is_active:
            self.reached(_BEFORE_UPDATE)

    def cell_began(self) -> None:
        """A pause that was asked for before this cell was not meant for it."""
        self._is_between_cells, self.breaks.want, self.breaks.note = False, None, ""
        self._outlets.changed()

    def cell_ended(self) -> None:
        """The user's program has ended, and with it any pause or step that was asked for."""
        self._is_between_cells, self.breaks.want = True, None
        self._is_logged_as_paused = self.breaks.halt is not None
        self._met, self._is_excused = None, False
        self._outlets.changed()

    def close(self) -> None:
        self._is_armed = False
        self.breaks.obey("resume")
        self.hold.release()

    def saw(self, moment: Moment, tap: Tap, kind: str) -> None:
        self._moment = moment
        if kind == OUTPUT and tap.name == tap.call:
            self._tap = tap.name
            if self.breaks.want == MODULE:
                self.reached(_AFTER_MODULE)

    def forward_ended(self) -> None:
        self._is_over = not self._training_passes
        self.reached(_AFTER_PASS)

    def backward_ended(self, *, has_optimizer: bool) -> None:
        self._backwards += 1
        self._tap = None
        if not has_optimizer:  # the weights may be changed by hand, with no further warning
            self._is_over = True
            self.reached(_AFTER_BACKWARD)

    def reached(self, point: str) -> None:
        self._watcher.barrier.afterwards(functools.partial(self._consider, point))

    def _is_idle(self) -> bool:
        return self._is_between_cells and not (self._background and self._background.is_alive())

    def _changed(self) -> None:
        self._outlets.budget.end_lulls()
        self._outlets.changed()

    def _start_again(self) -> None:
        self._training_passes, self._backwards, self._is_over = 0, 0, False
        self.hold.release()

    def _consider(self, point: str) -> None:
        if torch_cuda.is_capturing() or self._stopping.locked():  # by another thread
            return
        self._is_over |= point == _BEFORE_UPDATE
        if self._is_armed:
            self._outlets.courier.settle()
        halt, self._met = self._met or self._asked_for(point), None
        if halt is not None:
            with self._stopping:
                self._stop(halt)
        if point == _BEFORE_PASS:
            self._training_passes, self._backwards = 1, 0
        elif self._is_over and point != _AFTER_BACKWARD:
            self._start_again()

    def _asked_for(self, point: str) -> Halt | None:
        want, moment = self.breaks.want, self._moment
        if want is None or moment is None:
            return None
        if want != MODULE and point == _AFTER_PASS and not self._is_over:
            return None
        tap = self._tap if want == MODULE else None
        where = f"{_AFTER_MODULE} {tap}" if tap else point
        time = time_text(moment.time, stepped=moment.stepped)
        return Halt(f"Paused in {time}, {where}.", moment.step, moment.phase, tap)

    def _stop(self, halt: Halt) -> None:
        began, self._moment = perf_counter(), None
        self._outlets.courier.settle()
        self.hold.is_open = True
        if job_size() > 1:
            halt = halt._replace(text=f"{halt.text} {_OTHERS_WAIT}")
        is_news = halt.is_breakpoint or not self._is_logged_as_paused  # not each of many steps
        if is_news and self.breaks.last_heard is not None:
            _say(f"{halt.text} Press Resume to go on.")
        self._is_logged_as_paused = False
        try:
            was_resumed = self.breaks.wait(halt, self._tick)
        except (Breakpoint, KeyboardInterrupt):
            # What is held can still be read, until the next pass.
            self.breaks.want = None
            self.gave_up()
            raise
        finally:
            self._outlets.budget.excuse(perf_counter() - began)
        if not was_resumed:
            self.breaks.note = _RESUMED_BY_ITSELF
            _say(self.breaks.note)
            self._outlets.changed()
        elif self.breaks.want is None:
            _say("Resumed.")
        else:
            self._is_logged_as_paused = True
        self._is_excused |= halt.finding is not None
        self.hold.close()

    def _tick(self) -> None:
        tick: Callable[[], None] | None = self._watcher.tick
        if tick is not None:
            tick()


def _say(text: str) -> None:
    _log.warning("actiscope%s: %s", f", rank {own_rank()}" if job_size() > 1 else "", text)


class _Holding(Labelling):
    def __init__(self, stopper: Stopper, outlets: Outlets, moment: Moment) -> None:
        super().__init__(outlets, moment)
        self._stopper, self.gradients = stopper, outlets.gradients

    def wants(self, tap: Tap, kind: str) -> bool:
        return kind != ATTENTION

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        stopper = self._stopper
        if kind in (OUTPUT, GRAD):
            stopper.saw(self._moment, taps[0], kind)
        if not isinstance(value, str) and stopper.is_active:
            # The user is waiting anyway, so nothing need be left to chance.
            take = functools.partial(stopper.hold.take, copy=stopper.breaks.want is not None)
            undisturbed(take, taps, kind, value, self._label(kind))

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        self._stopper.forward_ended()

    def end_backward(self, *, has_optimizer: bool) -> None:
        if not self._is_penalty:
            self._stopper.backward_ended(has_optimizer=has_optimizer)
        super().end_backward(has_optimizer=has_optimizer)
