"""Reaching the ranks of a job that are on this machine, each by its own private socket."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from actiscope.record.parts import DamageError, part_of
from actiscope.remote import protocol, reports, runs
from actiscope.remote.channel import Channel
from actiscope.remote.runs import Run

_NAME = "actiscope link"
_SEARCH_INTERVAL = 1.0  # seconds; ranks get to watch() at different times


class LocalRanks:
    """Finds their sockets, and keeps asking each for its report.

    Each rank has a thread here, so that one that has hung does not hold up the others.
    """

    def __init__(
        self,
        run: Run,
        quiet_for: Callable[[], float | None],
        take_report: Callable[[Run, int, bytes], None],
    ) -> None:
        """`quiet_for` gives the field of that name in a Wish."""
        self.run, self._quiet_for, self._take_report = run, quiet_for, take_report
        self.sockets: dict[int, Path] = {}  # by rank
        self._threads: dict[int, threading.Thread] = {}
        self._channels: list[Channel] = []
        self._closed, self._searching = threading.Event(), threading.Lock()
        self._searcher = threading.Thread(target=self._keep_searching, name=_NAME, daemon=True)

    @property
    def may_be_more(self) -> bool:
        info = self.run.info
        return info.job is not None and len(self.sockets) < (info.local_ranks or info.ranks)

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def start(self) -> None:
        self.search()
        self._searcher.start()

    def search(self) -> None:
        """Look for ranks that have not been found yet. Any thread may call this."""
        if (job := self.run.info.job) is None:
            return
        with self._searching, contextlib.suppress(OSError):
            for rank, path in runs.ranks_of(job, self.sockets.values()).items():
                if rank not in self.sockets and not self._closed.is_set():
                    self.sockets = self.sockets | {rank: path}
                    self._take_report(self.run, rank, reports.WATCHED)
                    thread = threading.Thread(
                        target=self._ask, args=(rank, path), name=_NAME, daemon=True
                    )
                    thread.start()
                    self._threads[rank] = thread

    def socket_for(self, rank: int, connected: Path | None) -> Path:
        """The rank's own socket or, if it is elsewhere or has ended, that of a running rank."""
        running = [self.sockets[n] for n, each in list(self._threads.items()) if each.is_alive()]
        if (own := self.sockets.get(rank)) is not None and own in (connected, *running):
            return own
        return connected or next(iter(running), self.run.path)

    def await_last_reports(self, seconds: float) -> None:
        deadline = perf_counter() + seconds
        for thread in list(self._threads.values()):
            thread.join(max(deadline - perf_counter(), 0))

    def close(self) -> None:
        self._closed.set()
        with self._searching:
            for channel in self._channels:
                channel.interrupt()
            for thread in self._threads.values():
                thread.join()
        if self._searcher.is_alive():
            self._searcher.join()

    def _keep_searching(self) -> None:
        while self.may_be_more and not self._closed.wait(_SEARCH_INTERVAL):
            self.search()

    def _ask(self, rank: int, path: Path) -> None:
        """Until the rank ends. If it only goes silent, the viewer says so, and this tries again."""
        while not self._closed.is_set():
            try:
                self._converse(rank, runs.connect(path)[0])
            except (TimeoutError, BlockingIOError, ConnectionResetError, BrokenPipeError):
                self._closed.wait(1)
            except (OSError, DamageError):
                return
            else:
                return

    def _converse(self, rank: int, channel: Channel) -> None:
        with contextlib.closing(channel):
            self._channels.append(channel)
            while not self._closed.is_set():
                channel.send([part_of(protocol.REPORT_REQUEST, self._quiet_for())])
                for kind, _, data in channel.receive(protocol.LARGEST_ANSWER):
                    if kind != protocol.REPORT:
                        return
                    self._take_report(self.run, rank, data)
                self._closed.wait(reports.look_interval(self.run.info.ranks))
