"""This module explains a spike in the loss: what moved first, and whether the input was unusual.

`RecentPasses` keeps the latest statistics as they came. Nothing is computed from them until
`SpikeRules` sees a spike.
"""

import itertools
import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import LOSS_SPIKE, NOTE
from actiscope.core.names import OUTPUT, PassInfo, gradient_of
from actiscope.core.rows import Floats
from actiscope.diagnose.losses import OptimizerUpdate
from actiscope.diagnose.measurements import ForwardStats, Index, Parameter
from actiscope.run.findings import Diagnosis, FindingLog
from actiscope.run.taps import Tap

_LOSSES, _LEAST_LOSSES = 50, 30  # steps that a loss is compared with
# A spike is above their median by this share of it, this share of the loss's fall so far, and this
# many times the distance from their median to their 95th percentile.
_OF_LOSS, _OF_FALL, _OF_HIGH = 0.1, 0.1, 4
_MOST_SPIKES = 10
_AROUND, _MOST_AROUND = 8, 48  # steps, and passes, on each side of a spike that belong to it

_KEPT_PASSES, _LEAST_USUAL = 64, 12  # and how many it takes to say what is usual
_DEVIATIONS, _DEVIATIONS_AT_SPIKE = 8, 5  # a move in the spike's own step is less likely chance
_LEAST_OUTPUT_MOVE, _LEAST_GRADIENT_MOVE = math.log(1.1), math.log(2)
_RATE_JUMP = 2
_INPUT_FIGURES = {"std": rows.STD, "mean": rows.MEAN, "maximum": rows.MAX, "minimum": rows.MIN}


class _PassSizes(NamedTuple):
    """Holds the rows of one forward pass, but not its details or its batch, which may be large."""

    pass_info: PassInfo
    taps: Sequence[Tap]
    shapes: Sequence[Index]
    rows: Floats
    input_row: Floats | None


class _GradientSizes(NamedTuple):
    """Holds the RMS of each parameter's gradient in one step."""

    pass_info: PassInfo
    parameters: Sequence[Parameter]
    rms: Floats


class _Move(NamedTuple):
    """A move is the first departure of an output's or a gradient's RMS from its usual course."""

    pass_info: PassInfo
    tap: str
    kind: str
    size: float
    usual: float


class RecentPasses:
    """Keeps the statistics of a run's latest training passes, and of their gradients."""

    def __init__(self) -> None:
        self.passes: deque[_PassSizes] = deque(maxlen=_KEPT_PASSES)
        self._gradients: deque[_GradientSizes] = deque(maxlen=_KEPT_PASSES)

    def add_pass(self, stats: ForwardStats) -> None:
        self.passes.append(
            _PassSizes(stats.pass_info, stats.taps, stats.shapes, stats.rows, stats.input_row)
        )

    def add_gradients(self, now: PassInfo, parameters: Sequence[Parameter], rms: Floats) -> None:
        self._gradients.append(_GradientSizes(now, parameters, rms))

    def first_move(self, entries: Collection[str], step: int) -> _Move | None:
        """Return what moved first in the steps up to this one. Outputs come before gradients."""
        moves = [each for entry in sorted(entries) for each in self._moves(entry, step)]
        return min(
            moves,
            key=lambda e: (e.pass_info.step, e.kind != OUTPUT, e.pass_info.pass_index),
            default=None,
        )

    def unusual_input(self, entry: str, first: int, last: int) -> str | None:
        """Describe an unusual input in these steps. It is "" if none was, and None if unknown."""
        passes = [e for e in self.passes if e.pass_info.entry == entry and e.input_row is not None]
        usual = np.array([each.input_row for each in passes if each.pass_info.step < first])
        own = [each for each in passes if first <= each.pass_info.step <= last]
        if len(usual) < _LEAST_USUAL or not own:
            return None
        centre, scale = np.median(usual, axis=0), np.median(usual[:, rows.STD])
        # An extreme or a size may never have varied, and is unusual only if it is far off.
        limits = np.maximum(_DEVIATIONS * usual.std(axis=0), 0.1 * scale)
        limits[[rows.MIN, rows.MAX]] = np.maximum(limits[[rows.MIN, rows.MAX]], scale)
        limits[rows.COUNT] = max(limits[rows.COUNT], centre[rows.COUNT] / 2)
        for stats in own:
            for name, column in (*_INPUT_FIGURES.items(), ("number of values", rows.COUNT)):
                if (row := stats.input_row) is not None and (
                    abs(row[column] - centre[column]) > limits[column]
                ):
                    text = f"The input of step {stats.pass_info.step:,} was unusual: its {name} was"
                    return f"{text} {row[column]:.3g}, and is usually {centre[column]:.3g}."
        return ""

    def _moves(self, entry: str, step: int) -> Iterator[_Move]:
        if passes := [each for each in self.passes if each.pass_info.entry == entry]:
            taps = passes[-1].taps
            passes = [each for each in passes if each.taps == taps]
            sizes = rows.rms_of(np.array([each.rows for each in passes]))
            # A loss that the model computes itself is the spike, and not its cause.
            sizes[:, [math.prod(each) == 1 for each in passes[-1].shapes]] = 1
            names = [(tap.name, OUTPUT) for tap in taps]
            times = [each.pass_info for each in passes]
            yield from _first_move(times, names, sizes, step, _LEAST_OUTPUT_MOVE)
        if steps := [each for each in self._gradients if each.pass_info.entry == entry]:
            steps = [each for each in steps if each.parameters == steps[-1].parameters]
            names = [(tap, gradient_of(name)) for tap, name in steps[-1].parameters]
            times, sizes = [e.pass_info for e in steps], np.array([e.rms for e in steps])
            yield from _first_move(times, names, sizes, step, _LEAST_GRADIENT_MOVE)


def _first_move(
    times: Sequence[PassInfo],
    names: Sequence[tuple[str, str]],
    sizes: Floats,
    step: int,
    least: float,
) -> Iterator[_Move]:
    """Yield the first move, if there is one. `sizes` has a row for each time."""
    steps = np.array([each.step for each in times])
    # With many passes in each step, only the spike's own step can be spared from what is usual.
    count = max(int(np.count_nonzero(steps < step - _AROUND)), _LEAST_USUAL)
    if count >= len(times) or steps[count - 1] >= step:
        return
    logs, positions = np.log(sizes), np.arange(len(times))[:, None]
    start = max(count - 2 * _LEAST_USUAL, 0)
    # A size may be drifting, so a move is a departure from the line through its usual values.
    usual, offsets = logs[start:count], positions - (start + count - 1) / 2
    slopes = (offsets[start:count] * usual).sum(axis=0) / (offsets[start:count] ** 2).sum()
    departures = logs - usual.mean(axis=0) - slopes * offsets
    spreads = departures[start:count].std(axis=0)
    for row in range(count, len(times)):
        deviations = _DEVIATIONS if steps[row] < step else _DEVIATIONS_AT_SPIKE
        limits = np.maximum(deviations * spreads, least)
        if (has_moved := np.abs(departures[row]) > limits).any():
            # A forward pass has an order. Of gradients, which all come at once, take the furthest.
            is_output = names[0][1] == OUTPUT
            furthest = np.where(has_moved, np.abs(departures[row]), 0)
            column = int((has_moved if is_output else furthest).argmax())
            before = float(np.median(sizes[max(row - _AROUND, 0) : row, column]))
            yield _Move(times[row], *names[column], float(sizes[row, column]), before)
            return


class SpikeRules:
    """Detects and explains the spikes in one optimizer's loss."""

    def __init__(self, log: FindingLog, recent: RecentPasses) -> None:
        self._log, self._recent = log, recent
        self._losses: deque[float] = deque(maxlen=_LOSSES)
        self._rates: deque[float] = deque(maxlen=_AROUND + 1)
        self._start, self._count, self._last_pass = math.nan, 0, 0
        self._ongoing: tuple[PassInfo, float] | None = None  # its pass, and the loss that ends it

    def step(self, update: OptimizerUpdate, loss: float) -> Diagnosis | None:
        """Take in a step's loss, and return the finding to report if that is a spike."""
        losses, now = self._losses, update.pass_info
        passes, self._last_pass = now.pass_index - self._last_pass, now.pass_index
        self._rates.append(max(update.rates, default=math.nan))
        if not math.isfinite(loss):
            return None
        found = None
        if not losses:
            self._start = loss
        elif self._ongoing is not None:
            if loss <= self._ongoing[1]:
                self._log.end(LOSS_SPIKE, self._ongoing[0])
                self._ongoing = None
        elif loss > losses[-1] and len(losses) >= _LEAST_LOSSES and self._count < _MOST_SPIKES:
            ordered = sorted(losses)
            usual = ordered[len(ordered) // 2]
            least = max(_OF_LOSS * abs(usual), _OF_FALL * (self._start - usual))
            if loss > usual + (rise := max(least, _OF_HIGH * (ordered[-3] - usual))):
                self._ongoing, self._count = (now, usual + rise / 2), self._count + 1
                found = self._explain(update, loss, usual, min(_AROUND * passes, _MOST_AROUND))
        losses.append(loss)
        return found

    def _explain(self, update: OptimizerUpdate, loss: float, usual: float, reach: int) -> Diagnosis:
        now, entries = update.pass_info, {update.pass_info.entry, *update.entries}
        move = self._recent.first_move(entries, now.step)
        began = move.pass_info if move else now
        first_entry = next(
            (e.pass_info.entry for e in self._recent.passes if e.pass_info.entry in entries), ""
        )
        unusual = self._recent.unusual_input(first_entry, began.step, now.step)
        message = f"The loss jumped from about {usual:.3g} to {loss:.3g}."
        jumps = itertools.combinations(self._rates, 2)
        jump = max((e for e in jumps if e[1] >= _RATE_JUMP * e[0] > 0), key=sum, default=None)
        if jump is not None:
            message += f" The learning rate had just gone from {jump[0]:.3g} to {jump[1]:.3g}."
        if move is not None:
            verb = "rose" if move.size > move.usual else "fell"
            message += f" The earliest sign was in step {began.step:,}, when the RMS of this"
            message += f" layer's {move.kind} {verb} from {move.usual:.3g} to {move.size:.3g}."
        elif unusual is not None:
            message += " No layer's output or gradient stood out."
        if unusual is not None:
            message += " " + (unusual or "The model's input had its usual size and statistics.")
        advice = "Lower the learning rate, or clip the gradients."
        if unusual:
            advice = "Look at that batch, and at how it was loaded."
        elif jump is not None:
            advice = "Look at the scheduler, or whatever else sets the learning rate."
        elif move is None or (move.kind != OUTPUT and began.step == now.step):
            advice = "No output had changed in size, so look at that batch's contents and targets."
        figures = {
            "loss": loss,
            "usual": usual,
            "first_moved_at": move and began.step,
            "is_input_unusual": None if unusual is None else bool(unusual),
            "first_pass": max(now.pass_index - reach, 0),
            "last_pass": now.pass_index + reach,
        }
        tap, tensor = (move.tap, move.kind) if move else (now.model, OUTPUT)
        return Diagnosis(LOSS_SPIKE, tap, now, began, message, advice, figures, NOTE, tensor)
