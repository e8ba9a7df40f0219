"""This module has `attach`, which shows a run that is in another process on this machine."""

import contextlib
import numbers
import operator
from collections.abc import Sequence

from actiscope.api.recording import ReplicaBrowser
from actiscope.core.files import PathLike
from actiscope.core.snapshot import Snapshot
from actiscope.core.view import Pane
from actiscope.io import discovery
from actiscope.io.remote_source import RemoteSource
from actiscope.ui.notebook.cells import is_notebook


class Attachment(ReplicaBrowser):
    """An attachment is a connection to a run in another process, and is what `attach` returns.

    Closing it leaves the run alone, and muting a finding affects only this attachment. `tensor`
    fetches at most 32 MB.
    """

    _CLOSED = "This view is closed. The run itself is not affected."
    _source: RemoteSource

    def __init__(
        self, choices: Sequence[discovery.RunHandle], pid: int | None, rank: int | None
    ) -> None:
        with contextlib.ExitStack() as parts:
            self._source = source = RemoteSource(choices, pid)
            parts.callback(source.close)
            source.begin(rank)
            self._start_with_saved_view(parts, source)
            self._opened(parts)

    @property
    def taps(self) -> list[str]:
        """The names of the taps seen so far, in the order that they were computed."""
        self._settle()
        return super().taps

    @property
    def is_running(self) -> bool:
        """Whether the run is still going. Its statistics and last pictures outlast it."""
        self._settle()
        return not self._source.client.is_over

    @property
    def ranks(self) -> list[int]:
        """The ranks of the job that are watched."""
        self._settle()
        return self._source.ranks.watched or [self.rank]

    @property
    def rank(self) -> int:
        """The rank that is shown and read. Set it to switch to another."""
        return self._source.client.rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._require_open()
        viewer = self._viewer
        self._source.connect_to(
            rank, lambda chosen: viewer.worker.call(lambda: viewer.switch_to(chosen))
        )

    @property
    def first_nonfinite_ranks(self) -> list[int]:
        """The ranks on which NaN or Inf appeared first, among those that have reported so far."""
        return self._source.ranks.first_nonfinite()

    def export(self, path: PathLike) -> None:
        """Fetch the run's snapshots, and write a file as `Scope.export` does."""
        self._source.client.ask("snapshots")
        super().export(path)

    def __repr__(self) -> str:
        client = self._source.client
        state = ", closed" if not self._is_open else ", ended" if client.is_over else ""
        return f"<actiscope.Attachment to {client.run}{state}>"

    def _read(self, pane: Pane, *, whole: bool) -> Sequence[Snapshot] | str:
        return self._source.read(pane, whole=whole)

    def _settle(self) -> None:
        client, asked = self._source.client, None
        # A snapshot that arrives may need others, such as that of its token ids.
        for _ in range(3):
            if client.is_over:
                return
            self._viewer.worker.call(self._viewer.send_selection)
            if client.panes == asked:
                return
            asked = client.panes
            client.ask("catch up")

    def _cell_ended(self) -> None:
        """Update the widget without `_settle`, so that cells never wait for the run."""
        if self._host is not None:
            self._host.cell_ended()


def attach(
    pid: int | None = None, *, rank: int | None = None, timeout: float | None = None
) -> Attachment:
    """Connect to a script that is being watched on this machine, and show it.

    The script must have called `watch`, or have been started by `actiscope run`, as the same user.
    If it watches several models, the largest is shown. If there is no such run, this raises
    `LookupError`.

    You can also attach to a scope in another notebook. If a script is being watched too, pass the
    notebook's `pid`, which `actiscope attach --list` prints.

    Args:
        pid: The process id of the script, of one of its ranks, or of their launcher. You can leave
            it out if there is one run. Given several runs, a notebook shows the newest and offers
            the others in a dropdown; elsewhere, `LookupError` is raised.
        rank: Which rank of a distributed job to show; by default, the lowest on this machine.
        timeout: How many seconds to wait for the script to reach `watch`. The default is 60 with a
            `pid`, and 0 without.
    """
    if pid is not None and (isinstance(pid, bool) or operator.index(pid) < 1):
        raise ValueError(f"pid must be a process id, not {pid!r}.")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
        raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
    choices = discovery.await_runs(pid, timeout)
    if not is_notebook():
        choices = [discovery.only(choices)]
    attachment = Attachment(choices, pid, rank)
    attachment._present(
        "This view was replaced when its cell was run again.",
        "This view was closed to free memory. Run its cell again to attach.",
    )
    return attachment
