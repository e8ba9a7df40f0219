"""This module is the viewer's end of the connection to a run in another process.

A `Client` polls the run with requests, and passes the answers to a `ReplyHandler`. `LocalRanks`
collects reports from a job's ranks on this machine. `RemoteBreaks` and `RemoteGraph` turn the
viewer's pause and graph controls into commands.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from time import perf_counter
from typing import Protocol, cast

from actiscope.core.actions import GraphCommand, OpenGraph, RecordGraph
from actiscope.core.snapshot import Snapshot
from actiscope.core.view import Pane
from actiscope.io import discovery, protocol
from actiscope.io.discovery import RunHandle
from actiscope.io.parts import DamageError, Part, part_of
from actiscope.io.protocol import Channel, Command, CommandName, Request, WantedPane
from actiscope.run.breaks import ENDED, Breaks

_NAME = "actiscope client"
_SEARCH_INTERVAL = 1.0  # seconds; ranks get to watch() at different times

Outcome = Snapshot | str | None  # a command's result; None if it has none, or was not done

_LIVE_INTERVAL, _IDLE_INTERVAL, _LISTING_INTERVAL = 1 / 40, 0.25, 2.0
_SILENCE = 8.0  # seconds without an answer, after which the run is shown as not answering
_LAST_REPORTS = 1.2  # seconds that the other ranks are waited for, once the one on screen has ended
_LONG_AGO = 1e6  # seconds
KILLED = "The run's process has ended abruptly. It may have been killed."


class LocalRanks:
    """Finds the sockets of a job's ranks on this machine, and polls each for its report.

    Each rank has a thread here, so that one that has hung does not hold up the others.
    """

    def __init__(
        self,
        run: RunHandle,
        quiet_for: Callable[[], float | None],
        take_report: Callable[[RunHandle, int, bytes], None],
    ) -> None:
        """`quiet_for` returns the value of `Request.quiet_for`."""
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
            for rank, path in discovery.ranks_of(job, self.sockets.values()).items():
                if rank not in self.sockets and not self._closed.is_set():
                    self.sockets = self.sockets | {rank: path}
                    self._take_report(self.run, rank, protocol.WATCHED)
                    thread = threading.Thread(
                        target=self._ask, args=(rank, path), name=_NAME, daemon=True
                    )
                    thread.start()
                    self._threads[rank] = thread

    def socket_for(self, rank: int, connected: Path | None) -> Path:
        """Return the rank's socket or, if it is elsewhere or has ended, that of a running rank."""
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
            for channel in list(self._channels):
                channel.interrupt()
            for thread in self._threads.values():
                thread.join()
        if self._searcher.is_alive():
            self._searcher.join()

    def _keep_searching(self) -> None:
        while self.may_be_more and not self._closed.wait(_SEARCH_INTERVAL):
            self.search()

    def _ask(self, rank: int, path: Path) -> None:
        """Poll a rank until it ends, and reconnect whenever it only stops answering."""
        while not self._closed.is_set():
            try:
                self._poll_reports(rank, discovery.connect(path)[0])
            except (TimeoutError, BlockingIOError, ConnectionResetError, BrokenPipeError):
                self._closed.wait(1)
            except (OSError, DamageError):
                return
            else:
                return

    def _poll_reports(self, rank: int, channel: Channel) -> None:
        with contextlib.closing(channel), contextlib.ExitStack() as afterwards:
            self._channels.append(channel)
            afterwards.callback(self._channels.remove, channel)
            while not self._closed.is_set():
                channel.send([part_of(protocol.REPORT_REQUEST, self._quiet_for())])
                for kind, _, data in channel.receive(protocol.LARGEST_ANSWER):
                    if kind != protocol.REPORT:
                        return
                    self._take_report(self.run, rank, data)
                self._closed.wait(protocol.poll_interval(self.run.info.ranks))


class ReplyHandler(Protocol):
    """A reply handler receives the messages, reports and connection changes of a `Client`."""

    def receive(self, message: Sequence[Part]) -> None:
        """Receive the answer to a request. It is called with the client's lock held."""

    def receive_report(self, rank: int, data: bytes) -> None:
        """Receive a report of a rank on this machine. It is called with the client's lock held."""

    def lost(self, why: str) -> None: ...

    def changed(self) -> None: ...

    def last_active(self) -> float | None:
        """Return when there was last a sign of a user who could resume, as in `Breaks`."""


class Client:
    """Polls one rank of a run from a background thread, sending the wanted panes and commands.

    Any thread may call its methods.
    """

    def __init__(
        self, handler: ReplyHandler, choices: Sequence[RunHandle], pid: int | None
    ) -> None:
        """`choices` are the runs that match `pid`. The client begins with the first."""
        self._handler, self._pid, self.choices = handler, pid, list(choices)
        self.run, self.rank, self.conversation = choices[0], choices[0].info.rank, 0
        self.lock, self._wake_up = threading.RLock(), threading.Event()
        self.panes: list[WantedPane] = []
        self.ended, self._is_live, self._is_closed = threading.Event(), False, False
        self._commands: dict[int, tuple[Command, Future[Outcome]]] = {}
        self._numbers = itertools.count(1)
        self._channel: tuple[Path, Channel] | None = None
        self.local = LocalRanks(self.run, self._quiet_for, self._take_report)
        self._answered_at = self._listed_at = perf_counter()
        self._sockets: list[Path] = []
        self._thread = threading.Thread(target=self._keep_asking, name=_NAME, daemon=True)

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
    def is_silent(self) -> bool:
        timeout = _SILENCE + 2 * protocol.poll_interval(self.run.info.ranks)
        return not self.is_over and perf_counter() > self._answered_at + timeout

    def select(self, panes: Sequence[Pane], is_live: bool) -> None:
        wanted = [WantedPane.of(each) for each in panes if each.tap is not None and each.phase]
        wanted = list(dict.fromkeys(wanted))[: protocol.MOST_PANES]
        if (wanted, is_live) != (self.panes, self._is_live):
            self.panes, self._is_live = wanted, is_live
            self._wake_up.set()

    def switch_to(self, run: RunHandle, rank: int) -> None:
        """Switch to another run or rank, and drop the commands that are pending."""
        with self.lock:
            if run != self.run:
                self.end()
            self.run, self.rank, self.conversation = run, rank, self.conversation + 1
            self.ended.clear()
            self._answered_at = perf_counter()
            self._drop_commands()
        self._wake_up.set()

    def end(self) -> None:
        with self.lock:
            self.ended.set()
            self._drop_commands()
            if (open_now := self._channel) is not None:
                open_now[1].interrupt()
        self._wake_up.set()

    def send(self, action: CommandName, pane: Pane | None = None) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        with self.lock:
            if self.is_over or self.is_silent:
                future.set_result(None)
            else:
                command = Command(
                    next(self._numbers), action, WantedPane.of(pane) if pane else None
                )
                self._commands[command.number] = command, future
        self._wake_up.set()
        return future

    def ask(self, action: CommandName, pane: Pane | None = None) -> Outcome:
        """Send a command and wait for its result: None if the run is over or does not answer."""
        future = self.send(action, pane)
        while not future.done() and not self.is_silent:
            with contextlib.suppress(TimeoutError):
                future.result(0.2)
        return future.result() if future.done() else None

    def answered(self, done: int, outcomes: dict[int, Outcome]) -> None:
        """Note that the run has answered, and resolve the commands numbered up to `done`."""
        self._answered_at = perf_counter()
        for number in [each for each in self._commands if each <= done]:
            self._commands.pop(number)[1].set_result(outcomes.get(number))

    def _drop_commands(self) -> None:
        while self._commands:
            self._commands.popitem()[1][1].set_result(None)

    def _keep_asking(self) -> None:
        while not self._is_closed:
            self._wake_up.clear()
            if self.is_over:
                self._disconnect()
                self.local.close()
            else:
                self._ask_once()
            self._list_runs()
            is_eager = not (self.is_over or self.is_silent) and (self._is_live or self._commands)
            self._wake_up.wait(_LIVE_INTERVAL if is_eager else _IDLE_INTERVAL)
        self._disconnect()
        self.local.close()

    def _ask_once(self) -> None:
        with self.lock:
            run, request = self.run, self._request()
        if self.local.run != run or self.local.is_closed:
            self.local.close()
            self.local = LocalRanks(run, self._quiet_for, self._take_report)
            self.local.start()
        path = self.local.socket_for(request.rank, self._channel and self._channel[0])
        if self._channel is not None and self._channel[0] != path:
            self._disconnect()
        is_fresh = self._channel is None
        try:
            message = self._exchange(path, request)
            if any(each.kind == protocol.CLOSING for each in message):
                self.local.await_last_reports(_LAST_REPORTS)  # one may hold the NaN that ended it
            with self.lock:
                if run == self.run and not self.is_over:
                    self._handler.receive(message)
        except (OSError, DamageError) as error:
            self._disconnect()
            is_damaged = isinstance(error, DamageError)
            # A run that is only slow, or that dropped this viewer for being so, is tried again.
            if is_damaged or (is_fresh and not isinstance(error, TimeoutError | BlockingIOError)):
                with self.lock:
                    if request.conversation == self.conversation and not self.is_over:
                        why = f"The run sent a message that cannot be read: {error}."
                        self._handler.lost(why if is_damaged else KILLED)
        if self.is_silent:
            self._handler.changed()

    def _exchange(self, path: Path, request: Request) -> list[Part]:
        if self._channel is None:
            self._channel = path, discovery.connect(path)[0]
        channel = self._channel[1]
        channel.send([part_of(protocol.REQUEST, request)])
        while not channel.has_message(1):
            if self._is_closed or request.conversation != self.conversation:
                raise ConnectionAbortedError
            if self.is_silent:
                self._handler.changed()
        return channel.receive(protocol.LARGEST_ANSWER)

    def _request(self) -> Request:
        commands = [command for command, _ in self._commands.values()][: protocol.MOST_COMMANDS]
        return Request(
            self.conversation, self.rank, self.panes, self._is_live, commands, self._quiet_for()
        )

    def _quiet_for(self) -> float | None:
        active_at = self._handler.last_active()
        return None if active_at is None else min(max(perf_counter() - active_at, 0), _LONG_AGO)

    def _take_report(self, run: RunHandle, rank: int, data: bytes) -> None:
        with self.lock:
            if run == self.run and not self.is_over:
                self._handler.receive_report(rank, data)

    def _disconnect(self) -> None:
        with self.lock:
            open_now, self._channel = self._channel, None
        if open_now is not None:
            open_now[1].close()

    def _list_runs(self) -> None:
        """Refresh `choices` at intervals. The runs are queried only if the sockets have changed."""
        if self._is_closed or perf_counter() < self._listed_at + _LISTING_INTERVAL:
            return
        self._listed_at = perf_counter()
        with contextlib.suppress(OSError):
            if (sockets := discovery.sockets()) != self._sockets:
                self._sockets, self.choices = sockets, discovery.find(self._pid)[0]
                self._handler.changed()


class RemoteBreaks(Breaks):
    """Pauses, steps and resumes a run in another process, by sending it commands.

    `requested` and `halt` are copies of the run's, from its last reply.
    """

    def __init__(self, client: Client, notices: Callable[[], list[str]]) -> None:
        super().__init__(lambda: None)
        self._client, self._notices = client, notices

    @property
    def state(self) -> str:
        return ENDED if self._client.is_over else super().state

    @property
    def why(self) -> str:
        return " ".join(filter(None, [super().why, *self._notices()]))

    def apply_request(self, command: str) -> None:
        self._client.send(cast(CommandName, command))


class RemoteGraph:
    """A `GraphProvider` that asks a run in another process for its graph, and keeps the result."""

    scene = None

    def __init__(self, client: Client) -> None:
        self._client, self._parts, self._is_open = client, dict[str, object](), False

    def take(self, news: Mapping[str, object]) -> None:
        self._parts = self._parts | dict(news)

    def start_again(self) -> None:
        if self._is_open:
            self._parts = {"status": "This graph is from the run or rank that was shown before."}
            self._client.send("open")

    def parts(self) -> Mapping[str, object]:
        return self._parts

    def apply_request(self, request: GraphCommand) -> None:
        if isinstance(request, OpenGraph | RecordGraph):
            self._is_open = True
            self._client.send("open" if request == OpenGraph() else "record")
            if self._client.is_over:
                self.take({"status": "The run has ended, so no graph can be recorded."})

    def press(self, key: str) -> bool:
        return False

    def click(self, pane: Pane, element: tuple[int, ...]) -> bool:
        return False
