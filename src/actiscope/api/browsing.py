"""This module has `RunBrowser`, the methods for reading a run, whether live, recorded or attached.

The functions before it do the work of `history` and `stats`.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actiscope.api import arguments
from actiscope.api.arguments import Dims, apply_checked, pane_fields
from actiscope.api.display import Display
from actiscope.api.training_report import TrainingReport
from actiscope.core.files import PathLike
from actiscope.core.findings import KINDS, Finding
from actiscope.core.names import OUTPUT, USUAL_KINDS, is_weight_gradient, nearest
from actiscope.core.signals import SIGNALS
from actiscope.core.snapshot import Snapshot
from actiscope.core.stats import Stats, TensorInfo, stats_of
from actiscope.core.text import time_text
from actiscope.core.view import KEPT, LAYER, Pane
from actiscope.run.history import stats_in_row
from actiscope.run.series import Series
from actiscope.ui.export import export


def series_of(
    source: arguments.RunSource, name: str, kind: str | None, phase: str | None
) -> Series:
    """Return the history of a logged scalar, or of a tap's output, parameter or signal."""
    history = source.data.history
    if kind is None and isinstance(name, str) and name in history.scalars:
        return history.scalars[name]
    kind, name = kind or OUTPUT, source.plain(name)
    is_signal = kind in SIGNALS and kind not in source.data.kinds(name)
    arguments.check_address(source, name, OUTPUT if is_signal else kind, None)
    arguments.check_phase(source, phase)
    if is_signal:
        return _signal_series(source, name, kind, phase)
    if kind != OUTPUT and (kind in USUAL_KINDS or is_weight_gradient(kind)):
        raise ValueError(
            f"There is a history of outputs and of parameters, not of {kind!r}. "
            "For a gradient, read the grad_rms column in the history of its output or parameter."
        )
    phase = source.data.resolve(Pane(name, kind, phase)).phase or ""
    if kind == OUTPUT:
        series = history.taps.get(phase, {}).get(name)
    else:
        series = history.parameters.get((phase, source.data.taps.origin_of(name), kind))
    if series is None:
        raise LookupError(f"The {kind} of {name!r} has not been measured yet.")
    return series


def _signal_series(source: arguments.RunSource, tap: str, name: str, phase: str | None) -> Series:
    phase = source.data.resolve(Pane(tap, OUTPUT, phase)).phase or ""
    if tap in (found := source.data.history.signals_in(phase).get(name, {})):
        return found[tap]
    taps = list(found)
    hint = f"It is measured at {', '.join(map(repr, taps[:3]))}{', …' if taps[3:] else '.'}"
    raise LookupError(
        f"{tap!r} has no {name}. {hint if taps else 'It has not been measured in any layer yet.'}"
    )


def latest_stats(source: arguments.RunSource, pane: Pane) -> Stats | None:
    """Return the statistics in the last row of an output's history.

    A recording does not say the dtype and the device of each row, so those may be empty.
    """
    history, key = source.data.history, (pane.phase or "", pane.tap or "")
    series, shape = history.taps.get(key[0], {}).get(key[1]), history.shapes.get(key)
    if series is None or shape is None or not len(series):
        return None
    row, (dtype, device, note) = series.rows()[-1], history.formats.get(key, ("", "", None))
    info = TensorInfo(shape, dtype, device, int(row["step"]), int(row["pass_index"]), key[0], note)
    return stats_of(info, stats_in_row(row, math.prod(shape)))


def newer_than(kept: Stats, measured: Stats, source: arguments.RunSource) -> Stats:
    """Return `measured`, with a note that the latest snapshot (`kept`) is from earlier."""
    if not measured.dtype:
        measured = replace(measured, dtype=kept.dtype, device=kept.device, note=kept.note)
    is_stepped = source.data.history.stepped and kept.step != measured.step
    when = time_text(kept.step if is_stepped else kept.pass_index, stepped=is_stepped)
    return replace(
        measured,
        note="; ".join(filter(None, (measured.note, f"tensor() gives the values from {when}"))),
    )


class RunBrowser(Display):
    """Reads a run's statistics, tensors and findings, and selects what is on screen.

    It is the base class of `Scope`, `Recording` and `Attachment`.
    """

    _source: arguments.RunSource

    @property
    def taps(self) -> list[str]:
        """The names of the taps seen so far, in the order that they were computed."""
        return list(self._source.data.taps.ran)

    @property
    def findings(self) -> list[Finding]:
        """The problems found in training so far, as a list of `Finding`.

        Warnings come before notes, and earlier findings before later ones. A finding that follows
        from another has that one as its `cause`, and comes just after it.
        """
        self._settle()
        return self._source.data.finding_log.findings()

    @property
    def coverage(self) -> str | None:
        """A sentence that says what was measured, such as "all 250 steps, 44 layers".

        It also says what was left out. It is None for a recording made by version 0.1.0.
        """
        self._settle()
        return self._source.status().coverage

    @property
    def problems(self) -> list[str]:
        """Messages about faults in actiscope itself, such as a hook or a probe that failed.

        The list is normally empty, and the widget shows the same messages. Problems with your model
        are in `findings`.
        """
        self._settle()
        return [each for each in (self._source.status().problem, self._viewer.problem) if each]

    def select(
        self,
        name: str,
        kind: str = OUTPUT,
        *,
        phase: str | None = None,
        turn: int | None = None,
        view: str | None = None,
        dims: Dims = None,
        pattern: str | None = None,
        axes: Mapping[str, str | int] | None = None,
        order: str = "index",
        scale: str | None = None,
        labels: Any = None,
        minus: "str | RunBrowser | None" = None,
        **sizes: int,
    ) -> None:
        """Put a tensor on screen, and choose how it is drawn.

        `name`, `kind`, `phase` and `turn` choose the tensor, as for `stats`. An argument that does
        not suit the tensor raises `ValueError`, and the picture stays as it was.

        Args:
            view: The type of picture, such as `"grid"`, `"rgb"` or `"text"`; by default, the one
                that suits the tensor. `"layer"` shows the layer's input, weight and output above
                their gradients. See docs/widget.md#views.
            dims: A name for each axis, as in `"batch head query key"`, in place of the guessed
                names.
            pattern: An einops pattern that rearranges the tensor, as in `pattern="b (h w) c -> b c
                h w", h=14`.
            axes: Where each named axis goes, as in `{"head": "mean", "batch": 3}`. A value is
                `"rows"`, `"columns"`, `"tiles"`, `"slider"` or an index; or a reduction: `"mean"`,
                `"max"`, `"abs-max"` or `"std"`.
            order: The order of the channels: `"index"`, `"energy"` (largest sum of squares first)
                or `"deadness"` (most zeros first).
            scale: The colour scale: `"linear"`, `"log"` or `"dB"`. By default it stays as it is.
            labels: Names for the positions along the axis that has as many.
            minus: What to subtract. `"kept"` holds on to the latest pass, and subtracts it from
                later ones. Another scope, or a key of the dict given to `watch`, subtracts the same
                tap of that model.
            **sizes: The lengths of the axes that `pattern` splits.
        """
        self._require_open()
        self._settle()
        pane, viewer = self._pane(name, kind, phase, turn), self._viewer
        found = self._read(pane, whole=False)
        shape = None if isinstance(found, str) else found[0].info.shape
        is_layer, view = view == LAYER, None if view == LAYER else view
        fields = pane_fields(shape, view, dims, pattern, sizes, axes, order, scale, labels)
        fields |= {"tap": pane.tap, "kind": kind, "phase": phase, "turn": turn, "rewound": None}
        fields["minus"] = self._checked_minus(pane, minus)
        viewer.worker.call(viewer.panes.begin_selection)
        viewer.worker.call(lambda: apply_checked(viewer, fields))
        viewer.worker.call(lambda: viewer.panes.show_layer(is_layer))

    def pin(self, name: str, kind: str = OUTPUT, **how: Any) -> None:
        """Show a tensor in a new pane, beside what is on screen.

        It takes the arguments of `select`. There can be four panes.
        """
        self._require_open()
        panes, call = self._viewer.panes, self._viewer.worker.call
        with contextlib.ExitStack() as on_failure:
            call(panes.pin_or_reuse)
            on_failure.callback(call, panes.unpin)
            self.select(name, kind, **how)
            on_failure.pop_all()

    def unpin(self) -> None:
        """Close the active pane, which is the one that `select` changes, unless it is the last."""
        self._require_open()
        self._viewer.worker.call(self._viewer.panes.unpin)

    def stats(
        self, name: str, kind: str = OUTPUT, *, phase: str | None = None, turn: int | None = None
    ) -> Stats:
        """Return the latest statistics of a tensor, as a `Stats`.

        For an output, they are from the last step that was measured. `tensor` may return an earlier
        step, and the `note` of the result then says which. For an input, a gradient or attention,
        they describe the latest snapshot. Weights are read from the model when you ask, unless
        `watch` was given `every`.

        An unknown name raises `KeyError`, which suggests the nearest names. A tensor that has not
        been seen raises `LookupError`, which says why.

        Args:
            name: The name of a tap, from `taps`.
            kind: Which of the tap's tensors: `"output"`, `"input"`, `"grad"` (the output's
                gradient), `"input_grad"`, `"attention"`, a parameter such as `"weight"`, or its
                gradient, `"weight.grad"`.
            phase: The phase to read. By default it is `"train"`, if the tap has run in it.
            turn: Which training pass of a step to read, from 0 to 3, when a step has several. By
                default it is the latest.
        """
        self._settle()
        pane = self._pane(name, kind, phase, turn)
        measured = latest_stats(self._source, pane) if kind == OUTPUT and turn is None else None
        try:
            kept = self._latest(name, kind, phase, turn).stats
        except LookupError:
            if measured is None:
                raise
            return measured
        if measured is None or measured.pass_index <= kept.pass_index:
            return kept
        return newer_than(kept, measured, self._source)

    def tensor(
        self,
        name: str,
        kind: str = OUTPUT,
        *,
        phase: str | None = None,
        turn: int | None = None,
        pass_index: int | None = None,
    ) -> torch.Tensor:
        """Return a detached CPU copy of a tensor's latest snapshot.

        The arguments are those of `stats`. `pass_index` asks for an earlier pass, which must be one
        that the widget's timeline has a picture of.

        Not every pass is copied, and if only part of a large tensor was kept, this raises
        `LookupError`. To be sure of a whole tensor from a particular pass, use `capture`.
        """
        self._require_open()
        snapshot = self._latest(name, kind, phase, turn, pass_index, whole=True)
        stats, kept = snapshot.stats, snapshot.kept
        if kept is None or not snapshot.is_whole:
            pane = self._pane(name, kind, phase, turn)
            return self._all_of(replace(pane, rewound=pass_index), snapshot)
        tensor = torch.from_numpy(np.asarray(kept.values.array).reshape(stats.shape).copy())
        if not isinstance(dtype := getattr(torch, stats.dtype, None), torch.dtype):
            return tensor  # a recording may come from a newer torch
        # NumPy has no bfloat16, so it was widened. A quantized tensor stays dequantized.
        return tensor.to(dtype) if dtype.is_floating_point or dtype.is_complex else tensor

    def history(
        self, name: str, kind: str | None = None, *, phase: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return statistics over time, as a dict of columns that `pandas.DataFrame` accepts.

        See docs/measuring.md#history.

        Args:
            name: The name of a tap, `"loss"`, `"lr"`, or a name given to `log`.
            kind: For a tap: `"output"`, which is the default, a parameter such as `"weight"`, or a
                transformer's signal such as `"attention_logit"`.
            phase: The phase to read. By default it is `"train"`, if the tap has run in it.
        """
        self._settle()
        series = series_of(self._source, name, kind, phase)
        return self._source.data.history.table(series, series.rows())

    def report(self) -> TrainingReport:
        """Return a `TrainingReport`, with the findings, what was checked and each layer's state."""
        self._settle()
        return TrainingReport(self._source)

    def mute(self, kind: "str | Finding | None" = None, tap: str | None = None) -> None:
        """Hide findings that you do not want to see.

        Give one `Finding`, a kind such as `"outlier_channels"`, a tap, or a kind and a tap.
        """
        source = self._source
        if isinstance(kind, Finding):
            tap, kind = kind.tap, kind.kind
        elif kind is not None and kind not in KINDS:
            hint = nearest(str(kind), KINDS)
            raise ValueError(f"There is no kind of finding named {kind!r}. {hint}")
        elif tap is not None:
            arguments.check_address(source, tap := source.plain(tap), OUTPUT, None)
        source.data.finding_log.mute(kind, tap)
        source.changed()

    def export(self, path: PathLike) -> None:
        """Write a file that can be opened without actiscope. The suffix chooses the format.

        `.html` is one page with the findings, the charts and pictures of the layers. `.png` is the
        picture on screen. `.gif` and `.webp` animate that picture over the run. See
        docs/files.md#exports.
        """
        self._require_open()
        self._before_drawing()
        export(self._viewer, Path(path).expanduser(), self._files_in_use())

    def _read(self, pane: Pane, *, whole: bool) -> Sequence[Snapshot] | str:
        """Return a pane's snapshots, newest first, or the reason that there are none.

        `whole` says that the caller needs the values, and not only the statistics.
        """
        return self._source.snapshots(pane)

    def _all_of(self, pane: Pane, snapshot: Snapshot) -> torch.Tensor:
        """Return the whole tensor when its snapshot has only part, or raise LookupError."""
        raise LookupError(
            f"Only part of the {pane.kind} of {pane.tap!r} was kept: its shape is "
            f"{list(snapshot.shape)}."
        )

    def _checked_minus(self, pane: Pane, minus: "str | RunBrowser | None") -> str | None:
        """Check the `minus` argument of `select`, and return it as `Pane.minus`."""
        if minus is None or minus == KEPT:
            return minus
        other_models = self._source.other_models(pane)
        for title, (source, _) in other_models.items():
            if title == minus or (isinstance(minus, RunBrowser) and source is minus._source):
                return title
        known = ", ".join(map(repr, [KEPT, *other_models]))
        raise ValueError(f"{minus!r} has not run a tap like {pane.tap!r}. minus can be: {known}.")

    def _pane(self, name: str, kind: str, phase: str | None, turn: int | None) -> Pane:
        arguments.check_address(self._source, name := self._source.plain(name), kind, turn)
        return self._source.data.resolve(Pane(name, kind, phase, turn))

    def _latest(
        self,
        name: str,
        kind: str,
        phase: str | None,
        turn: int | None,
        pass_index: int | None = None,
        whole: bool = False,
    ) -> Snapshot:
        self._settle()
        pane = replace(self._pane(name, kind, phase, turn), rewound=pass_index)
        arguments.check_phase(self._source, phase)
        found = self._read(pane, whole=whole)
        is_found = not isinstance(found, str) and found[0].pass_index == pass_index
        if not is_found and pass_index not in (None, *self._source.data.timeline(pane).passes):
            raise LookupError(f"Pass {pass_index} is not kept in the {pane.phase} phase.")
        if isinstance(found, str):
            raise LookupError(f"There is no {kind} of {name!r}. {found}")
        return found[0]
