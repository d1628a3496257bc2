"""What a rule for an ONNX op is given, and the table of the rules.

A rule returns a `Flow`, or an array where all its operands are constants. Arithmetic on constants
is done in float64, so that the graph speaks of the file's own numbers and not of rounded products.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto

from certtrain.formats.onnx_flow import Flow, Network
from certtrain.graph.builder import Unsupported
from certtrain.graph.ops import Shape

MAX_AXES = 16
FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
Value = Flow | np.ndarray


@dataclass(frozen=True)
class Call:
    """`settings` holds attributes, their defaults and inputs by name: opsets move them about."""

    op: str
    inputs: list[Any]  # values, and None for those left out
    settings: dict[str, Any]

    def flow(self) -> Flow:
        if not isinstance(self.inputs[0], Flow):
            raise Unsupported("on a constant")
        return self.inputs[0]

    def constant(self, position: int) -> np.ndarray:
        if isinstance(self.inputs[position], Flow):
            raise Unsupported(f"where its operand {position + 1} depends on the network's input")
        return self.inputs[position]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def ints(self, name: str, default: Sequence[int] = ()) -> list[int]:
        value = self.settings.get(name)
        if value is None:
            return list(default)
        if isinstance(value, Flow):
            raise Unsupported(f"where its `{name}` depends on the network's input")
        if np.size(value) > 2 * MAX_AXES or (np.size(value) and np.array(value).dtype.kind != "i"):
            raise ValueError(f"`{name}` is not a short list of whole numbers")
        return np.ravel(value).tolist()

    def axes(self, name: str, rank: int, default: Sequence[int] = ()) -> list[int]:
        listed = self.ints(name, default)
        axes = [axis % rank for axis in listed if -rank <= axis < rank]
        if len(set(axes)) != len(listed):
            raise ValueError(f"`{name}` is {listed} for a tensor of {rank} axes")
        return axes


Rule = Callable[[Network, Call], Value]
RULES: dict[str, Rule] = {}


def reads(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def wide(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def shape_of(net: Network, x: Value) -> Shape:
    return net.file_shape(x) if isinstance(x, Flow) else x.shape


def folded(net: Network, function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    net.spend(prod(np.broadcast_shapes(*(each.shape for each in operands))))
    return np.asarray(function(*map(wide, operands)))
