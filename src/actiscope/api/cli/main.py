"""This module defines the subcommands and options of the `actiscope` command."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from actiscope.api.cli import quickstart
from actiscope.core.files import HTML, check_output
from actiscope.core.text import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """An oscilloscope for PyTorch models."""


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def demo(
    context: typer.Context,
    snapshot: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Train the healthy run without a browser, and save this PNG file."
        ),
    ] = None,
) -> None:
    """Open the quick-start notebook: a healthy run, a run with a mistake, and the fix.

    Any other options, such as --port or --no-browser, go to JupyterLab.
    """
    try:
        if snapshot is None:
            quickstart.open_in_lab(context.args)
        elif context.args:
            raise typer.BadParameter(f"it takes no other options: {' '.join(context.args)}")
        else:
            quickstart.write_snapshot(snapshot)
            typer.echo(f"Wrote {snapshot}")
    except (ModuleNotFoundError, OSError) as error:
        typer.echo(f"actiscope demo: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def attach(
    pid: Annotated[
        int | None,
        typer.Argument(
            min=1,
            help="The script's process id. It is needed only if several scripts are being watched.",
        ),
    ] = None,
    rank: Annotated[
        int | None, typer.Option(min=0, help="The rank to show, in a distributed job.")
    ] = None,
    as_list: Annotated[
        bool, typer.Option("--list", help="List the runs that can be attached to.")
    ] = False,
    as_table: Annotated[
        bool, typer.Option("--table", help="Show a table, even if a window could be opened.")
    ] = False,
) -> None:
    """Show a script that is running: in a window or, if there is no display, as a table."""
    from actiscope.api.cli.attach import attach, listing

    try:
        if as_list:
            typer.echo(listing(pid))
        else:
            attach(pid, rank, as_table=as_table)
    except (LookupError, PermissionError, TimeoutError, ValueError) as error:
        lines = f"actiscope attach: {error}".splitlines()
        typer.echo("\n".join(map(printable, lines)), err=True)
        raise typer.Exit(1) from None


@app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def run(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT [ARGS]...",
            help="The script and its arguments, as you would give them to `python`.",
        ),
    ],
) -> None:
    """Run a script, and watch the model that it trains. `actiscope attach` then shows it."""
    from actiscope.api.cli.startup import run_watched

    run_watched(words)


@app.command()
def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Test each way of drawing pictures on this machine, and suggest fixes for those that fail."""
    from actiscope.api.cli.doctor import as_text, examine

    report = examine()
    typer.echo(json.dumps(report, indent=2) if as_json else as_text(report))
    raise typer.Exit(0 if report["routes"]["cpu"]["works"] else 1)


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(readable=False, help="A checkpoint, or its folder.")],
    other: Annotated[
        Path | None,
        typer.Argument(readable=False, help="A second checkpoint, to compare with the first."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Write the report as one self-contained HTML page."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to report on, if the checkpoint has several."),
    ] = None,
    stats: Annotated[
        bool, typer.Option(help="Read the tensors' values, and report their statistics.")
    ] = True,
    is_whole: Annotated[bool, typer.Option("--all", help="Print long lists in full.")] = False,
) -> None:
    """Explain a checkpoint, or compare two. It needs no model code, and runs nothing in them."""
    from actiscope.api import report

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if html is not None:  # before the checkpoint is read, which may take minutes
            check_output(html, HTML)
        first = report.inspect(file, model=model, stats=stats)
        second = other and (report.inspect(other, model=model) if model else other)
        shown = first.diff(second) if second else first
        if html is not None:
            shown.export(html)
        if as_json:
            text = json.dumps(shown.to_dict(), allow_nan=False)
        else:
            text = printable(f"Wrote {html}") if html else shown._text(is_whole=is_whole)
    except (KeyError, ModuleNotFoundError, OSError, ValueError) as error:
        cause = error.args[0] if isinstance(error, KeyError) else str(error)
        typer.echo(printable(f"actiscope inspect: {cause}"), err=True)
        raise typer.Exit(1) from None
    typer.echo(text)
