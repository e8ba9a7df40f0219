"""One pane of a frame: its pixels, and the text that goes with them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from actiscope.core.axes import is_numbered
from actiscope.core.code import python_for, slice_text
from actiscope.core.figures import measure_array
from actiscope.core.labels import Label, Wording, labels_for, legible
from actiscope.core.layout import Layout, lay_out
from actiscope.core.plan import plain_plan
from actiscope.core.scale import LOG_RANGE, Scale, choose_scale
from actiscope.core.stats import stats_of
from actiscope.core.view import COMPONENTS, LAYER_KINDS, SPECTROGRAM, TEXT, TOP, TRACE, Screen
from actiscope.core.view_choice import picture_form
from actiscope.render import describe
from actiscope.render.hover import Hit
from actiscope.render.jobs import PaneJob, Spell
from actiscope.render.operands import OnShow, on_show, spread
from actiscope.render.palette import category_table, colour_table
from actiscope.render.picture import Painter, prepare
from actiscope.ring.rings import Readers

T = TypeVar("T")
Tip = dict[str, Any]  # a Hover of js/src/protocol.ts


class PaneDrawing:
    """A subclass's `prepare` sets `shown`, chooses colours, and adds labels and notes."""

    shown: OnShow
    scale: Scale
    table: NDArray[np.uint8]

    def __init__(self, job: PaneJob, ring: Readers, screen: Screen, spell: Spell) -> None:
        self.job, self.ring, self.screen, self._spell = job, ring, screen, spell
        pane, identity = job.pane, job.identity
        self.plan = plan = job.plan or plain_plan(identity.shape, bool(job.form.sample_axes), ())
        worded = tuple(self.wording(axis) is not None for axis in range(len(plan.names)))
        self.form = job.sound.form if job.sound else picture_form(plan, job.view, worded)
        self.layout = layout = lay_out(self.form, pane, screen)
        figures = job.figures or self.once(lambda: measure_array(np.asarray(ring.view(job.values))))
        self.stats = stats_of(identity, figures)
        self.labels: list[Label] = []
        self.notes = [*filter(None, [identity.note]), *job.notes]

        sample = layout.shown.samples.start
        opened = self.form.tile_index(layout.shown.tiles.start)[: len(pane.opened)]
        part = (plan, sample, () if job.sound else opened)
        is_cropped = pane.zoom > 1 and job.view not in (SPECTROGRAM, TOP, TRACE, TEXT, COMPONENTS)
        sight = layout.region(0) if is_cropped else plan.form.whole
        remark = "  # before the subtraction" if job.reference else ""
        self.description: dict[str, Any] = describe.figures(self.stats) | {
            "slice": slice_text(*part),
            "python": python_for(job.python, identity.dtype, *part, sight) + remark,
            "axes": describe.axes_of(plan, sample),
            "counted": job.counted or job.form.whole.size,
            "zoom": pane.zoom,
            "aspect": layout.aspect(self.form),
        }
        self.prepare()
        self.description["notes"] = self.notes
        self.description["labels"] = [(r, round(x), round(y), t) for r, x, y, t in self.labels]

    def prepare(self) -> None:
        raise NotImplementedError

    def point_at(self, x: float, y: float) -> Tip | None:
        raise NotImplementedError

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        return self.paint_with(painter, self.layout, shrink)

    def paint_with(self, painter: Painter, layout: Layout, shrink: float) -> NDArray[np.uint8]:
        shown, size = self.shown, self.screen[:2]
        return painter.paint(
            prepare(shown.values, shown.cut, layout, size, self.scale, self.table, shrink)
        )

    def take_values(self) -> None:
        self.shown = shown = on_show(self.job, self.plan, self.ring, self.stats)
        pane = self.job.pane
        wanted = self.plan.form.select(pane.sample, pane.channel, within=pane.within)
        self.notes += describe.shortfalls(shown.cut, wanted)
        if count := self.plan.pattern and max(self.plan.pattern.skipped):
            self.notes.append(
                f"the first {f'{count} tokens are' if count > 1 else 'token is'} left out"
            )
        if self.job.reference is not None:
            self.notes.append(f"changes from {shown.stats.min:.3g} to {shown.stats.max:.3g}")

    def choose_colours(self, scale: Scale | None = None, colours: str | None = None) -> None:
        shown, pane = self.shown, self.job.pane
        finite, drawn = spread(shown.values if shown.sketch is None else shown.sketch)
        self.scale = scale = self.adjusted(scale or choose_scale(pane, shown.stats, finite))
        if scale.categories:
            self.table = category_table(scale.categories, self.screen)
        else:
            diverging = scale.diverging and colours is None
            self.table = colour_table(
                colours or pane.colours, diverging=diverging, screen=self.screen
            )
        if scale.log:
            self.notes.append(f"log scale, linear within {scale.reach / LOG_RANGE:.2g}")
        self.description["legend"] = describe.legend(shown.stats, scale, self.table, finite, drawn)

    def once(self, work: Callable[[], T]) -> T:
        """Hover and zoom draw the same values again and again."""
        job, pane = self.job, self.job.pane
        key = (job.values, job.reference, self.plan, pane.sample, pane.opened, pane.order)
        results = _results(self.ring, work.__code__, key)
        if not results:
            results.append(work())
        return cast(T, results[0])

    def adjusted(self, scale: Scale) -> Scale:
        return scale

    def label_axes(self) -> None:
        plan = self.plan
        rows, columns = map(self.wording, (plan.row_axis, plan.column_axis))
        name = plan.names[plan.tile_axes[0]] if plan.tile_axes else ""
        name = "" if is_numbered(name) else name
        self.labels += labels_for(self.form, self.layout, self.screen.ratio, rows, columns, name)

    def wording(self, axis: int | None) -> Wording | None:
        if axis is None or not self.job.words or not (words := self.job.words[axis]):
            return None

        def worded(indices: Sequence[int]) -> list[str]:
            chosen: list[Any] = [words[index] for index in indices]
            return chosen if isinstance(words[0], str) or not chosen else self._spell(chosen)

        return worded

    def tip(self, hit: Hit, across: int | None = None) -> Tip:
        """For a cell of the plan's array, or for all along the laid axis `across`."""
        tile = self.form.tile_index(hit.tile)
        if hit.value is None:
            return {"index": "", "value": "not kept", "note": "", "tile": tile}
        first, last = (
            tuple(
                ":" if axis == across else at for axis, at in enumerate(self.plan.laid_index(end))
            )
            for end in (hit.first, hit.last)
        )
        ends = [_written(self.plan.source_index(each) or each) for each in {first: 0, last: 0}]
        source = self.plan.source_index(first)
        return {
            "element": source
            if source is not None and all(isinstance(n, int) for n in source)
            else None,
            "index": " to ".join(ends),
            "value": str(hit.value),
            "note": hit.note,
            "where": self._where(first) if first == last else "",
            "tile": tile,
        }

    def _where(self, index: tuple[int | str, ...]) -> str:
        parts = []
        for axis, (name, at) in enumerate(zip(self.plan.names, index, strict=True)):
            wording = self.wording(axis)
            word = f" “{legible(wording([at])[0], 60)}”" if wording and isinstance(at, int) else ""
            if word or not (self.plan.lengths[axis] == 1 or is_numbered(name) or at == ":"):
                parts.append(f"{name} {at}{word}")
        return " · ".join(parts)


def _written(index: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, index))}]"


@functools.lru_cache(maxsize=3 * len(LAYER_KINDS))
def _results(*_key: object) -> list[object]:
    return []
