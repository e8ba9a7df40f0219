"""This module stops training when the user pauses it or when a `break_on` condition is met."""

import functools
import logging
import threading
from collections.abc import Callable, Sequence

from actiscope.capture import devices
from actiscope.capture.context import CaptureContext, PassState, Predicate
from actiscope.capture.job import job_size, own_rank
from actiscope.capture.schedule import CostMeter
from actiscope.capture.watcher import Watcher
from actiscope.capture.whole_tensors import HeldTensors
from actiscope.core.findings import Breakpoint, tap_text
from actiscope.core.names import PassInfo, in_phase
from actiscope.core.stats import TensorInfo, stats_of, stats_of_row
from actiscope.core.text import time_text
from actiscope.diagnose.measurements import ForwardStats
from actiscope.run.breaks import MODULE, PATIENCE, PAUSE, Halt

# The points at which training can stop, in the words that the user sees.
_AFTER_MODULE, _AFTER_PASS, _AFTER_BACKWARD = "after", "after the pass", "after backward"
_BEFORE_UPDATE, _BEFORE_PASS = "before the update", "before the next pass"
# After this many passes with gradients and no update, a pause stops before the next pass.
_MOST_PASSES = 64
_OTHERS_WAIT = "The other ranks are waiting for this one, and their timeout is running."
_RESUMED_BY_ITSELF = f"Resumed by itself: no widget or window answered within {PATIENCE:g} s."

_log = logging.getLogger("actiscope")


class BreakpointHandler:
    """Decides where training stops, and blocks the training thread until the user resumes.

    It usually stops just before the optimizer's update, when all of the step's activations and
    gradients exist and the weights are still unchanged.
    """

    def __init__(
        self, context: CaptureContext, watcher: Watcher, meter: CostMeter, held: HeldTensors
    ) -> None:
        self._context, self._watcher, self._meter = context, watcher, meter
        self.held, self.breaks, options = held, context.data.breaks, context.options
        self.is_armed = options.break_on_nonfinite or options.break_when is not None
        self._stopping = threading.Lock()
        self._pending_halt: Halt | None = None
        # The user has resumed past a NaN, and no forward pass has been finite since.
        self._ignores_breaks = False
        # The pass of the latest layer to return, if any has since the last stop.
        self._pass_info: PassInfo | None = None
        self._last_pass_info: PassInfo | None = None
        self._tap: str | None = None
        self._training_passes, self._backwards, self._is_over = 0, 0, False
        self.follows_passes = self.is_armed  # even if no pause has been asked for
        self._is_logged_as_paused = False

    @property
    def is_active(self) -> bool:
        return self.is_armed or self.breaks.requested is not None

    def begin_pass(self, state: PassState) -> HeldTensors | None:
        """Return where the pass is to hold its tensors, if training may stop in it."""
        self.note_thread()
        if self._is_over or self.held.is_open or not self.is_active:
            self._start_again()
        self.follows_passes = self.is_active or self.breaks.is_between_cells
        if not self.is_active:
            return None
        is_accumulating = self._backwards and self.breaks.requested == PAUSE
        if self._pending_halt or is_accumulating or self._training_passes >= _MOST_PASSES:
            self.reached(_BEFORE_PASS)
        self._training_passes += state.trains
        self.held.copies_to_host = self.breaks.requested is not None
        return self.held

    def note_thread(self) -> None:
        if (thread := threading.current_thread()) is not threading.main_thread():
            self.breaks.background = thread

    def meet(self, halt: Halt) -> None:
        """Note that a breakpoint is met, so that training stops soon. Any thread may call this."""
        if self.is_armed and self._pending_halt is None and not self._ignores_breaks:
            self._pending_halt = halt._replace(is_breakpoint=True)

    def rearm(self) -> None:
        self._ignores_breaks = False

    def before_update(self) -> None:
        if self.is_active:
            self.reached(_BEFORE_UPDATE)

    def cell_began(self) -> None:
        """Drop any pause that was requested before this cell, since it was not meant for it."""
        self.breaks.is_between_cells, self.breaks.requested, self.breaks.note = False, None, ""
        self._context.changed()

    def cell_ended(self) -> None:
        """Drop any requested pause or step, since the user's code has ended."""
        self.breaks.is_between_cells, self.breaks.requested, self.follows_passes = True, None, True
        self._is_logged_as_paused = self.breaks.halt is not None
        self._pending_halt, self._ignores_breaks = None, False
        self._context.changed()

    def close(self) -> None:
        self.is_armed = False
        self.breaks.apply_request("resume")
        self.held.release()

    def layer_returned(self, pass_info: PassInfo, tap: str) -> None:
        self._pass_info, self._tap = pass_info, tap
        if self.breaks.requested == MODULE:
            self.reached(_AFTER_MODULE)

    def forward_ended(self) -> None:
        self._is_over = not self._training_passes
        self.reached(_AFTER_PASS)

    def backward_ended(self, *, has_optimizer: bool) -> None:
        self._backwards += 1
        self._pass_info = self._pass_info or self._last_pass_info
        self._tap = None
        if not has_optimizer:  # the weights may be updated by hand next, with no hook to say so
            self._is_over = True
            self.reached(_AFTER_BACKWARD)

    def reached(self, point: str) -> None:
        """Stop at `point` if a stop is due, once the running hook has finished its work."""
        self._watcher.boundary.afterwards(functools.partial(self._stop_if_due, point))

    def _start_again(self) -> None:
        self._training_passes, self._backwards, self._is_over = 0, 0, False
        self.held.release()

    def _stop_if_due(self, point: str) -> None:
        if devices.is_capturing() or self._stopping.locked():  # another thread has stopped
            return
        self._is_over |= point == _BEFORE_UPDATE
        if self.is_armed:
            self._context.analysis.wait()
        halt, self._pending_halt = self._pending_halt or self._requested_halt(point), None
        if halt is not None:
            with self._stopping:
                self._stop(halt)
        if point == _BEFORE_PASS:
            self._training_passes, self._backwards = 1, 0
        elif self._is_over and point != _AFTER_BACKWARD:
            self._start_again()

    def _requested_halt(self, point: str) -> Halt | None:
        requested, pass_info = self.breaks.requested, self._pass_info
        if requested is None or pass_info is None:
            return None
        if requested != MODULE and point == _AFTER_PASS and not self._is_over:
            return None
        tap = self._tap if requested == MODULE else None
        where = f"{_AFTER_MODULE} {tap}" if tap else point
        time = time_text(pass_info.time, stepped=pass_info.stepped)
        return Halt(f"Paused in {time}, {where}.", pass_info.step, pass_info.phase, tap)

    def _stop(self, halt: Halt) -> None:
        self._last_pass_info, self._pass_info = self._pass_info, None
        self._context.analysis.wait()
        self.held.open()
        if job_size() > 1:
            halt = halt._replace(text=f"{halt.text} {_OTHERS_WAIT}")
        should_log = halt.is_breakpoint or not self._is_logged_as_paused  # not on every step
        if should_log and self.breaks.last_active is not None:
            _say(f"{halt.text} Press Resume to go on.")
        self._is_logged_as_paused = False
        try:
            was_resumed = self.breaks.wait(halt, self._watcher.tick)
        except (Breakpoint, KeyboardInterrupt):
            # The held tensors stay readable until the next pass.
            self.breaks.requested = None
            self._context.analysis.call(self._context.health.nonfinite.start_afresh)
            raise
        finally:
            self._meter.rest()
        if not was_resumed:
            self.breaks.note = _RESUMED_BY_ITSELF
            _say(self.breaks.note)
            self._context.changed()
        elif self.breaks.requested is None:
            _say("Resumed.")
        else:
            self._is_logged_as_paused = True
        self._ignores_breaks |= halt.finding is not None
        self.held.close()


def _say(text: str) -> None:
    _log.warning("actiscope%s: %s", f", rank {own_rank()}" if job_size() > 1 else "", text)


class BreakPredicate:
    """Evaluates a `break_on` function on every output of every pass, on the analysis thread.

    It breaks only when the function changes from false to true for a tap, so that resuming gets
    further than one pass.
    """

    def __init__(
        self,
        predicate: Predicate,
        breakpoints: BreakpointHandler,
        failed: Callable[[Exception, str], None],
    ) -> None:
        self._predicate: Predicate | None = predicate
        self._breakpoints, self._failed = breakpoints, failed
        self._true_of: set[tuple[str, str, int]] = set()

    def ask(self, stats: ForwardStats, formats: Sequence[tuple[str, str | None]]) -> None:
        """Call the function on each output of a pass. `formats` has their devices and notes."""
        pass_info = stats.pass_info
        for position, tap in enumerate(stats.taps):
            if self._predicate is None:
                return
            device, note = formats[position]
            shape, dtype = tuple(stats.shapes[position]), stats.dtypes[position]
            info = TensorInfo(
                shape, dtype, device, pass_info.step, pass_info.pass_index, pass_info.phase, note
            )
            try:
                is_true = bool(
                    self._predicate(tap.name, stats_of(info, stats_of_row(stats.rows[position])))
                )
            except Exception as error:
                self._predicate = None
                self._failed(error, "break_on is off, since it raised")
                return
            if not is_true:
                self._true_of.discard((tap.name, pass_info.phase, pass_info.turn))
            elif (key := (tap.name, pass_info.phase, pass_info.turn)) not in self._true_of:
                self._true_of.add(key)
                when = in_phase(
                    time_text(pass_info.time, stepped=pass_info.stepped), pass_info.phase
                )
                text = f"break_on returned True for {tap_text(tap.name)}, at {when}."
                self._breakpoints.meet(Halt(text, pass_info.time, pass_info.phase, tap.name))
