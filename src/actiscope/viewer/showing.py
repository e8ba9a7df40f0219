"""Which remembered sample a pane shows."""

from collections.abc import Sequence
from typing import NamedTuple

from actiscope.core.sample import Sample
from actiscope.core.view import Pane


class Showing(NamedTuple):
    pane: Pane  # resolved
    candidates: Sequence[Sample]
    sample: Sample | None  # None: `message` stands in for the picture
    message: str | None = None

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal when the picture is. It holds no sample, and so pins no slot."""
        return self.pane, self.sample and self.sample.taken_at, self.message


def choose(pane: Pane, found: Sequence[Sample] | str, frozen: bool) -> Showing:
    """The newest that covers what is in sight; failing that, the newest that has part of it."""
    if isinstance(found, str):
        return Showing(pane, (), None, found)
    partial = None
    for sample in found:
        if sample.kept is not None:
            wanted = sample.form.select(pane.sample, pane.channel, pane.region)
            if sample.kept.cut.covers(wanted):
                return Showing(pane, found, sample)
            if sample.kept.cut.samples.covers(wanted.samples):
                partial = partial or sample
    if partial is not None:
        return Showing(pane, found, partial)
    kept = found[0].kept
    what = f"only sample {kept.cut.samples.start}" if kept else "only its statistics"
    remedy = "Unfreeze, and the" if frozen else "The"
    message = f"There was room for {what}. {remedy} next pass will show this."
    return Showing(pane, found, None, message)
