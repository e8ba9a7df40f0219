"""Looking at a tensor or an array that is at hand."""

import contextlib
import functools
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from torch import Tensor

from actiscope.api.checks import check_sample_rate
from actiscope.api.choices import Dims, apply_checked, pane_fields
from actiscope.api.conversion import as_tensor
from actiscope.api.display import Display
from actiscope.api.guessing import could_be_ids, guess_axes
from actiscope.capture.at_hand import AtHand
from actiscope.capture.keeping import whole_bytes
from actiscope.core import axes as axis_names
from actiscope.core.form import form_of
from actiscope.core.sample import Sample
from actiscope.core.view import BOXES, GRID
from actiscope.core.words import Vocabulary
from actiscope.live.still import StillSource
from actiscope.notebook.cells import kernel_shell
from actiscope.ring.host import HostRing
from actiscope.ring.rings import Rings
from actiscope.ring.slots import ALIGNMENT, HEADER_BYTES, SLOTS
from actiscope.window.host import why_no_display

_DRAWN_WHOLE = 1 << 27  # bytes; a larger one is drawn from peaks until it is zoomed into
_MOST_BOXED = 2048  # tiles


class Shown(Display):
    """What `show` returns."""

    _IDLE_SECONDS = 20.0
    _MOST_OPEN, _MOST_KEPT = 32, 2 * 10**9

    def __init__(self, source: StillSource, size: int, name: str) -> None:
        self._kept_bytes, self._name = size, name
        with contextlib.ExitStack() as parts:
            slot = min(size, _DRAWN_WHOLE) + 4 * ALIGNMENT
            rings = Rings(HostRing(HEADER_BYTES + SLOTS * slot))
            parts.callback(source.close)
            self._start_resting_viewer(source, rings, parts)
            self._opened(parts)

    def __repr__(self) -> str:
        return f"<actiscope.show of {self._name}>"


def show(
    x: Any,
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
    """Show a copy of a tensor or a NumPy array: in a notebook's widget, or else in a window.

    The arguments are those of `Scope.select` and `watch`. For integers, `labels` that are as long
    as no axis name the values.
    """
    tensor, identity = as_tensor(x)
    shape, is_integer = identity.shape, "int" in identity.dtype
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
    guess = guess_axes(identity, rate, bool(vocabulary), len(fields["labels"]))
    is_batched = axis_names.find(fields["dims"] or guess, axis_names.BATCH) == 0
    form = form_of(shape, is_batched)
    blank = Sample(identity, None, form, 0, False, perf_counter(), None)
    size = whole_bytes(tensor)
    at_hand = AtHand(blank, tensor.to("cpu", copy=size > _DRAWN_WHOLE), _DRAWN_WHOLE)

    shown = Shown(
        StillSource(str(name), at_hand, guess, vocabulary, rate, not isinstance(x, Tensor)),
        size,
        f"{list(shape)}",
    )
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(shown.close)
        shown._viewer.worker.call(functools.partial(_choose, shown, fields))
        on_failure.pop_all()
    shown._present(
        "This picture was replaced.",
        "This picture was closed to free memory. Run its cell again to explore it.",
    )
    if kernel_shell() is None and why_no_display() is None:
        shown._pop_out.open()
    return shown


def _choose(shown: Shown, fields: dict[str, Any]) -> None:
    viewer = shown._viewer
    apply_checked(viewer, fields)
    if fields["view"] is not None:
        return
    first = viewer.showing()[0]
    if first.view == GRID and BOXES in first.views and not any(first.words):
        assert first.form is not None
        if (
            first.form.tile_axes
            and first.form.samples * first.form.whole.tiles.length <= _MOST_BOXED
        ):
            viewer.choose(view=BOXES)
