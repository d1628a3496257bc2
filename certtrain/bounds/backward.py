"""The backward pass: the radius of a row is Σ |row|·noise over every node that it reaches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certtrain.bounds.kernels import absolute_dot, crossing, dot
from certtrain.bounds.rows import Rows, Sites, table
from certtrain.bounds.transpose import transpose
from certtrain.graph import Graph, Node
from certtrain.graph.ops import Input, Monotone, Op


@dataclass(frozen=True, eq=False)
class Noisy(Op):
    """A node at which rows pick up radius. Its tensors are `table`s."""

    def cross(self, rows: Rows) -> tuple[Tensor, Rows | None]:
        """What this node adds to the radii [groups, rows], and the rows on its input."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Source(Noisy):
    """Where rows end: a box or an ellipsoid about the centre."""

    radius: Tensor
    is_box: bool

    def cross(self, rows: Rows) -> tuple[Tensor, None]:
        return self.radii(rows.values, *rows.read(self.radius)), None

    def radii(self, values: Tensor, radius: Tensor) -> Tensor:
        """Of rows, given the part of the source's radius that lies under them."""
        if self.is_box:
            return absolute_dot(values, radius)
        return torch.linalg.vector_norm(values.flatten(2) * radius.flatten(2), dim=2)

    def joined(self, parts: list[Tensor]) -> Tensor:
        """The radii of rows, from those of their disjoint parts."""
        if self.is_box:
            return sum(parts[1:], parts[0])
        return torch.linalg.vector_norm(torch.stack(parts, dim=2), dim=2)


@dataclass(frozen=True, eq=False)
class Relaxed(Noisy):
    """An activation whose output strays by slope·δ ± noise, when its input strays by δ."""

    slope: Tensor
    noise: Tensor

    def cross(self, rows: Rows) -> tuple[Tensor, Rows]:
        radii, before = crossing(rows.values, *rows.read(*self._tables()))
        return radii, rows.masked(before)

    def _tables(self) -> tuple[Tensor, ...]:
        return self.slope, self.noise


@dataclass(frozen=True, eq=False)
class Tilted(Relaxed):
    """The general case: the output strays by shift + slope·δ ± (noise + tilt·δ)."""

    tilt: Tensor
    shift: Tensor

    def _tables(self) -> tuple[Tensor, ...]:
        return self.slope, self.noise, self.tilt, self.shift


@dataclass(frozen=True, eq=False)
class Turned(Tilted):
    """For each row, the lower line is turned about the origin. These two are shaped like rows."""

    turn: Tensor
    centre: Tensor  # of the input

    def cross(self, rows: Rows) -> tuple[Tensor, Rows]:
        radii, before = super().cross(rows)
        gain = rows.values.relu() * self.turn
        return radii - dot(gain, self.centre), replace(before, values=before.values + gain)


def source_node(radius: Tensor, is_box: bool) -> Node:
    return Node(Source(table(radius), is_box), (), tuple(radius.shape[1:]))


def relaxed_node(kind: type[Relaxed], node: Node, *fields: Tensor) -> Node:
    return Node(kind(*map(table, fields)), node.inputs, node.shape)


def pass_back(
    graph: Graph, start: int, rows: Rows, cross: Callable[[int, Rows], Rows | None]
) -> None:
    """Passes rows from node `start` to the input. `cross` takes them over each non-affine node."""
    pending = {start: rows}
    while pending:
        index = max(pending)
        rows, (op, inputs, _) = pending.pop(index), graph.nodes[index]
        if isinstance(op, Noisy | Monotone | Input):
            if (before := cross(index, rows)) is None:
                continue
        else:
            before = transpose(op, rows, graph.nodes[inputs[0]].shape)
        for parent in inputs:
            pending[parent] = pending[parent] + before if parent in pending else before


def row_radii(graph: Graph, start: int, rows: Rows, seen: dict[int, Rows] | None = None) -> Tensor:
    """How far row·(node `start`) can fall below its centre, [groups, rows].

    `seen` receives the rows that reach each noisy node.
    """
    parts = []

    def cross(index: int, rows: Rows) -> Rows | None:
        op = graph.nodes[index].op
        assert isinstance(op, Noisy)
        radii, before = op.cross(rows)
        parts.append(radii)
        if seen is not None:
            seen[index] = rows
        return before

    pass_back(graph, start, rows, cross)
    return sum(parts[1:], parts[0])


def whole_row_radii(graph: Graph, rows: Tensor, seen: dict[int, Rows] | None = None) -> Tensor:
    """`given_row_radii` in one piece."""
    return row_radii(graph, len(graph.nodes) - 1, Rows(rows, graph.output_shape, Sites()), seen)
