"""The dual bound of Wong and Kolter (2018), also known as Fast-Lin and DeepZ.

A ReLU whose input lies in [l, u] is enclosed by two parallel lines, slope·z + slack ± slack. The
network becomes linear with bounded noise at each ReLU, so each neuron has a centre (from a forward
pass) and a radius (from passing its row backward), and these give l and u for the next ReLU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.bounds.backward import neuron_radii, relaxed_node, source_node
from certtrain.bounds.bounder import Bounder
from certtrain.bounds.enclosure import Enclosure, Sweep
from certtrain.bounds.sketch import sketched_start
from certtrain.graph import Graph, Node
from certtrain.graph.ops import ONE_TO_ONE, Relu


def parallel_lines(centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """slope = u/(u - l) and slack = -slope·l/2 where l < 0 < u, and the mask of those neurons."""
    above, below = radius + centre, (radius - centre).relu()
    unstable = centre.abs() < radius
    slope = torch.where(unstable, above / (above + below).where(unstable, 1), centre > 0)
    return slope, slope * below / 2, unstable


@dataclass(frozen=True)
class Dual(Bounder):
    """screen: compute rows only for neurons that a cheap over-estimate leaves in doubt.

    Screening does not change the result, but makes shapes depend on the data. By default it is on
    for the CPU, and off elsewhere so that a GPU never waits for the host.
    """

    screen: bool | None = None

    def linearise(self, sweep: Sweep, budget: int) -> tuple[Graph, Tensor]:
        radius = sweep.enclosures[-1].radius
        screen = radius.is_cpu if self.screen is None else self.screen
        linear = _Linearised(sweep, screen, budget)
        count = radius.new_zeros(len(radius), dtype=torch.long)
        for index in range(sweep.source + 1, len(sweep.graph.nodes)):
            node = sweep.graph.nodes[index]
            if isinstance(node.op, Relu):
                node, unstable = _relax(sweep, node, linear.tightened(node.inputs[0]))
                count = count + unstable.flatten(1).sum(1)
            else:
                # An over-estimate only screens, and stable neurons carry no gradient through it.
                sweep.push_affine(index, radius_gradient=sweep.is_exact(index))
            linear.nodes.append(node)
        return Graph(tuple(linear.nodes)), count


def _relax(sweep: Sweep, node: Node, enclosure: Enclosure) -> tuple[Node, Tensor]:
    """Appends a ReLU's enclosure to the sweep; returns its linear node and its unstable mask."""
    centre, radius, error = enclosure
    widened = radius if error is None else radius + error
    slope, slack, unstable = parallel_lines(centre, widened)
    noise = slack
    if error is not None:
        noise = slack + slope * error + sweep.rounding(centre, widened)
        error = torch.zeros_like(error)
    over_estimate = torch.addcmul(noise.detach(), slope.detach(), radius.detach())
    sweep.enclosures.append(Enclosure(torch.addcmul(slack, slope, centre), over_estimate, error))
    return relaxed_node(node, slope, noise), unstable


class _Linearised:
    """The part of the network that has been made linear so far."""

    def __init__(self, sweep: Sweep, screen: bool, budget: int) -> None:
        self.sweep, self.screen, self.budget = sweep, screen, budget
        source = source_node(sweep.enclosures[-1].radius, sweep.is_box)
        self.nodes = [*sweep.graph.nodes[: sweep.source], source]
        self.sketch = sketched_start(sweep) if screen else None

    def tightened(self, index: int) -> Enclosure:
        """A node's enclosure, with the radius from rows wherever its sign is in doubt."""
        centre, radius, error = enclosure = self.sweep.enclosures[index]
        if self.sweep.is_exact(index):
            return enclosure
        if not self.screen:
            return Enclosure(centre, self._radius(self.nodes, index, None), error)
        size = centre.detach().abs() if error is None else centre.detach().abs() - error
        if not self.sketch:
            return Enclosure(centre, self._radius(self.nodes, index, size < radius), error)
        start = self.sweep.source
        sketched = [*self.nodes[:start], *self.sketch, *self.nodes[start + 2 :]]
        with torch.no_grad():
            radius = radius.minimum(self._radius(sketched, index, size < radius))
        in_doubt = size < radius
        radius = self._radius(self.nodes, index, in_doubt).where(in_doubt, radius)
        return Enclosure(centre, radius, error)

    def _radius(self, nodes: list[Node], index: int, wanted: Tensor | None) -> Tensor:
        op, inputs, _ = nodes[index]
        if isinstance(op, ONE_TO_ONE):
            wanted = None if wanted is None else wanted.reshape(-1, *nodes[inputs[0]].shape)
            return op.spread(self._radius(nodes, inputs[0], wanted))
        estimate = self.sweep.enclosures[index].radius
        return neuron_radii(Graph(tuple(nodes[: index + 1])), estimate, wanted, self.budget)
