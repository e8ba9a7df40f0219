"""This module has `Scope`, which connects a watched model to its viewer, recorder and server."""

import contextlib
import functools
import logging
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from actiscope.api import arguments
from actiscope.api.browsing import RunBrowser
from actiscope.api.cli.startup import REPORT_VARIABLE
from actiscope.api.display import open_displays, pause_cleanup
from actiscope.api.training_report import TrainingReport
from actiscope.capture.context import CaptureOptions
from actiscope.capture.live_source import LiveSource
from actiscope.capture.modules import ModuleIndex, ModuleNode, Selectors, as_list
from actiscope.capture.tensors import as_scalar
from actiscope.capture.torch_internals import never_compiled
from actiscope.capture.whole_tensors import Run
from actiscope.core.files import PathLike, resolved
from actiscope.core.findings import WARNING
from actiscope.core.names import ACTIVATION_KINDS, EVAL, OUTPUT, TRAIN
from actiscope.core.snapshot import Snapshot
from actiscope.core.view import Pane, View
from actiscope.graph.live_graph import LiveGraphTracer
from actiscope.io.live_encoding import ending
from actiscope.io.recorder import Recorder, save
from actiscope.io.scope_writer import ScopeWriter, Writer
from actiscope.io.server import Server
from actiscope.run.cuda_driver import await_releases
from actiscope.run.ring import HostRing
from actiscope.run.rings import Rings
from actiscope.ui.notebook.cells import current_execution, is_notebook, kernel_shell
from actiscope.ui.viewer import Viewer

# The host ring gets _AMPLE_RING bytes, clamped between these two shares of `memory`.
_RING_SHARES, _AMPLE_RING = (3 / 8, 3 / 16), 96 * 10**6
# A scope that is held or shown outlives its model. This limits how many a sweep leaves open.
_MOST_ORPHANS = 4
_MOST_SCALARS = 64
_REPLACED = "This scope was replaced by a newer watch()."
_RELEASE_TIMEOUT, _LAST_SAMPLES_TIMEOUT = 10.0, 1.0  # seconds; a GPU may have hung

_log = logging.getLogger("actiscope")


class Scope(RunBrowser):
    """A scope watches a model while it trains, and is what `watch` returns.

    A scope stays open while you hold it or its model, or while a widget or a window shows it. After
    that it closes by itself and frees its memory. It is also a context manager, which closes it at
    the end of the block. See docs/measuring.md#how-long-a-scope-lasts.
    """

    _CLOSED = "This scope is closed."
    _source: LiveSource
    _record_path: Path | None = None

    def __init__(
        self,
        module_index: ModuleIndex,
        memory: int,
        route: str,
        options: CaptureOptions,
        writer: Writer | None = None,
        record: tuple[Path, int] | None = None,
        has_server: bool = False,
    ) -> None:
        with pause_cleanup(), contextlib.ExitStack() as parts:
            parts.callback(await_releases, _RELEASE_TIMEOUT)
            most, least = (int(memory * each) for each in _RING_SHARES)
            rings = Rings(HostRing(min(max(least, _AMPLE_RING), most)))
            parts.callback(rings.host.close)
            self._source = source = LiveSource(
                module_index, rings, memory, options, LiveGraphTracer, _tick()
            )
            parts.callback(source.close)
            parts.callback(_note_ending, source)
            viewer = Viewer(source, rings, route, source.live_graph)
            self._start_viewer(viewer, parts)
            self._outputs: list[ScopeWriter | Recorder] = []
            parts.callback(_close_outputs, source, self._outputs)
            view = functools.partial(getattr, self._viewer, "view")
            if record is not None:
                self._outputs.append(recorder := Recorder(source, view, *record))
                self._record_path = recorder.path
            if writer is not None:
                settle = functools.partial(source.settle, _RELEASE_TIMEOUT)
                self._outputs.append(ScopeWriter(source.data, writer, settle, source.capture.warn))
            if has_server:
                self._open_server(view, parts)
            source.capture.start()
            for root in module_index.outermost():
                self._live_as_long_as(root, parts)
            self._opened(parts)

    @property
    def route(self) -> str:
        """How pictures are drawn now: `"interop"`, `"gpu"` or `"cpu"`.

        It is `"cpu"` until a GPU route has passed its self-test. See docs/gpu.md.
        """
        return self._viewer.renderer.route.name

    @property
    def record_path(self) -> Path | None:
        """The file that `record=` writes to, or None. It has a number if the name was taken."""
        return self._record_path

    def probe(
        self, name: str, fn: Callable[[], object], every: int = 100, *, memory: str | int = "256MB"
    ) -> None:
        """Run the model on a fixed input at regular steps, to see how its response changes.

        `fn` runs on the training thread, uncompiled, with gradients off, and from the same random
        state each time. Afterwards the model is put back as it was, so `fn` may call
        `model.eval()`. If `fn` raises, the probe stops, `problems` says why, and training goes on.
        See docs/limits.md#probes.

        Args:
            name: The phase under which the probe's passes are shown.
            fn: A function with no arguments, such as `lambda: model(batch)`.
            every: The number of optimizer updates between two runs.
            memory: A limit on the probe's tensors, of which one run may take an eighth. Past the
                limit, or past 256 runs, every other run is dropped.
        """
        self._require_open()
        self.phase(name)
        if name in (TRAIN, EVAL):
            raise ValueError(
                f"A probe needs a phase of its own, and {name!r} is taken. Choose another name."
            )
        if not callable(fn) or isinstance(fn, torch.nn.Module):
            raise TypeError(
                "fn must be a function with no arguments, such as lambda: model(batch)."
            )
        arguments.check_every(every)
        self._source.add_probe(name, fn, int(every), arguments.parse_memory(memory))

    @contextlib.contextmanager
    def capture(
        self, include: Selectors = None, *, kind: str = OUTPUT, memory: str | int = "1GB"
    ) -> Iterator[Run]:
        """Keep whole tensors from every pass inside a `with` block.

        In `with scope.capture("encoder.*") as run:`, `run[name]` is a list with one CPU tensor for
        each pass. The widget's timeline also has the passes of the latest block, until the next
        block or `close`.

        Args:
            include: The taps to keep, given as for `watch`; by default, all.
            kind: Which tensor of each tap to keep, as for `stats`.
            memory: A limit on the tensors. Past it nothing more is kept, and `MemoryError` is
                raised when the block ends. What was kept until then stays in `run`.
        """
        self._require_open()
        source, selectors = self._source, as_list(include, "include")
        source.watcher.review()
        globs = [source.plain(each) for each in selectors if isinstance(each, str)]
        modules = source.module_index.choose(
            each for each in selectors if not isinstance(each, str)
        )
        if source.data.taps.ran:  # marks and repeated calls are unknown until then
            arguments.check_globs(source, globs)
        arguments.check_kind(source, source.data.taps.names, kind)
        names, limit = {node.name for node in modules}, arguments.parse_memory(memory)
        with source.collecting(names, globs, kind, limit) as collector:
            yield collector.run
        arguments.check_globs(source, globs)
        if collector.overflowed_at is not None:
            raise MemoryError(
                f"capture() reached its limit of {memory} in pass {collector.overflowed_at} and "
                "kept nothing after that. Narrow include=, or raise memory=."
            )

    def log(self, **scalars: "torch.Tensor | float") -> None:
        """Add numbers of your own to the history, as in `scope.log(accuracy=0.9)`.

        There can be 64 names. A tensor on a GPU is not waited for. The loss and the learning rate
        are recorded without this call; passing `loss=` or `lr=` replaces them.
        """
        if self._is_open:
            _log_scalars(self._source, scalars)

    def mask(self, mask: "torch.Tensor | None") -> None:
        """Say which tokens are padding, until the next optimizer update.

        The mask has the shape batch × tokens, and is 0 for padding. A model that is called with an
        `attention_mask` does not need this.
        """
        if mask is not None and not (isinstance(mask, torch.Tensor) and mask.dim() == 2):
            what = f"a {type(mask).__name__}"
            if isinstance(mask, torch.Tensor):
                what = f"of shape {list(mask.shape)}"
            raise ValueError(
                f"A mask must be a tensor of batch × tokens, with 0 for padding. This is {what}."
            )
        self._source.capture.context.masks.given = mask

    def set_step(self, step: int) -> None:
        """Give the next pass this step number, and count on from it with each update."""
        self._source.capture.training.set_step(operator.index(step))

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Name the phase of the passes that this thread makes inside a `with` block.

        For example, `with scope.phase("test"):` keeps a test set's statistics and pictures apart
        from those of `"train"` and `"eval"`.
        """
        if not isinstance(name, str) or not name:
            raise TypeError(f"A phase's name must be a non-empty string, not {name!r}.")
        return self._source.watcher.phase(name)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write what the scope has in memory as a recording, for `actiscope.open`.

        An existing recording is replaced only with `overwrite=True`.
        """
        self._require_open()
        self._source.settle_with_weights()
        path = resolved(path)
        if any(path == getattr(each, "record_path", None) for each in open_displays()):
            raise FileExistsError(f"{path} is being recorded to. Save to another file.")
        save(self._source, self._viewer.view, path, overwrite=overwrite)

    def __repr__(self) -> str:
        state = f"route {self.route}" if self._is_open else "closed"
        return f"<actiscope.Scope: {len(self.taps)} taps, {state}. Measured: {self.coverage}>"

    def _open_server(self, view: Callable[[], View], parts: contextlib.ExitStack) -> None:
        try:
            parts.callback(Server(self._source, view, is_notebook()).close)
            self._is_served = True
        except OSError as error:
            _log.warning(
                "actiscope: training goes on, but attach() cannot reach this run: %s", error
            )
        parts.callback(self._source.settle_with_weights, _LAST_SAMPLES_TIMEOUT)

    def _live_as_long_as(self, root: ModuleNode, parts: contextlib.ExitStack) -> None:
        """Keep this scope alive as long as `root`, since the result of `watch` is often not kept.

        A root that is never called may be a ModuleDict made only for `watch`, so its submodules
        keep the scope alive too. Those of a called root do not: they may be a shared backbone.
        """
        source, module = self._source, root.module()
        holds = [
            _keep_alive(self, by=each) for each in source.module_index.parts_with_weights(root)
        ]

        def release_parts() -> None:
            for each in holds:
                each.detach()

        def root_freed() -> None:
            if root in source.watcher.entries:
                release_parts()

        parts.callback(release_parts)
        if module is not None:
            parts.callback(_keep_alive(self, by=module).detach)
            parts.callback(weakref.finalize(module, root_freed).detach)

    def _files_in_use(self) -> list[Path]:
        return [self._record_path] if self._record_path else []

    def _settle(self) -> None:
        self._source.settle()

    def _cell_began(self) -> None:
        self._source.capture.breakpoints.cell_began()

    def _cell_ended(self) -> None:
        self._source.rest()
        if current_execution() == self._execution:
            for old in _other_scopes(self):  # the cell has fewer calls of watch() than it had
                old._close_if_rerun_by(self, _REPLACED)
        self._viewer.panes.reached = None
        if self._outputs:
            self._source.settle_with_weights()
        for output in self._outputs:
            output.flush()
        super()._cell_ended()

    def _read(self, pane: Pane, *, whole: bool) -> Sequence[Snapshot] | str:
        self._refresh_weights([pane])
        return super()._read(pane, whole=whole)

    def _before_drawing(self) -> None:
        self._settle()
        self._refresh_weights([self._source.data.resolve(each) for each in self._viewer.view.panes])

    def _refresh_weights(self, panes: Sequence[Pane]) -> None:
        for pane in (each for each in panes if each.kind not in ACTIVATION_KINDS):
            self._source.weights.refresh(pane, is_asked=True)
            self._source.capture.analysis.wait()

    def _all_of(self, pane: Pane, snapshot: Snapshot) -> torch.Tensor:
        if pane.rewound is None and (held := self._source.held(pane)) is not None:
            return held
        if (weight := self._source.weights.whole(pane)) is not None:
            return weight
        name, kind = pane.tap, pane.kind
        what = f"Only part of the {kind} of {name!r} was kept: its shape is {list(snapshot.shape)}"
        raise LookupError(
            f"{what}. To get all of it, run a pass inside `with scope.capture({name!r}, "
            f"kind={kind!r}) as run:` and read run[{name!r}], or raise memory=."
        )

    def _require_open(self) -> None:
        if not self._is_open:
            raise RuntimeError(
                "This scope is closed; only its taps and stats remain. Call watch() again for a "
                "new one."
            )


@never_compiled
def _log_scalars(source: LiveSource, given: Mapping[str, object]) -> None:
    if len(source.logged_names | given.keys()) > _MOST_SCALARS:
        raise ValueError(f"log() takes at most {_MOST_SCALARS} names in one run.")
    scalars = {name: as_scalar(name, value, "log()") for name, value in given.items()}
    source.logged_names.update(given)
    source.capture.boundary.run(source.capture.log, scalars)


def _tick() -> Callable[[], None] | None:
    """Return what the hooks are to call so that a busy kernel reads its widgets' messages."""
    if kernel_shell() is None:
        return None
    from actiscope.ui.notebook.inbox import pump_inboxes

    return pump_inboxes


def _keep_alive(value: object, by: object) -> "weakref.finalize[Any, Any]":
    """Hold `value` until `by` is freed, or the result is detached."""
    hold = weakref.finalize(by, lambda _value: None, value)
    hold.atexit = False
    return hold


def _note_ending(source: LiveSource) -> None:
    """Record why a scope is closing, and under `actiscope run`, print its report if it warns."""
    source.data.ending = ending()
    if os.environ.get(REPORT_VARIABLE):
        source.settle(_RELEASE_TIMEOUT)
        if any(each.level == WARNING for each in source.data.finding_log.findings()):
            with contextlib.suppress(OSError, ValueError):  # the script may have closed the stream
                print(f"\n{TrainingReport(source)}", file=sys.stderr)


def _close_outputs(source: LiveSource, outputs: list[ScopeWriter | Recorder]) -> None:
    if outputs:
        source.settle_with_weights(_RELEASE_TIMEOUT)
    while outputs:
        outputs.pop().close()


def _other_scopes(own: Scope) -> list[Scope]:
    return [each for each in open_displays() if isinstance(each, Scope) and each is not own]


def _replaced_by(new: Scope) -> list[Scope]:
    """Return the scopes on any of the same models, after the first from an earlier run of the cell.

    A later `watch` in the cell takes the place of the next such scope.
    """
    roots, others = [root() for root in new._source.module_index.roots], _other_scopes(new)
    rerun = [each for each in others if each._is_rerun_by(new)][:1]
    return rerun + [
        old
        for old in others
        if old not in rerun
        and any(mine is theirs() for mine in roots for theirs in old._source.module_index.roots)
    ]


def take_over_view(new: Scope) -> None:
    """Give `new` the pop-out window of a scope that it replaces and, after a rerun, its panes."""
    if not (replaced := _replaced_by(new)):
        return
    old, names = replaced[0], set(new._source.data.taps.names)
    if old._is_rerun_by(new):
        view, origin_of = old._viewer.view, old._source.data.taps.origin_of
        missing = {each.tap for each in view.panes if each.tap and origin_of(each.tap) not in names}
        new._viewer.worker.call(lambda: new._viewer.panes.inherit(view, missing))
    new._pop_out.take_over(old._pop_out)


def make_way_for(new: Scope) -> None:
    """Close the scopes that `new` replaces, and the oldest of those whose models have gone."""
    for old in _replaced_by(new):
        if not old._close_if_rerun_by(new, _REPLACED):
            old._close(_REPLACED)
    orphans = [
        old
        for old in _other_scopes(new)
        if all(root() is None for root in old._source.module_index.roots)
    ]
    for old in orphans[:-_MOST_ORPHANS]:
        old._close("This scope was closed to free memory: its model is gone.")
