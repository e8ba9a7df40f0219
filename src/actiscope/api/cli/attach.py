"""This module runs `actiscope attach`, which shows a run in a window or as a terminal table."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from actiscope.core.findings import WARNING, Finding, finding_text
from actiscope.core.form import evenly
from actiscope.core.text import printable, share_text
from actiscope.io import discovery
from actiscope.io.remote_source import RemoteSource
from actiscope.run.history import History
from actiscope.run.series import Rows
from actiscope.ui.layer_list import latest_statistics
from actiscope.ui.window.host import why_no_display

_STATISTICS = {
    "mean": "mean",
    "std": "std",
    "abs_max": "abs-max",
    "grad_rms": "grad RMS",
    "zeros": "zeros",
}
_MOST_FINDINGS, _MOST_ROWS, _LEAST_ROWS = 5, 200, 4

_INTERVAL, _PIPED_INTERVAL = 0.5, 5.0


def table_of(source: RemoteSource, height: int | None) -> Group:
    """Build the table of a run's latest statistics and findings, with the first finding's advice.

    Layers are left out evenly, so that it fits in `height` lines.
    """
    client, history = source.client, source.data.history
    findings = source.data.finding_log.findings()
    phase = history.main_phase
    rank = f", showing rank {client.rank}" if client.run.info.job else ""
    above = [Text(f"{client.run}{rank}", "bold")]
    status = source.status()
    notices = (source.data.breaks.why, status.problem, status.hidden)
    above += [Text(printable(each), "yellow") for each in notices if each]
    if logged := [(name, each.rows()) for name, each in list(history.scalars.items()) if each.data]:
        above.append(_logged(history, logged))
    below = [_finding(each) for each in findings[:_MOST_FINDINGS]] or [Text("No findings.", "dim")]
    if findings:
        below.insert(1, Text(printable(findings[0].advice), "bold"))
    if len(findings) > _MOST_FINDINGS:
        below.append(Text(f"There are {len(findings):,} findings in all."))

    names = [name for name, each in list(history.taps.get(phase, {}).items()) if each.data]
    if names:
        below.insert(0, Text("grad RMS may be from an earlier step.", "dim"))
    room = _MOST_ROWS if height is None else height - 2 * len(above) - 2 * len(below) - 3
    flagged = {each.tap for each in findings[:_MOST_FINDINGS]}
    chosen = {*evenly(names, max(room - len(flagged), _LEAST_ROWS)), *flagged}
    shown = [name for name in names if name in chosen]
    if len(shown) < len(names):
        below.insert(0, Text(f"{len(shown):,} of {len(names):,} layers are shown.", "dim"))
    middle = _layers(history, phase, shown) if shown else Text("No forward pass yet.")
    return Group(*above, middle, *below)


def _logged(history: History, logged: Sequence[tuple[str, Rows]]) -> Text:
    """Format each scalar's last value, with its step or pass if other scalars are newer."""
    last = max((rows[-1] for _, rows in logged), key=lambda row: row["pass_index"])
    newest, words = last[history.time_column], []
    for name, rows in logged:
        time = rows[history.time_column][-1]
        when = "" if time == newest else f" ({history.unit} {time:,})"
        words.append(f"{name} {rows['value'][-1]:.4g}{when}")
    return _line("   ".join(words))


def _layers(history: History, phase: str, names: Sequence[str]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(f"layer ({phase})", overflow="fold")
    for title in (history.unit, *_STATISTICS.values(), "NaN or Inf"):
        table.add_column(title, justify="right", no_wrap=True)
    for name in names:
        series = history.taps[phase][name]
        last, stats = series.rows()[-1], latest_statistics(series.rows())
        nonfinite = int(last["nan"] + last["inf"])
        table.add_row(
            _line(name),
            f"{last[history.time_column]:,}",
            *(_number(each, stats[each], nonfinite) for each in _STATISTICS),
            Text(f"{nonfinite:,}", "bold red" if nonfinite else "dim"),
        )
    return table


def _number(statistic: str, value: float, nonfinite: int) -> str:
    if math.isnan(value) or (nonfinite and math.isinf(value)):
        return "-"
    return share_text(value) if statistic == "zeros" else f"{value:.3g}"


def _finding(finding: Finding) -> Text:
    indent = "    " if finding.cause else ""
    text = f"{indent}{finding.level}: {finding_text(finding)}. {finding.message}"
    colour = "red" if finding.level == WARNING else "blue"
    return Text(printable(text), colour if finding.ongoing else "")


def _line(text: str) -> Text:
    return Text(printable(text))


def listing(pid: int | None) -> str:
    """Return the text of `actiscope attach --list`."""
    found, problems = discovery.find(pid, every=True)
    began = (time.strftime("%b %d %H:%M", time.localtime(each.info.began)) for each in found)
    lines = [f"{each}, since {when}" for each, when in zip(found, began, strict=True)]
    return "\n".join([*lines, *problems]) or discovery.NO_RUNS


def attach(pid: int | None, rank: int | None, *, as_table: bool) -> None:
    run = discovery.only(discovery.await_runs(pid, None))
    with contextlib.suppress(KeyboardInterrupt):
        if as_table or why_no_display() or not _show_window(run, rank):
            with contextlib.closing(RemoteSource([run], pid)) as source:
                source.begin(rank)
                _show_table(source)


def _show_window(run: discovery.RunHandle, rank: int | None) -> bool:
    """Show the run in a window until it is closed. Return whether the window opened."""
    from actiscope.api.attachment import Attachment

    with Attachment([run], run.info.pid, rank) as attachment:
        closed = threading.Event()
        if refusal := attachment._pop_out.open(on_closed=closed.set).result():
            Console(stderr=True).print(f"No desktop window can be opened: {refusal}.", markup=False)
            return False
        closed.wait()
    return True


def _show_table(source: RemoteSource) -> None:
    """Show the table until the run ends: redrawn in a terminal, and else printed repeatedly."""
    console, over = Console(), source.client.ended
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
