"""A trace's graph, as its user reads it."""

from dataclasses import dataclass

from actiscope.capture.tensors import dtype_name
from actiscope.graph.clashes import clashing_axes
from actiscope.graph.flow import Flow, Op, Value


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """An operation, or a tensor that was there before the pass."""

    name: str
    kind: str  # "operation", "input", "parameter", "buffer" or "constant"
    op: str | None  # the same whether or not it was in place
    in_place: bool
    module: str | None  # the innermost that was running
    inputs: tuple[str, ...]  # tensors, by name
    outputs: tuple[str, ...]  # the first has the node's own name
    shape: tuple[int, ...] | None  # of the first
    dtype: str | None
    source: tuple[str, int, str] | None  # file, line number, text
    clashes: tuple[tuple[int, int], ...]  # if it raised: an input's position, and its axis


@dataclass(frozen=True, slots=True, kw_only=True)
class Edge:
    """A tensor that one node handed to another."""

    source: str
    target: str
    tensor: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]  # a guess


def nodes_of(flow: Flow) -> list[Node]:
    return [*map(_of_source, flow.sources), *map(_of_op, flow.ops)]


def edges_of(flow: Flow) -> list[Edge]:
    return [
        Edge(source=(v.maker or v).name, target=op.name, tensor=v.name, shape=v.shape, dims=v.dims)
        for op in flow.ops
        for v in op.operands
    ]


def _of_source(value: Value) -> Node:
    return Node(
        name=value.name,
        kind=value.role,
        op=None,
        in_place=False,
        module=None,
        inputs=(),
        outputs=(value.name,),
        shape=value.shape,
        dtype=dtype_name(value.dtype),
        source=None,
        clashes=(),
    )


def _of_op(op: Op) -> Node:
    first = op.results[0] if op.results else None
    return Node(
        name=op.name,
        kind="operation",
        op=op.kind,
        in_place=op.title != op.kind or op.kind == "setitem",
        module=op.call.module if op.call else None,
        inputs=tuple(each.name for each in op.operands),
        outputs=tuple(each.name for each in op.results),
        shape=first.shape if first else None,
        dtype=dtype_name(first.dtype) if first else None,
        source=op.line,
        clashes=tuple(clashing_axes(op)) if op.error else (),
    )
