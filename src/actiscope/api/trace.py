"""This module has `trace`, which records one real pass as a graph that can be stepped through."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from actiscope.api.arguments import parse_memory
from actiscope.api.display import Display
from actiscope.capture.tensors import dtype_name, measure
from actiscope.core.names import GRAD, OUTPUT, STILL, nearest
from actiscope.core.stats import Stats, TensorInfo, stats_of
from actiscope.graph import influence, tracing
from actiscope.graph.flow import Held, Op, Value
from actiscope.graph.influence import STRUCTURE, Influence
from actiscope.graph.memory import Memory, map_memory
from actiscope.graph.navigator import TraceNavigator
from actiscope.graph.nodes import Edge, Node, edges_of, nodes_of
from actiscope.graph.terms import Terms, terms_of
from actiscope.graph.trace_source import TraceSource, rings_for_tensors
from actiscope.ui.notebook.cells import kernel_shell

if TYPE_CHECKING:
    from actiscope.ui.notebook.widgets import WidgetBox


class Trace:
    """A trace holds every operation of one pass with its values and gradients.

    `trace` returns one, and it displays as a widget in a notebook.

    Its methods take a node, or a node's name such as `"encoder.0:conv2d"`. A repeated operation is
    named `name#2`, and an operation's second result is `name[1]`. A module's name stands for the
    last tensor that the module made. As in `watch`, names have no prefix from a wrapper such as
    DistributedDataParallel.
    """

    def __init__(self, outcome: tracing.TraceResult) -> None:
        self._result, self._flow = outcome, outcome.flow
        self._values = {each.name: each for each in self._flow.values()}
        self._display: _TraceDisplay | None = None

    @property
    def output(self) -> Any:
        """What the call returned, or the loss if the call itself ran `backward`."""
        return self._result.output

    @property
    def error(self) -> Exception | None:
        """The exception that the call or its backward pass raised, or None."""
        return self._result.error

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The tensors that existed before the call, and then the operations in running order.

        Each node has `name`, `kind`, `op`, `in_place`, `module`, `inputs`, `outputs`, `shape`,
        `dtype` and `source`, which is the line of your code. `kind` is `"operation"`, `"input"`,
        `"parameter"`, `"buffer"` or `"constant"`. After an error, the last node is the call that
        failed, and also has `clashes`, `wrong_rank` and `advice`.
        """
        return nodes_of(self._flow)

    @functools.cached_property
    def edges(self) -> list[Edge]:
        """The graph's edges, of which there is one for each operand of each operation.

        Each edge has `source`, `target`, `tensor`, `shape`, and `dims`, which are guessed names for
        the axes.
        """
        return edges_of(self._flow)

    @property
    def memory(self) -> Memory:
        """The memory that the pass used, in bytes.

        It has the totals `parameters`, `gradients`, `optimizer` (its state as it is now) and
        `saved` (for backward), and the same for each module in `modules`. `timeline` has the bytes
        alive after each operation, and `peak` and `peak_at` give its maximum.
        """
        return map_memory(self._result.owners, self._result.memory_counter)

    def tensor(self, node: Node | str, kind: str = OUTPUT) -> Tensor:
        """Return a CPU copy of a node's result as it was made, or with `"grad"`, its gradient."""
        return self._kept(node, kind).clone()

    def stats(self, node: Node | str, kind: str = OUTPUT) -> Stats:
        """Return a node's `Stats`, which are kept even past `trace_memory`."""
        value, held = self._held(node, kind)
        info = TensorInfo(value.shape, dtype_name(value.dtype), str(value.device), 0, 0, STILL)
        if isinstance(held, Tensor):
            return stats_of(info, measure(held))
        return stats_of(info._replace(note="its values were not kept"), held)

    def influence(
        self, node: Node | str, index: int | Sequence[int], *, by: str = STRUCTURE
    ) -> Influence:
        """Find what one element of a node depends on, and what it affects.

        The result maps the name of each related tensor to an array of that tensor's shape. Its
        `upstream` and `downstream` are the two halves of that mapping, `by` is as given, and
        `notes` lists any caveats.

        Args:
            by: `"structure"` gives booleans, which mark everything that could matter with this
                pass's masks, indices and branches. `"gradient"` gives the derivatives at this
                input.
        """
        value = self._value(node)
        return influence.follow(self._flow, value, influence.checked_index(value, index), by)

    def terms(self, node: Node | str, index: int | Sequence[int]) -> Terms:
        """Return the sum that makes one element of a matmul, linear, convolution or pooling.

        The result has `window`, `weights`, `products`, `bias` and `value`, and the gradients
        `window_grad`, `weights_grad` and `grad`.
        """
        value = self._value(node)
        return terms_of(value, influence.checked_index(value, index))

    def select(
        self, node: Node | str, index: int | Sequence[int] | None = None, *, by: str = STRUCTURE
    ) -> None:
        """Show a node in the widget. Given an index, also follow that element."""
        name, display = getattr(node, "name", node), self._explorer()
        item: Op | Value = next(
            (op for op in self._flow.ops if op.name == name), None
        ) or self._value(node)
        navigator, call = display.navigator, display._viewer.worker.call
        if index is None:
            call(navigator.release)
        else:
            value = self._value(node)
            element = influence.checked_index(value, index)
            call(lambda: navigator.follow(value, element, by))
        call(lambda: navigator.select(item))

    @property
    def widget(self) -> "WidgetBox":
        """The ipywidgets box with the graph and the pictures. Eight can be open at once."""
        return self._explorer().widget

    def close(self) -> None:
        """Close the widget. The trace can still be read, and displayed again."""
        if self._display is not None:
            self._display.close()
            self._display = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        ended = f", ended by {type(self.error).__name__}: {self.error}" if self.error else ""
        return f"<actiscope.Trace: {len(self._flow.ops):,} operations{ended}>"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if kernel_shell() is None:
            display({"text/plain": repr(self)}, raw=True)
        else:
            self.widget._ipython_display_()

    def _display_(self) -> object:
        """Return what marimo is to show."""
        return self.widget

    def _explorer(self) -> "_TraceDisplay":
        """Return the trace's display, opening a new one if none is open."""
        if self._display is None or not self._display._is_open:
            self._display = _TraceDisplay(self)
        return self._display

    def _value(self, node: Node | str) -> Value:
        """Look up a node's tensor. A module's name stands for the last tensor that it made."""
        name = node.name if isinstance(node, Node) else node
        if name in self._values:
            return self._values[name]
        for op in reversed(self._flow.ops):
            if op.name == name:
                raise LookupError(f"{name!r} made no tensor.")
            call = op.call
            while call is not None and call.name != name:
                call = call.parent
            if call is not None and op.results:
                return op.results[0]
        raise KeyError(f"There is no node {name!r}. {nearest(str(name), self._values)}")

    def _held(self, node: Node | str, kind: str) -> tuple[Value, Any]:
        """Return a node's `Value` and what was kept of that kind: a tensor or its statistics."""
        if kind not in (OUTPUT, GRAD):
            raise ValueError(f"kind must be {OUTPUT!r} or {GRAD!r}, not {kind!r}.")
        value = self._value(node)
        held: Held = value.data if kind == OUTPUT else value.grad
        if isinstance(held, str):
            raise LookupError(f"There is no {kind} of {value.name!r}. {held}")
        return value, held

    def _kept(self, node: Node | str, kind: str = OUTPUT) -> Tensor:
        value, held = self._held(node, kind)
        if not isinstance(held, Tensor):
            raise LookupError(
                f"Only the statistics of {value.name!r} were kept. Raise trace_memory=."
            )
        return held


class _TraceDisplay(Display):
    """Shows a trace in the viewer, with a navigator that steps through its graph."""

    _CLOSED = "This trace is closed."

    def __init__(self, traced: Trace) -> None:
        source = TraceSource(traced._result.nbytes)
        self.navigator = TraceNavigator(
            traced._flow, traced.error, source, traced._kept, traced._value, lambda: traced.memory
        )
        self._trace = traced
        with contextlib.ExitStack() as parts:
            parts.callback(vars(self).pop, "_trace")
            parts.callback(vars(self).pop, "navigator")
            self._start_cpu_viewer(source, rings_for_tensors(), parts, self.navigator)
            self._opened(parts)
        self._close_older(
            "This trace was replaced.",
            "This trace was closed to free memory. Display it again to explore it.",
        )

    def _subject(self) -> Trace:
        return self._trace


def trace(
    fn_or_model: Callable[..., Any], /, *args: Any, trace_memory: str | int = "2GB", **kwargs: Any
) -> Trace:
    """Run `fn_or_model(*args, **kwargs)` once, forward and backward, and record each operation.

    The backward pass starts from the first scalar that the call returns, or else from the sum of
    its first output. If the call itself runs `backward()` or an optimizer's `step()`, the trace
    ends there, so you can pass a whole training step. Under `torch.no_grad()` there is no backward
    pass. An input gets a gradient only if it requires one.

    The model, the random state and any object that you pass in, such as a key-value cache, are left
    as they were. A scope on the model does not count the pass. An exception ends the trace and is
    kept in `Trace.error`, instead of being raised. See docs/limits.md#tracing.

    Args:
        trace_memory: A limit on the CPU copies of values and gradients, of which weights take at
            most half. Past the limit, a node keeps only its statistics.
    """
    if not callable(fn_or_model):
        raise TypeError(
            f"trace() needs a model or a function to call, not a {type(fn_or_model).__name__}. "
            "For an expression, write trace(lambda: W @ x)."
        )
    memory = parse_memory(trace_memory, "trace_memory")
    return Trace(tracing.run(fn_or_model, args, kwargs, memory))
