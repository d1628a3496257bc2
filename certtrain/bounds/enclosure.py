"""What the forward sweep knows of each node: its value is a centre, give or take a radius."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.graph import Graph
from certtrain.graph.ops import ONE_TO_ONE, Op, Weighted
from certtrain.spec.region import Region


class Enclosure(NamedTuple):
    """|value - centre| <= radius + error, each [batch, *shape]."""

    centre: Tensor
    radius: Tensor
    error: Tensor | None  # from rounding since the last ReLU; None where that is not tracked


class Sweep:
    """The enclosures of a graph's nodes, appended in order.

    With `rigorous`, every op adds a bound on its floating-point error, in whichever order its sums
    are taken, and on the error of passing a row backward through it: a sum of n products is off by
    at most n·eps·Σ|product|. The next ReLU absorbs this like any other slack.
    """

    def __init__(self, graph: Graph, region: Region, rigorous: bool) -> None:
        self.graph, self.is_box = graph, region.is_box
        centre, radius = region.centre, region.radius
        terms = 16 + len(graph.nodes) + max(prod(node.shape) for node in graph.nodes)
        self.roundoff = 4 * terms * torch.finfo(centre.dtype).eps
        error = self.rounding(centre, radius) if rigorous else None
        self.enclosures = [Enclosure(centre, radius, error)]
        self.source = _source(graph)
        for index in range(1, self.source + 1):
            self.push_affine(index)

    def rounding(self, centre: Tensor, radius: Tensor) -> Tensor:
        return self.roundoff * (centre.abs() + radius) + torch.finfo(centre.dtype).tiny

    def is_exact(self, index: int) -> bool:
        """Whether the node's radius is attained: it is at most one mixing op from the region."""
        op, inputs, _ = self.graph.nodes[index]
        if index <= self.source or (isinstance(op, Weighted) and inputs == (self.source,)):
            return True
        return isinstance(op, ONE_TO_ONE) and self.is_exact(inputs[0])

    def push_affine(self, index: int, radius_gradient: bool = True) -> None:
        op, inputs, _ = self.graph.nodes[index]
        parents = [self.enclosures[parent] for parent in inputs]
        centre = op(*[parent.centre for parent in parents])
        with torch.set_grad_enabled(radius_gradient and torch.is_grad_enabled()):
            if isinstance(op, Weighted) and inputs == (self.source,) and not self.is_box:
                radius = op.spread_ellipsoid(parents[0].radius)
            else:
                radius = op.spread(*[parent.radius for parent in parents])
        self.enclosures.append(Enclosure(centre, radius, self._error(op, parents, centre, radius)))

    def _error(
        self, op: Op, parents: list[Enclosure], centre: Tensor, radius: Tensor
    ) -> Tensor | None:
        carried = [error + self.rounding(*rest) for *rest, error in parents if error is not None]
        return op.spread(*carried) + self.rounding(centre, radius) if carried else None


def _source(graph: Graph) -> int:
    """The last node at which the region is still a box or an ellipsoid, and feeds all the rest."""
    source = 0
    while (
        source + 1 < len(graph.nodes)
        and isinstance(graph.nodes[source + 1].op, ONE_TO_ONE)
        and not any(source in node.inputs for node in graph.nodes[source + 2 :])
    ):
        source += 1
    return source
