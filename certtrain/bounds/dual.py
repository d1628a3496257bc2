"""The dual bound of Wong and Kolter (2018), also known as Fast-Lin and DeepZ.

An activation whose input is in [l, u] lies between parallel lines, slope·z + offset ± slack.
The network becomes linear with bounded noise, so each neuron has a centre (from a forward pass) and
a radius (from passing its row backward), and these give l and u for the next activation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.bounds.backward import Relaxed, relaxed_node
from certtrain.bounds.bounder import Bounder
from certtrain.bounds.budget import Budget
from certtrain.bounds.enclosure import Enclosure, Sweep
from certtrain.bounds.linearised import linear_start, radii_from_rows
from certtrain.bounds.lines import parallel_lines
from certtrain.bounds.sketch import sketched_start
from certtrain.graph import Graph, Node
from certtrain.graph.ops import Monotone, Relu


@dataclass(frozen=True)
class Dual(Bounder):
    def linearise(self, sweep: Sweep, budget: Budget) -> Graph:
        nodes, screens = linear_start(sweep), self.screens(sweep)
        sketch = sketched_start(sweep) if screens else None
        for index, node in sweep.remaining():
            if not isinstance(node.op, Monotone):
                # An over-estimate only screens, and stable neurons carry no gradient through it.
                sweep.push_affine(index, radius_gradient=sweep.is_exact(index))
                nodes.append(node)
                continue
            (before,) = node.inputs
            if sweep.is_exact(before):
                radius = sweep.enclosures[before].radius
            elif screens and isinstance(node.op, Relu):
                radius = _screened_radii(sweep, nodes, before, sketch, budget)
            else:
                radius = radii_from_rows(sweep, nodes, before, None, budget)
            nodes.append(_relax(sweep, node, radius))
        return Graph(tuple(nodes))


def _relax(sweep: Sweep, node: Node, radius: Tensor) -> Node:
    """Appends an activation's enclosure to the sweep, and returns its linear node."""
    centre, _, error = sweep.enclosures[node.inputs[0]]
    widened = radius if error is None else radius + error
    sweep.note_range(centre.detach() - widened.detach(), centre.detach() + widened.detach())
    line, noise = parallel_lines(node.op, centre, widened)
    output = line(centre)
    if error is not None:
        noise = noise + line.slope * error + sweep.rounding(centre, widened + output.abs() + noise)
        error = torch.zeros_like(error)
    over_estimate = torch.addcmul(noise.detach(), line.slope.detach(), radius.detach())
    sweep.enclosures.append(Enclosure(output, over_estimate, error))
    return relaxed_node(Relaxed, node, line.slope, noise)


def _screened_radii(
    sweep: Sweep, nodes: list[Node], index: int, sketch: list[Node] | None, budget: Budget
) -> Tensor:
    """A node's radii, from rows wherever its sign is in doubt."""
    radius, room = sweep.enclosures[index].radius, sweep.room_to_zero(index)
    if not sketch:
        return radii_from_rows(sweep, nodes, index, room < radius, budget)
    sketched = [*nodes[: sweep.source], *sketch, *nodes[sweep.source + 2 :]]
    with torch.no_grad():
        radius = radius.minimum(radii_from_rows(sweep, sketched, index, room < radius, budget))
    in_doubt = room < radius
    return radii_from_rows(sweep, nodes, index, in_doubt, budget).where(in_doubt, radius)
