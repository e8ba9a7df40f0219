"""What the renderer is told of each pane."""

from collections.abc import Sequence

from actiscope.core.sample import Block, Place, Sample
from actiscope.core.source import Source
from actiscope.core.view import TRACE
from actiscope.render.jobs import Operand, PaneJob
from actiscope.ring.rings import Rings
from actiscope.viewer.showing import Showing
from actiscope.viewer.staging import Stage


class PaneJobs:
    def __init__(self, source: Source, rings: Rings) -> None:
        self._source = source
        self._moving, self._still = Stage(rings), Stage(rings)

    def clear(self) -> None:
        self.make(())

    def make(self, showing: Sequence[Showing]) -> tuple[PaneJob | None, ...]:
        self._still.set(each.reference.kept for each in showing if each.reference)
        samples = [sample for each in showing for sample in (each.sample, each.image) if sample]
        self._moving.set(kept for sample in samples for kept in (sample.kept, sample.lit))
        return tuple(map(self._job, showing))

    def _job(self, shown: Showing) -> PaneJob | None:
        if (sample := shown.sample) is None or sample.kept is None:
            return None
        kept, trace = self._moving.get(sample.kept), []
        if shown.view == TRACE and shown.reference is None:
            trace = [each for each in self._source.trace(shown.pane) if each[0] <= sample.time]
        return PaneJob(
            shown.pane,
            sample.identity,
            sample.figures,
            sample.form,
            kept.cut,
            _place(kept.values),
            _place(kept.sketch) if kept.sketch else None,
            shown.sound,
            shown.view,
            shown.plan,
            kept.plan is not None,
            shown.words,
            _operand(shown.image, self._moving),
            _operand(shown.reference, self._still),
            trace,
            shown.notes,
            self._source.python(shown.pane),
            sample.counted,
            sample.real if self._source.about(shown.pane, sample).is_masked else None,
            _place(self._moving.get(sample.lit).values) if sample.lit else None,
            sample.stepped,
        )


def _operand(sample: Sample | None, stage: Stage) -> Operand | None:
    if sample is None or sample.kept is None:
        return None
    return Operand(sample.identity.shape, sample.kept.cut, _place(stage.get(sample.kept).values))


def _place(block: Block) -> Place:
    assert block.place is not None
    return block.place
