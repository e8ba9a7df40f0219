"""This module reads ONNX models, with their weights in the file or in external data files."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from actiscope.checkpoint.contents import (
    Contents,
    OnnxGraph,
    OnnxOperation,
    OnnxPort,
    StateDict,
    put,
)
from actiscope.checkpoint.limits import CheckpointError, beside, check_count
from actiscope.checkpoint.stored import (
    COO,
    DenseTensor,
    File,
    InMemory,
    SparseTensor,
    StoredTensor,
    numpy_dtype,
)

_MOST_BYTES = 2**31  # protobuf's own limit
_DTYPES = {"float": "float32", "double": "float64"}
_LEAST_CONSTANT = 64  # elements; smaller Constant nodes are shapes and factors, not weights
_NAMELESS = re.compile(r"onnx::\w+|val_\d+\w*|\d+")
_WEIGHTS_AT = {"MatMul": 1, "MatMulInteger": 1, "Gemm": 1, "Conv": 1, "ConvInteger": 1}


def read_onnx(file: File) -> Contents:
    if file.size > _MOST_BYTES:
        raise CheckpointError("it looks like ONNX, but is past that format's limit of 2 GB")
    try:
        with file.open() as stream:
            model = onnx.load_model_from_string(stream.read())
    except DecodeError:
        raise CheckpointError("it is truncated or damaged: only its start is valid ONNX") from None
    if not (model.HasField("graph") and model.opset_import):
        raise CheckpointError("it is truncated: it looks like ONNX, but has no graph or opset")
    graphs = list(_with_subgraphs(model.graph))
    check_count(sum(len(each.initializer) + len(each.node) for each in graphs))
    reader, weights = _OnnxReader(file), StateDict()
    for graph in graphs:
        for name, tensor in reader.weights_of(graph):
            put(weights, name, tensor)  # two branches may use one name
    weights.graph = OnnxGraph(
        [_port(each) for each in model.graph.input if each.name not in weights],
        [_port(each) for each in model.graph.output],
        [_operation(each) for each in model.graph.node],
        {each.name: _port(each) for each in model.graph.value_info},
    )
    weights.aliases = dict(_aliases(weights))
    operators = Counter(node.op_type for graph in graphs for node in graph.node)
    about = {
        "inputs": {each.name: each.text for each in weights.graph.inputs},
        "outputs": {each.name: each.text for each in weights.graph.outputs},
        "opset": {each.domain or "ai.onnx": each.version for each in model.opset_import},
        "operators": dict(operators.most_common()),
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "properties": {each.key: each.value for each in model.metadata_props},
    }
    metadata = {key: each for key, each in about.items() if each}
    return Contents("onnx", weights, list(reader.files.values()), metadata)


def _with_subgraphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _with_subgraphs(inner)


class _OnnxReader:
    """Converts an ONNX graph's weights into stored tensors.

    `files` collects the external data files that they refer to.
    """

    def __init__(self, file: File) -> None:
        self._path = file.path
        self.files: dict[str, File] = {}

    def weights_of(self, graph: Any) -> Iterator[tuple[str, StoredTensor]]:
        for tensor in graph.initializer:
            yield _text(tensor.name), self._tensor(tensor)
        for sparse in graph.sparse_initializer:
            yield _text(sparse.values.name), self._sparse(sparse)
        for node in (each for each in graph.node if each.op_type == "Constant" and each.output):
            for tensor in (each.t for each in node.attribute if each.HasField("t")):
                if (found := self._tensor(tensor)).size >= _LEAST_CONSTANT:
                    yield _text(node.output[0]), found

    def _tensor(self, tensor: Any) -> StoredTensor:
        shape, dtype = tuple(tensor.dims), _dtype(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {each.key: _text(each.value) for each in tensor.external_data}
            if (name := place.get("location", "")) not in self.files:
                self.files[name] = File(beside(self._path, name, "external data"))
            try:
                start = int(place.get("offset", 0))
                size = int(place.get("length", max(self.files[name].size - start, 0)))
                return DenseTensor(shape, dtype, self.files[name].block(start, size))
            except ValueError as error:
                raise CheckpointError(f"{name}: {error}") from None
        if tensor.HasField("raw_data") or numpy_dtype(dtype) is None:
            return DenseTensor(shape, dtype, InMemory(tensor.raw_data))
        try:
            return DenseTensor.of(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError):
            raise CheckpointError("it is damaged: a tensor's values do not fit its shape") from None

    def _sparse(self, sparse: Any) -> SparseTensor:
        values, indices = self._tensor(sparse.values), self._tensor(sparse.indices).whole()
        shape = StoredTensor(tuple(sparse.dims), "").shape
        try:
            coordinates = indices.T if indices.ndim == 2 else np.unravel_index(indices, shape)
        except (ValueError, TypeError):
            raise CheckpointError("it is damaged: a sparse tensor's indices do not fit") from None
        return SparseTensor(
            shape, values.dtype, COO, (DenseTensor.of(np.array(coordinates)),), values
        )


def _text(value: str | bytes) -> str:
    """Returns `value` as text: protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _dtype(number: int) -> str:
    known = number in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(number).lower() if known else f"type {number}"
    return _DTYPES.get(name, name.replace("float8e", "float8_e"))


def _port(value: Any) -> OnnxPort:
    tensor = value.type.tensor_type
    lengths = [
        each.dim_value if each.HasField("dim_value") else _text(each.dim_param) or "?"
        for each in tensor.shape.dim
    ]
    shape = tuple(lengths) if tensor.HasField("shape") else None
    return OnnxPort(_text(value.name), _dtype(tensor.elem_type), shape)


def _operation(node: Any) -> OnnxOperation:
    """Converts an ONNX node. The inputs of a branch or a loop include those that its body reads."""
    bodies = [each.g for each in node.attribute if each.HasField("g")]
    inner = (step for body in bodies for graph in _with_subgraphs(body) for step in graph.node)
    inputs = [*node.input, *(name for step in inner for name in step.input)]
    scopes = next((each.value for each in node.metadata_props if each.key == "namespace"), "")
    if scopes:  # as torch's newer exporter writes: ": Model/layer.0: Block/add: aten.add"
        paths = [each.partition(":")[0] for each in _text(scopes).split("/")[:-1]]
        scope = (paths[-1] if paths else "").split(".")
    else:
        scope = _merged(_text(node.name).split("/")[:-1])
    return OnnxOperation(
        _text(node.name),
        _text(node.op_type),
        tuple(filter(None, scope))[:20],
        [*map(_text, inputs)],
        [*map(_text, node.output)],
    )


def _merged(steps: list[str]) -> list[str]:
    """Returns a module path without the older exporter's repeats, as in /layer1/layer1.0/conv1."""
    names: list[str] = []
    for before, step in zip(["", *steps], steps, strict=False):
        names += step.removeprefix(f"{before}.").split(".")
    return names


def _aliases(weights: StateDict) -> Iterator[tuple[str, tuple[str, bool]]]:
    """Yields each renamed weight with its likely name before export, and whether it is transposed.

    A weight loses its name when the exporter folds a transpose or a batch norm into it.
    """
    assert weights.graph is not None
    for operation in weights.graph.operations:
        first = _WEIGHTS_AT.get(operation.kind, len(operation.inputs))
        own = ["weight"] if operation.kind.endswith("Integer") else ["weight", "bias"]
        for name, part in zip(operation.inputs[first:], own, strict=False):
            if name in weights and _NAMELESS.fullmatch(name) and operation.scope:
                alias = ".".join((*operation.scope, part))
                yield name, (alias, operation.kind.startswith("MatMul"))
    for name in weights:
        if name.endswith(".weight_quantized"):
            yield name, (name.removesuffix("_quantized"), False)
