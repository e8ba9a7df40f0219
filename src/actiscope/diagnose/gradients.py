"""This module finds gradients that vanish with depth, and parameters that get no gradient."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import NO_GRADIENT, NOTE, VANISHING, WARNING, tap_text
from actiscope.core.names import PassInfo, gradient_of
from actiscope.core.rows import Floats
from actiscope.diagnose.measurements import (
    CHECKPOINTED,
    TURNED_OFF,
    UNCALLED,
    UNREACHED,
    Parameter,
    ParameterOrder,
    ParameterStats,
    WeightChanges,
)
from actiscope.diagnose.thresholds import Streaks, Thresholds
from actiscope.run.findings import Diagnosis, FindingLog

_ZERO = "zero"
_UNCALLED_FOR = 32  # updates, after which a layer is no longer taken to be waiting for its task
_STOPPED = 20  # updates in a row; a layer may rightly sit out a few
_MOST_IN_ONE_LAYER = 1 / 3  # of the log decay; more is due to one layer, such as a zero-init one
_CAUSES = {
    UNREACHED: (
        "backward does not reach it",
        "Remove the .detach() after this layer, or whatever else cuts the autograd graph there, "
        "such as .data or a copy into a new tensor.",
    ),
    UNCALLED: (
        "no measured pass has called the layer",
        "Call it in forward(), or remove it. If the layer runs only now and then, this finding "
        "is withdrawn once it gets a gradient.",
    ),
    TURNED_OFF: (
        "the layer runs with gradients off",
        "If the layer is meant to be frozen, call requires_grad_(False) on it.",
    ),
    CHECKPOINTED: (
        "the layer runs in a reentrant checkpoint, none of whose inputs needs a gradient",
        "Pass use_reentrant=False to checkpoint, or call model.enable_input_require_grads().",
    ),
    _ZERO: (
        "its gradient is always exactly zero",
        "Check the code after this layer for a multiplication by zero, or for a step function "
        "such as round() or sign().",
    ),
}


class GradientRules:
    """Detects vanishing and missing gradients, in one phase."""

    def __init__(
        self, log: FindingLog, streaks: Streaks, thresholds: Thresholds, weights: WeightChanges
    ) -> None:
        self._log, self._streaks, self._limits = log, streaks, thresholds
        self._weights = weights  # those that changed had a gradient, if only in an unmeasured step
        self._reached: set[Parameter] = set()  # those that have ever had a nonzero gradient
        self._all_reached: dict[str, object] = {}  # by entry, a list that is wholly in `_reached`
        self._had_gradient: set[Parameter] = set()  # at the end of a sampled backward pass
        self._cut_off: dict[Parameter, Diagnosis] = {}
        self._only_noted: set[Parameter] = set()  # of those, the ones that may yet be called
        self._stopped: dict[str, dict[Parameter, tuple[PassInfo, int]]] = {}  # since, and how often
        self.experts: set[str] = set()  # if these are not called, their router is to blame
        self.vanishing: set[str] = set()  # the entries whose gradient is vanishing

    def note_backward(self, stats: ParameterStats) -> None:
        """Record which parameters backward has reached, whether or not an update follows."""
        has_values = (stats.rows[:, [rows.MEAN, rows.STD]] != 0).any(axis=1).tolist()
        self._had_gradient.update(itertools.compress(stats.parameters, has_values))

    def judge(
        self,
        stats: ParameterStats,
        rms: Sequence[float],
        order: ParameterOrder,
        *,
        is_blocked: bool,
    ) -> None:
        """Judge one step's gradients, whose `rms` are all finite.

        `is_blocked` says that dead, saturated or collapsed layers explain any lack of gradient.
        """
        if self.experts and stats.absent:
            reasons = stats.absent.items()
            stats.absent = {p: e for p, e in reasons if e != UNCALLED or p[0] not in self.experts}
        # No gradient is vanishing if the first layer's gradient is not far below the strongest.
        first = max(map(rms.__getitem__, order.first_layer), default=0)
        if rms and (self.vanishing or not first > self._limits.vanishing_gradient * max(rms)):
            self._judge_vanishing(stats.pass_info, np.array(rms), order)
        if stats.absent or 0 in rms or self._stopped.get(stats.pass_info.entry):
            self._judge_stop(stats, rms, order, is_blocked=is_blocked)
        is_known = self._all_reached.get(stats.pass_info.entry) == stats.parameters
        if is_known and stats.absent:
            news = (
                p for p in stats.absent if not self._is_settled(p) or p in self._weights.changed
            )
            is_known = self._reached.issuperset(news)
        if not is_known:
            found: dict[Parameter, float | str] = dict(zip(stats.parameters, rms, strict=True))
            found |= stats.absent
            ordered = {each: found[each] for each in order.sorted(list(found))}
            # A gradient that shrinks far enough underflows to zero.
            is_explained = is_blocked or stats.pass_info.entry in self.vanishing
            self._judge_absence(stats.pass_info, ordered, is_explained)
            if self._reached.issuperset(stats.parameters):
                self._all_reached[stats.pass_info.entry] = stats.parameters

    def _judge_vanishing(self, pass_info: PassInfo, rms: Floats, order: ParameterOrder) -> None:
        key, limit = (VANISHING, pass_info.entry), self._limits.vanishing_gradient
        strongest = np.maximum.reduceat(rms[order.positions], order.starts)  # of each layer
        layers = np.flatnonzero(strongest)
        if not len(layers):
            return
        chain = strongest[layers]
        top = int(chain.argmax())
        first, most = chain.item(0), chain.item(top)
        log_ratios = np.diff(np.log(chain[: top + 1])) if first / most <= limit else None
        if log_ratios is None or log_ratios.max(initial=0) > _MOST_IN_ONE_LAYER * log_ratios.sum():
            self._streaks.ends(key)
            self._log.end(VANISHING, pass_info)
            self.vanishing.discard(pass_info.entry)
            return
        self.vanishing.add(pass_info.entry)
        streak = self._streaks.holds(key, pass_info)
        if streak.passes >= self._limits.patience and not self._log.ongoing(VANISHING, pass_info):
            tap, name = order.strongest_of(layers[0], rms)
            starved = int(np.count_nonzero(chain / most <= limit))
            message = f"The gradient of this layer's {name} has an RMS of {first:.2g}, compared"
            where = tap_text(order.strongest_of(layers[top], rms)[0])
            message += f" with {most:.2g} at {where}. It fades"
            message += f" over {top} layers, and almost none reaches {starved} of them."
            advice = "Use ReLU with nn.init.kaiming_normal_, or add residual connections."
            figures = {"grad_rms": first, "ratio": first / most, "layers": starved}
            found = Diagnosis(VANISHING, tap, streak.since, pass_info, message, advice, figures)
            self._log.report(found.showing(gradient_of(name)))

    def _judge_stop(
        self,
        stats: ParameterStats,
        rms: Sequence[float],
        order: ParameterOrder,
        *,
        is_blocked: bool,
    ) -> None:
        """Find layers that still run but have stopped getting gradients, though later ones do."""
        now, known = stats.pass_info, self._stopped.get(stats.pass_info.entry, {})
        live = {tap for (tap, _), size in zip(stats.parameters, rms, strict=True) if size}
        lacking = [*stats.absent, *(() if is_blocked or self.vanishing else stats.parameters)]
        lacking = [
            e for e in lacking if e in self._reached and e[0] not in live and order.has_run(e[0])
        ]
        if not (lacking or known):
            return
        ordered = order.sorted([*lacking, *(each for each in stats.parameters if each[0] in live)])
        while ordered and ordered[-1][0] not in live:  # a head that is not used in this step
            ordered.pop()
        stopped = self._stopped[now.entry] = {
            each: (since, count + 1)
            for each in ordered
            if each[0] not in live
            for since, count in [known.get(each, (now, 0))]
        }
        lasting = [each for each, (_, count) in stopped.items() if count >= _STOPPED]
        if not lasting:
            if any(count >= _STOPPED for _, count in known.values()):
                self._log.end(NO_GRADIENT, now)
            return
        if self._log.ongoing(NO_GRADIENT, now) is None:
            (tap, name), (since, count) = lasting[-1], stopped[lasting[-1]]
            name = next(own for owner, own in lasting if owner == tap)
            cause = stats.absent.get(lasting[-1], _ZERO)
            why, advice = _CAUSES[cause]
            message = f"This layer's {name} had gradients before, but has had none in the last"
            message += f" {count} steps: {why}."
            # A head that comes before another may only be waiting for its task.
            level = WARNING if lasting[0] == ordered[0] and cause != TURNED_OFF else NOTE
            figures = {"parameters": list(map(".".join, lasting))}
            found = Diagnosis(NO_GRADIENT, tap, since, now, message, advice, figures, level)
            self._log.report(found.showing(gradient_of(name)))

    def _judge_absence(
        self, pass_info: PassInfo, found: Mapping[Parameter, float | str], is_blocked: bool
    ) -> None:
        for parameter, rms in found.items():
            has_learnt = parameter in self._had_gradient or (
                parameter in self._weights.changed if isinstance(rms, str) else rms != 0
            )
            if has_learnt and parameter not in self._reached:
                self._reached.add(parameter)
                if (wrong := self._cut_off.pop(parameter, None)) is not None:
                    self._log.withdraw(wrong)  # the gradient was only late, as in an MoE expert
                    self._cut_off = {p: d for p, d in self._cut_off.items() if d is not wrong}
        live_taps = {tap for tap, _ in self._reached}
        causes: dict[Parameter, str] = {}  # "" separates the groups that are reported together
        since = pass_info
        for parameter, rms in found.items():
            if parameter in self._reached or self._is_settled(parameter):
                causes[parameter] = ""
                continue
            cause, key = rms if isinstance(rms, str) else _ZERO, (NO_GRADIENT, parameter)
            if cause == _ZERO and (is_blocked or parameter[0] in live_taps):
                self._streaks.ends(key)
                continue
            streak = self._streaks.holds(key, pass_info)
            # With zero-initialised weights, the gradient gets one layer further at each update.
            patience = self._limits.patience * (2 if cause == _ZERO else 1)
            if streak.updates >= max(patience - 1, 1):
                causes[parameter], since = cause, streak.since
                is_early = cause == UNCALLED and streak.updates < _UNCALLED_FOR
                (self._only_noted.add if is_early else self._only_noted.discard)(parameter)
        for cause, run in itertools.groupby(causes, key=causes.__getitem__):
            if cause:
                self._report(cause, list(run), since, pass_info)

    def _is_settled(self, parameter: Parameter) -> bool:
        """Whether a parameter has had its final report."""
        return parameter in self._cut_off and parameter not in self._only_noted

    def _report(
        self, cause: str, parameters: list[Parameter], since: PassInfo, seen: PassInfo
    ) -> None:
        """Report adjacent parameters as one finding, at the last, since the cause lies after it."""
        tap, (why, advice) = parameters[-1][0], _CAUSES[cause]
        name = next(name for owner, name in parameters if owner == tap)
        names = [f"{owner}.{each}" for owner, each in parameters]
        message = f"This layer's {name} is trainable, but {why}."
        if (layers := len({owner for owner, _ in parameters})) > 1:
            message += f" This affects {layers} layers, starting at {parameters[0][0]}."
        level = NOTE if cause == TURNED_OFF or parameters[-1] in self._only_noted else WARNING
        figures = {"parameters": names}
        found = Diagnosis(NO_GRADIENT, tap, since, seen, message, advice, figures, level)
        self._log.report(found := found.showing(gradient_of(name)))
        self._cut_off |= dict.fromkeys(parameters, found)
