"""Our keys in a job's Store, over a connection of our own. Every call may raise RuntimeError.

The Store has no authentication, so every value is encrypted for its key, and one that does not
decrypt counts as missing. There is one key for the job, two for each rank, and two for each viewer.
No value reaches 1 MB: one over 8 MiB would end the connection.
"""

import json
import secrets
import socket
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from actiscope.capture.job import Job, distributed, has_lasting_store, job_size
from actiscope.gateway.encryption import Cipher
from actiscope.record.parts import content_of
from actiscope.remote.channel import is_readable
from actiscope.remote.protocol import VERSION
from actiscope.remote.reports import UNWATCHED, WATCHED

CHUNK, MOST_VIEWERS = 900_000, 8
PATIENCE, _CANARY_PATIENCE = 30.0, 3.0
_FORGOTTEN = 300.0  # seconds; the nodes' clocks need agree no better


class Presence(NamedTuple):
    """A viewer's sign of life. The viewer counts as present while `time` keeps rising."""

    time: float
    rank: int  # that it looks at
    is_attended: bool | None  # None if it has no control to resume with


class Board:
    """One thread uses it. Nothing here waits for another rank."""

    def __init__(self, job: Job, slot: str, secret: bytes) -> None:
        """`slot` tells apart the scopes that a rank has at one time. It may raise OSError too."""
        assert job.address is not None
        # torch waits for a Store that has gone, and then prints a trace. This finds out quietly.
        self._size, self._canary = job.size, None
        if not has_lasting_store():
            self._canary = socket.create_connection(job.address, _CANARY_PATIENCE)
            weakref.finalize(self, self._canary.close)
        connection = distributed.TCPStore(
            *job.address, is_master=False, timeout=timedelta(seconds=PATIENCE)
        )
        self._cipher = Cipher(secret, f"{VERSION}/{job.size}/{slot}")
        self._store = distributed.PrefixStore(f"actiscope/{self._cipher.name}", connection)
        # A wish decrypts only with this token, so one recorded in an earlier run is invalid.
        self._token = secrets.token_hex(16)

    @property
    def is_open(self) -> bool:
        if self._canary is None:
            return True
        return job_size() == self._size and not is_readable(self._canary, 0)

    def join(self, rank: int) -> None:
        self._set(f"token/{rank}", self._token.encode())
        self.report(rank, WATCHED)

    def report(self, rank: int, data: bytes) -> None:
        self._set(f"report/{rank}", data if len(data) <= CHUNK else WATCHED)

    def reports(self, ranks: Sequence[int]) -> list[bytes]:
        if not self._store.check(keys := [f"report/{rank}" for rank in ranks]):
            for key in keys:  # or reading would wait for a rank that never comes
                self._store.compare_set(key, "", self._cipher.encrypt(UNWATCHED, key))
        found = zip(self._store.multi_get(keys), keys, strict=True)
        return [self._cipher.decrypt(data, key) or UNWATCHED for data, key in found]

    def viewers(self) -> dict[str, Presence]:
        return self._presences(self._get_raw("viewers"))

    def announce(self, viewer: str, presence: Presence | None) -> bool:
        """Returns whether there was room."""
        while True:
            viewers = self._presences(known := self._get_raw("viewers"))
            viewers.pop(viewer, None)
            if presence is not None:
                if len(viewers) >= MOST_VIEWERS:
                    return False
                viewers[viewer] = presence
            new = self._cipher.encrypt(json.dumps(viewers).encode(), "viewers")
            if self._store.compare_set("viewers", known, new) == new:
                return True

    def set_wish(self, viewer: str, rank: int, text: str) -> None:
        key, token = f"wish/{viewer}", self._get(f"token/{rank}").decode()
        self._store.set(key, self._cipher.encrypt(text.encode(), f"{key}/{token}"))

    def wish(self, viewer: str) -> str:
        """Empty if the viewer has left, or if its wish is for another rank."""
        key = f"wish/{viewer}"
        return self._cipher.decrypt(self._get_raw(key), f"{key}/{self._token}").decode()

    def is_taken(self, viewer: str, rank: int) -> bool:
        return not self._store.check([f"answer/{viewer}/{rank}"])

    def put(self, viewer: str, rank: int, chunk: bytes) -> None:
        """Once the last is taken."""
        self._set(f"answer/{viewer}/{rank}", chunk)

    def take(self, viewer: str, rank: int) -> bytes:
        """Empty if there is none yet."""
        if data := self._get_raw(key := f"answer/{viewer}/{rank}"):
            self.withdraw(viewer, rank)
        return self._cipher.decrypt(data, key)

    def withdraw(self, viewer: str, rank: int) -> None:
        self._store.delete_key(f"answer/{viewer}/{rank}")

    def leave(self, viewer: str) -> None:
        self.announce(viewer, None)
        self._store.delete_key(f"wish/{viewer}")

    def _set(self, key: str, data: bytes) -> None:
        self._store.set(key, self._cipher.encrypt(data, key))

    def _get(self, key: str) -> bytes:
        return self._cipher.decrypt(self._get_raw(key), key)

    def _get_raw(self, key: str) -> bytes:
        """`get` would wait for a key that has gone. This changes none, as no value is ever "?"."""
        value: bytes = self._store.compare_set(key, "?", "")
        return b"" if value == b"?" else value

    def _presences(self, data: bytes) -> dict[str, Presence]:
        text, oldest = self._cipher.decrypt(data, "viewers").decode(), time.time() - _FORGOTTEN
        found = content_of(text, dict[str, Presence]) if text else {}
        return {name: each for name, each in found.items() if each.time > oldest}
