"""Builds the folded network: each kept neuron's row is passed back through the stable ones."""

from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.bounds import Dual
from certtrain.bounds.backward import Relaxed, relaxed_node, row_radii, source_node
from certtrain.bounds.budget import Budget
from certtrain.bounds.crown import Narrowed
from certtrain.bounds.enclosure import Enclosure, Range, Sweep
from certtrain.bounds.rows import Rows, Sites, natural, stored
from certtrain.errors import InputError
from certtrain.graph import Graph
from certtrain.graph.ops import Relu
from certtrain.solvers.folded import Folded, worth_keeping
from certtrain.solvers.goal import Goal

MAX_COEFFICIENTS = 2**26
_NEGLIGIBLE = 1e-9  # a ReLU that stays below this is noise, such as a tie in a max pool
_CHUNK = 2**21  # numbers in the rows on one node


class TooLarge(InputError):
    """The problem is past a solver's stated limit; the argument says which."""


def fold(goal: Goal) -> Folded:
    """Inputs that the region fixes get no column."""
    ranges = _ranges(goal)
    free = goal.region.radius.flatten() > 0
    lower, upper = (
        torch.cat([goal.constant[:0], *(pair[end].flatten() for pair in ranges.values())])
        for end in (0, 1)
    )
    sizes = [end.numel() for end, _ in ranges.values()]
    layer = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes).long()).to(free.device)
    kept = worth_keeping(lower, upper, layer, int(free.sum())) & (upper > _NEGLIGIBLE)
    if int(kept.sum()) * int(kept.sum() + free.sum()) > MAX_COEFFICIENTS:
        raise TooLarge(f"{int(kept.sum()):,} unstable neurons are too many to solve for")

    folder = _Folder(goal, ranges, {0: free} | dict(zip(ranges, kept.split(sizes), strict=True)))
    parts = []
    for index, chosen in list(folder.kept.items())[1:]:
        for some in chosen.nonzero()[:, 0].split(folder.chunk) if chosen.any() else ():
            rows = F.one_hot(some, len(chosen)).to(lower)
            parts.append(folder.affine(goal.graph.nodes[index].inputs[0], rows))
    last = len(goal.graph.nodes) - 1
    parts.extend(folder.affine(last, rows) for rows in goal.rows.split(folder.chunk))
    weight, bias, noise = map(torch.cat, zip(*parts, strict=True))
    bias[len(bias) - len(goal.rows) :] += goal.constant
    ends = lower[kept], upper[kept]
    return Folded(weight, bias, noise, *ends, layer[kept], goal.region.is_box).normalised()


def _ranges(goal: Goal) -> dict[int, Range]:
    """Each ReLU's input range, within those of the interval, dual and CROWN bounds."""
    known: dict[int, Range] = {}
    for bounder in (Dual(screen=True), Narrowed(screen=True)):
        sweep = Sweep(goal.graph, goal.region, rigorous=True, known=known)
        bounder.linearise(sweep, Budget.of(bounder.memory_budget, goal.graph, goal.rows))
        known = sweep.ranges
    return known


class _Folder:
    """The graph with every kept ReLU cut open: its output is a variable, centred at zero."""

    def __init__(self, goal: Goal, ranges: dict[int, Range], kept: dict[int, Tensor]) -> None:
        self.kept, self.radius = kept, goal.region.radius.flatten()
        self.chunk = max(1, _CHUNK // max(prod(node.shape) for node in goal.graph.nodes))
        self.sweep = sweep = Sweep(goal.graph, goal.region, rigorous=True)
        nodes = [source_node(torch.zeros_like(goal.region.radius), True), *goal.graph.nodes[1:]]
        for index, node in sweep.remaining():
            if not isinstance(node.op, Relu):
                sweep.push_affine(index)
                continue
            (lower, upper), (centre, radius, error) = (
                ranges[index],
                sweep.enclosures[node.inputs[0]],
            )
            assert error is not None
            cut = kept[index].view_as(lower)
            active = (lower >= 0) & ~cut
            noise = torch.where(active, error + sweep.rounding(centre, radius), upper.relu() * ~cut)
            reach = torch.where(
                active, (upper - centre).abs().maximum((lower - centre).abs()), upper
            )
            sweep.enclosures.append(
                Enclosure(centre * active, reach.relu(), torch.zeros_like(error))
            )
            nodes[index] = relaxed_node(Relaxed, node, active.to(noise), noise)
        self.linear = Graph(tuple(nodes))

    def affine(self, index: int, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weight, bias and noise of flat rows [rows, entries] on a node."""
        shape, seen = self.linear.nodes[index].shape, dict[int, Rows]()
        values = stored(rows.view(1, len(rows), *shape), shape).contiguous()
        noise = row_radii(self.linear, index, Rows(values, shape, Sites()), seen)[0]
        columns = [
            natural(seen[node].values[0], seen[node].shape).flatten(1)[:, kept]
            if node in seen
            else rows.new_zeros(len(rows), int(kept.sum()))
            for node, kept in self.kept.items()
        ]
        columns[0] = columns[0] * self.radius[self.kept[0]]
        centre, radius, error = self.sweep.enclosures[index]
        assert error is not None
        noise = noise + rows.abs() @ (error + self.sweep.rounding(centre, radius)).flatten()
        return torch.cat(columns, dim=1), rows @ centre.flatten(), noise
