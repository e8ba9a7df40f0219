"""The viewer's end of the conversation: what it wishes, and the thread that keeps asking."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from time import perf_counter
from typing import Protocol

from actiscope.core.sample import Sample
from actiscope.core.view import Pane
from actiscope.record.parts import DamageError, Part, part_of
from actiscope.remote import protocol, reports, runs
from actiscope.remote.channel import Channel
from actiscope.remote.local_ranks import LocalRanks
from actiscope.remote.protocol import Deed, Errand, Wanted, Wish
from actiscope.remote.runs import Run

Outcome = Sample | str | None  # of an errand; None if it brings nothing, or was not done

_LIVE_INTERVAL, _IDLE_INTERVAL, _LISTING_INTERVAL = 1 / 40, 0.25, 2.0
_SILENCE = 8.0
_LAST_REPORTS = 1.2  # seconds that the other ranks are waited for, once the one on screen has ended
_LONG_AGO = 1e6  # seconds
KILLED = "The run has gone without a last word, as when it is killed."


class Hearer(Protocol):
    def hear(self, message: Sequence[Part]) -> None:
        """Called with the link's lock held."""

    def hear_report(self, rank: int, data: bytes) -> None:
        """Called with the link's lock held, for a rank on this machine."""

    def lost(self, why: str) -> None: ...

    def changed(self) -> None: ...


class Link:
    """Threads: any."""

    def __init__(self, hearer: Hearer, choices: Sequence[Run], pid: int | None) -> None:
        """It begins with the first of `choices`, which are the runs that `pid` stands for."""
        self._hearer, self._pid, self.choices = hearer, pid, list(choices)
        self.run, self.rank, self.talk = choices[0], choices[0].info.rank, 0
        self.lock, self._nudge = threading.RLock(), threading.Event()
        self.heard_at: Callable[[], float | None] = lambda: None  # of whoever could resume
        self.panes: list[Wanted] = []
        self.ended, self._is_live, self._is_closed = threading.Event(), False, False
        self._errands: dict[int, tuple[Errand, Future[Outcome]]] = {}
        self._numbers = itertools.count(1)
        self._channel: tuple[Path, Channel] | None = None
        self.local = LocalRanks(self.run, self._quiet_for, self._take_report)
        self._answered_at = self._listed_at = perf_counter()
        self._sockets: list[Path] = []
        self._thread = threading.Thread(target=self._converse, name="actiscope link", daemon=True)

    def start(self) -> None:
        self.local.start()
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self.end()
        if self._thread.is_alive():
            self._thread.join()

    @property
    def is_over(self) -> bool:
        return self.ended.is_set()

    @property
    def patience(self) -> float:
        return _SILENCE + 2 * reports.look_interval(self.run.info.ranks)

    @property
    def is_silent(self) -> bool:
        return not self.is_over and perf_counter() > self._answered_at + self.patience

    def look_at(self, panes: Sequence[Pane], is_live: bool) -> None:
        wanted = [Wanted.of(each) for each in panes if each.tap is not None and each.phase]
        wanted = list(dict.fromkeys(wanted))[: protocol.MOST_PANES]
        if (wanted, is_live) != (self.panes, self._is_live):
            self.panes, self._is_live = wanted, is_live
            self._nudge.set()

    def turn_to(self, run: Run, rank: int) -> None:
        with self.lock:
            if run != self.run:
                self.end()
            self.run, self.rank, self.talk = run, rank, self.talk + 1
            self.ended.clear()
            self._answered_at = perf_counter()
            self._drop_errands()
        self._nudge.set()

    def end(self) -> None:
        with self.lock:
            self.ended.set()
            self._drop_errands()
            if (open_now := self._channel) is not None:
                open_now[1].interrupt()
        self._nudge.set()

    def send(self, deed: Deed, pane: Pane | None = None) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        with self.lock:
            if self.is_over or self.is_silent:
                future.set_result(None)
            else:
                errand = Errand(next(self._numbers), deed, Wanted.of(pane) if pane else None)
                self._errands[errand.number] = errand, future
        self._nudge.set()
        return future

    def ask(self, deed: Deed, pane: Pane | None = None) -> Outcome:
        """Waits for it, unless the run is over or does not answer."""
        future = self.send(deed, pane)
        while not future.done() and not self.is_silent:
            with contextlib.suppress(TimeoutError):
                future.result(0.2)
        return future.result() if future.done() else None

    def answered(self, done: int, outcomes: dict[int, Outcome]) -> None:
        self._answered_at = perf_counter()
        for number in [each for each in self._errands if each <= done]:
            self._errands.pop(number)[1].set_result(outcomes.get(number))

    def _drop_errands(self) -> None:
        while self._errands:
            self._errands.popitem()[1][1].set_result(None)

    def _converse(self) -> None:
        while not self._is_closed:
            self._nudge.clear()
            if self.is_over:
                self._hang_up()
                self.local.close()
            else:
                self._ask_once()
            self._list_runs()
            is_eager = not (self.is_over or self.is_silent) and (self._is_live or self._errands)
            self._nudge.wait(_LIVE_INTERVAL if is_eager else _IDLE_INTERVAL)
        self._hang_up()
        self.local.close()

    def _ask_once(self) -> None:
        with self.lock:
            run, wish = self.run, self._wish()
        if self.local.run != run or self.local.is_closed:
            self.local.close()
            self.local = LocalRanks(run, self._quiet_for, self._take_report)
            self.local.start()
        path = self.local.socket_for(wish.rank, self._channel and self._channel[0])
        if self._channel is not None and self._channel[0] != path:
            self._hang_up()
        is_fresh = self._channel is None
        try:
            message = self._exchange(path, wish)
            if any(each.kind == protocol.FAREWELL for each in message):
                self.local.await_last_reports(_LAST_REPORTS)  # one may hold the NaN that ended it
            with self.lock:
                if run == self.run and not self.is_over:
                    self._hearer.hear(message)
        except (OSError, DamageError) as error:
            self._hang_up()
            is_damaged = isinstance(error, DamageError)
            # A run that is only slow, or that dropped this viewer for being so, is tried again.
            if is_damaged or (is_fresh and not isinstance(error, TimeoutError | BlockingIOError)):
                with self.lock:
                    if wish.talk == self.talk and not self.is_over:
                        why = f"The run cannot be understood: {error}."
                        self._hearer.lost(why if is_damaged else KILLED)
        if self.is_silent:
            self._hearer.changed()

    def _exchange(self, path: Path, wish: Wish) -> list[Part]:
        if self._channel is None:
            self._channel = path, runs.connect(path)[0]
        channel = self._channel[1]
        channel.send([part_of(protocol.WISH, wish)])
        while not channel.has_message(1):
            if self._is_closed or wish.talk != self.talk:
                raise ConnectionAbortedError
            if self.is_silent:
                self._hearer.changed()
        return channel.receive(protocol.LARGEST_ANSWER)

    def _wish(self) -> Wish:
        errands = [errand for errand, _ in self._errands.values()][: protocol.MOST_ERRANDS]
        return Wish(self.talk, self.rank, self.panes, self._is_live, errands, self._quiet_for())

    def _quiet_for(self) -> float | None:
        heard = self.heard_at()
        return None if heard is None else min(max(perf_counter() - heard, 0), _LONG_AGO)

    def _take_report(self, run: Run, rank: int, data: bytes) -> None:
        with self.lock:
            if run == self.run and not self.is_over:
                self._hearer.hear_report(rank, data)

    def _hang_up(self) -> None:
        with self.lock:
            open_now, self._channel = self._channel, None
        if open_now is not None:
            open_now[1].close()

    def _list_runs(self) -> None:
        """The runs themselves are asked only when one has come or gone."""
        if self._is_closed or perf_counter() < self._listed_at + _LISTING_INTERVAL:
            return
        self._listed_at = perf_counter()
        with contextlib.suppress(OSError):
            if (sockets := runs.sockets()) != self._sockets:
                self._sockets, self.choices = sockets, runs.find(self._pid)[0]
                self._hearer.changed()
