"""This module finds the runs on this machine, and creates the sockets by which they are found.

Each run has a Unix socket, in a folder that only this user can open. On Windows a named pipe takes
the socket's place.
"""

import contextlib
import os
import secrets
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from actiscope.core import processes
from actiscope.core.text import printable
from actiscope.io import protocol
from actiscope.io.parts import DamageError, content_of
from actiscope.io.protocol import Channel, RunInfo, Socket

if sys.platform == "win32":
    from actiscope.io import named_pipes as transport
else:
    from actiscope.io import unix_sockets as transport

_GREETING_TIMEOUT, _TIMEOUT = 3.0, 30.0  # seconds
_SUFFIX = ".socket"
_START_TIMEOUT = 60.0  # seconds that a script may take to get to watch()
NO_RUNS = "No run is watched on this machine."
_HINT = "The script must call actiscope.watch(model), or be started by `actiscope run`."


class RunHandle(NamedTuple):
    """A run handle identifies a run that can be attached to. A whole job has one handle."""

    path: Path
    info: RunInfo
    pids: frozenset[int]  # those that select it: of its ranks here, and of their parents

    def __str__(self) -> str:
        info = self.info
        ranks = f", {info.ranks:,} ranks" if info.job else ""
        rank = f", rank {info.rank}" if info.ranks > 1 and not info.job else ""
        return printable(f"{info.pid}: {info.title} in {info.command}{ranks}{rank}")


def folder() -> Path:
    """Return the private folder that holds the sockets, creating it if need be."""
    path = Path(os.environ.get("ACTISCOPE_RUNS") or transport.usual_folder()).absolute()
    with contextlib.suppress(FileExistsError):
        path.mkdir(0o700)
    if not transport.is_private(path):
        raise PermissionError(
            f"{path} is not a folder that only you can open. Set ACTISCOPE_RUNS to one that is, or "
            "to a new one."
        )
    return path


def listen() -> transport.Listener:
    """Create a listening socket in the folder."""
    clear_leftovers()
    return transport.Listener(folder() / f"{os.getpid()}-{secrets.token_hex(4)}{_SUFFIX}")


def sockets() -> list[Path]:
    return sorted(path for path in folder().glob(f"*{_SUFFIX}") if transport.is_address(path))


def clear_leftovers() -> None:
    """Remove the sockets that dead runs have left behind."""
    for path in sockets():
        with contextlib.suppress(OSError):
            _reach(path, 0).close()


def connect(path: Path) -> tuple[Channel, RunInfo]:
    with contextlib.ExitStack() as on_failure:
        connection = _reach(path, _GREETING_TIMEOUT)
        on_failure.callback(connection.close)
        channel = Channel(connection, _GREETING_TIMEOUT)
        channel.greet()
        match channel.receive(protocol.LARGEST_REQUEST):
            case [(protocol.RUN_INFO, text, _)]:
                info = content_of(text, RunInfo)
            case _:
                raise DamageError("it did not identify itself")
        connection.settimeout(_TIMEOUT)
        on_failure.pop_all()
    return channel, info


def find(pid: int | None = None, *, every: bool = False) -> tuple[list[RunHandle], list[str]]:
    """Return the runs that match `pid`, or all, and a message for each that cannot be attached to.

    A job counts as one run. The newest process comes first and, of its models, the largest, since
    the smaller ones may only be auxiliary. A notebook's runs are shown there already, so with no
    pid they count only if they are in another process and no script is watched, or with `every`.
    """
    asked = _ask_all(sockets())
    infos = [(path, info) for path, info in asked.items() if isinstance(info, RunInfo)]
    jobs: dict[object, RunHandle] = {}
    for path, info in sorted(infos, key=lambda each: (each[1].pid != pid, each[1].rank)):
        first = jobs.setdefault(info.job or path, RunHandle(path, info, frozenset()))
        jobs[info.job or path] = first._replace(pids=first.pids | {info.pid, info.parent})
    began = {info.pid: info.began for _, info in sorted(infos, key=lambda each: each[1].began)}
    runs = sorted(jobs.values(), key=lambda e: (-began[e.info.pid], -e.info.size, -e.info.began))
    problems = [
        f"Process {path.name.partition('-')[0]} cannot be attached to: {why}."
        for path, why in asked.items()
        if isinstance(why, str) and (pid is None or path.name.startswith(f"{pid}-"))
    ]
    if pid is not None:
        own = [run for run in runs if run.info.pid == pid]
        runs = own or [run for run in runs if pid in run.pids]
    elif not every:
        scripts = [run for run in runs if not run.info.is_notebook]
        runs = scripts or [run for run in runs if run.info.pid != os.getpid()]
    return runs, problems


def ranks_of(job: str, known: Iterable[Path]) -> dict[int, Path]:
    """Return the sockets of a job's ranks on this machine, except those that are `known`."""
    asked = _ask_all(sorted({*sockets()} - {*known}))
    infos = [(path, info) for path, info in asked.items() if isinstance(info, RunInfo)]
    infos.sort(key=lambda each: each[1].began)  # a scope that replaces another comes last
    return {info.rank: path for path, info in infos if info.job == job}


def await_runs(pid: int | None, seconds: float | None) -> list[RunHandle]:
    """Wait until at least one run matches `pid` and return the matches, or raise LookupError."""
    usual = 0 if pid is None else _START_TIMEOUT
    deadline = time.monotonic() + (usual if seconds is None else seconds)
    while not (found := find(pid))[0]:
        if pid is not None and not processes.is_own(pid):
            raise LookupError(
                f"Process {pid} has ended, or belongs to another user. "
                "`actiscope attach --list` shows the runs that you can attach to."
            )
        if found[1] or time.monotonic() >= deadline:
            what = NO_RUNS if pid is None else f"Process {pid} is not watching a model."
            raise LookupError(" ".join(found[1] or [what, _HINT]))
        time.sleep(0.2)
    return found[0]


def only(runs: list[RunHandle]) -> RunHandle:
    """Return the first run, or raise LookupError if the runs are in several processes."""
    if len({each.info.pid for each in runs}) > 1:
        raise LookupError("\n  ".join(["There are several runs. Give a pid:", *map(str, runs)]))
    return runs[0]


def _reach(path: Path, timeout: float) -> Socket:
    """Connect to a socket. If nothing listens on it, remove its file and raise."""
    try:
        return transport.connect(path, timeout)
    except ConnectionRefusedError:  # its run was killed
        path.unlink(missing_ok=True)
        raise


def _ask_all(paths: list[Path]) -> dict[Path, RunInfo | str | None]:
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(paths, pool.map(_info_at, paths), strict=True))


def _info_at(path: Path) -> RunInfo | str | None:
    """Return a run's description, or why it cannot be had, or None if the run has gone."""
    try:
        channel, info = connect(path)
    except (ConnectionRefusedError, FileNotFoundError):
        return None
    except (TimeoutError, BlockingIOError):
        return "it does not answer, and may be stopped"
    except (OSError, DamageError) as error:
        return str(error)
    channel.close()
    return info
