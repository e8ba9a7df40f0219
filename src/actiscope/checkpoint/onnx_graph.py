"""What is kept of an ONNX graph, with no need of that library."""

from typing import NamedTuple


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...] | None

    @property
    def text(self) -> str:
        lengths = "" if self.shape is None else f" [{', '.join(map(str, self.shape))}]"
        return self.dtype + lengths


class Operation(NamedTuple):
    name: str
    kind: str
    scope: tuple[str, ...]  # the modules around it, if the exporter said
    inputs: list[str]
    outputs: list[str]


class OnnxGraph(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    operations: list[Operation]
    described: dict[str, Port]
