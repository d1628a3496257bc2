"""alpha-CROWN (Xu et al. 2021): each row turns the line below every unstable ReLU to suit itself.

Any slope in [0, 1] is sound, so the search for the best ones needs no care, and runs in float32.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.bounds.adam import Ascent
from certtrain.bounds.backward import Turned, whole_row_radii
from certtrain.bounds.budget import Budget
from certtrain.bounds.crown import Crown
from certtrain.bounds.enclosure import Sweep
from certtrain.bounds.rows import stored
from certtrain.graph import Graph
from certtrain.graph.ops import Relu

_STEPS, _RATE, _LAST_RATE = 20, 0.4, 0.05


@dataclass(frozen=True)
class AlphaCrown(Crown):
    """l and u are CROWN's. The gradient is that of the bound at the slopes found."""

    has_static_shapes = False

    def numbers_per_sample(self, graph: Graph, rows: Tensor) -> int:
        """Its rows are not taken a few at a time."""
        return max(1, rows.shape[1] // 4) * super().numbers_per_sample(graph, rows)

    def row_radii(self, sweep: Sweep, linear: Graph, rows: Tensor, budget: Budget) -> Tensor:
        return whole_row_radii(turned_to_suit(sweep, linear, rows, _STEPS), rows)


def turned_to_suit(sweep: Sweep, linear: Graph, rows: Tensor, steps: int) -> Graph:
    """CROWN's linear graph with the best lower lines found for each of rows [batch, rows, ...]."""
    with torch.inference_mode(False):
        slopes = _Slopes(sweep, rows.shape[1])
        if not slopes.places:
            return linear
        best = slopes.optimised(linear.map(_rough), _rough(rows), steps)
    return slopes.applied(linear, best.to(rows.dtype))


def _rough(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.float32, copy=True)


class _Slopes:
    """The free slopes, [unstable neurons of all samples, rows], and where each belongs."""

    def __init__(self, sweep: Sweep, rows: int) -> None:
        self.places: dict[int, tuple[Tensor, ...]] = {}  # of a ReLU node: samples and neurons
        self.centres: dict[int, Tensor] = {}
        starts = []
        for index, (lower, upper) in sweep.ranges.items():
            op, inputs, shape = sweep.graph.nodes[index]
            unstable = stored((lower < 0) & (upper > 0), shape).flatten(1)
            if isinstance(op, Relu) and unstable.any():
                self.places[index] = place = unstable.nonzero(as_tuple=True)
                self.centres[index] = stored(sweep.enclosures[inputs[0]].centre, shape).clone()
                starts.append(stored(upper > -lower, shape).flatten(1)[place])
        if starts:
            self.start = torch.cat(starts).float()[:, None].expand(-1, rows)
            self.samples = torch.cat([samples for samples, _ in self.places.values()])

    def applied(self, linear: Graph, slopes: Tensor) -> Graph:
        nodes, sizes = list(linear.nodes), [len(samples) for samples, _ in self.places.values()]
        turns = (slopes - self.start).split(sizes)
        for (index, (samples, neurons)), turn in zip(self.places.items(), turns, strict=True):
            centre = self.centres[index].to(slopes.dtype)
            full = slopes.new_zeros(len(centre), slopes.shape[1], centre[0].numel())
            full[samples, :, neurons] = turn
            turned = full.unflatten(2, centre.shape[1:])
            op = Turned(**nodes[index].op.tensors(), turn=turned, centre=centre[:, None])
            nodes[index] = nodes[index]._replace(op=op)
        return Graph(tuple(nodes))

    def optimised(self, linear: Graph, rows: Tensor, steps: int) -> Tensor:
        slopes = best = self.start.clone()
        least, ascent = rows.new_full(rows.shape[:2], torch.inf), Ascent(slopes)
        for step in range(steps + 1):
            with torch.set_grad_enabled(step < steps):
                leaf = slopes.detach().requires_grad_()
                radii = whole_row_radii(self.applied(linear, leaf), rows)
                total = -radii.sum()
            better = radii.detach() < least
            best, least = slopes.where(better[self.samples], best), radii.detach().fmin(least)
            if step < steps:
                (gradient,) = torch.autograd.grad(total, leaf)
                rate = _RATE * (_LAST_RATE / _RATE) ** (step / steps)
                slopes = (slopes + rate * ascent.direction(gradient)).clamp_(0, 1)
        return best
