"""A watched model: the live source, wired to the viewer and its hosts."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from actiscope.api import checks, records
from actiscope.api.choices import Dims, apply_checked, pane_fields
from actiscope.api.display import Display, open_displays
from actiscope.capture.budget import Budget
from actiscope.capture.catalogue import Catalogue, Selectors, as_list
from actiscope.core.findings import Finding
from actiscope.core.names import EVAL, OUTPUT, TRAIN
from actiscope.core.sample import Sample
from actiscope.core.stats import Stats
from actiscope.core.view import KEPT, LAYER, Pane
from actiscope.live.run import Collector, Run
from actiscope.live.sampler import Options
from actiscope.live.source import LiveSource
from actiscope.notebook.cells import kernel_shell
from actiscope.ring.driver import await_releases
from actiscope.ring.host import HostRing
from actiscope.ring.rings import Rings

if TYPE_CHECKING:
    from actiscope.notebook.host import NotebookHost

_RING_SHARE = 3 / 8
# A scope can be browsed after its model has gone, but a sweep must not pile them up.
_MOST_ORPHANS = 4
_RELEASE_TIMEOUT = 10.0


class Scope(Display):
    """What `watch` returns. Its statistics can still be read after `close`."""

    _CLOSED = "This scope is closed."

    def __init__(
        self,
        catalogue: Catalogue,
        budget: Budget,
        memory: int,
        route: str,
        options: Options,
    ) -> None:
        with contextlib.ExitStack() as parts:
            parts.callback(await_releases, _RELEASE_TIMEOUT)
            rings = Rings(HostRing(int(memory * _RING_SHARE)))
            parts.callback(rings.host.close)
            size = int(memory * (1 - _RING_SHARE))
            self._source = source = LiveSource(catalogue, budget, rings, size, options)
            parts.callback(source.close)
            self._start_viewer(source, rings, route, parts, source.monitor, source.sampler.sketcher)
            source.watcher.start()
            if (shell := kernel_shell()) is not None:
                shell.events.register("post_run_cell", self._cell_ended)
                parts.callback(shell.events.unregister, "post_run_cell", self._cell_ended)
            self._opened(parts)

    @property
    def taps(self) -> list[str]:
        """The names of the tensors seen so far, in the order that they were computed."""
        return self._source.taps_run()

    @property
    def findings(self) -> list[Finding]:
        """What is going wrong, or has: warnings first, and then the earliest."""
        self._source.settle()
        return self._source.monitor.book.findings()

    @property
    def route(self) -> str:
        """How pictures are made: "interop", "gpu" or "cpu". "cpu" until a self-test is through."""
        return self._viewer.renderer.route.name

    def select(
        self,
        name: str,
        kind: str = OUTPUT,
        *,
        phase: str | None = None,
        turn: int | None = None,
        view: str | None = None,
        dims: Dims = None,
        pattern: str | None = None,
        axes: Mapping[str, str | int] | None = None,
        order: str = "index",
        scale: str | None = None,
        labels: Any = None,
        minus: "str | Scope | None" = None,
        **sizes: int,
    ) -> None:
        """Put a tensor on screen. The first four arguments are those of `stats`.

        Args:
            view: Such as "boxes", "rgb" or "text"; by default, the one that suits the tensor.
                "layer" shows the tap's input, weight and output above their gradients.
            dims: A name for each axis, as in "batch head query key", in place of the guess.
            pattern: An einops pattern that lays the tensor out; `sizes` go with it.
            axes: By an axis's name, where it goes: "rows", "columns", "tiles", "slider" or an
                index on that; or how it is reduced: "mean", "max", "abs-max" or "std".
            order: Of the channels: "index", "energy" or "deadness".
            scale: "linear", "log" or "dB"; by default it stays as it is.
            labels: Names along the axis of that length.
            minus: What to subtract: "kept" for the latest pass as it is now; or the same tap of
                another model, given by its key in this scope's dict or by its own scope.
        """
        self._require_open()
        self._source.settle()
        pane, viewer = self._pane(name, kind, phase, turn), self._viewer
        found = self._source.samples(pane)
        shape = None if isinstance(found, str) else found[0].identity.shape
        is_layer, view = view == LAYER, None if view == LAYER else view
        fields = pane_fields(shape, view, dims, pattern, sizes, axes, order, scale, labels)
        fields |= {"tap": name, "kind": kind, "phase": phase, "turn": turn, "rewound": None}
        fields["minus"] = self._subtrahend(pane, minus)
        viewer.worker.call(lambda: viewer.panes.show_layer(False))
        viewer.worker.call(lambda: apply_checked(viewer, fields))
        viewer.worker.call(lambda: viewer.panes.show_layer(is_layer))

    def pin(self, name: str, kind: str = OUTPUT, **how: Any) -> None:
        """Leave what is on screen, and `select` this beside it. There can be four panes."""
        self._require_open()
        panes, call = self._viewer.panes, self._viewer.worker.call
        with contextlib.ExitStack() as on_failure:
            call(panes.pin)
            on_failure.callback(call, panes.unpin)
            self.select(name, kind, **how)
            on_failure.pop_all()

    def unpin(self) -> None:
        """Close the pane that `select` is for, unless it is the only one."""
        self._require_open()
        self._viewer.worker.call(self._viewer.panes.unpin)

    def probe(
        self, name: str, fn: Callable[[], object], every: int = 100, *, memory: str | int = "256MB"
    ) -> None:
        """Call `fn()` after every nth update, to see the model learn on an input that is fixed.

        Its passes make the phase `name`, which has a slider over updates. It runs on the training
        thread, with gradients off and from the same random state each time. Random state and the
        modules' own state are put back. Past `memory`, every other run is forgotten.
        """
        self._require_open()
        self.phase(name)
        if name in (TRAIN, EVAL):
            raise ValueError(f"A probe needs a phase of its own, and {name!r} is taken.")
        if not callable(fn) or isinstance(fn, torch.nn.Module):
            raise TypeError("fn is a function with no arguments, such as lambda: model(batch).")
        checks.check_every(every)
        self._source.add_fixed_input(name, fn, int(every), checks.parse_memory(memory))

    def stats(
        self, name: str, kind: str = OUTPUT, *, phase: str | None = None, turn: int | None = None
    ) -> Stats:
        """The statistics of a tap's latest sample.

        Args:
            name: One of `taps`.
            kind: "output", "input", "grad" (of the output), "input_grad", "attention", a
                parameter's name ("weight"), or that of its gradient ("weight.grad").
            phase: By default "train", if the tap has run in it.
            turn: Which training pass of a step, from 0 to 3; by default the latest.
        """
        return self._latest(name, kind, phase, turn).stats

    def tensor(
        self,
        name: str,
        kind: str = OUTPUT,
        *,
        phase: str | None = None,
        turn: int | None = None,
        pass_index: int | None = None,
    ) -> torch.Tensor:
        """A detached CPU copy of the tensor that `stats` describes, if all of it was kept.

        `pass_index` asks for an earlier pass that the time slider has a picture of.
        """
        self._require_open()
        sample = self._latest(name, kind, phase, turn, pass_index)
        stats, kept = sample.stats, sample.kept
        if kept is None or not sample.is_whole:
            held = None if pass_index else self._source.held(self._pane(name, kind, phase, turn))
            if held is not None:
                return held
            what = f"Only part of the {kind} of {name!r} was kept: its shape is {list(stats.shape)}"
            if self._source.lost_values_of(sample):
                what = f"The GPU was too far behind for the {kind} of {name!r} to be kept"
            raise LookupError(
                f"{what}. To get all of it, run a pass inside `with scope.capture({name!r}, "
                f"kind={kind!r}) as run:` and read run[{name!r}], or raise memory=."
            )
        tensor = torch.from_numpy(np.asarray(kept.values.array).reshape(stats.shape).copy())
        dtype = getattr(torch, stats.dtype)
        # NumPy has no bfloat16, so it was widened. A quantized tensor stays dequantized.
        return tensor.to(dtype) if dtype.is_floating_point or dtype.is_complex else tensor

    @contextlib.contextmanager
    def capture(
        self, include: Selectors = None, *, kind: str = OUTPUT, memory: str | int = "1GB"
    ) -> Iterator[Run]:
        """Keep these taps whole, on every pass in the block; `run[name]` is the list.

        Past `memory` it stops keeping them, and raises MemoryError when the block ends. What was
        kept until then stays in `run`.
        """
        self._require_open()
        source, selectors = self._source, as_list(include, "include")
        source.watcher.review()
        globs = [each for each in selectors if isinstance(each, str)]
        modules = source.catalogue.choose(each for each in selectors if not isinstance(each, str))
        if source.taps_run():  # marks and repeated calls are unknown until then
            checks.check_globs(source, globs)
        checks.check_kind(source, source.names(), kind)
        names, limit = {node.name for node in modules}, checks.parse_memory(memory)
        collector = Collector(names, globs, kind, limit, source.settle)
        with source.collecting(collector):
            yield collector.run
        checks.check_globs(source, globs)
        if collector.overflowed_at is not None:
            raise MemoryError(
                f"capture() reached its limit of {memory} in pass {collector.overflowed_at} and "
                "kept nothing after that. Narrow include=, or raise memory=."
            )

    def history(
        self, name: str, kind: str | None = None, *, phase: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Figures over time, as columns that `pandas.DataFrame` accepts.

        Args:
            name: A tap, or a name given to `log`.
            kind: "output", or a parameter's name ("weight").
            phase: By default "train", if the tap has run in it.
        """
        self._source.settle()
        return records.history(self._source, name, kind, phase)

    def log(self, **scalars: "torch.Tensor | float") -> None:
        """Put numbers such as the loss on the overview's time axis. A GPU is not waited for."""
        if self in open_displays:
            records.log(self._source, scalars)

    def mask(self, mask: "torch.Tensor | None") -> None:
        """Say which tokens are real, until the next update: batch × tokens, and 0 for padding."""
        self._source.sampler.outlets.masks.given = records.checked_mask(mask)

    def mute(self, kind: "str | Finding | None" = None, tap: str | None = None) -> None:
        """Hide a finding, or all of a kind, or all at a tap."""
        records.mute(self._source, kind, tap)

    def set_step(self, step: int) -> None:
        """Label passes with this step from now on, in place of the optimizer's count."""
        self._source.watcher.steps.given = operator.index(step)

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Keep this thread's passes in the block apart from "train" and "eval"."""
        if not isinstance(name, str) or not name:
            raise TypeError(f"A phase is named by a string, not by {name!r}.")
        return self._source.watcher.phase(name)

    def __repr__(self) -> str:
        state = f"route {self.route}" if self in open_displays else "closed"
        return f"<actiscope.Scope: {len(self.taps)} taps, {state}>"

    def _hosted(self, host: "NotebookHost") -> None:
        self._source.watcher.tick = host.pump

    def _settle(self) -> None:
        self._source.settle()

    def _subtrahend(self, pane: Pane, minus: "str | Scope | None") -> str | None:
        if minus is None or minus == KEPT:
            return minus
        rivals = self._source.rivals(pane)
        for title, (source, _) in rivals.items():
            if title == minus or (isinstance(minus, Scope) and source is minus._source):
                return title
        known = ", ".join(map(repr, [KEPT, *rivals]))
        raise ValueError(f"{minus!r} has not run a tap like {pane.tap!r}. minus can be: {known}.")

    def _cell_ended(self, _result: Any) -> None:
        self._source.rest()

    def _require_open(self) -> None:
        if self not in open_displays:
            raise RuntimeError("This scope is closed; only its taps and stats remain.")

    def _pane(self, name: str, kind: str, phase: str | None, turn: int | None) -> Pane:
        checks.check_address(self._source, name, kind, turn)
        return self._source.resolve(Pane(name, kind, phase, turn))

    def _latest(
        self,
        name: str,
        kind: str,
        phase: str | None,
        turn: int | None,
        pass_index: int | None = None,
    ) -> Sample:
        self._source.settle()
        pane = replace(self._pane(name, kind, phase, turn), rewound=pass_index)
        checks.check_phase(self._source, phase)
        if pass_index not in (None, *self._source.stops(pane).passes):
            raise LookupError(f"Pass {pass_index} is not kept in the {pane.phase} phase.")
        found = self._source.samples(pane)
        if isinstance(found, str):
            raise LookupError(f"There is no {kind} of {name!r}. {found}")
        return found[0]


def make_way_for(new: Scope) -> None:
    """Close the scopes that `new` replaces."""
    roots = [root() for root in new._source.catalogue.roots]
    orphans, reason = [], "This scope was replaced by a newer watch()."
    for old in [each for each in open_displays if isinstance(each, Scope) and each is not new]:
        old_roots = [root() for root in old._source.catalogue.roots]
        if old._close_if_rerun_by(new, reason):
            continue
        if any(mine is theirs for mine in roots for theirs in old_roots):
            old._close(reason)
        elif all(root is None for root in old_roots):
            orphans.append(old)
    for old in orphans[:-_MOST_ORPHANS]:
        old._close("This scope was closed to free memory: its model is gone.")
