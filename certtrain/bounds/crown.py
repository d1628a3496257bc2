"""CROWN (Zhang et al. 2018): the lines below and above an activation have slopes of their own.

The sign of a row's coefficient then picks its line, so a neuron's l and u take a row each. The
sweep carries plain intervals; their centres are only the points that rows measure from.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from certtrain.bounds.backward import Tilted, relaxed_node
from certtrain.bounds.bounder import Bounder
from certtrain.bounds.budget import Budget
from certtrain.bounds.enclosure import Range, Sweep
from certtrain.bounds.linearised import linear_start, radii_from_rows
from certtrain.bounds.lines import Line, adaptive_lines
from certtrain.bounds.pooling import Pooled, without_max_pools
from certtrain.graph import Graph, Node
from certtrain.graph.ops import Monotone, Relu


@dataclass(frozen=True)
class Crown(Bounder):
    """l and u come from rows. Intervals enclose the lines, so screening changes nothing."""

    by_rows: ClassVar[bool] = True
    by_intervals: ClassVar[bool] = False

    def linearise(self, sweep: Sweep, budget: Budget) -> Graph:
        nodes = linear_start(sweep)
        for index, node in sweep.remaining():
            if isinstance(node.op, Pooled):
                node = _pooled(sweep, node, node.op)
            elif isinstance(node.op, Monotone):
                node = self._relax(sweep, node, *self._range(sweep, nodes, node, budget))
            else:
                sweep.push_affine(index, self.by_intervals or sweep.is_exact(index))
            nodes.append(node)
        return Graph(tuple(nodes))

    def _range(self, sweep: Sweep, nodes: list[Node], node: Node, budget: Budget) -> Range:
        (index,) = node.inputs
        lower, upper = sweep.note_range(*sweep.interval(index))
        if not self.by_rows or sweep.is_exact(index):
            return lower, upper
        centre, _, error = sweep.enclosures[index]
        screens = self.screens(sweep) and isinstance(node.op, Relu)
        # The side that faces zero goes first: where it stops short, the other needs no row.
        signs = torch.ones_like(centre).copysign((lower + upper).detach())
        for side in (signs, -signs):
            wanted = (lower < 0) & (upper > 0) if screens else None
            reach = radii_from_rows(sweep, nodes, index, wanted, budget, side)
            end = centre - side * (reach if error is None else reach + error)
            lower, upper = end.where(side > 0, lower), end.where(side < 0, upper)
            lower, upper = sweep.note_range(lower, upper, narrow=self.by_intervals)
        return lower, upper

    def _relax(self, sweep: Sweep, node: Node, lower: Tensor, upper: Tensor) -> Node:
        below, above = adaptive_lines(node.op, lower, upper)
        if self.by_intervals:
            sweep.push_interval(node.op(lower), node.op(upper))
        else:
            sweep.push_interval(below(lower).detach(), above(upper).detach())
        return _tilted(sweep, node, below, above)


@dataclass(frozen=True)
class CrownIbp(Crown):
    """l and u come from intervals alone (Zhang et al. 2020)."""

    by_rows = False
    by_intervals = True

    def rewritten(self, graph: Graph, like: Tensor) -> Graph:
        return without_max_pools(graph, like, marked=True)


@dataclass(frozen=True)
class Narrowed(Crown):
    """l and u are the best of rows, intervals and what the sweep knew before."""

    by_intervals = True


def _pooled(sweep: Sweep, node: Node, op: Pooled) -> Node:
    sweep.push_interval(*map(op.pool, sweep.interval(op.before)))
    ones = torch.ones_like(sweep.enclosures[-1].centre)
    identity = Line(ones, ones.new_zeros(()))
    return _tilted(sweep, node, identity, identity)


def _tilted(sweep: Sweep, node: Node, below: Line, above: Line) -> Node:
    """The linear node of the activation whose interval has just been pushed."""
    (centre, radius, error), output = sweep.enclosures[node.inputs[0]], sweep.enclosures[-1]
    slope, tilt = (above.slope + below.slope) / 2, (above.slope - below.slope) / 2
    least, most = below(centre), above(centre)
    noise, shift = (most - least) / 2, (most + least) / 2 - output.centre
    if error is not None:  # no slope is above 1
        size = radius + error + output.centre.abs() + output.radius
        noise = noise + error + sweep.rounding(centre, size)
    return relaxed_node(Tilted, node, slope, noise, tilt, shift)
