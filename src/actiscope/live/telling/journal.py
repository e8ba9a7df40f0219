"""A live run told in parts: all but its pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from actiscope.core.names import INPUT
from actiscope.core.view import View
from actiscope.health.history import SCALAR
from actiscope.health.series import Key, thinned
from actiscope.live.source import LiveSource
from actiscope.live.telling.ending import fatal_error
from actiscope.record import accounts, parts
from actiscope.record.parts import Part, part_of
from actiscope.record.statistics import Numbering

_LEAST_ROWS = 8


class Journal:
    """For one reader. A part counts as told once the next is asked for, so an error loses none.

    Threads: any one, while training goes on.
    """

    def __init__(self, source: LiveSource, view: Callable[[], View]) -> None:
        self._source, self._view, self._history = source, view, source.monitor.history
        self._feed, self._numbering = self._history.subscribe(), Numbering()
        self._told: dict[str, object] = {}

    def close(self) -> None:
        self._history.unsubscribe(self._feed)
        self._feed.clear()

    def review(self) -> None:
        """What a tap has can change without a sign."""
        self._told.pop(parts.TAPS, None)

    def list_series_again(self) -> None:
        """Call this when parts of a summary were made, and then could not be written."""
        self._numbering.list_again()

    def state(self) -> Iterator[Part]:
        """What has changed of it."""
        source, book = self._source, self._source.monitor.book
        shapes, tree, view = dict(self._history.shapes), source.monitor.tree(), self._view()
        words = source.vocabulary
        contents: dict[str, tuple[object, Callable[[], object]]] = {
            parts.TAPS: (source.taps(), self._taps),
            parts.TREE: (tree, lambda: tree),
            parts.SHAPES: (shapes, lambda: [(*key, shape) for key, shape in shapes.items()]),
            parts.FINDINGS: (book.version, lambda: accounts.findings_of(book)),
            parts.VIEW: (stored := accounts.stored_view(view), lambda: stored),
            parts.VOCABULARY: (1, lambda: parts.Vocabulary([*words.labels], words.has_tokenizer)),
        }
        for kind, (version, make) in contents.items():
            if (told := self._told.get(kind)) is not version and told != version:
                yield part_of(kind, make())
                self._told[kind] = version

    def run(
        self, *, is_over: bool, why_stopped: str | None = None, gaps: Sequence[tuple[int, int]] = ()
    ) -> Iterator[Part]:
        title, phases = self._source.title, self._source.phases()
        run = parts.Run(title, self._history.stepped, list(phases), is_over, why_stopped)
        run.gaps = list(gaps)
        if is_over and (error := fatal_error()) is not None:
            run.error = type(error).__name__  # not its message, since a recording may be shared
        if run != self._told.get(parts.RUN):
            yield part_of(parts.RUN, run)
            self._told[parts.RUN] = run

    def new_rows(self) -> Iterator[Part]:
        """Since this was made, or last asked."""
        found: defaultdict[Key, dict[object, bytes]] = defaultdict(dict)
        for number in range(len(self._feed)):
            key, row, _ = self._feed.popleft()
            # A row that has been amended takes the place of the one with its step and pass.
            found[key][number if key.group == SCALAR else row[:16]] = row
        rows = {key: b"".join(own.values()) for key, own in found.items()}
        return self._numbering.parts_of(parts.STATISTICS, rows)

    def drop_rows_past(self, most: int) -> bool:
        """Forget the rows that wait for `new_rows`, if there are over `most`, and say whether."""
        if has_too_many := len(self._feed) > most:
            self._feed.clear()
        return has_too_many

    def all_rows(self) -> Iterator[Part]:
        batch, size = dict[Key, bytes](), 0
        for series in self._history.all_series():
            if data := bytes(series.data):
                batch[series.key], size = data, size + len(data)
            if size > parts.LARGEST_ARRAYS // 2:
                yield from self._numbering.parts_of(parts.STATISTICS, batch)
                batch, size = {}, 0
        yield from self._numbering.parts_of(parts.STATISTICS, batch)

    def summary(self, size: int) -> Iterator[Part]:
        """The whole run, thinned to about that many bytes."""
        every, batch = [each for each in self._history.all_series() if each.data], {}
        widths = sum(each.columns.dtype.itemsize + 4 for each in every)
        most = max(size // max(widths, 1), _LEAST_ROWS)
        for series in every:
            rows = series.rows()
            kept = thinned(rows, series.columns, most) if len(rows) > most else rows
            batch[series.key] = kept.tobytes()
        return self._numbering.parts_of(parts.SUMMARY, batch)

    def _taps(self) -> list[parts.Tap]:
        source, taps = self._source, []
        for name in source.taps():
            homes = (source.origin_of(name), source.home(name, INPUT))
            kinds, preset = tuple(source.kinds(name)), source.preset(name)
            taps.append(parts.Tap(name, *homes, kinds, source.has_run(name), *preset))
        return taps
