"""A slow, unreliable link between the browser and the test's own server."""

import contextlib
import queue
import socket
import threading
import time


class Proxy:
    """Quick until `throttle`, so that JupyterLab itself can load."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._rate, self._delay = float("inf"), 0.0
        self._losing = set()
        _spawn(self._accept)

    def throttle(self, bits_per_second, seconds_each_way):
        self._rate, self._delay = bits_per_second / 8, seconds_each_way

    def lose_data(self):
        """On the open connections, as happens before a dead link is noticed.

        Not on new ones: the browser reconnects at once, and would hang on a lost handshake.
        """
        self._losing = set(self._sockets)

    def drop_connections(self):
        doomed, self._sockets = self._sockets, []
        for end in doomed:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.drop_connections()

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            far = socket.create_connection(("127.0.0.1", self._server_port))
            self._sockets += [near, far]
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = queue.SimpleQueue()
                _spawn(self._read, source, line)
                _spawn(self._write, line, sink)

    def _read(self, source, line):
        free_at = 0.0
        try:
            while data := source.recv(16_384):
                free_at = max(free_at, time.monotonic()) + len(data) / self._rate
                if source not in self._losing:
                    line.put((free_at + self._delay, data))
        finally:
            line.put(None)

    def _write(self, line, sink):
        for due, data in iter(line.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _spawn(target, *args):
    def run():
        with contextlib.suppress(OSError):
            target(*args)

    threading.Thread(target=run, daemon=True).start()
