"""This module tests whether a Jupyter kernel receives widget messages while a cell runs.

It starts a real kernel of this Python, for `actiscope doctor`.
"""

import contextlib
import queue
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path
from time import monotonic, sleep
from typing import Any

_COMM = "actiscope-doctor"
_START_TIMEOUT, _LISTENING_TIME = 60.0, 5.0
_CELL = f"import {__name__}; {__name__}.listen()"


def check_kernel() -> tuple[bool, str, str | None]:
    """Return whether a busy kernel receives widget messages, the reason, and any remedy."""
    if util.find_spec("ipykernel") is None:
        return (
            False,
            "ipykernel is not installed",
            "To use the widget, run `pip install jupyterlab`.",
        )
    try:
        works = _try_kernel()
    except (RuntimeError, OSError, queue.Empty) as error:
        return False, f"a test kernel could not be run: {str(error) or 'it did not answer'}", None
    if works:
        return True, "the widget's controls work while a cell runs", None
    remedy = "Use ipykernel 6 or 7. Until you do, the picture still updates during a cell."
    return False, "the widget's controls work only between cells", remedy


def listen() -> None:
    """Wait for a comm message, or raise TimeoutError. It runs as the test kernel's cell."""
    import comm

    from actiscope.ui.notebook.cells import kernel_shell
    from actiscope.ui.notebook.inbox import inbox_of

    inbox, received = inbox_of(kernel_shell()), list[object]()
    inbox.adopt([_COMM], lambda deliver, _content: received.append(deliver))
    sleep(0.1)  # the inbox's filter is installed on the socket's own thread
    comm.create_comm(target_name=_COMM, comm_id=_COMM)
    deadline = monotonic() + _LISTENING_TIME
    while not received:
        if monotonic() > deadline:
            raise TimeoutError
        inbox.pump()
        sleep(0.01)


def _try_kernel() -> bool:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    with contextlib.ExitStack() as parts:
        folder = Path(parts.enter_context(tempfile.TemporaryDirectory()))
        # IPC opens no port. Windows lacks it, so there Jupyter's usual signed messages are used.
        ipc = {} if sys.platform == "win32" else {"transport": "ipc", "ip": str(folder / "kernel")}
        # With no folders to search, the only kernel is this Python's.
        manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=str(folder / "kernel.json"),
            **ipc,
        )
        manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        parts.callback(manager.shutdown_kernel, now=True)
        client: Any = manager.client()
        client.start_channels()
        parts.callback(client.stop_channels)
        client.wait_for_ready(_START_TIMEOUT)

        def answer(message: dict[str, Any]) -> None:
            if message["msg_type"] == "comm_open":
                content = {"comm_id": _COMM, "data": {}}
                client.shell_channel.send(client.session.msg("comm_msg", content))

        reply = client.execute_interactive(
            _CELL, store_history=False, timeout=_START_TIMEOUT, output_hook=answer
        )["content"]
        if reply.get("ename", "TimeoutError") != "TimeoutError":
            raise RuntimeError(f"{reply['ename']}: {reply['evalue']}")
        return bool(reply["status"] == "ok")
