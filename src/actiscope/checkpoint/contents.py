"""This module defines `Contents`, the result of reading a checkpoint in any format.

Its tree is made of dicts and lists, with scalars and tensors at the leaves. The `Onnx` classes
describe an ONNX graph in plain Python, so that using one does not need the onnx package.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actiscope.checkpoint.stored import File


class OnnxPort(NamedTuple):
    """An ONNX port is the name, dtype and shape of a graph's input, output or inner value."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None

    @property
    def text(self) -> str:
        lengths = "" if self.shape is None else f" [{', '.join(map(str, self.shape))}]"
        return self.dtype + lengths


class OnnxOperation(NamedTuple):
    """An ONNX operation is one node of a graph, with the names of its inputs and outputs."""

    name: str
    kind: str
    scope: tuple[str, ...]  # the enclosing modules, if the exporter recorded them
    inputs: list[str]
    outputs: list[str]


class OnnxGraph(NamedTuple):
    """Holds the inputs, outputs and operations of an ONNX model's main graph.

    `described` holds the inner values that the file gives a type for, by name.
    """

    inputs: list[OnnxPort]
    outputs: list[OnnxPort]
    operations: list[OnnxOperation]
    described: dict[str, OnnxPort]


class OpaqueObject(dict[str, Any]):
    """Stands in for an object of the class `name`, which was neither imported nor called."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


class StateDict(dict[str, Any]):
    """A state dict holds one model's tensors by name, with whatever else is known of that model.

    Where they are known, `classes` gives each module's class by path and `buffers` names the
    buffers. `is_in_order` is false if the format does not keep the order of the keys.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.classes: dict[str, str] = {}
        self.buffers: set[str] | None = None
        self.aliases: dict[str, tuple[str, bool]] = {}  # name before export, is transposed
        self.config: dict[str, Any] | None = None  # from the model's own config.json
        self.is_in_order = True
        self.graph: OnnxGraph | None = None

    @property
    def is_described(self) -> bool:
        """Whether the module classes or the graph are known, so that no guess is needed."""
        return bool(self.classes or self.graph)


def put(items: dict[str, Any], key: str, value: Any) -> None:
    """Adds an item, with a suffix on its key if that is taken: 0 and "0" have the same text."""
    items[f"{key} ({len(items)})" if key in items else key] = value


@dataclass
class Contents:
    """Holds everything read from a checkpoint: its tree of values, its files and its metadata.

    `placeholders` names the classes that appear as an `OpaqueObject`. `notes` are for the user.
    """

    format: str
    tree: Any
    files: list[File] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)  # besides what is in the tree
    placeholders: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
