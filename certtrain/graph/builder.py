"""Collects nodes while a module runs, and remembers which tensor each one stands for."""

from dataclasses import dataclass

from torch import Tensor

from certtrain.errors import UnsupportedModelError
from certtrain.graph.graph import Graph, Node
from certtrain.graph.ops import Input, Op, Shape


class Unsupported(Exception):
    """A call that no op describes; the argument, if any, says what about it."""


@dataclass(frozen=True, eq=False)
class Refused(Op):
    """Stands for an unsupported call. It is an error only if the output depends on it."""

    message: str


class Builder:
    def __init__(self, x: Tensor, training: bool) -> None:
        self.training = training
        self.dropped_out = False
        self.batch = len(x)
        self.nodes = [Node(Input(), (), tuple(x.shape[1:]))]
        # Holding each tensor keeps its id from being reused.
        self._bound: dict[int, tuple[Tensor, int, int]] = {}
        self._casts: dict[int, tuple[Tensor, Tensor]] = {}
        self.bind(x, 0)

    def bind(self, tensor: Tensor, node: int) -> None:
        self._bound[id(tensor)] = (tensor, node, tensor._version)

    def varies(self, value: object) -> bool:
        """Whether `value` is a tensor that depends on the input."""
        return id(value) in self._bound

    def node_of(self, tensor: Tensor) -> int:
        if not self.varies(tensor):
            raise Unsupported("with the input in place of a constant")
        return self._bound[id(tensor)][1]

    def is_stale(self, tensor: Tensor) -> bool:
        """Whether the tensor was overwritten, since it was bound, through an alias."""
        return tensor._version != self._bound[id(tensor)][2]

    def constant(self, value: object) -> None:
        if self.varies(value):
            raise Unsupported("of two tensors that both depend on the input")

    def note_cast(self, constant: Tensor, cast: Tensor) -> Tensor:
        self._casts[id(cast)] = constant, cast
        return cast

    def before_cast(self, constant: Tensor) -> Tensor:
        """A constant as it was before being rounded to the input's dtype."""
        return self._casts.get(id(constant), (constant,))[0]

    def add(self, op: Op, *inputs: int, shape: Shape | None = None) -> int:
        """Appends a node, by default of its first input's shape, and returns its position."""
        shape = self.nodes[inputs[0]].shape if shape is None else tuple(shape)
        self.nodes.append(Node(op, inputs, shape))
        return len(self.nodes) - 1

    def finish(self, output: int) -> Graph:
        """The graph of the nodes that `output` depends on."""
        needed = {output}
        for index in range(output, 0, -1):
            if index in needed:
                needed.update(self.nodes[index].inputs)
        position = {old: new for new, old in enumerate(sorted(needed))}
        kept = [self.nodes[index] for index in position]
        for op, _, _ in kept:
            if isinstance(op, Refused):
                raise UnsupportedModelError(op.message)
        return Graph(
            tuple(Node(op, tuple(position[i] for i in inputs), shape) for op, inputs, shape in kept)
        )
