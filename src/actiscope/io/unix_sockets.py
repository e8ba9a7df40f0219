"""This module makes the Unix sockets by which runs are reached, except on Windows.

They are private because their folder is. `named_pipes` has the same names, for Windows.
"""

import contextlib
import os
import socket
import stat
import sys
import time
from multiprocessing.connection import wait
from pathlib import Path

assert sys.platform != "win32"

_DRAFT = ".draft"
_OLD_DRAFT = 60.0  # seconds


def usual_folder() -> Path:
    """It ignores TMPDIR and XDG_RUNTIME_DIR, which often differ between a shell and a kernel."""
    return Path(f"/tmp/actiscope-{os.geteuid()}")


def is_private(folder: Path) -> bool:
    status = folder.lstat()
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_own and not status.st_mode & 0o077


def is_address(path: Path) -> bool:
    return path.is_socket()


def connect(path: Path, timeout: float) -> socket.socket:
    """Connect to a listener. Raise ConnectionRefusedError if its process has ended."""
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(str(path))
        on_failure.pop_all()
    return connection


class SocketListener:
    """Accepts connections at a path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _clear_old_drafts(path.parent)
        # It gets its final name only once it listens, so that it is not removed as a dead run's.
        draft = path.with_suffix(_DRAFT)
        with contextlib.ExitStack() as sockets, contextlib.ExitStack() as afterwards:
            self._socket = sockets.enter_context(socket.socket(socket.AF_UNIX))
            self._wake_receiver, self._wake_sender = map(sockets.enter_context, socket.socketpair())
            self._socket.bind(str(draft))
            afterwards.callback(draft.unlink, missing_ok=True)
            self._socket.listen(64)
            self._socket.setblocking(False)
            draft.rename(path)
            self.close = sockets.pop_all().close

    def accept(self, seconds: float) -> socket.socket | None:
        """Return the next connection, or None after `seconds` or an `interrupt`."""
        wait([self._socket, self._wake_receiver], seconds)
        try:
            return self._socket.accept()[0]
        except BlockingIOError:
            return None

    def interrupt(self) -> None:
        """End any wait in `accept`, now and from now on. Any thread may call this."""
        self._wake_sender.send(b"\0")


Listener = SocketListener


def _clear_old_drafts(folder: Path) -> None:
    for draft in folder.glob(f"*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if draft.is_socket() and draft.stat().st_mtime < time.time() - _OLD_DRAFT:
                draft.unlink()
