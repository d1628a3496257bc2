"""Interval bound propagation, with the rows folded into the last dense layers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.bounds.backward import source_node
from certtrain.bounds.bounder import Bounder
from certtrain.bounds.enclosure import Enclosure, Sweep
from certtrain.graph import Graph
from certtrain.graph.ops import ONE_TO_ONE, Linear, Relu


@dataclass(frozen=True)
class Interval(Bounder):
    """Every node is a box. Cheap, and tight only on networks trained with it."""

    def linearise(self, sweep: Sweep, budget: int) -> tuple[Graph, Tensor]:
        nodes = list(sweep.graph.nodes)
        centre = sweep.enclosures[0].centre
        unstable = centre.new_zeros(len(centre), dtype=torch.long)
        for index in range(sweep.source + 1, len(nodes)):
            if not isinstance(nodes[index].op, Relu):
                sweep.push_affine(index)
                continue
            centre, radius, error = sweep.enclosures[nodes[index].inputs[0]]
            radius = radius if error is None else radius + error
            unstable = unstable + (centre.abs() < radius).flatten(1).sum(1)
            lower, upper = (centre - radius).relu(), (centre + radius).relu()
            error = None if error is None else sweep.rounding(centre, radius)
            sweep.enclosures.append(Enclosure((upper + lower) / 2, (upper - lower) / 2, error))

        cut = len(nodes) - 1
        while cut > sweep.source and isinstance(nodes[cut].op, (Linear, *ONE_TO_ONE)):
            cut = nodes[cut].inputs[0]
        nodes[cut] = source_node(sweep.enclosures[cut].radius, sweep.is_box or cut > sweep.source)
        return Graph(tuple(nodes)), unstable
