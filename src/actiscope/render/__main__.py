"""The renderer process. viewer/child.py starts it and is its only client."""

import os
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from actiscope.render.adapters import best_adapter, gfx_painter, self_test
from actiscope.render.draw import draw
from actiscope.render.jobs import Failure
from actiscope.render.numpy_painter import NumpyPainter
from actiscope.ring.host import RingHandle, RingReader, TornSlotError


def _serve(link: "Connection[Any, Any]", ring: RingHandle, backend: str | None) -> None:
    reader = RingReader(ring)
    painter = gfx_painter(best_adapter(backend)) if backend else NumpyPainter()
    link.send("ready")
    while True:
        job = link.recv()
        try:
            link.send(draw(job, reader, painter))
        except TornSlotError:
            link.send(Failure("the values were overwritten while they were being drawn"))
        except Exception as error:
            link.send(Failure(f"{type(error).__name__}: {error}"))


def _die_with(parent: int) -> None:
    """The link alone does not tell: a forked DataLoader worker holds its other end open too."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    link: Connection[Any, Any] = Connection(descriptor)
    try:
        match link.recv():
            case ("serve", ring, backend):
                _serve(link, ring, backend)
            case ("test", backend, software):
                link.send(self_test(backend, software=software))
    except (EOFError, ConnectionError):
        pass


if __name__ == "__main__":
    main()
