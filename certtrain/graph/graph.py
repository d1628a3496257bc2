"""The one description of a network that the loss, the attack and the certificate share."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.graph.ops import Op, Shape


class Node(NamedTuple):
    op: Op
    inputs: tuple[int, ...]  # positions of earlier nodes
    shape: Shape  # of one sample's output


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order: the first is the input, the last the output."""

    nodes: tuple[Node, ...]

    @property
    def input_shape(self) -> Shape:
        return self.nodes[0].shape

    @property
    def output_shape(self) -> Shape:
        return self.nodes[-1].shape

    def __call__(self, x: Tensor) -> Tensor:
        return self.activations(x)[-1]

    def activations(self, x: Tensor) -> list[Tensor]:
        values = [x]
        for node in self.nodes[1:]:
            values.append(node.op(*[values[index] for index in node.inputs]))
        return values

    def tensors(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.op.tensors().values()]

    def structure(self) -> Hashable:
        """Equal for graphs that differ in their tensors alone."""
        return tuple((op.structure(), *rest) for op, *rest in self.nodes)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Graph":
        return Graph(tuple(Node(op.map(function), *rest) for op, *rest in self.nodes))

    def with_tensors(self, tensors: Iterable[Tensor]) -> "Graph":
        """The same structure on other tensors, given in the order of `tensors()`."""
        remaining = iter(tensors)
        return self.map(lambda _: next(remaining))

    def to(self, dtype: torch.dtype) -> "Graph":
        return self.map(lambda tensor: tensor.to(dtype))

    def detach(self) -> "Graph":
        return self.map(Tensor.detach)
