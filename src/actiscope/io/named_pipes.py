"""This module makes the named pipes by which runs are reached on Windows.

Python has no Unix sockets there, and the pipes of `multiprocessing` have no timeouts. A pipe is not
in the file system, so an empty file of the same name stands for it in the folder of runs. Each end
checks that the other is a process of the same user. `unix_sockets` has the same names.
"""

import contextlib
import ctypes
import sys
import time
from collections.abc import Callable
from ctypes import wintypes
from pathlib import Path
from typing import Any

import platformdirs

from actiscope.core import processes

assert sys.platform == "win32"

import _winapi  # noqa: E402

_BUFFER_BYTES = 1 << 20
_REJECT_REMOTE_CLIENTS = 0x8
_NO_IMPERSONATION = 0x100000  # SECURITY_SQOS_PRESENT, at the anonymous level
_kernel32 = ctypes.WinDLL("kernel32")


def usual_folder() -> Path:
    return platformdirs.user_data_path("actiscope-runs", appauthor=False)


def is_private(folder: Path) -> bool:
    """Any folder will do, since its files are empty and give no access."""
    return folder.is_dir()


def is_address(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_file() and not path.stat().st_size
    return False


class PipeSocket:
    """Gives one end of a connected pipe those methods of a socket that a `Channel` uses."""

    def __init__(self, handle: int) -> None:
        self._handle, self._seconds, self._is_shut = handle, 0.0, False

    def fileno(self) -> int:
        if self._is_shut:
            raise ConnectionAbortedError("the pipe has been shut down")
        return self._handle

    def settimeout(self, seconds: float) -> None:
        self._seconds = seconds

    def sendall(self, data: bytes, _flags: int) -> None:
        for start in range(0, len(data), _BUFFER_BYTES):
            piece = data[start : start + _BUFFER_BYTES]
            self._finish(_winapi.WriteFile(self.fileno(), piece, overlapped=True)[0])

    def recv_into(self, buffer: memoryview) -> int:
        size = min(len(buffer), _BUFFER_BYTES)
        count = self._finish(reading := _winapi.ReadFile(self.fileno(), size, overlapped=True)[0])
        buffer[:count] = reading.getbuffer() or b""
        return count

    def shutdown(self, _how: int) -> None:
        """End any blocked call, and make all later ones fail. Any thread may call this."""
        if not self._is_shut:
            self._is_shut = True
            _kernel32.CancelIoEx(wintypes.HANDLE(self._handle), None)

    def close(self) -> None:
        handle, self._handle, self._is_shut = self._handle, 0, True
        if handle:
            _winapi.CloseHandle(handle)

    def is_with_this_user(self, get_process_id: Callable[..., int]) -> bool:
        pid = wintypes.ULONG()
        is_known = get_process_id(wintypes.HANDLE(self._handle), ctypes.byref(pid))
        return bool(is_known) and processes.is_own(pid.value)

    def _finish(self, operation: Any) -> int:
        """Wait for a read or a write, and return how many bytes it moved."""
        if self._is_shut or not _is_done_within(operation, self._seconds):
            operation.cancel()
        count, error = operation.GetOverlappedResult(True)
        if error:
            raise ConnectionAbortedError if self._is_shut else TimeoutError
        return int(count)


def connect(path: Path, timeout: float) -> PipeSocket:
    """Connect to a listener. Raise ConnectionRefusedError if its process has ended."""
    access, flags = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, _winapi.FILE_FLAG_OVERLAPPED
    how = (access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, flags | _NO_IMPERSONATION, _winapi.NULL)
    deadline = time.monotonic() + timeout
    while True:
        try:
            pipe = PipeSocket(_winapi.CreateFile(_pipe_name(path), *how))
            break
        except FileNotFoundError:
            raise ConnectionRefusedError(f"nothing listens at {path.name}") from None
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
            if time.monotonic() >= deadline:
                raise TimeoutError from None
            time.sleep(0.01)
    # Another user could have taken the name of a run that was killed.
    if not pipe.is_with_this_user(_kernel32.GetNamedPipeServerProcessId):
        pipe.close()
        raise PermissionError("it is not a process of yours")
    return pipe


class PipeListener:
    """Accepts connections at a path. One instance of its pipe is always waiting for a client."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_interrupted = path, False
        self._handle, self._connecting = self._new_instance(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
        try:
            path.touch(exist_ok=False)
        except OSError:
            self.close()
            raise

    def accept(self, seconds: float) -> PipeSocket | None:
        """Return the next connection, or None after `seconds` or an `interrupt`."""
        if self._connecting is not None and not _is_done_within(self._connecting, seconds):
            return None
        if self._is_interrupted:
            return None
        pipe = PipeSocket(self._handle)
        self._handle, self._connecting = self._new_instance()
        if pipe.is_with_this_user(_kernel32.GetNamedPipeClientProcessId):
            return pipe
        pipe.close()
        return None

    def interrupt(self) -> None:
        """End any wait in `accept`. Any thread may call this."""
        self._is_interrupted = True
        if (connecting := self._connecting) is not None:
            connecting.cancel()

    def close(self) -> None:
        self.interrupt()
        _winapi.CloseHandle(self._handle)

    def _new_instance(self, flags: int = 0) -> tuple[int, Any]:
        """Return a new instance of the pipe, and the wait for its client unless that is over."""
        handle = _winapi.CreateNamedPipe(
            _pipe_name(self.path),
            _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | flags,
            _REJECT_REMOTE_CLIENTS,
            _winapi.PIPE_UNLIMITED_INSTANCES,
            _BUFFER_BYTES,
            _BUFFER_BYTES,
            0,
            _winapi.NULL,
        )
        try:
            return handle, _winapi.ConnectNamedPipe(handle, overlapped=True)
        except OSError:  # a client has come and gone already
            return handle, None


Listener = PipeListener


def _pipe_name(path: Path) -> str:
    return rf"\\.\pipe\actiscope-{path.stem}"


def _is_done_within(operation: Any, seconds: float) -> bool:
    status = _winapi.WaitForMultipleObjects([operation.event], False, int(1000 * seconds))
    return status != _winapi.WAIT_TIMEOUT
