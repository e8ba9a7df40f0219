"""Writing parts to a file that must stay under a limit, however long the run."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from actiscope.record import parts, statistics
from actiscope.record.file import PAGE, FileWriter
from actiscope.record.parts import Part

_STATISTICS, _SUMMARY, _FULL = 1 / 4, 1 / 8, 7 / 8  # shares of the limit
_MOST_FRAMES = 2000  # of one tensor
_MOST_PICTURES = 50_000
_JOINED = 128  # small parts of statistics, which would otherwise be slow to open
_JOINED_BYTES = 1 << 22


class Filed(NamedTuple):
    """A part, and what is needed to thin it."""

    part: Part
    subject: Hashable = None  # of a picture: the tensor that it is one of many pictures of
    pass_index: int = 0
    is_evidence: bool = False


class _Frame(NamedTuple):
    number: int
    pass_index: int
    size: int


class _Contents:
    """What is in the file."""

    def __init__(self) -> None:
        self.frames: dict[Hashable, tuple[_Frame, ...]] = {}
        self.strides: dict[Hashable, int] = {}  # in passes; each stretch keeps its first picture
        self.evidence: tuple[_Frame, ...] = ()
        self.joined: tuple[tuple[int, int], ...] = ()  # the id and the size of each
        self.loose: tuple[tuple[int, int], ...] = ()

    def copy(self) -> "_Contents":
        other = _Contents()
        other.__dict__ = vars(self) | {"frames": dict(self.frames), "strides": dict(self.strides)}
        return other


class Keeper:
    """Pictures are thinned evenly over the run. The oldest statistics give way to a summary."""

    def __init__(
        self, file: FileWriter, limit: int, summary: Callable[[int], Iterable[Part]]
    ) -> None:
        """`summary` is given the bytes that it may take."""
        self._file, self._limit, self._summary = file, limit, summary
        self._contents = _Contents()

    def write(self, news: Sequence[Filed]) -> None:
        """All of it or none."""
        before, self._contents = self._contents, self._contents.copy()
        try:
            with self._file.transaction():
                for each in news:
                    self._add(each)
        except BaseException:
            self._contents = before
            raise

    def _add(self, filed: Filed) -> None:
        contents, part = self._contents, filed.part
        size = len(part.json) + len(part.arrays)
        if part.kind == parts.STATISTICS:
            self._tidy_statistics(size)
        if not self._make_room(size) and part.kind == parts.PICTURE:
            return
        number = self._file.add(part)
        if part.kind == parts.STATISTICS:
            contents.loose += ((number, size),)
        elif filed.is_evidence:
            contents.evidence += (_Frame(number, filed.pass_index, size),)
        elif part.kind == parts.PICTURE:
            frames = (
                *contents.frames.get(filed.subject, ()),
                _Frame(number, filed.pass_index, size),
            )
            self._keep(filed.subject, frames)
            if len(contents.frames[filed.subject]) > _MOST_FRAMES:
                self._thin(filed.subject)
            if number % 256 == 0 and sum(map(len, contents.frames.values())) > _MOST_PICTURES:
                self._thin_largest(_MOST_PICTURES // 8, lambda _frame: 1)

    def _keep(self, subject: Hashable, frames: Sequence[_Frame]) -> None:
        """The newest, and the first of each stretch."""
        stride = self._contents.strides.get(subject, 1)
        *earlier, newest = sorted(frames, key=lambda each: (each.pass_index, each.number))
        firsts = {each.pass_index // stride: each for each in reversed(earlier)}
        kept = self._contents.frames[subject] = (*reversed(firsts.values()), newest)
        if len(kept) < len(frames):
            self._file.delete(each.number for each in set(frames) - set(kept))

    def _thin(self, subject: Hashable) -> None:
        contents = self._contents
        count = len(contents.frames[subject])
        if count <= 2:
            *gone, newest = contents.frames[subject]
            contents.frames[subject] = (newest,)
            self._file.delete(each.number for each in gone)
        while len(contents.frames[subject]) == count > 2:
            contents.strides[subject] = 2 * contents.strides.get(subject, 1)
            self._keep(subject, contents.frames[subject])

    def _thin_largest(self, wanted: int, weigh: Callable[[_Frame], int]) -> bool:
        """Returns whether anything could go."""
        frames, freed = self._contents.frames, 0
        weights = {key: sum(map(weigh, own[:-1])) for key, own in frames.items() if own[1:]}
        for subject in sorted(weights, key=weights.__getitem__, reverse=True):
            if freed < wanted:
                self._thin(subject)
                freed += weights[subject] - sum(map(weigh, frames[subject][:-1]))
        return bool(weights)

    def _make_room(self, size: int) -> bool:
        while (excess := self._file.used + size + PAGE - int(_FULL * self._limit)) > 0:
            wanted = max(excess, self._limit // 32)
            if not (self._thin_largest(wanted, lambda each: each.size) or self._drop_one()):
                return False
        return True

    def _drop_one(self) -> bool:
        """When each tensor is down to one picture: the oldest of those, or else some evidence."""
        contents = self._contents
        if contents.frames:
            subject = min(contents.frames, key=lambda key: contents.frames[key][0].number)
            self._file.delete(each.number for each in contents.frames.pop(subject))
        elif contents.evidence:
            self._file.delete([contents.evidence[-1].number])
            contents.evidence = contents.evidence[:-1]
        else:
            return False
        return True

    def _tidy_statistics(self, coming: int) -> None:
        contents, file = self._contents, self._file
        numbers, size = [n for n, _ in contents.loose], sum(size for _, size in contents.loose)
        if len(numbers) >= _JOINED or size > min(_JOINED_BYTES, self._limit // 64):
            batches = [parts.arrays_of(file.arrays(number) or b"") for number in numbers]
            part = parts.part_of(parts.STATISTICS, {}, statistics.joined(batches))
            file.delete(numbers)
            contents.joined += ((file.add(part), len(part.arrays)),)
            contents.loose = ()
        room = _STATISTICS * self._limit
        total = coming + sum(size for _, size in (*contents.joined, *contents.loose))
        if total > room:
            while contents.joined and total > _FULL * room:
                (number, size), contents.joined = contents.joined[0], contents.joined[1:]
                file.delete([number])
                total -= size
            for part in self._summary(min(int(_SUMMARY * self._limit), parts.LARGEST_ARRAYS)):
                file.delete(file.ids(part.kind) if part.kind in parts.REPLACED else ())
                self._make_room(len(part.json) + len(part.arrays))
                file.add(part)
