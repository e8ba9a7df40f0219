"""This module finds layers in the wrong mode, and batch norms with wrong running statistics.

Only dropout and batch norm behave differently in eval mode, so only they are judged.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from actiscope.core import findings as kinds
from actiscope.core import rows
from actiscope.core.findings import NOTE, WARNING
from actiscope.core.names import EVAL, PassInfo
from actiscope.diagnose.measurements import ForwardStats, ModalLayer
from actiscope.run.findings import Diagnosis, FindingLog

_UPDATES_IN_EVAL, _PASSES_IN_TRAIN = 4, 3  # in a row
_UPDATES_BETWEEN, _MOST_INPUTS = 8, 4096  # between two evaluations; batches that are remembered
_HIGH_MOMENTUM, _HIGH_DROPOUT = 0.9, 0.8
_LEAST_UPDATES = 50  # before running statistics can be expected to have settled
# The factors by which a batch norm's output, and its input, may differ between the modes.
_APART, _ALIKE = 2.0, 1.5

Moments = tuple[float, float]  # a mean and a std


@dataclass(slots=True)
class _Modes:
    """Holds what is known of the modes of one model."""

    layers: Sequence[ModalLayer] = ()  # as of the latest sampled pass
    updates: int = 0
    was_trained: bool = False  # in train mode
    has_train_pass: bool = False  # since the last update; the next is for eval mode
    eval_pass: PassInfo | None = None
    in_eval: list[PassInfo] = field(default_factory=list)  # updates in a row, up to a few
    in_train: list[PassInfo] = field(default_factory=list)  # evaluation passes, likewise
    inputs: set[bytes] = field(default_factory=set)  # the statistics of those passes' batches
    in_train_at: int = 0  # the update after which the last of those passes came
    has_bad_norm: bool = False
    was_evaluated: bool = False  # in eval mode
    norms: dict[str, tuple[Moments, Moments]] = field(default_factory=dict)  # input and output


class ModeRules:
    """Detects training in eval mode, evaluation in train mode, and bad running statistics."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        self._modes: dict[str, _Modes] = {}  # by entry

    def forward(self, stats: ForwardStats) -> None:
        now = stats.pass_info
        modes = self._modes.get(now.entry) or self._modes.setdefault(now.entry, _Modes())
        if stats.modal_layers:
            modes.layers = stats.modal_layers
            self._judge_norms(modes, stats)
            if stats.trains:
                self._log.set(kinds.HIGH_DROPOUT, now, _high_dropout(modes.layers, now))
        if not modes.layers:
            return
        if stats.trains:
            modes.in_train = []
            if stats.is_in_train_mode:
                modes.has_train_pass = True
            else:
                modes.eval_pass = now
        elif now.phase == EVAL and modes.updates:
            self._judge_evaluation(modes, stats)

    def update(self, entries: Container[str]) -> None:
        """Note an update of these modules."""
        for entry, modes in self._modes.items():
            if modes.layers and entry in entries:
                modes.updates += 1
                self._judge_training(modes)
                modes.has_train_pass, modes.eval_pass, modes.in_train = False, None, []

    def sampled_update(self, now: PassInfo, moved: Container[str]) -> None:
        """Note the batch norms in eval mode that an update has changed; `moved` has those layers.

        A saliency map or a frozen backbone changes none.
        """
        if (modes := self._modes.get(now.entry)) is None or (modes.was_trained and modes.in_eval):
            return
        norms = [e.tap for e in modes.layers if e.is_norm and not e.is_training and e.tap in moved]
        known = self._log.ongoing(kinds.EVAL_MODE, now)
        if not norms and known is not None and "norms" in known.figures:
            self._log.end(kinds.EVAL_MODE, now)
        elif norms and known is None and not (modes.was_trained and modes.eval_pass):
            which = "This batch norm is"
            if norms[1:]:
                which = f"{len(norms)} batch norms, starting with this one, are"
            message = f"{which} being trained in eval mode, on fixed running statistics."
            message += " Activations that grow are then not scaled back."
            advice = "Call model.train(). If the batch norms are meant to be frozen, call"
            advice += " requires_grad_(False) on them."
            figures = {"norms": len(norms)}
            found = Diagnosis(kinds.EVAL_MODE, norms[0], now, now, message, advice, figures, NOTE)
            self._log.report(found)

    def _judge_training(self, modes: _Modes) -> None:
        if modes.has_train_pass:  # an attack may have run in eval mode in the same step
            if len(modes.in_eval) == _UPDATES_IN_EVAL:
                self._log.end(kinds.EVAL_MODE, modes.in_eval[0])
            modes.was_trained, modes.in_eval = True, []
            return
        if modes.eval_pass is None or len(modes.in_eval) == _UPDATES_IN_EVAL:
            return
        modes.in_eval.append(now := modes.eval_pass)
        layers = [each for each in modes.layers if modes.was_trained or not each.is_norm]
        if len(modes.in_eval) < _UPDATES_IN_EVAL or not layers:
            return
        message = f"The model is being trained in eval mode, so {_effects(layers, in_eval=True)}."
        advice, level = "Call model.train() before training, unless you want eval mode.", NOTE
        if modes.was_trained:
            message += " It was in train mode before."
            advice, level = "Call model.train() again after each evaluation.", WARNING
        tap, since, figures = layers[0].tap, modes.in_eval[0], {"layers": len(layers)}
        found = Diagnosis(kinds.EVAL_MODE, tap, since, now, message, advice, figures, level)
        self._log.set(kinds.EVAL_MODE, now, found)

    def _judge_evaluation(self, modes: _Modes, stats: ForwardStats) -> None:
        now, inputs = stats.pass_info, stats.rows[0].tobytes() + stats.input_rows.tobytes()
        layers = [each for each in modes.layers if each.is_training]
        if not stats.is_in_train_mode:
            modes.was_evaluated, modes.in_train = True, []
            self._log.end(kinds.TRAIN_MODE, now)
            return
        updates_between, modes.in_train_at = modes.updates - modes.in_train_at, modes.updates
        # Some methods run such passes at every step: a GAN's generator, or gradient caching.
        # Stochastic weight averaging sets the momentum to None, to work out new statistics.
        is_meant = not modes.in_train and updates_between < _UPDATES_BETWEEN
        if is_meant or not layers or any(e.is_norm and e.momentum is None for e in layers):
            return
        if not modes.in_train:
            modes.inputs = set()
        if inputs in modes.inputs:  # a Monte Carlo estimate runs each input many times
            modes.in_train = []
            self._log.retract(kinds.TRAIN_MODE, now)
            return
        if len(modes.inputs) < _MOST_INPUTS:
            modes.inputs.add(inputs)
        modes.in_train = [*modes.in_train[: _PASSES_IN_TRAIN - 1], now]
        if len(modes.in_train) == _PASSES_IN_TRAIN:
            message = "The model is run without gradients in train mode, batch after batch, so"
            message += f" {_effects(layers, in_eval=False)}."
            advice = "Call model.eval() before evaluating, and model.train() afterwards."
            # Someone who has used eval mode may now have turned dropout on again on purpose.
            is_sure = not modes.was_evaluated or any(each.is_norm for each in layers)
            level = WARNING if is_sure else NOTE
            tap, since, figures = layers[0].tap, modes.in_train[0], {"layers": len(layers)}
            found = Diagnosis(kinds.TRAIN_MODE, tap, since, now, message, advice, figures, level)
            self._log.set(kinds.TRAIN_MODE, now, found)

    def _judge_norms(self, modes: _Modes, stats: ForwardStats) -> None:
        now, norms = stats.pass_info, [each for each in stats.modal_layers if each.is_norm]
        if not norms:
            return
        positions = {tap.name: position for position, tap in enumerate(stats.taps)}
        moments = stats.rows[:, [rows.MEAN, rows.STD]].tolist()
        found = None
        for layer in norms:
            if not (position := positions.get(layer.tap, 0)):
                continue
            seen = tuple(moments[position - 1]), tuple(moments[position])
            if layer.is_training and stats.trains:
                modes.norms[layer.tap] = seen
            elif not (layer.is_training or stats.trains) and modes.updates >= _LEAST_UPDATES:
                found = found or _lagging(layer, modes, seen, now)
        if stats.trains:
            bad = _not_finite(norms, stats)
            if bad is not None or modes.has_bad_norm:  # the optimizer's state has the same kind
                self._log.set(kinds.BAD_STATE, now, bad)
            modes.has_bad_norm = bad is not None
            found = _high_momentum(norms, now)
        self._log.set(kinds.NORM_STATISTICS, now, found)


def _effects(layers: Sequence[ModalLayer], *, in_eval: bool) -> str:
    dropout = "dropout is off" if in_eval else "dropout is on"
    norm = f"batch norm's running statistics are {'frozen' if in_eval else 'being changed'}"
    return " and ".join(dict.fromkeys(norm if each.is_norm else dropout for each in layers))


def _is_within(seen: Moments, usual: Moments, factor: float) -> bool:
    is_centred = abs(seen[0] - usual[0]) <= (factor - 1) * usual[1]
    return is_centred and usual[1] / factor <= seen[1] <= usual[1] * factor


def _lagging(
    layer: ModalLayer, modes: _Modes, seen: tuple[Moments, Moments], now: PassInfo
) -> Diagnosis | None:
    """Find a batch norm whose output differs between the modes, though its input does not."""
    if (usual := modes.norms.get(layer.tap)) is None or not seen[1][1] > 0:
        return None
    if not _is_within(seen[0], usual[0], _ALIKE) or _is_within(seen[1], usual[1], _APART):
        return None
    (mean, std), (train_mean, train_std) = seen[1], usual[1]
    message = f"In eval mode this layer's output has mean {mean:.2g} and std {std:.2g}. When it"
    message += f" was last in train mode, on similar input, it had mean {train_mean:.2g} and std"
    message += f" {train_std:.2g}."
    advice, level = "Use larger, shuffled batches, or switch to GroupNorm.", NOTE
    if layer.momentum is not None and (share := layer.momentum * modes.updates) < 3:
        message += f" With momentum={layer.momentum:g}, its running statistics need about"
        message += f" {3 / (layer.momentum or 1e-9):,.0f} steps to settle, and have had"
        message += f" {modes.updates:,}."
        advice, level = "Raise the momentum: the default is 0.1.", WARNING if share < 0.5 else NOTE
    figures = {"mean": mean, "std": std, "train_mean": train_mean, "train_std": train_std}
    return Diagnosis(kinds.NORM_STATISTICS, layer.tap, now, now, message, advice, figures, level)


def _high_momentum(norms: Sequence[ModalLayer], now: PassInfo) -> Diagnosis | None:
    for layer in norms:
        if layer.is_training and _HIGH_MOMENTUM <= (layer.momentum or 0) < 1:
            message = f"With momentum={layer.momentum:g}, this layer's running statistics are"
            message += " nearly those of the last batch alone. In PyTorch, momentum is the weight"
            message += " of the new batch."
            advice = "If the value came from Keras or JAX, use"
            advice += f" momentum={1 - (layer.momentum or 0):.2g}."
            figures = {"momentum": layer.momentum}
            return Diagnosis(kinds.NORM_STATISTICS, layer.tap, now, now, message, advice, figures)
    return None


def _high_dropout(layers: Sequence[ModalLayer], now: PassInfo) -> Diagnosis | None:
    """Find dropout that was given the share to keep. One such layer may be meant."""
    high = [each for each in layers if each.is_training and each.dropped >= _HIGH_DROPOUT]
    if not high:
        return None
    share, level = high[0].dropped, WARNING if high[1:] else NOTE
    message = f"This layer's dropout zeroes {share:.0%} of the values."
    message += f" This affects {len(high)} layers." if high[1:] else ""
    advice = "In PyTorch, p is the fraction to drop, not the fraction to keep. Did you mean"
    advice += f" p={1 - share:.2g}?"
    return Diagnosis(
        kinds.HIGH_DROPOUT, high[0].tap, now, now, message, advice, {"p": share}, level
    )


def _not_finite(norms: Sequence[ModalLayer], stats: ForwardStats) -> Diagnosis | None:
    bad = [each.tap for each in norms if each.has_bad_statistics]
    if not bad or rows.has_nonfinite(stats.rows).any():
        return None
    message = "This layer's running_var is not finite, and will stay so. Training does not use"
    message += " it, but evaluation will give NaN."
    advice = "Call reset_running_stats() on the layer, and skip any bad batch before it goes"
    advice += " through the model."
    now = stats.pass_info
    return Diagnosis(kinds.BAD_STATE, bad[0], now, now, message, advice, {"norms": len(bad)})
