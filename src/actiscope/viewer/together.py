"""Bringing several panes to the same step."""

from collections.abc import Callable, Sequence

from actiscope.core.sample import Sample
from actiscope.core.text import time_text

_EVER_CLOSER: tuple[Callable[[Sample], int], ...] = (
    lambda sample: sample.identity.step,
    lambda sample: sample.identity.pass_index,
    lambda sample: sample.turn,
)


def together(strands: list[Sequence[Sample]]) -> list[Sequence[Sample]] | None:
    """Of each, the newest step that all have, and the same pass if there is one; or None."""
    for number, time in enumerate(_EVER_CLOSER):
        common = set.intersection(*({time(each) for each in strand} for strand in strands))
        if not common and not number:
            return None
        if common:
            # Not the greatest, since a new optimizer counts from the start.
            newest = next(time(each) for each in strands[0] if time(each) in common)
            strands = [[each for each in strand if time(each) == newest] for strand in strands]
    return strands


def when(sample: Sample) -> str:
    return time_text(sample.time, stepped=sample.stepped)
