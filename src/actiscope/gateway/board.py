"""Our keys in a job's Store, over a connection of our own. Every call may raise RuntimeError.

There is one key for the job, one for each rank, and two for each viewer. No value reaches 1 MB:
one over 8 MiB would end the connection.
"""

import json
import socket
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from actiscope.capture.job import Job, distributed, has_lasting_store, job_size
from actiscope.record.parts import content_of
from actiscope.remote.channel import is_readable
from actiscope.remote.reports import UNWATCHED, WATCHED

CHUNK, MOST_VIEWERS = 900_000, 8
PATIENCE, _CANARY_PATIENCE = 30.0, 3.0
_FORGOTTEN = 300.0  # seconds; the nodes' clocks need agree no better


class Presence(NamedTuple):
    """A viewer's. It is there for as long as this keeps changing."""

    time: float
    rank: int  # that it looks at
    is_attended: bool | None  # None if it has no control to resume with


class Board:
    """One thread uses it. Nothing here waits for another rank."""

    def __init__(self, job: Job, slot: str) -> None:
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
        self._store = distributed.PrefixStore(f"actiscope/1/{job.size}/{slot}", connection)

    @property
    def is_open(self) -> bool:
        if self._canary is None:
            return True
        return job_size() == self._size and not is_readable(self._canary, 0)

    def join(self, rank: int) -> None:
        self._store.compare_set("viewers", "", "{}")
        self.report(rank, WATCHED)

    def report(self, rank: int, data: bytes) -> None:
        self._store.set(f"report/{rank}", data if len(data) <= CHUNK else WATCHED)

    def reports(self, ranks: Sequence[int]) -> list[bytes]:
        if not self._store.check(keys := [f"report/{rank}" for rank in ranks]):
            for key in keys:  # or reading would wait for a rank that never comes
                self._store.compare_set(key, "", UNWATCHED)
        return list(self._store.multi_get(keys))

    def viewers(self) -> dict[str, Presence]:
        return _presences(self._store.get("viewers"))

    def announce(self, viewer: str, presence: Presence | None) -> bool:
        """Returns whether there was room."""
        known = self._store.compare_set("viewers", "", "{}")
        while True:
            oldest = time.time() - _FORGOTTEN
            viewers = {name: each for name, each in _presences(known).items() if each.time > oldest}
            viewers.pop(viewer, None)
            if presence is not None:
                if len(viewers) >= MOST_VIEWERS:
                    return False
                viewers[viewer] = presence
            text = json.dumps(viewers)
            if (known := self._store.compare_set("viewers", known.decode(), text)) == text.encode():
                return True

    def set_wish(self, viewer: str, text: str) -> None:
        self._store.set(f"wish/{viewer}", text)

    def wish(self, viewer: str) -> str:
        """Empty once the viewer has left."""
        return self._get(f"wish/{viewer}").decode()

    def is_taken(self, viewer: str, rank: int) -> bool:
        return not self._store.check([f"answer/{viewer}/{rank}"])

    def put(self, viewer: str, rank: int, chunk: bytes) -> None:
        """Once the last is taken."""
        self._store.set(f"answer/{viewer}/{rank}", chunk)

    def take(self, viewer: str, rank: int) -> bytes:
        """Empty if there is none yet."""
        if chunk := self._get(f"answer/{viewer}/{rank}"):
            self.withdraw(viewer, rank)
        return chunk

    def withdraw(self, viewer: str, rank: int) -> None:
        self._store.delete_key(f"answer/{viewer}/{rank}")

    def leave(self, viewer: str) -> None:
        self.announce(viewer, None)
        self._store.delete_key(f"wish/{viewer}")

    def _get(self, key: str) -> bytes:
        """`get` would wait for a key that has gone. This changes none, as no value is ever "?"."""
        value: bytes = self._store.compare_set(key, "?", "")
        return b"" if value == b"?" else value


def _presences(data: bytes) -> dict[str, Presence]:
    return content_of(data.decode(), dict[str, Presence])
