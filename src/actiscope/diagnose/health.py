"""This module passes each step's statistics to the rules, and writes them to the history."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import NONFINITE, Batch
from actiscope.core.names import GRAD, WEIGHT, PassInfo
from actiscope.core.rows import Floats
from actiscope.core.signals import Signal
from actiscope.diagnose.gradients import GradientRules
from actiscope.diagnose.initial import InitialRules
from actiscope.diagnose.inputs import InputRules
from actiscope.diagnose.instability import InstabilityRules
from actiscope.diagnose.loop import LoopRules
from actiscope.diagnose.loss_curve import LossCurve
from actiscope.diagnose.loss_graph import judge_loss_graph
from actiscope.diagnose.losses import LossHistory, OptimizerUpdate
from actiscope.diagnose.magnitudes import MagnitudeRules
from actiscope.diagnose.measurements import (
    ForwardStats,
    LayerStats,
    Loss,
    OutputGradients,
    Parameter,
    ParameterOrder,
    ParameterStats,
    SampledUpdate,
    WeightChanges,
)
from actiscope.diagnose.modes import ModeRules
from actiscope.diagnose.nonfinite import ModulePosition, NonFiniteRules
from actiscope.diagnose.spikes import RecentPasses, SpikeRules
from actiscope.diagnose.thresholds import Streaks, Thresholds
from actiscope.diagnose.transformer import TransformerRules
from actiscope.diagnose.units import UnitRules
from actiscope.diagnose.updates import UpdateRules
from actiscope.run.findings import Diagnosis, FindingLog
from actiscope.run.history import (
    PARAMETER,
    STATISTICS,
    TAP,
    History,
    Numbers,
    Write,
    Writes,
    quantiles_of,
    signal_group,
)
from actiscope.run.series import SeriesKey
from actiscope.run.taps import Tap

_MOST_CURVES = 8  # a loop may have an optimizer for each parameter


class _PhaseRules:
    """Holds the rules of one phase and their caches, which are keyed by the pass's entry."""

    def __init__(self, log: FindingLog, thresholds: Thresholds) -> None:
        self.streaks, self.weights = Streaks(), WeightChanges()
        self.units = UnitRules(log, self.streaks, thresholds)
        self.magnitudes = MagnitudeRules(log, thresholds)
        self.gradients = GradientRules(log, self.streaks, thresholds, self.weights)
        self.taps: dict[str, tuple[Sequence[Tap], Numbers]] = {}  # of the latest complete pass
        self.shapes: dict[str, object] = {}
        self.parameters: dict[tuple[str, str], tuple[Sequence[Parameter], Numbers]] = {}
        self.orders: dict[str, ParameterOrder] = {}
        self.updates = UpdateRules(log, self.streaks, thresholds, self.weights)
        self.initial = InitialRules(log)
        self.transformers = defaultdict[str, TransformerRules](lambda: TransformerRules(log))
        self.failed: set[str] = set()  # the entries whose last pass had NaN or Inf


class _LossRules(NamedTuple):
    """Holds the rules that follow one optimizer's loss."""

    curve: LossCurve
    spikes: SpikeRules
    instability: InstabilityRules
    entries: Collection[str]  # the modules that it updates


class HealthMonitor:
    """Turns measurements into a run's history and findings.

    The analysis thread calls it, with NumPy's warnings off. Rules run on each pass in turn. History
    is written by `commit`, many passes at a time.
    """

    def __init__(
        self,
        history: History,
        log: FindingLog,
        thresholds: Thresholds,
        position_of: Callable[[str], ModulePosition],
        job_size: Callable[[], int],
    ) -> None:
        self._history, self._log, self._thresholds = history, log, thresholds
        self.nonfinite = NonFiniteRules(log, position_of, job_size)
        self.losses = LossHistory(history)
        self._phases: dict[str, _PhaseRules] = {}
        self.loop, self._inputs, self._modes = LoopRules(log), InputRules(log), ModeRules(log)
        self._recent = RecentPasses()
        self._loss_rules: dict[int, _LossRules] = {}  # by the optimizer's lineage
        self._held: dict[int, set[Parameter]] = {}  # likewise
        self._output_sizes: dict[str, float] = {}  # the RMS of each entry's last layer with weights
        self._sampled_updates: list[SampledUpdate] = []  # of the update that is being taken in
        self._is_in_train_mode: dict[str, bool] = {}  # by entry, as last sampled
        self._trained: set[str] = set()  # the entries that have had a training pass
        self._outputs: list[Write] = []
        self._writes = defaultdict[str, Writes](lambda: defaultdict(list))  # by group

    def forward(self, stats: ForwardStats, *, checks_nan: bool) -> Diagnosis | None:
        """Take in a forward pass, and return its first NaN or Inf if it has any."""
        pass_info, table = stats.pass_info, stats.rows
        phase = self._phase(pass_info)
        peak, is_finite = rows.peak_of(table)
        numbers = self._tap_numbers(phase, stats) if stats.has_all_layers else None
        self.nonfinite.count_pass(pass_info.pass_index)
        failure = self.nonfinite.forward(stats, is_finite=is_finite) if checks_nan else None
        if numbers is None or not (stats.is_judged and len(table)):
            return failure
        # A logger gets the sampled passes, and the first of each run of passes that fail.
        is_new_failure = failure is not None and pass_info.entry not in phase.failed
        (phase.failed.add if failure else phase.failed.discard)(pass_info.entry)
        self._outputs.append(
            Write(numbers, pass_info, table, bool(stats.details) or is_new_failure)
        )
        if phase.shapes.get(pass_info.entry) != stats.shapes:
            phase.shapes[pass_info.entry] = stats.shapes
            keys = ((pass_info.phase, tap.name) for tap in stats.taps)
            self._history.shapes.update(zip(keys, map(tuple, stats.shapes), strict=True))
        layers: dict[int, LayerStats] = {}
        if stats.details:
            layers = {position: stats.layer(position) for position in stats.details}
            self._write_details(phase, stats, layers, numbers)
        if pass_info.stepped:
            phase.streaks.advance(pass_info, pass_info.step)
        if stats.trains:
            self._trained.add(pass_info.entry)
            self._recent.add_pass(stats)
        if checks_nan:  # not for a probe, whose input and mode say nothing of training
            self._judge_setup(phase, stats, layers)
        if self._log.ongoing(NONFINITE, pass_info) is None:
            phase.magnitudes.judge(stats, layers, peak)
            if is_finite or not table[:, rows.NAN].any():
                only_collapse = not stats.trains and pass_info.entry in self._trained
                is_vanishing = bool(layers) and any(
                    pass_info.entry in each.gradients.vanishing for each in self._phases.values()
                )
                phase.units.judge(
                    stats, layers, is_vanishing=is_vanishing, only_collapse=only_collapse
                )
        return failure

    def signals(
        self,
        pass_info: PassInfo,
        found: Sequence[Signal],
        experts: Collection[str],
        *,
        trains: bool,
    ) -> None:
        """Take in a transformer's signals, and the modules that its routers chose among."""
        for signal in found:
            self._write_signal(pass_info, signal)
        if not (trains and found):
            return
        phase, entry = self._phase(pass_info), pass_info.entry
        phase.gradients.experts.update(experts)
        followers = [each for each in self._loss_rules.values() if entry in each.entries]
        has_fallen = any(each.curve.has_fallen for each in followers)
        phase.transformers[entry].judge(pass_info, found, has_fallen=has_fallen)
        for each in followers:
            each.instability.signals(found)

    def loss(self, loss: Loss, *, is_of_model: bool, batch: Batch | None) -> Diagnosis | None:
        """Take in a backward pass's loss. `is_of_model` says that it reached this model."""
        self.losses.backward(loss)
        self.loop.backward(loss)
        if loss.graph is not None and loss.entries:
            judge_loss_graph(self._log, loss.pass_info, loss.graph)
        return self.nonfinite.loss(loss, batch) if is_of_model else None

    def output_gradients(self, stats: OutputGradients) -> Diagnosis | None:
        if stats.is_judged:
            known = self._history.taps.get(stats.pass_info.phase, {})
            rms = (rows.whole_rms_of(stats.rows) / (stats.scale or 1)).tolist()
            found = {
                known[user.tap].number: size
                for users, size in zip(stats.users, rms, strict=True)
                for user in users
                if user.kind == GRAD and user.tap in known
            }
            self._write_by_number(TAP, "grad_rms", stats.pass_info, found)
        return self.nonfinite.output_gradients(stats)

    def gradients(
        self, stats: ParameterStats, *, is_at_update: bool, is_final: bool
    ) -> Diagnosis | None:
        """Take in parameters' gradients. They are final if no update will read them again."""
        pass_info, phase = stats.pass_info, self._phase(stats.pass_info)
        is_finite = not np.count_nonzero(stats.rows[:, rows.NAN :])
        if is_finite and stats.is_sampled and stats.is_judged:
            phase.updates.note_gradients(stats, is_at_update=is_at_update)
            phase.gradients.note_backward(stats)
        if is_finite and not is_final:
            return self.nonfinite.gradients(stats, None, is_at_update=False)
        order = self._order(phase, stats)
        failure = self.nonfinite.gradients(
            stats, None if is_finite else order, is_at_update=is_at_update
        )
        if not (is_final and stats.is_judged):
            return failure
        rms = rows.rms_of(stats.rows) if is_finite else rows.whole_rms_of(stats.rows)
        if stats.scale is not None:
            rms /= stats.scale
        numbers, writes = self._parameter_numbers(phase, stats, GRAD), self._writes[PARAMETER]
        writes[("grad_rms",)].append(Write(numbers, pass_info, rms[:, None], stats.is_sampled))
        if is_finite:
            if pass_info.stepped:
                phase.streaks.advance(pass_info, pass_info.step)
            sizes = rms.tolist()
            self._recent.add_gradients(pass_info, stats.parameters, rms)
            phase.magnitudes.judge_gradients(stats, sizes)
            is_blocked = phase.units.is_blocked(pass_info.entry)
            phase.gradients.judge(stats, sizes, order, is_blocked=is_blocked)
        return failure

    def sampled_weights(self, stats: ParameterStats) -> None:
        """Take in the weights as a sampled pass has found them. Call this before `forward`."""
        pass_info, phase = stats.pass_info, self._phase(stats.pass_info)
        rms = rows.whole_rms_of(stats.rows)
        self.nonfinite.weights(stats, is_update=False)
        numbers = self._parameter_numbers(phase, stats, "sampled")
        self._writes[PARAMETER][("rms",)].append(Write(numbers, pass_info, rms[:, None], True))
        sizes = dict(zip(stats.parameters, rms.tolist(), strict=True))
        phase.weights.add(sizes, stats.reduction)
        is_in_train_mode = self._is_in_train_mode.get(pass_info.entry, True)
        self.loop.weights(pass_info, sizes, stats.reduction, is_in_train_mode=is_in_train_mode)
        if not pass_info.stepped:
            phase.streaks.advance(pass_info, repr(rms.sum()))

    def sampled_update(self, update: SampledUpdate) -> None:
        """Take in what an update did to each parameter. Call this just before `update`."""
        ratios = {name: each.ratio for name, each in update.parameters.items()}
        self._write_ratios(update.pass_info, ratios)
        moved = {tap for (tap, _), ratio in ratios.items() if ratio != 0}
        self._modes.sampled_update(update.pass_info, moved)
        self._sampled_updates.append(update)

    def update(self, update: OptimizerUpdate) -> None:
        losses = self.losses.update(update)
        rules, rate = self._rules_of(update), max(update.rates, default=math.nan)
        curve = rules.curve if rules else None
        while self._sampled_updates:
            sampled = self._sampled_updates.pop().with_rate(rate)
            self._judge_update(sampled, curve)
            if rules is not None:
                self._held.setdefault(update.lineage, set()).update(sampled.held)
                rules.instability.sampled_update(rules.curve.update_ratio, rate)
        if rules is not None and losses:
            rules.curve.step(update, losses)
            loss = sum([each.value for each in losses])
            rules.instability.step(update.pass_info, loss, rate)
            if (spike := rules.spikes.step(update, loss)) is not None:
                self.commit()  # so that what is thinned does not depend on the size of this batch
                self._log.report_incident(spike)
        self.loop.update(update, self._held.get(update.lineage, ()), curve)
        self._modes.update(update.entries)
        self.nonfinite.step_ended()

    def _rules_of(self, update: OptimizerUpdate) -> _LossRules | None:
        rules, entry, log = self._loss_rules.get(update.lineage), update.pass_info.entry, self._log
        if rules is not None and update.is_first:
            rules.curve.close()
        elif rules is not None or len(self._loss_rules) == _MOST_CURVES:
            return rules
        sizes = self._inputs.std_of(entry), self._output_sizes.get(entry, 0.0)
        rules = self._loss_rules[update.lineage] = _LossRules(
            LossCurve(log, update.pass_info, *sizes),
            SpikeRules(log, self._recent),
            InstabilityRules(log),
            {entry, *update.entries},
        )
        return rules

    def _judge_setup(
        self, phase: _PhaseRules, stats: ForwardStats, layers: dict[int, LayerStats]
    ) -> None:
        """Judge what the user has given a pass: its input, its mode and its initial weights."""
        entry = stats.pass_info.entry
        self._modes.forward(stats)
        if not stats.trains:
            self._inputs.evaluation_pass(stats)
        elif layers:
            self._is_in_train_mode[entry] = stats.is_in_train_mode
            if weighted := stats.weighted_layers():
                self._output_sizes[entry] = stats.layer(weighted[-1]).rms
            self._inputs.training_pass(stats)
            phase.initial.judge(stats, layers, phase.streaks.updates(entry), phase.updates.held)

    def _judge_update(self, update: SampledUpdate, curve: LossCurve | None) -> None:
        phase, entry = self._phase(update.pass_info), update.pass_info.entry
        taps = phase.taps[entry][0] if entry in phase.taps else ()
        last = next((e.origin for e in reversed(taps) if e.parameters and e.name != entry), None)
        phase.updates.judge(update, last, has_fallen=curve is not None and curve.has_fallen)
        if curve is not None:
            curve.sampled_update(update)

    def _write_ratios(self, pass_info: PassInfo, ratios: dict[Parameter, float]) -> None:
        """Write update ratios. A tap gets that of its weight, or else of its first parameter."""
        history, of_taps = self._history, dict[int, float]()
        known = history.taps.get(pass_info.phase, {})
        for (tap, name), ratio in ratios.items():
            if tap in known and (known[tap].number not in of_taps or name == WEIGHT):
                of_taps[known[tap].number] = ratio
        keys = (SeriesKey(PARAMETER, pass_info.phase, *each) for each in ratios)
        numbers = (history.open(key).number for key in keys)
        self._write_by_number(
            PARAMETER, "update_ratio", pass_info, dict(zip(numbers, ratios.values(), strict=True))
        )
        self._write_by_number(TAP, "update_ratio", pass_info, of_taps)

    def commit(self) -> None:
        """Write to the history all that has been taken in since the last call."""
        outputs, writes, self._outputs = self._outputs, self._writes.copy(), []
        self._writes.clear()
        if outputs:
            table, start = _as_history(np.concatenate([each.values for each in outputs])), 0
            for numbers, pass_info, _, is_sampled in outputs:
                own, start = table[start : start + len(numbers)], start + len(numbers)
                writes[TAP][STATISTICS].append(Write(numbers, pass_info, own, is_sampled))
        for group, own_writes in writes.items():
            if own_writes:
                self._history.write(group, own_writes)

    def forget(self, taps: Collection[str]) -> None:
        self.commit()
        self._history.forget(taps)
        self._log.forget(taps)
        self._phases = {}

    def _phase(self, pass_info: PassInfo) -> _PhaseRules:
        if (phase := self._phases.get(pass_info.phase)) is None:
            phase = self._phases[pass_info.phase] = _PhaseRules(self._log, self._thresholds)
        return phase

    def _tap_numbers(self, phase: _PhaseRules, stats: ForwardStats) -> Numbers:
        pass_info, known = stats.pass_info, phase.taps.get(stats.pass_info.entry)
        if known is None or known[0] != stats.taps:
            keys = (SeriesKey(TAP, pass_info.phase, tap.name) for tap in stats.taps)
            numbers = np.array([self._history.open(key).number for key in keys], np.int64)
            known = phase.taps[pass_info.entry] = stats.taps, numbers
            phase.shapes.pop(pass_info.entry, None)
        stats.taps = known[0]  # the same objects, which makes the rules' comparisons fast
        return known[1]

    def _parameter_numbers(self, phase: _PhaseRules, stats: ParameterStats, use: str) -> Numbers:
        known = phase.parameters.get(place := (stats.pass_info.entry, use))
        if known is None or known[0] != stats.parameters:
            keys = (SeriesKey(PARAMETER, stats.pass_info.phase, *each) for each in stats.parameters)
            numbers = np.array([self._history.open(key).number for key in keys], np.int64)
            known = phase.parameters[place] = stats.parameters, numbers
        return known[1]

    def _order(self, phase: _PhaseRules, stats: ParameterStats) -> ParameterOrder:
        entry = stats.pass_info.entry
        taps, known = phase.taps[entry][0] if entry in phase.taps else (), phase.orders.get(entry)
        if known is None or known.taps is not taps or known.parameters != stats.parameters:
            known = phase.orders[entry] = ParameterOrder(stats.parameters, taps)
        return known

    def _write_details(
        self,
        phase: _PhaseRules,
        stats: ForwardStats,
        layers: dict[int, LayerStats],
        numbers: Numbers,
    ) -> None:
        pass_info, writes = stats.pass_info, self._writes[TAP]
        quantiles = [quantiles_of(e.ordered, *e.figures[:2]) for e in layers.values()]
        writes[("extra",)].append(Write(numbers[list(layers)], pass_info, np.array(quantiles)))
        if shares := phase.units.count_dead(stats, layers):
            values = np.array(list(shares.values()))
            writes["silent", "dead"].append(Write(numbers[list(shares)], pass_info, values))

    def _write_signal(self, pass_info: PassInfo, signal: Signal) -> None:
        # A series keeps its first width, since a layer may attend once for each sample of a batch.
        series = self._history.signals.get(place := (pass_info.phase, signal.tap, signal.name))
        series = series or self._history.open(SeriesKey(signal_group(len(signal.parts)), *place))
        parts = np.full((1, *series.columns.dtype["extra"].shape), math.nan)
        parts[0, : len(signal.parts)] = signal.parts[: parts.size]
        numbers, writes = np.array([series.number]), self._writes[series.key.group]
        writes[("value",)].append(Write(numbers, pass_info, np.array([[signal.value]]), True))
        writes[("extra",)].append(Write(numbers, pass_info, parts, True))

    def _write_by_number(
        self, group: str, name: str, pass_info: PassInfo, found: dict[int, float]
    ) -> None:
        if found := {number: each for number, each in found.items() if not math.isnan(each)}:
            numbers, values = np.array(list(found), np.int64), np.array(list(found.values()))
            self._writes[group][(name,)].append(Write(numbers, pass_info, values[:, None], True))


def _as_history(table: Floats) -> Floats:
    """Return rows as the history's STATISTICS, in which zeros are a share of all values."""
    found = table[
        :, [rows.MIN, rows.MAX, rows.MEAN, rows.STD, rows.ZEROS, rows.NAN, rows.POSITIVE_INF]
    ]
    found[:, -1] += table[:, rows.NEGATIVE_INF]
    found[:, 4] /= table[:, rows.COUNT] + found[:, -2] + found[:, -1]
    return found
