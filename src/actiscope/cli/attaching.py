"""`actiscope attach`."""

import contextlib
import threading
import time

from rich.console import Console
from rich.live import Live

from actiscope.cli.table import table_of
from actiscope.remote import runs
from actiscope.remote.source import RemoteSource
from actiscope.window.host import why_no_display

_INTERVAL, _PIPED_INTERVAL = 0.5, 5.0


def listing(pid: int | None) -> str:
    found, troubles = runs.find(pid)
    began = (time.strftime("%b %d %H:%M", time.localtime(each.info.began)) for each in found)
    lines = [f"{each}, since {when}" for each, when in zip(found, began, strict=True)]
    return "\n".join([*lines, *troubles]) or runs.NONE


def attach(pid: int | None, rank: int | None, *, as_table: bool) -> None:
    run = runs.only(runs.await_runs(pid, None))
    with contextlib.suppress(KeyboardInterrupt):
        if as_table or why_no_display() or not _show_window(run, rank):
            with contextlib.closing(RemoteSource([run], pid)) as source:
                source.begin(rank)
                _show_table(source)


def _show_window(run: runs.Run, rank: int | None) -> bool:
    """Until it is closed. Returns whether it could be opened."""
    from actiscope.api.attachment import Attachment

    with Attachment([run], run.info.pid, rank) as attachment:
        closed = threading.Event()
        attachment._pop_out.on_closed = closed.set
        try:
            attachment.pop_out()
        except RuntimeError as error:
            Console(stderr=True).print(str(error), markup=False)
            return False
        closed.wait()
    return True


def _show_table(source: RemoteSource) -> None:
    """Into a pipe or a file, one table after another."""
    console, over = Console(), source.link.ended
    if not console.is_terminal or console.is_dumb_terminal:
        console.width = max(console.width, 160)
        while not over.is_set():
            console.print(table_of(source, None), "")
            over.wait(_PIPED_INTERVAL)
        console.print(table_of(source, None))
        return
    with Live(console=console, auto_refresh=False) as live:
        while not over.is_set():
            live.update(table_of(source, console.height), refresh=True)
            over.wait(_INTERVAL)
        live.update(table_of(source, console.height))
