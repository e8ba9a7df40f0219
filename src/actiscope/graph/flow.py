"""The record of a pass: its operations, the tensors between them, and the modules around them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actiscope.core.axes import Names
from actiscope.core.figures import Figures
from actiscope.graph.arguments import Arguments

INPUT, PARAMETER, BUFFER, CONSTANT = "input", "parameter", "buffer", "constant"
ACTIVATION = "activation"

# A copy on the host; or only its figures, past the memory limit; or why there is neither.
Held = Tensor | Figures | str


class Line(NamedTuple):
    file: str
    number: int
    text: str


@dataclass(eq=False, slots=True)
class Call:
    """One call of a module."""

    module: str
    name: str  # a later call is "module#2", as its tap is
    kind: str  # its class
    parent: "Call | None"


@dataclass(eq=False, slots=True)
class Value:
    """A tensor between two writes. An in-place operation makes a new one."""

    name: str
    role: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    maker: "Op | None" = None
    dims: Names = ()
    data: Held = "Values are not kept."
    grad: Held = "It does not require a gradient."

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def tensor(self) -> Tensor | None:
        return self.data if isinstance(self.data, Tensor) else None


@dataclass(eq=False, slots=True)
class Op:
    name: str
    title: str  # as it was called, such as "relu_"
    function: Callable[..., Any]
    arguments: Arguments
    operands: list[Value]
    call: Call | None
    line: Line | None
    detail: str = ""
    results: list[Value] = field(default_factory=list)
    error: Exception | None = None
    is_untracked: bool = False  # it ran under no_grad

    @property
    def kind(self) -> str:
        """The same whether or not it was in place."""
        return self.title.rstrip("_")

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """With each tensor as its Value."""
        return self.arguments.get(self.operands, position, name, default)


@dataclass(eq=False, slots=True)
class Flow:
    ops: list[Op] = field(default_factory=list)
    sources: list[Value] = field(default_factory=list)  # what no operation of the pass made
    outputs: list[Value] = field(default_factory=list)
    loss: str | None = None  # what the gradients are of

    def values(self) -> list[Value]:
        return [*self.sources, *(value for op in self.ops for value in op.results)]
