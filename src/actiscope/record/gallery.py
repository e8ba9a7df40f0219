"""The pictures that there are of a run. Their values are fetched when they are looked at."""

import functools
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from actiscope.core.names import is_weight_gradient
from actiscope.core.sample import Sample
from actiscope.record.parts import Picture, Place
from actiscope.record.pictures import sample_of

Subject = tuple[str, str, str]  # a tap, a kind and a phase

_AT_HAND = 24  # more than can be on screen, since a sample must stay the same object


@dataclass(frozen=True, slots=True)
class NumberedPicture:
    number: int
    picture: Picture = field(compare=False)


class Gallery:
    """Threads: one adds and removes, and any may look."""

    def __init__(self, fetch: Callable[[int], bytes | None]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._pictures: dict[int, Picture] = {}
        self._walls: dict[Subject, dict[int, Picture]] = {}
        self._at_hand = functools.lru_cache(maxsize=_AT_HAND)(self._load)
        self._sorted = functools.lru_cache(maxsize=64)(self._newest_first)
        self._version = 0
        self.problem: str | None = None

    def __len__(self) -> int:
        return len(self._pictures)

    def close(self) -> None:
        self._fetch = lambda _number: None
        self._at_hand.cache_clear()

    def add(self, number: int, picture: Picture) -> None:
        self._pictures[number] = picture
        for place in picture.places:
            self._walls.setdefault((place.tap, place.kind, picture.phase), {})[number] = picture
        self._version += 1

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in self._pictures.keys() - numbers:
            self.remove(number)

    def remove(self, number: int) -> None:
        picture = self._pictures.pop(number)
        for place in picture.places:
            self._walls[place.tap, place.kind, picture.phase].pop(number, None)
        self._version += 1

    def of(self, subject: Subject, turn: int | None) -> list[NumberedPicture]:
        """Newest first; and of one pass, the fullest."""
        return self._sorted(
            subject, None if is_weight_gradient(subject[1]) else turn, self._version
        )

    def place(self, subject: Subject, sample: Sample) -> Place | None:
        known = [each.picture for each in self.of(subject, None)]
        alike = (each for each in known if each.pass_index == sample.pass_index)
        picture = next(alike, None) or next((p for p in known if p.shape == sample.shape), None)
        places = picture.places if picture else ()
        return next((each for each in places if (each.tap, each.kind) == subject[:2]), None)

    def sample(self, numbered: NumberedPicture) -> Sample:
        with self._lock:  # or two threads could each load their own
            return self._at_hand(numbered)

    def _load(self, numbered: NumberedPicture) -> Sample:
        number, picture = numbered.number, numbered.picture
        try:
            return sample_of(picture, (picture.cut and self._fetch(number)) or b"")
        except ValueError as error:
            self.problem = f"The picture of pass {picture.pass_index:,} is damaged: {error}."
            return sample_of(picture, b"")

    def _newest_first(
        self, subject: Subject, turn: int | None, _version: int
    ) -> list[NumberedPicture]:
        numbered = [NumberedPicture(*each) for each in list(self._walls.get(subject, {}).items())]
        return sorted(
            (each for each in numbered if turn in (None, each.picture.turn)),
            key=lambda each: (each.picture.pass_index, bool(each.picture.cut), each.number),
            reverse=True,
        )
