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
        linear = [*sweep.graph.nodes[: sweep.source], source_node(radius, sweep.is_box)]
        screen = radius.is_cpu if self.screen is None else self.screen
        count = radius.new_zeros(len(radius), dtype=torch.long)
        for index in range(sweep.source + 1, len(sweep.graph.nodes)):
            node = sweep.graph.nodes[index]
            if isinstance(node.op, Relu):
                enclosure = _tightened(sweep, linear, node.inputs[0], screen, budget)
                node, unstable = _relax(sweep, node, enclosure)
                count = count + unstable.flatten(1).sum(1)
            else:
                # An over-estimate only screens, and stable neurons carry no gradient through it.
                sweep.push_affine(index, radius_gradient=sweep.is_exact(index))
            linear.append(node)
        return Graph(tuple(linear)), count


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


def _tightened(
    sweep: Sweep, linear: list[Node], index: int, screen: bool, budget: int
) -> Enclosure:
    """A node's enclosure, with the radius from rows wherever its sign is in doubt."""
    centre, radius, error = enclosure = sweep.enclosures[index]
    if sweep.is_exact(index):
        return enclosure
    in_doubt = centre.abs() < (radius if error is None else radius + error) if screen else None

    def tight_radius(index: int, wanted: Tensor | None) -> Tensor:
        op, inputs, _ = linear[index]
        if isinstance(op, ONE_TO_ONE):
            wanted = None if wanted is None else wanted.reshape(-1, *linear[inputs[0]].shape)
            return op.spread(tight_radius(inputs[0], wanted))
        graph = Graph(tuple(linear[: index + 1]))
        return neuron_radii(graph, sweep.enclosures[index].radius, wanted, budget)

    return Enclosure(centre, tight_radius(index, in_doubt), error)
