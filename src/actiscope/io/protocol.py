"""This module defines the messages between a run and an attached viewer, and how they are sent.

A message is a list of parts, and travels over a `Channel`. The run first sends its `RunInfo`. The
viewer then sends a `Request` again and again, and the run answers each with what has changed, in
the parts of a recording and those defined here. A request states all that the viewer wants, so it
may safely be lost or repeated.

While a viewer is attached to a distributed job, each rank also sends a `RankReport` at intervals.
"""

import contextlib
import socket
import struct
import zlib
from collections.abc import Iterable
from multiprocessing.connection import wait
from typing import Annotated, Any, Literal, Protocol, cast

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

from actiscope.core.form import ROLES, Cut, Span
from actiscope.core.names import MAX_TURNS, TRAIN
from actiscope.core.view import VIEWS, Pane
from actiscope.io import parts
from actiscope.io.parts import Count, DamageError, Length, Part

VERSION = 2
SECRET_VARIABLE = "ACTISCOPE_SECRET"
LARGEST_REQUEST, LARGEST_ANSWER = 1 << 19, 1 << 29  # bytes
MOST_PANES, MOST_COMMANDS = 32, 16  # in one request

RUN_INFO, REFUSAL, REQUEST, CLOSING = "run info", "refusal", "request", "farewell"
REPLY, DETAILS, READ, GRAPH = "reply", "details", "read", "graph"
# For distributed jobs. A relayed part's `arrays` field holds a whole message from another rank.
REPORT, RELAYED = "report", "relayed"
# Sent in place of a Request, with only its `quiet_for`. The answer is a report, if one is due.
REPORT_REQUEST = "report request"

Rank = Annotated[int, Meta(ge=0, lt=1 << 20)]
Index = Annotated[int, Meta(ge=0, le=1 << 40)]
Name = Annotated[str, Meta(max_length=4096)]
CommandName = Literal[
    "pause", "resume", "step", "module", "open", "record", "catch up", "snapshots", "read", "whole"
]
Seconds = Annotated[float, Meta(ge=0)]
Subject = tuple[str, str, str, int | None, int | None]  # as in Pane.subject
_FEW = Meta(max_length=64)


RANK_STATISTICS = ("std", "abs_max", "grad_rms")
MOST_TAPS, MOST_FINDINGS = 1024, 8
# Sent in place of a report, to say only whether the rank has an open scope.
WATCHED, UNWATCHED = b"+", b"-"
_USUAL, _LAST = b"r", b"l"  # a report's first byte
_POLLS_PER_SECOND, _REPORTS_PER_SECOND = 500, 64  # by the whole job
_LARGEST = 1 << 22  # bytes of one report, uncompressed


_GREETING, _MAGIC, _LENGTH = struct.Struct("!4sI"), b"ActS", struct.Struct("!I")
# A script may have restored SIGPIPE's default action, which is to end the process.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class RunInfo(Struct, frozen=True):
    """Identifies a run and its process. It is the first message on every connection."""

    pid: int
    parent: int  # its parent's pid
    title: str
    command: str
    began: Annotated[float, Meta(ge=0, le=1e11)]  # seconds since 1970
    rank: Rank = 0
    ranks: Rank = 1
    job: str | None = None  # the same on all ranks of a job that watch one model
    size: Count = 0  # the number of modules in the model
    local_ranks: Rank | None = None  # how many are on its machine, if the launcher says
    uses_store: bool = False  # whether it can reach the ranks on other machines
    is_notebook: bool = False


class WantedPane(Struct, frozen=True, omit_defaults=True):
    """The fields of a resolved `Pane` that decide what the run must capture for it."""

    tap: Name
    kind: Name
    phase: Name
    turn: Annotated[int, Meta(ge=0, lt=MAX_TURNS)] | None = None
    rewound: Count | None = None
    minus: Name | None = None
    sample: Index = 0
    channel: Index | None = None
    within: Annotated[tuple[Index, ...], _FEW] = ()
    region: (
        Annotated[tuple[tuple[Index, Index, Length], ...], Meta(min_length=4, max_length=4)] | None
    ) = None
    view: Literal[VIEWS] | None = None  # type: ignore[valid-type]
    dims: Annotated[tuple[Name, ...], _FEW] = ()
    pattern: Name = ""
    roles: Annotated[tuple[tuple[Name, Literal[ROLES]], ...], _FEW] = ()  # type: ignore[valid-type]
    at: Annotated[tuple[tuple[Name, Index], ...], _FEW] = ()

    @classmethod
    def of(cls, pane: Pane) -> "WantedPane":
        return cls(*(getattr(pane, name) for name in cls.__struct_fields__))

    def pane(self) -> Pane:
        fields = asdict(self)
        fields["region"] = self.region and Cut(*(Span(*each) for each in self.region))
        return Pane(**fields)


class Command(Struct):
    """An action that a viewer asks of the run. It is done once, however many requests carry it."""

    number: Count
    action: CommandName
    pane: WantedPane | None = None


class Request(Struct):
    """A request states all that a viewer currently wants of one rank: panes and commands."""

    conversation: Count  # numbers the conversation; when it changes, the run sends everything again
    rank: Rank
    panes: Annotated[list[WantedPane], Meta(max_length=MOST_PANES)]
    is_live: bool
    commands: Annotated[list[Command], Meta(max_length=MOST_COMMANDS)]
    # Seconds since the last sign of a user who could resume; None if the viewer cannot resume.
    quiet_for: Seconds | None


class RemoteHalt(Struct):
    """The fields of a `Halt` that are sent to a viewer: where training has paused, and why."""

    text: str
    step: int
    phase: str
    tap: str | None
    kind: str
    element: tuple[Count, ...] | None


class Reply(Struct):
    """A reply gives the outcome of a request and the run's status. It ends a rank's answer."""

    conversation: Count
    done: Count  # the number of the last command that was done
    # For each pane, the passes that the run would choose among, or why there are none.
    found: list[tuple[Subject, list[Count] | str]]
    # For each command to read a tensor, why it failed; None if the next READ part is its result.
    reads: list[tuple[Count, str | None]]
    requested: str | None  # the pause that is pending, as in Breaks.requested
    stop: RemoteHalt | None
    stops: Count  # how often training has paused
    cost: float | None
    problem: str | None
    hidden: str | None


class OfferedSnapshot(Struct, array_like=True, frozen=True):
    """Says that the run has a snapshot from this pass. The fields are a `SavedSnapshot`'s."""

    pass_index: Count
    step: int
    stepped: bool
    turn: Count
    has_values: bool  # it can be rewound to


class PaneDetail(Struct):
    """The slowly changing facts about a pane's tensor, which are sent only when they change."""

    subject: tuple[str, str, str]
    snapshots: list[OfferedSnapshot]
    other_models: dict[str, str]  # the same tap in the scope's other models, by the models' titles


def encoded(message: Iterable[Part]) -> bytes:
    return msgspec.msgpack.encode(list(message))


def decoded(data: bytes | bytearray) -> list[Part]:
    try:
        return msgspec.msgpack.decode(data, type=list[Part])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamageError(str(error)[:200]) from None


class NonFiniteInfo(Struct, frozen=True):
    """Says when and where a rank first had NaN or Inf."""

    step: int
    order: tuple[int, int]  # a sort key: the ranks with the lowest are taken to have had it first
    tap: str | None  # None if it was seen only afterwards
    phase: str = TRAIN


class RankReport(Struct):
    """A rank report is a summary of one rank's state, for comparing the ranks of a job."""

    number: int
    time: int  # its latest step
    stepped: bool
    step: int | None  # the step that the statistics are from
    taps: Annotated[list[str], Meta(max_length=MOST_TAPS)]
    first_nonfinite: NonFiniteInfo | None
    stops: int  # how often it has paused
    is_stopped: bool
    is_over: bool
    phase: str = TRAIN  # the phase that the statistics are from
    findings: Annotated[list[parts.StoredFinding], Meta(max_length=MOST_FINDINGS)] = []


def poll_interval(ranks: int) -> float:
    """Return the seconds between a rank's checks for a viewer, in a job of that many ranks."""
    return max(0.25, ranks / _POLLS_PER_SECOND)


def report_interval(ranks: int) -> float:
    return max(1.0, ranks / _REPORTS_PER_SECOND)


def packed(report: RankReport, statistics: NDArray[np.float32]) -> bytes:
    """Encode and compress a report with its statistics.

    `statistics` is taps × RANK_STATISTICS: Inf where a tensor was not finite, and NaN if unknown.
    """
    part = parts.part_of(REPORT, report, {"statistics": statistics})
    return (_LAST if report.is_over else _USUAL) + zlib.compress(encoded([part]), 1)


def is_last(data: bytes) -> bool:
    """Return whether a packed report, or the marker in its place, is the last from its rank."""
    return data[:1] in (_LAST, UNWATCHED)


def unpacked(data: bytes) -> tuple[RankReport, NDArray[np.float32]]:
    try:
        (part,) = decoded(zlib.decompressobj().decompress(data[1:], _LARGEST))
        report = parts.content_of(part.json, RankReport)
        statistics = parts.arrays_of(part.arrays)["statistics"].astype(np.float32)
        return report, statistics.reshape(len(report.taps), len(RANK_STATISTICS))
    except (zlib.error, KeyError, ValueError) as error:
        raise DamageError(f"a rank's report cannot be read: {error}") from None


class Socket(Protocol):
    """A socket is what a `Channel` uses of a connected socket, or of a named pipe on Windows."""

    def fileno(self) -> int: ...

    def settimeout(self, seconds: float, /) -> None: ...

    def sendall(self, data: bytes, flags: int, /) -> None: ...

    def recv_into(self, buffer: memoryview, /) -> int: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


def is_readable(connection: Socket, seconds: float) -> bool:
    """Wait up to `seconds`, and return whether the socket has data or has been closed."""
    return bool(wait([cast(Any, connection)], seconds))


class Channel:
    """Sends and receives messages on a local socket, after both ends exchange protocol versions.

    Its methods raise OSError or DamageError, after which it is unusable. One thread uses it.
    """

    def __init__(self, connection: Socket, timeout: float) -> None:
        """`timeout` is in seconds, and applies to a message that has begun."""
        self.socket = connection
        connection.settimeout(timeout)

    def close(self) -> None:
        self.socket.close()

    def interrupt(self) -> None:
        """Shut the socket down, which ends any blocked call. Any thread may call this."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def greet(self) -> None:
        self.socket.sendall(_GREETING.pack(_MAGIC, VERSION), _NO_SIGPIPE)
        magic, version = _GREETING.unpack(self._read(_GREETING.size))
        if magic != _MAGIC:
            raise DamageError("it is not actiscope")
        if version != VERSION:
            raise DamageError(
                f"it speaks version {version} of the protocol, and this actiscope speaks version "
                f"{VERSION}; use the same release for both"
            )

    def send(self, message: Iterable[Part]) -> None:
        data = encoded(message)
        self.socket.sendall(_LENGTH.pack(len(data)), _NO_SIGPIPE)
        self.socket.sendall(data, _NO_SIGPIPE)

    def has_message(self, seconds: float) -> bool:
        return is_readable(self.socket, seconds)

    def receive(self, limit: int) -> list[Part]:
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if size > limit:
            raise DamageError(f"a message of {size:,} bytes is over the limit of {limit:,}")
        return decoded(self._read(size))

    def _read(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise ConnectionResetError("the other end has gone")
            rest = rest[count:]
        return data
