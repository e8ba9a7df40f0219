"""Messages on a local socket, after a greeting in which each end gives its protocol's version."""

import contextlib
import select
import socket
import struct
from collections.abc import Iterable

from actiscope.record.parts import DamageError, Part
from actiscope.remote import protocol

_GREETING, _MAGIC, _LENGTH = struct.Struct("!4sI"), b"ActS", struct.Struct("!I")
# A script may have given SIGPIPE its default action back, which is to end the process.
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)


def is_readable(connection: socket.socket, seconds: float) -> bool:
    """Or has been closed."""
    poll = select.poll()  # select() fails in a process with over 1,024 descriptors
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(1000 * seconds))


class Channel:
    """Raises OSError or DamageError, after which it is of no more use. One thread uses it."""

    def __init__(self, connection: socket.socket, patience: float) -> None:
        """`patience` is for a message that has begun."""
        self.socket = connection
        connection.settimeout(patience)

    def close(self) -> None:
        self.socket.close()

    def interrupt(self) -> None:
        """From any thread."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def greet(self) -> None:
        self.socket.sendall(_GREETING.pack(_MAGIC, protocol.VERSION), _QUIETLY)
        magic, version = _GREETING.unpack(self._read(_GREETING.size))
        if magic != _MAGIC:
            raise DamageError("it is not actiscope")
        if version != protocol.VERSION:
            raise DamageError(
                f"it speaks version {version} of the protocol, and this actiscope version "
                f"{protocol.VERSION}; use the same release for both"
            )

    def send(self, message: Iterable[Part]) -> None:
        data = protocol.encoded(message)
        self.socket.sendall(_LENGTH.pack(len(data)), _QUIETLY)
        self.socket.sendall(data, _QUIETLY)

    def has_message(self, seconds: float) -> bool:
        return is_readable(self.socket, seconds)

    def receive(self, limit: int) -> list[Part]:
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if size > limit:
            raise DamageError(f"a message of {size:,} bytes is over the limit of {limit:,}")
        return protocol.decoded(self._read(size))

    def _read(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise ConnectionResetError("the other end has gone")
            rest = rest[count:]
        return data
