"""This module has `show`, which displays one tensor or array that comes with no model.

It converts the argument (`as_tensor`), guesses the axes' names (`guess_axes`), and gives the viewer
a `TensorSource`.
"""

import contextlib
import functools
from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actiscope.api.arguments import Dims, apply_checked, check_sample_rate, pane_fields
from actiscope.api.display import Display
from actiscope.capture.cropping import HostTensor, whole_bytes
from actiscope.capture.tensors import dtype_name, readable
from actiscope.core import form as axis_names
from actiscope.core.code import OWNER
from actiscope.core.form import Names, form_of, guess_by_shape
from actiscope.core.names import STILL
from actiscope.core.snapshot import Snapshot
from actiscope.core.sound import sound_of
from actiscope.core.source import Status, TensorHints, Vocabulary
from actiscope.core.stats import TensorInfo
from actiscope.core.text import size_text
from actiscope.core.view import BOXES, GRID, Pane
from actiscope.run.data import RunData, Source
from actiscope.run.ring import ALIGNMENT, HEADER_BYTES, SLOTS, HostRing
from actiscope.run.rings import Rings
from actiscope.run.snapshots import Found
from actiscope.run.taps import Preset, Tap
from actiscope.ui.notebook.cells import is_notebook
from actiscope.ui.window.host import why_no_display

_MOST_AXES, _MOST_BYTES = 8, 8 * 10**9

_DRAWN_WHOLE = 1 << 27  # bytes; a larger one is drawn from peaks until it is zoomed into
_MOST_BOXED = 2048  # tiles


def as_tensor(x: Any) -> tuple[Tensor, TensorInfo]:
    """Convert the argument of `show` to a readable tensor, or raise if it cannot be shown."""
    if not isinstance(x, Tensor):
        if isinstance(x, np.ma.MaskedArray):
            x = np.ma.filled(x.astype(np.result_type(x, np.float32)), np.nan)
        if isinstance(x, list | tuple) and x and all(isinstance(each, Tensor) for each in x):
            raise TypeError("show() takes one tensor, not several. Combine them with torch.stack.")
        if (array := np.asarray(x)).dtype.kind not in "biufc":
            what = f"an array of {array.dtype}" if isinstance(x, np.ndarray) else type(x).__name__
            raise TypeError(f"show() needs a tensor or an array of numbers, not {what}.")
        _check_size(array.shape, array.nbytes)
        # torch takes no other byte order, negative stride, long double or read-only memory.
        widest = {"f": 8, "c": 16}.get(array.dtype.kind, 8)
        dtype = f"{array.dtype.kind}{min(array.dtype.itemsize, widest)}"
        x = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    if isinstance(found := readable(x), str):
        raise ValueError(f"This tensor cannot be shown. {found}")
    tensor = found.tensor
    _check_size(tensor.shape, whole_bytes(tensor))
    shape, device = tuple(tensor.shape), str(tensor.device)
    return tensor, TensorInfo(shape, dtype_name(x.dtype), device, 0, 0, STILL, found.note)


def _check_size(shape: tuple[int, ...], size: int) -> None:
    if len(shape) > _MOST_AXES:
        raise ValueError(f"show() takes up to {_MOST_AXES} axes, and this has {len(shape)}.")
    if size > _MOST_BYTES:
        raise ValueError(
            f"show() copies up to 8 GB, and this is {size_text(size)}. Show a slice of it."
        )


def guess_axes(info: TensorInfo, rate: int | None, has_words: bool, labels: int) -> Names:
    shape = info.shape
    if "int" in info.dtype and not rate and (has_words or labels) and len(shape) in (1, 2):
        return ("batch", "token")[-len(shape) :]
    if len(shape) in (2, 3, 4) and shape[-2:] == (labels, labels):
        return ("batch", "head", "query", "key")[-len(shape) :]
    sound = sound_of(form_of(shape, batched=True), info.dtype, rate)
    if sound and sound.is_likely() and len(shape) <= 3 and not sound.time_first:
        return ("batch", "channel", "time")[-len(shape) :]
    return guess_by_shape(shape, batched=False)


def could_be_ids(tensor: Tensor, labels: int) -> bool:
    """Return whether `labels` names could be for the values as well as for an axis.

    A square tensor is taken for a confusion matrix, and ids in order read the same either way.
    """
    if tensor.shape[-2:] == (labels, labels):
        return False
    values = tensor.cpu().long()
    in_order = values.shape[-1] == labels and bool(
        (values == torch.arange(labels, device="cpu")).all()
    )
    return not in_order and 0 <= int(values.min()) <= int(values.max()) < labels


class TensorSource(Source):
    """Gives a viewer one fixed tensor, as a `Source` with a single tap."""

    def __init__(
        self,
        name: str,
        host_tensor: HostTensor,
        dims: Names,
        vocabulary: Vocabulary,
        rate: int | None,
    ) -> None:
        self.data, self._name, self._dims = RunData.of_tensors(), name, dims
        self.data.vocabulary = vocabulary
        self.data.taps.replace([Tap(name, name, name, preset=Preset(sample_rate=rate))])
        self._host_tensor: HostTensor | None = host_tensor

    def close(self) -> None:
        self._host_tensor = None

    def snapshots(self, pane: Pane) -> Found:
        return (
            "This picture is closed."
            if self._host_tensor is None
            else [self._host_tensor.snapshot(pane)]
        )

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        has_ids = self.data.vocabulary and "int" in snapshot.info.dtype
        return TensorHints(self._dims, tokens=self._name if has_ids else None)

    def code(self, pane: Pane) -> str:
        return f"{OWNER}.tensor()"

    def tensor(self) -> Tensor:
        assert self._host_tensor is not None
        return self._host_tensor.whole()

    def status(self) -> Status:
        return Status(None, None, self._host_tensor.nbytes if self._host_tensor else 0)


class Shown(Display):
    """This class displays a copy of one tensor or array, and is what `show` returns."""

    _IDLE_SECONDS = 20.0
    _MOST_OPEN, _MOST_KEPT = 32, 2 * 10**9

    def __init__(self, source: TensorSource, size: int, name: str) -> None:
        self._kept_bytes, self._name, self._source = size, name, source
        with contextlib.ExitStack() as parts:
            slot = min(size, _DRAWN_WHOLE) + 4 * ALIGNMENT
            rings = Rings(HostRing(HEADER_BYTES + SLOTS * slot))
            parts.callback(source.close)
            self._start_cpu_viewer(source, rings, parts)
            self._opened(parts)

    def tensor(self) -> Tensor:
        """Return a CPU copy of the values that are shown. A narrow float dtype is widened."""
        self._require_open()
        return self._source.tensor()

    def __repr__(self) -> str:
        return f"<actiscope.show of {self._name}>"


def show(
    x: Any,
    /,
    name: str = "x",
    *,
    view: str | None = None,
    dims: Dims = None,
    pattern: str | None = None,
    axes: Mapping[str, str | int] | None = None,
    order: str = "index",
    scale: str | None = None,
    labels: Any = None,
    tokenizer: Any = None,
    sample_rate: int | None = None,
    **sizes: int,
) -> Shown:
    """Show a copy of a tensor or a NumPy array, with no model.

    The picture appears as a widget in a notebook, and elsewhere in a window if there is a display.
    The keyword arguments are those of `Scope.select` and `watch`.

    For an integer tensor, `labels` name the values if no axis has as many positions as there are
    labels. If they could name either the values or an axis, this raises `ValueError`.

    The tensor can have up to 8 axes and 8 GB. Above 128 MB it is drawn at a lower resolution until
    you zoom in. Only the newest 32 results, or 2 GB of them, stay open; older ones keep their last
    picture.
    """
    tensor, info = as_tensor(x)
    shape, is_integer = info.shape, "int" in info.dtype
    fields = pane_fields(shape, view, dims, pattern, sizes, axes, order, scale, labels)
    names_values = is_integer and len(fields["labels"]) not in shape
    if is_integer and not names_values and not dims and could_be_ids(tensor, len(fields["labels"])):
        raise ValueError(
            "These labels could name the values, or the positions. For the values, pass "
            "tokenizer=labels.__getitem__ instead; for the positions, name the axes with dims=."
        )
    vocabulary = Vocabulary(tokenizer, fields.pop("labels") or None if names_values else None)
    fields.setdefault("labels", ())
    rate = check_sample_rate(sample_rate)
    guess = guess_axes(info, rate, bool(vocabulary), len(fields["labels"]))
    is_batched = axis_names.find_axis(fields["dims"] or guess, axis_names.BATCH) == 0
    form = form_of(shape, is_batched)
    blank = Snapshot(info, None, form, 0, False, perf_counter(), None)
    size = whole_bytes(tensor)
    host_tensor = HostTensor(blank, tensor.to("cpu", copy=size > _DRAWN_WHOLE), _DRAWN_WHOLE)

    source = TensorSource(str(name), host_tensor, guess, vocabulary, rate)
    shown = Shown(source, size, f"{list(shape)}")
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(shown.close)
        shown._viewer.worker.call(functools.partial(_choose, shown, fields))
        on_failure.pop_all()
    shown._present(
        "This picture was replaced.",
        "This picture was closed to free memory. Run its cell again to explore it.",
    )
    if not is_notebook() and why_no_display() is None:
        shown._pop_out.open()
    return shown


def _choose(shown: Shown, fields: dict[str, Any]) -> None:
    """Apply the arguments of `show`. With no `view`, prefer boxes to a grid of few tiles."""
    viewer = shown._viewer
    apply_checked(viewer, fields)
    if fields["view"] is not None:
        return
    first = viewer.showing()[0]
    if first.view == GRID and BOXES in first.views and not any(first.words):
        assert first.form is not None
        tiles = first.form.samples * first.form.whole.tiles.length
        if first.form.tile_axes and tiles <= _MOST_BOXED:
            viewer.choose(view=BOXES)
