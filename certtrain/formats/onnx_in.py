"""Reads an ONNX file as a graph: the real-valued function that the file's own numbers define.

The file is never run. Each node is checked against its opset and handed to a rule;
importing a file of rules adds them to the table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, NodeProto, TensorProto, external_data_helper, helper, numpy_helper

from certtrain.contents import read_bytes
from certtrain.errors import InputError, UnsupportedModelError, first_line
from certtrain.formats import onnx_arithmetic, onnx_constants, onnx_layout, onnx_windows  # noqa: F401
from certtrain.formats.onnx_call import FLOATS, MAX_AXES, RULES, Call, Value
from certtrain.formats.onnx_flow import MAX_ENTRIES, Flow, Network
from certtrain.graph import Graph, GraphModule
from certtrain.graph.builder import Unsupported
from certtrain.graph.ops import Shape, Weighted

MAX_BYTES = 2**28  # of the unpacked file, and of its external data
MAX_PARTS = 50_000  # nodes, their operands and weights
_SUPPORTED = (
    "Use dense layers, convolutions, batch normalisation, pooling, zero padding, reshapes, sums, "
    "constant scales and shifts, Relu, LeakyRelu, Sigmoid and Tanh."
)
_DOMAINS = ("", "ai.onnx")
# How onnx and numpy report contents that make no sense.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError, RuntimeError),
    *(onnx.checker.ValidationError, onnx.defs.SchemaError),
)


def read_onnx(path: str | PathLike[str]) -> GraphModule:
    """A module from [batch, *sample] to [batch, outputs], in eval mode and on the CPU."""
    with torch.inference_mode(False), torch.device("cpu"), np.errstate(all="ignore"):
        graph = _File(Path(path)).graph()
        # A weight that the file works out from others may not fit float32.
        weights = [op.weight for op, _, _ in graph.nodes if isinstance(op, Weighted)]
        if any(weight.dtype == torch.float64 for weight in weights):
            graph = graph.map(lambda t: t.detach().double().requires_grad_(t.requires_grad))
        return GraphModule(graph).eval()


def _parsed(path: Path) -> ModelProto:
    try:
        model = onnx.load_model_from_string(read_bytes(path, MAX_BYTES))
    except (DecodeError, UnicodeError):
        model = ModelProto()
    if not model.graph.output:
        raise InputError(f"{path} is cut off, or is not an ONNX model. Copy or export it again.")
    operands = sum(len(node.input) for node in islice(model.graph.node, MAX_PARTS))
    if len(model.graph.node) + operands + len(model.graph.initializer) > MAX_PARTS:
        raise InputError(f"{path} is past the limit of {MAX_PARTS:,} nodes, operands and weights.")
    return model


def _place(position: int, node: NodeProto) -> str:
    return f"node '{node.name[:80]}'" if node.name else f"node {position}"


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _parsed(path)
        self.opset = self._opset()
        self.external_bytes = 0
        self.weights: dict[str, np.ndarray] = {}
        for tensor in self.model.graph.initializer:
            with self._reading(f"weight '{tensor.name[:80]}'"):
                if tensor.name in self.weights:
                    raise ValueError("its name is used twice")
                self.weights[tensor.name] = self._array(tensor)
        self.input, self.output = self._ends()
        self.nodes = [(at, node, self._attributes(at, node)) for at, node in self._needed()]
        self.reached = 0

    @contextmanager
    def _reading(self, place: str, op: str = "this") -> Iterator[None]:
        try:
            yield
        except Unsupported as detail:
            problem = " ".join([f"{op} is not supported", *detail.args])
            raise UnsupportedModelError(f"{self.path}, {place}: {problem}.") from None
        except _DAMAGE as error:
            raise InputError(
                f"{self.path}, {place}: {op} is not valid ONNX ({first_line(error)[:200]}). "
                "Copy or export the model again."
            ) from None

    def _opset(self) -> int:
        versions = {each.version for each in self.model.opset_import if each.domain in _DOMAINS}
        if len(versions) != 1 or min(versions) < 1:
            raise InputError(f"{self.path} is cut off, or names no single opset. Export it again.")
        if (opset := versions.pop()) > onnx.defs.onnx_opset_version():
            raise InputError(f"{self.path} has opset {opset}; upgrade the onnx package to read it.")
        return opset

    def _array(self, tensor: TensorProto) -> np.ndarray:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_type not in FLOATS and dtype.kind not in "iub":
            raise Unsupported(f"with numbers of type {dtype}")
        if len(tensor.dims) > MAX_AXES or min(tensor.dims, default=0) < 0:
            raise ValueError("its shape is out of range")
        if external_data_helper.uses_external_data(tensor):
            self._load_external(tensor, prod(tensor.dims) * dtype.itemsize)
        return numpy_helper.to_array(tensor)

    def _load_external(self, tensor: TensorProto, size: int) -> None:
        self.external_bytes += size
        if self.external_bytes > MAX_BYTES:
            raise Unsupported(f"past the limit of {MAX_BYTES:,} bytes of external data")
        # Without a length, the whole of the other file would be read.
        lengths = {entry.value for entry in tensor.external_data if entry.key == "length"}
        if size == 0 or lengths - {str(size)}:
            raise ValueError("the length of its external data does not fit its shape")
        if not lengths:
            tensor.external_data.add(key="length", value=str(size))
        external_data_helper.load_external_data_for_tensor(tensor, str(self.path.absolute().parent))
        tensor.data_location = TensorProto.DEFAULT

    def _ends(self) -> tuple[onnx.ValueInfoProto, str]:
        graph = self.model.graph
        used = {name for node in graph.node for name in node.input} | {graph.output[0].name}
        inputs = [x for x in graph.input if x.name in used and x.name not in self.weights]
        for kind, ends in (("inputs", inputs), ("outputs", graph.output)):
            if len(ends) != 1:
                raise UnsupportedModelError(
                    f"{self.path} has {len(ends)} {kind}, {[end.name[:40] for end in ends[:5]]}. "
                    "Export a model that takes one tensor and returns one."
                )
        return inputs[0], graph.output[0].name

    def _needed(self) -> list[tuple[int, NodeProto]]:
        """The nodes that the output depends on."""
        names, needed = {self.output}, []
        for position, node in reversed(list(enumerate(self.model.graph.node))):
            if names.intersection(node.output):
                names.update(filter(None, node.input))
                needed.append((position, node))
        return needed[::-1]

    def _attributes(self, position: int, node: NodeProto) -> dict[str, Any]:
        """A node's attributes with their defaults, once its op is known and it fits its opset."""
        place = _place(position, node)
        if node.domain not in _DOMAINS or node.op_type not in RULES:
            domain = "" if node.domain in _DOMAINS else f"{node.domain[:80]!s}."
            advice = (
                "Export the model without it, so that it returns logits."
                if node.op_type in ("Softmax", "LogSoftmax")
                else _SUPPORTED
            )
            raise UnsupportedModelError(
                f"{self.path}, {place}: `{domain}{node.op_type[:80]}` is not supported. {advice}"
            )
        with self._reading(place, f"`{node.op_type}`"):
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            defaults = [each.default_value for each in schema.attributes.values()]
            attributes = {
                each.name: self._array(each.t)
                if each.type == each.TENSOR
                else helper.get_attribute_value(each)
                for each in (*defaults, *node.attribute)
                if each.name
            }
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.opset}
            node.domain = ""
            onnx.checker.check_node(node, context)
            if node.op_type == "BatchNormalization" and any(node.output[1:]):
                raise Unsupported("in training mode (export the model in eval mode)")
        return attributes

    def _input_shape(self) -> Shape:
        """With 1 for a free batch axis."""
        declared = self.input.type.tensor_type
        sizes = [max(0, axis.dim_value) for axis in declared.shape.dim]
        with self._reading(f"input '{self.input.name[:80]}'", "an input"):
            if declared.elem_type not in FLOATS:
                raise Unsupported("unless it is a tensor of float16, float32 or float64")
            if not declared.HasField("shape") or 0 in sizes[1:]:
                raise Unsupported("without a fixed size for every axis after the first")
            shape = tuple(size or 1 for size in sizes)
            if len(shape) > MAX_AXES or prod(shape) > MAX_ENTRIES:
                raise Unsupported(f"with more than {MAX_AXES} axes or {MAX_ENTRIES:,} entries")
        return shape

    def graph(self) -> Graph:
        """A first axis above 1 is a batch if the ops keep its rows apart, else the sample's."""
        shape = self._input_shape()
        readings = [((1, *shape[1:]), shape[0])] if len(shape) > 1 and shape[0] > 1 else []
        failures = []
        for reading in (*readings, (shape, 1)):
            try:
                return self._graph(*reading)
            except InputError as error:
                failures.append((self.reached, error))
        raise max(failures, key=lambda failure: failure[0])[1]

    def _network(self, shape: Shape, batch: int) -> Network:
        dtype = helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type)
        arrays = [*self.weights.values(), *(found.get("value") for _, _, found in self.nodes)]
        dtypes = {dtype, *(each.dtype for each in arrays if isinstance(each, np.ndarray))}
        coarsest = max(float(np.finfo(each).eps) for each in dtypes if each.kind == "f")
        return Network(shape, batch, torch.float64 if dtype == "f8" else torch.float32, coarsest)

    def _graph(self, shape: Shape, batch: int) -> Graph:
        net = self._network(shape, batch)
        values: dict[str, Value] = {**self.weights, self.input.name: Flow.of(0, shape)}
        for position, node, attributes in self.nodes:
            self.reached = position
            with self._reading(_place(position, node), f"`{node.op_type}`"):
                result = RULES[node.op_type](net, self._call(node, attributes, values))
                if node.output[0] in values or result.ndim > MAX_AXES:
                    raise ValueError("its output's name is used twice, or it has too many axes")
                values[node.output[0]] = result
        with self._reading(f"output '{self.output[:80]}'", "an output"):
            if not isinstance(output := values.get(self.output), Flow):
                raise Unsupported("unless it is a node's first result and depends on the input")
            return net.finish(net.node_as(output, (prod(output.shape),)))

    def _call(self, node: NodeProto, attributes: dict[str, Any], values: dict[str, Value]) -> Call:
        for name in filter(None, node.input):
            if name not in values:
                raise Unsupported(f"on '{name[:80]}', which is no earlier node's first result")
        inputs = [values[name] if name else None for name in node.input]
        names = [each.name for each in onnx.defs.get_schema(node.op_type, self.opset).inputs]
        return Call(node.op_type, inputs, {**attributes, **dict(zip(names, inputs, strict=False))})
