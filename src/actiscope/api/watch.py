"""This module has `watch`, which checks its arguments and starts a scope on a model."""

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from actiscope.api import visualization_hook
from actiscope.api.arguments import (
    as_predicate,
    check_every,
    check_sample_rate,
    chosen_route,
    parse_memory,
)
from actiscope.api.scope import Scope, make_way_for, take_over_view
from actiscope.capture.compiler_internals import load_compiler
from actiscope.capture.context import CaptureOptions
from actiscope.capture.job import own_rank
from actiscope.capture.modules import Models, ModuleIndex, Selectors
from actiscope.core.files import PathLike, resolved
from actiscope.core.findings import NONFINITE
from actiscope.core.source import Vocabulary
from actiscope.diagnose.thresholds import parse_thresholds
from actiscope.io.scope_writer import checked_writer
from actiscope.ui.notebook.cells import is_notebook


def watch(
    model: Models,
    include: Selectors = None,
    exclude: Selectors = None,
    *,
    gradients: bool = True,
    budget: float | None = None,
    every: int | None = None,
    memory: str | int = "512MB",
    renderer: str = "auto",
    show: Literal["auto", "notebook", "window", False] = "auto",
    sample_rate: int | None = None,
    compiled: bool = False,
    tokenizer: Any = None,
    labels: Any = None,
    guard: bool = False,
    break_on: Literal["nonfinite"] | Callable[..., object] | None = None,
    thresholds: Mapping[str, float] | None = None,
    writer: Any = None,
    record: PathLike | None = None,
    record_limit: str | int = "1GB",
) -> Scope:
    """Watch a model's activations, gradients and weights while your own loop trains it.

    Call it once, before training. In a notebook it displays the widget. In a script, `actiscope
    attach` can then show the run from another process. In a distributed job, call it on every rank
    that you want to see.

    It closes any earlier scope on the same model, and any scope from an earlier run of the same
    notebook cell.

    Args:
        model: A module, or a dict of modules such as `{"G": generator, "D": critic}`, which then
            share one scope and one widget. The scope does not keep the model alive.
        include: The modules to watch; by default, all. Give a glob on their names such as
            `"encoder.*"`, a module type, a module (with everything inside it), or a list of these.
            An item that matches no module raises an error.
        exclude: The modules to leave out, given in the same way. An item that matches no module
            only logs a warning, because it may be meant for a name given to `tap`.
        gradients: Whether to capture the gradients of outputs and parameters.
        budget: The share of training time that measuring may take, such as 0.05. Steps are skipped
            to fit it. By default no step is skipped. See docs/measuring.md#paying-less.
        every: Measure only every nth step, and copy all the tensors of that step. With no
            optimizer, it counts passes. `every=1` gives a picture of every step, and costs much
            more than the default.
        memory: A limit on the values that are kept, from `"1MB"` up. See docs/measuring.md#memory.
        renderer: How pictures are drawn: `"auto"`, `"interop"`, `"gpu"` or `"cpu"`. With `"auto"`,
            the environment variable `ACTISCOPE_RENDERER` decides if it is set. See docs/gpu.md.
        show: `"notebook"` displays the widget now, `"window"` opens a desktop window, and `False`
            does neither. `"auto"` displays the widget if this is a notebook. In a distributed job,
            only rank 0 opens a window.
        sample_rate: The sample rate of audio, from 3,000 to 768,000 hertz. Waveforms are then shown
            as spectrograms, and can be played.
        compiled: Whether to capture the layers inside `torch.compile` too. The code is then
            compiled again, runs more slowly, and may round differently. See
            docs/limits.md#torchcompile.
        tokenizer: An object with a method `decode([id])`, or a function from an id to text.
            Pictures are then labelled with the tokens of their own pass.
        labels: The names of the model's classes or, if there is no tokenizer, of its token ids.
        guard: Whether to check every output's gradient for NaN and Inf at every step, and to keep
            the batch in which the first one appears. See docs/mistakes.md#the-first-nan.
        break_on: When to pause training, before the weights are updated. `"nonfinite"` pauses at
            the first NaN or Inf, and implies `guard`. A function is given each output's `Stats`, or
            its name and its `Stats`, and pauses when it becomes true. If no widget or window is
            there to resume training, `Breakpoint` is raised.
        thresholds: The limits at which findings are reported, by kind, such as `{"dead_units":
            0.8}`. See docs/mistakes.md#the-layers.
        writer: A TensorBoard `SummaryWriter` or a wandb run, which is sent the statistics and the
            findings.
        record: The path of a file to record the run to, for `actiscope.open`. An existing file is
            kept, and the new one gets a number, as in `run.2.actiscope`. Rank 1 of a job writes
            `run.rank1.actiscope`.
        record_limit: The size that the recording stays under. Older pictures and statistics are
            thinned out to fit.
    """
    is_share = isinstance(budget, numbers.Real) and not isinstance(budget, bool)
    if budget is not None and not (is_share and 0 < budget <= 1):
        raise ValueError(
            f"budget must be a share of the time, above 0 and at most 1, not {budget!r}."
        )
    if every is not None:
        check_every(every)
    route, rate = chosen_route(renderer), check_sample_rate(sample_rate)
    if show not in ("auto", "notebook", "window", False):
        raise ValueError(f"show must be 'auto', 'notebook', 'window' or False, not {show!r}.")
    if show == "notebook" and not is_notebook():
        raise RuntimeError("show='notebook' needs a Jupyter kernel, and this is not one.")
    if writer is not None:
        checked_writer(writer, "add_scalar", "add_text", "flush", or_wandb=True)
    limit = parse_memory(record_limit, "record_limit")
    if not isinstance(record, str | os.PathLike | None):
        raise TypeError(f"record must be the path of a file, not {record!r}.")
    recording = None if record is None else (_path_for_rank(resolved(record)), limit)

    if compiled:
        load_compiler()
    options = CaptureOptions(
        bool(gradients),
        rate,
        bool(compiled),
        Vocabulary(tokenizer, labels),
        bool(guard) or break_on == NONFINITE,
        break_on == NONFINITE,
        None if break_on in (None, NONFINITE) else as_predicate(break_on),
        parse_thresholds(thresholds),
        None if every is None else int(every),
        None if budget is None else float(budget),
    )

    module_index = ModuleIndex(model, include, exclude)
    size = parse_memory(memory)
    scope = Scope(module_index, size, route, options, writer, recording, has_server=True)
    take_over_view(scope)
    if show == "window" and not own_rank():
        with contextlib.ExitStack() as on_failure:
            if scope.record_path is not None:
                on_failure.callback(scope.record_path.unlink, missing_ok=True)
            on_failure.callback(scope.close)
            scope.pop_out()
            on_failure.pop_all()
    # This comes late, so that a mistake in the arguments does not close the user's current scope.
    make_way_for(scope)
    visualization_hook.VIEWER.hand_over(node.module() for node in module_index)
    if show in ("auto", "notebook") and is_notebook():
        scope.widget.show_now()
    return scope


def _path_for_rank(path: Path) -> Path:
    """Add the rank to the file name, except on rank 0: all ranks usually get one path."""
    return path.with_stem(f"{path.stem}.rank{rank}") if (rank := own_rank()) else path
