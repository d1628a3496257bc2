"""Interval bound propagation, with the rows folded into the last dense layers."""

from dataclasses import dataclass

from torch import Tensor

from certtrain.bounds.backward import source_node
from certtrain.bounds.bounder import Bounder
from certtrain.bounds.budget import Budget
from certtrain.bounds.enclosure import Sweep
from certtrain.graph import Graph
from certtrain.graph.ops import ONE_TO_ONE, Linear, Monotone


def propagate(sweep: Sweep) -> None:
    """Completes the sweep with a box at every node."""
    for index, (op, inputs, _) in sweep.remaining():
        if isinstance(op, Monotone):
            lower, upper = sweep.note_range(*sweep.interval(inputs[0]))
            sweep.push_interval(op(lower), op(upper))
        else:
            sweep.push_affine(index)


@dataclass(frozen=True)
class Interval(Bounder):
    """Every node is a box. Cheap, and tight only on networks trained with it."""

    def rewritten(self, graph: Graph, like: Tensor) -> Graph:
        return graph

    def linearise(self, sweep: Sweep, budget: Budget) -> Graph:
        propagate(sweep)
        nodes = list(sweep.graph.nodes)
        cut = len(nodes) - 1
        while cut > sweep.source and isinstance(nodes[cut].op, (Linear, *ONE_TO_ONE)):
            cut = nodes[cut].inputs[0]
        nodes[cut] = source_node(sweep.enclosures[cut].radius, sweep.is_box or cut > sweep.source)
        return Graph(tuple(nodes))
