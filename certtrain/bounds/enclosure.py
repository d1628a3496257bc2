"""What the forward sweep knows of each node: its value is a centre, give or take a radius."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.graph import Graph, Node
from certtrain.graph.ops import ONE_TO_ONE, Op, Relu, Weighted
from certtrain.spec.region import Region

Range = tuple[Tensor, Tensor]  # lower and upper, each [batch, *shape]


def roundoff(terms: int, dtype: torch.dtype = torch.float64) -> float:
    """Bounds the error of a sum of so many products, relative to the sum of their sizes."""
    return 4 * (16 + terms) * torch.finfo(dtype).eps


@dataclass(frozen=True, eq=False)
class Extent:
    """All that a bound reads of a region."""

    centre: Tensor
    radius: Tensor
    is_box: bool

    def __getitem__(self, samples: slice) -> "Extent":
        return Extent(self.centre[samples], self.radius[samples], self.is_box)


class Enclosure(NamedTuple):
    """|value - centre| <= radius + error, each [batch, *shape]."""

    centre: Tensor
    radius: Tensor
    error: Tensor | None  # from rounding since the last activation; None where that is not tracked


class Sweep:
    """The enclosures of a graph's nodes, appended in order.

    With `rigorous`, every op adds a bound on its floating-point error, in whichever order its sums
    are taken, and on the error of passing a row backward through it: a sum of n products is off by
    at most n·eps·Σ|product|. The next activation absorbs this like any other slack.

    `ranges` has the input range of each activation, and starts with those `known` already.
    With `half`, and not `rigorous`, layers multiply in that dtype.
    """

    def __init__(
        self,
        graph: Graph,
        region: Region | Extent,
        rigorous: bool,
        known: Mapping[int, Range] | None = None,
        half: torch.dtype | None = None,
    ) -> None:
        self.graph, self.is_box, self.ranges = graph, region.is_box, dict(known or {})
        self.half = None if rigorous else half
        centre, radius = region.centre, region.radius
        terms = len(graph.nodes) + max(prod(node.shape) for node in graph.nodes)
        self.roundoff = roundoff(terms, centre.dtype)
        error = self.rounding(centre, radius) if rigorous else None
        self.enclosures = [Enclosure(centre, radius, error)]
        self.source = _source(graph)
        for index in range(1, self.source + 1):
            self.push_affine(index)

    def remaining(self) -> Iterator[tuple[int, Node]]:
        return iter(list(enumerate(self.graph.nodes))[len(self.enclosures) :])

    def interval(self, index: int) -> Range:
        centre, radius, error = self.enclosures[index]
        radius = radius if error is None else radius + error
        return centre - radius, centre + radius

    def room_to_zero(self, index: int) -> Tensor:
        """A neuron whose radius is at most this keeps its sign."""
        centre, _, error = self.enclosures[index]
        return centre.detach().abs() if error is None else centre.detach().abs() - error

    def note_range(self, lower: Tensor, upper: Tensor, narrow: bool = True) -> Range:
        """Records the input range of the activation to come; `narrow` keeps it in the known one."""
        if narrow and (known := self.ranges.get(len(self.enclosures))):
            lower, upper = lower.maximum(known[0]), upper.minimum(known[1])
        self.ranges[len(self.enclosures)] = lower, upper
        return lower, upper

    def unstable_relus(self) -> Tensor:
        centre = self.enclosures[0].centre
        count = centre.new_zeros(len(centre), dtype=torch.long)
        for index, (lower, upper) in self.ranges.items():
            if isinstance(self.graph.nodes[index].op, Relu):
                count = count + ((lower < 0) & (upper > 0)).flatten(1).sum(1)
        return count

    def push_interval(self, lower: Tensor, upper: Tensor) -> None:
        centre = lower.lerp(upper, 0.5)
        radius = upper - centre
        error = None if self.enclosures[0].error is None else self.rounding(centre, radius)
        self.enclosures.append(Enclosure(centre, radius, error))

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
        given = [(parent.centre, parent.radius) for parent in parents]
        dtype = parents[0].centre.dtype
        if self.half and isinstance(op, Weighted):
            op = op.map(lambda tensor: tensor.to(self.half))
            given = [(centre.to(self.half), radius.to(self.half)) for centre, radius in given]
        centres, radii = zip(*given, strict=True)
        centre = op(*centres).to(dtype)
        with torch.set_grad_enabled(radius_gradient and torch.is_grad_enabled()):
            if isinstance(op, Weighted) and inputs == (self.source,) and not self.is_box:
                radius = op.spread_ellipsoid(*radii).to(dtype)
            else:
                radius = op.spread(*radii).to(dtype)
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
