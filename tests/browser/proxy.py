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
        self.losing = False  # data vanishes, as it does before a dead link is noticed
        _spawn(self._accept)

    def throttle(self, bits_per_second, seconds_each_way):
        self._rate, self._delay = bits_per_second / 8, seconds_each_way

    def drop_connections(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)
        self.losing = False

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
                if not self.losing:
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
