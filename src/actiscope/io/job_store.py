"""This module lets a viewer reach ranks on other machines, through the job's TCPStore.

Each rank runs a `RankAgent`, which writes its reports and answers to the Store. The rank that a
viewer is connected to runs a `Relay`, which forwards the viewer's requests and reads the results.
Both use a `JobStore`. The Store has no authentication, so a `Cipher` encrypts every value with the
job's shared secret.
"""

import functools
import hashlib
import hmac
import json
import logging
import math
import os
import secrets
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from time import perf_counter, sleep
from typing import NamedTuple

from actiscope.capture.job import DistributedJob, distributed, has_lasting_store, job_size
from actiscope.capture.live_source import LiveSource
from actiscope.core.threads import give_way_to_training
from actiscope.core.view import View
from actiscope.io import protocol
from actiscope.io.parts import DamageError, Part, content_of, part_of
from actiscope.io.protocol import SECRET_VARIABLE, UNWATCHED, VERSION, WATCHED, Request, is_readable
from actiscope.io.request_handler import BY_STORE, Reporter, RequestHandler
from actiscope.run.breaks import COMMANDS

SHORTEST_SECRET = 16  # characters
_NONCE_BYTES = 12

_log = logging.getLogger("actiscope")

CHUNK, MOST_VIEWERS = 900_000, 8
STORE_TIMEOUT, _CONNECT_TIMEOUT = 30.0, 3.0
_HEARTBEAT_EXPIRY = 300.0  # seconds; the machines' clocks need only agree to within this

# The header of each chunk of a message: its Request.conversation, and whether it is first and last.
_CHUNK_HEAD = struct.Struct("!Q??")
_CHUNK_INTERVAL = 0.005
_LIVE_INTERVAL, _IDLE_INTERVAL = 1 / 40, 0.1
_VIEWER_TIMEOUT = 10.0  # seconds without a new heartbeat, after which a viewer has gone
_JOINS = 25  # per second: torch asks DNS at each connection, and hundreds at once time out

_HEARTBEAT_INTERVAL, _ATTENDED_WITHIN = 1.0, 5.0  # seconds
_READING_INTERVAL, _MOST_AT_ONCE = 0.2, 16
_READ_SPEEDUP = 1.25  # reports are read a little faster than they are written, so none is missed
_CHUNKS_TIMEOUT = 0.5


def job_secret() -> bytes | None:
    """Return the secret in the environment, or None if it is missing or too short."""
    secret = os.environ.get(SECRET_VARIABLE, "").strip()
    if len(secret) >= SHORTEST_SECRET:
        return os.fsencode(secret)
    if secret:
        _warn_of_short_secret()
    return None


class Cipher:
    """Encrypts and authenticates values with AES-256-GCM.

    Its key is derived from the job's secret, and is specific to one watched model.
    """

    def __init__(self, secret: bytes, context: str) -> None:
        # Only a job on several machines pays for this import.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        master = _stretched(secret)
        self._aes = AESGCM(hmac.digest(master, f"key {context}".encode(), "sha256"))
        # Ranks that have another secret get another name, and so use other Store keys.
        self.name = hmac.digest(master, f"name {context}".encode(), "sha256")[:6].hex()

    def encrypt(self, data: bytes, place: str) -> bytes:
        """Encrypt `data` for the Store key `place`, so that it is invalid under any other key."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, place.encode())

    def decrypt(self, data: bytes, place: str) -> bytes:
        """Return the plain data, or b"" unless it was encrypted with the secret for `place`."""
        from cryptography.exceptions import InvalidTag

        if len(data) <= _NONCE_BYTES:
            return b""
        try:
            return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], place.encode())
        except InvalidTag:
            return b""


@functools.cache
def _stretched(secret: bytes) -> bytes:
    """Derive a key from the secret. scrypt makes each guess slow, in case it is a phrase."""
    return hashlib.scrypt(secret, salt=b"actiscope job", n=1 << 14, r=8, p=1, dklen=32)


@functools.cache
def _warn_of_short_secret() -> None:
    _log.warning(
        "actiscope: %s has fewer than %d characters, so it is not used, and ranks can be seen only "
        "on their own machines. `openssl rand -hex 32` makes a good one.",
        SECRET_VARIABLE,
        SHORTEST_SECRET,
    )


class ViewerHeartbeat(NamedTuple):
    """A heartbeat tells the ranks that a viewer is present, for as long as its `time` rises."""

    time: float
    rank: int  # the rank that the viewer shows
    is_attended: bool | None  # whether a user is there to resume; None if the viewer cannot resume


class JobStore:
    """Reads and writes actiscope's keys in a job's Store, over a connection of its own.

    There is one key for the job, two for each rank, and two for each viewer. Every value is
    encrypted for its key, and one that does not decrypt counts as missing. No value reaches 1 MB,
    since one over 8 MiB would end the connection.

    One thread uses it. No call waits for another rank, and any call may raise RuntimeError.
    """

    def __init__(self, job: DistributedJob, slot: str, secret: bytes) -> None:
        """Connect, or raise OSError or RuntimeError. `slot` tells a rank's open scopes apart."""
        assert job.address is not None
        # If the Store has gone, torch waits and prints a trace. A plain socket finds out quietly.
        self._size, self._liveness_socket = job.size, None
        if not has_lasting_store():
            self._liveness_socket = socket.create_connection(job.address, _CONNECT_TIMEOUT)
            weakref.finalize(self, self._liveness_socket.close)
        connection = distributed.TCPStore(
            *job.address, is_master=False, timeout=timedelta(seconds=STORE_TIMEOUT)
        )
        self._cipher = Cipher(secret, f"{VERSION}/{job.size}/{slot}")
        self._store = distributed.PrefixStore(f"actiscope/{self._cipher.name}", connection)
        # A request decrypts only with this token, so one copied from an earlier run is invalid.
        self._token = secrets.token_hex(16)

    @property
    def is_open(self) -> bool:
        if self._liveness_socket is None:
            return True
        return job_size() == self._size and not is_readable(self._liveness_socket, 0)

    def join(self, rank: int) -> None:
        self._set(f"token/{rank}", self._token.encode())
        self.report(rank, WATCHED)

    def report(self, rank: int, data: bytes) -> None:
        self._set(f"report/{rank}", data if len(data) <= CHUNK else WATCHED)

    def reports(self, ranks: Sequence[int]) -> list[bytes]:
        if not self._store.check(keys := [f"report/{rank}" for rank in ranks]):
            for key in keys:  # create missing keys, since multi_get would wait for them
                self._store.compare_set(key, "", self._cipher.encrypt(UNWATCHED, key))
        found = zip(self._store.multi_get(keys), keys, strict=True)
        return [self._cipher.decrypt(data, key) or UNWATCHED for data, key in found]

    def viewers(self) -> dict[str, ViewerHeartbeat]:
        return self._heartbeats_in(self._get_raw("viewers"))

    def announce(self, viewer: str, presence: ViewerHeartbeat | None) -> bool:
        """Write a viewer's heartbeat, or remove it if None. Return False if there is no room."""
        while True:
            viewers = self._heartbeats_in(known := self._get_raw("viewers"))
            viewers.pop(viewer, None)
            if presence is not None:
                if len(viewers) >= MOST_VIEWERS:
                    return False
                viewers[viewer] = presence
            new = self._cipher.encrypt(json.dumps(viewers).encode(), "viewers")
            if self._store.compare_set("viewers", known, new) == new:
                return True

    def set_request(self, viewer: str, rank: int, text: str) -> None:
        key, token = f"request/{viewer}", self._get(f"token/{rank}").decode()
        self._store.set(key, self._cipher.encrypt(text.encode(), f"{key}/{token}"))

    def request(self, viewer: str) -> str:
        """Return a viewer's request as JSON, or "" if it has left or is asking another rank."""
        key = f"request/{viewer}"
        return self._cipher.decrypt(self._get_raw(key), f"{key}/{self._token}").decode()

    def is_taken(self, viewer: str, rank: int) -> bool:
        return not self._store.check([f"answer/{viewer}/{rank}"])

    def put(self, viewer: str, rank: int, chunk: bytes) -> None:
        """Write the next chunk of a rank's answer. Call this only when `is_taken` is true."""
        self._set(f"answer/{viewer}/{rank}", chunk)

    def take(self, viewer: str, rank: int) -> bytes:
        """Remove and return the next chunk of a rank's answer, or b"" if there is none yet."""
        if data := self._get_raw(key := f"answer/{viewer}/{rank}"):
            self.withdraw(viewer, rank)
        return self._cipher.decrypt(data, key)

    def withdraw(self, viewer: str, rank: int) -> None:
        self._store.delete_key(f"answer/{viewer}/{rank}")

    def leave(self, viewer: str) -> None:
        self.announce(viewer, None)
        self._store.delete_key(f"request/{viewer}")

    def _set(self, key: str, data: bytes) -> None:
        self._store.set(key, self._cipher.encrypt(data, key))

    def _get(self, key: str) -> bytes:
        return self._cipher.decrypt(self._get_raw(key), key)

    def _get_raw(self, key: str) -> bytes:
        """Return a key's encrypted value, or b"" if it is missing.

        `get` would wait for a missing key. This `compare_set` changes nothing, as no value is "?".
        """
        value: bytes = self._store.compare_set(key, "?", "")
        return b"" if value == b"?" else value

    def _heartbeats_in(self, data: bytes) -> dict[str, ViewerHeartbeat]:
        text = self._cipher.decrypt(data, "viewers").decode()
        oldest = time.time() - _HEARTBEAT_EXPIRY
        found = content_of(text, dict[str, ViewerHeartbeat]) if text else {}
        return {name: each for name, each in found.items() if each.time > oldest}


class RankAgent:
    """Sends one rank's reports and answers through the Store, to viewers on other machines.

    It has a thread of its own, and training never waits for it.
    """

    def __init__(
        self,
        source: LiveSource,
        view: Callable[[], View],
        job: DistributedJob,
        slot: str,
        secret: bytes,
    ) -> None:
        self._source, self._view = source, view
        self.job, self.slot, self.secret = job, slot, secret
        self._reporter: Reporter | None = None  # while there is a viewer
        # These two never forget a viewer, so that a replayed message has no effect.
        self._seen: dict[str, tuple[ViewerHeartbeat, float]] = {}  # the newest, and when it came
        self._last_commands: dict[str, int] = {}  # the number of the last command
        self._calls: dict[str, _StoreCall] = {}
        self._leaving, self._deadline = threading.Event(), math.inf
        self._thread = threading.Thread(target=self._run, name="actiscope rank", daemon=True)
        self._thread.start()

    @property
    def has_left(self) -> bool:
        return not self._thread.is_alive()

    def leave_by(self, deadline: float) -> None:
        self._deadline = deadline
        self._leaving.set()

    def join(self) -> None:
        # A thread that came back from the Store while Python exits would abort the process.
        self._thread.join(3 * STORE_TIMEOUT)

    def _run(self) -> None:
        give_way_to_training()
        if self._leaving.wait(self.job.rank / _JOINS):
            return
        try:
            job_store = JobStore(self.job, self.slot, self.secret)
            job_store.join(self.job.rank)
            while job_store.is_open:
                is_last = self._leaving.is_set()
                delay = self._poll(job_store, is_last)
                if not is_last:
                    self._leaving.wait(delay)
                    continue
                if all(e.is_over for e in self._calls.values()) or perf_counter() > self._deadline:
                    break
                sleep(_CHUNK_INTERVAL)
        except (OSError, RuntimeError):
            pass  # the Store has gone; a viewer says that this rank is silent
        except Exception as error:
            _log.warning("actiscope: training goes on, but this rank could not report: %r", error)
        finally:
            self._source.data.breaks.note_remote_viewer(self, None)
            for call in self._calls.values():
                call.close()

    def _poll(self, job_store: JobStore, is_last: bool) -> float:
        """Report and answer the viewers once, and return the seconds until the next poll."""
        present = self._present(job_store)
        self._note_attendance(present)
        if present:
            self._reporter = self._reporter or Reporter(self._source)
            if report := self._reporter.report_if_due(self.job.size, is_over=is_last):
                job_store.report(self.job.rank, report)
        elif is_last or self._reporter:  # or the next viewer would get a stale report
            job_store.report(self.job.rank, protocol.UNWATCHED if is_last else protocol.WATCHED)
            self._reporter = None
        mine = {name for name, each in present.items() if each.rank == self.job.rank}
        for name in self._calls.keys() - mine:
            self._calls.pop(name).close()
            job_store.withdraw(name, self.job.rank)
        for name in mine - self._calls.keys():
            self._calls[name] = _StoreCall(self._source, self._view, self._last_commands)
        delays = [
            call.serve(job_store, name, self.job.rank, is_last)
            for name, call in self._calls.items()
        ]
        return min([protocol.poll_interval(self.job.size), *delays])

    def _present(self, job_store: JobStore) -> dict[str, ViewerHeartbeat]:
        now, listed = perf_counter(), job_store.viewers()
        for name, each in listed.items():
            if name not in self._seen or each.time > self._seen[name][0].time:
                self._seen[name] = each, now
        seen = ((name, *self._seen[name]) for name in listed)
        return {name: each for name, each, at in seen if at > now - _VIEWER_TIMEOUT}

    def _note_attendance(self, present: dict[str, ViewerHeartbeat]) -> None:
        """Make a breakpoint on this rank wait for a user who is looking at another rank."""
        remote_viewers = self._source.data.breaks.remote_viewers
        if states := {each.is_attended for each in present.values()} - {None}:
            remote_viewers[self] = (
                perf_counter() if True in states else remote_viewers.get(self, -math.inf)
            )
        else:
            remote_viewers.pop(self, None)


class _StoreCall:
    """Answers one viewer's requests through the Store.

    An answer is sent in chunks, each only when the one before has been taken.
    """

    def __init__(
        self, source: LiveSource, view: Callable[[], View], last_commands: dict[str, int]
    ) -> None:
        self._source, self._view, self._last_commands = source, view, last_commands
        self._handler: RequestHandler | None = None
        self._unsent, self._is_last_message = memoryview(b""), False

    @property
    def is_over(self) -> bool:
        return self._handler is None or (self._is_last_message and not self._unsent)

    def close(self) -> None:
        if self._handler is not None:
            self._handler.close()
        self._handler, self._unsent, self._is_last_message = None, memoryview(b""), False

    def serve(self, job_store: JobStore, viewer: str, rank: int, is_last: bool) -> float:
        """Send the next chunk if one is due, and return the seconds until the next call."""
        try:
            request = content_of(job_store.request(viewer), Request)
        except DamageError:  # also if there is none, as when the viewer uses this rank's socket
            request = None
        if request is None or request.rank != rank:
            self.close()
            return math.inf
        if self._handler is None or self._handler.conversation != request.conversation:
            self.close()
            self._handler = RequestHandler(self._source, self._view, BY_STORE, request.conversation)
        if job_store.is_taken(viewer, rank) and not self.is_over:
            if is_first := not self._unsent:
                self._drop_repeated_commands(viewer, request)
                message = self._handler.answer(request, is_last=is_last)
                self._unsent, self._is_last_message = memoryview(protocol.encoded(message)), is_last
            chunk, self._unsent = self._unsent[: CHUNK - 16], self._unsent[CHUNK - 16 :]
            head = _CHUNK_HEAD.pack(request.conversation, is_first, not self._unsent)
            job_store.put(viewer, rank, head + chunk)
        if self._unsent:
            return _CHUNK_INTERVAL
        return _LIVE_INTERVAL if request.is_live or request.commands else _IDLE_INTERVAL

    def _drop_repeated_commands(self, viewer: str, request: Request) -> None:
        """Neutralise the pause, resume and step commands that have been done already.

        Anyone could copy an encrypted request, and put it in the Store again later.
        """
        for command in (each for each in request.commands if each.action in COMMANDS):
            if command.number <= self._last_commands.get(viewer, 0):
                command.action = "catch up"
            else:
                self._last_commands[viewer] = command.number


class Relay:
    """Forwards one viewer's requests to other ranks through the Store, and returns what they send.

    It does not decode their reports or answers. Any one thread at a time may use it.
    """

    def __init__(self, job: DistributedJob, slot: str, secret: bytes) -> None:
        self._job = job
        self._job_store = JobStore(job, slot, secret)
        self._name = secrets.token_hex(8)
        self._heartbeat = ViewerHeartbeat(-math.inf, job.rank, None)
        self._request = ""
        self._chunks: list[bytes] = []
        self._read_at, self._next = -math.inf, 0.0

    def close(self) -> None:
        if self._job_store.is_open:
            self._job_store.leave(self._name)
            self._job_store.withdraw(self._name, self._heartbeat.rank)

    def answer(self, request: Request, text: str, *, is_closing: bool) -> Iterator[Part]:
        """Forward a request, and yield the reports and any answer that have arrived.

        `text` is the request's JSON, as it was received.
        """
        if not self._job_store.is_open:
            raise ConnectionError("the Store has gone")
        job_store, name, is_relayed = self._job_store, self._name, request.rank != self._job.rank
        is_attended = None if request.quiet_for is None else request.quiet_for < _ATTENDED_WITHIN
        now, before = ViewerHeartbeat(time.time(), request.rank, is_attended), self._heartbeat
        is_due = now[1:] != before[1:] or abs(now.time - before.time) > _HEARTBEAT_INTERVAL
        # Repeat it at each heartbeat, since the rank may have joined after the request was set.
        if is_relayed and (text != self._request or is_due):
            job_store.set_request(name, request.rank, text)
            self._request = text
        if is_due:
            if not job_store.announce(name, now):
                yield part_of(
                    protocol.REFUSAL,
                    f"This job has {MOST_VIEWERS} viewers already, which is the limit. Close one "
                    "first.",
                )
            self._heartbeat = now
        yield from self._reports_of(range(self._job.size)) if is_closing else self._reports()
        if is_relayed:
            yield from self._relayed(request)

    def _reports(self) -> Iterator[Part]:
        """Yield the reports that are due: those of all ranks at first, then a few in rotation."""
        now, size = perf_counter(), self._job.size
        if (elapsed := now - self._read_at) >= _READING_INTERVAL:
            rate = _READ_SPEEDUP * size / protocol.report_interval(size)
            first, self._read_at = int(self._next), now
            self._next += min(elapsed * rate, size)
            yield from self._reports_of([each % size for each in range(first, int(self._next))])

    def _reports_of(self, ranks: Sequence[int]) -> Iterator[Part]:
        for start in range(0, len(ranks), _MOST_AT_ONCE):
            some = ranks[start : start + _MOST_AT_ONCE]
            for rank, data in zip(some, self._job_store.reports(some), strict=True):
                yield Part(protocol.REPORT, str(rank), data)

    def _relayed(self, request: Request) -> Iterator[Part]:
        """Collect the chunks of the chosen rank's answer, and yield it once it is complete."""
        deadline = perf_counter() + _CHUNKS_TIMEOUT
        while perf_counter() < deadline:
            if not (chunk := self._job_store.take(self._name, request.rank)):
                if not self._chunks:
                    return
                sleep(_CHUNK_INTERVAL)
                continue
            conversation, is_first, is_last = _CHUNK_HEAD.unpack_from(chunk)
            if is_first or conversation != request.conversation:
                self._chunks = []
            if conversation == request.conversation and (is_first or self._chunks):
                self._chunks.append(chunk[_CHUNK_HEAD.size :])
                if is_last:
                    data, self._chunks = b"".join(self._chunks), []
                    yield Part(protocol.RELAYED, "", data)
                    return
