"""A batch of input boxes: their linear bounds, and what those bounds cut away."""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.bounds.alpha import turned_to_suit
from certtrain.bounds.backward import pass_back, whole_row_radii
from certtrain.bounds.bounder import row_centres
from certtrain.bounds.budget import Budget
from certtrain.bounds.crown import Narrowed
from certtrain.bounds.enclosure import Range, Sweep
from certtrain.bounds.rows import Rows, natural
from certtrain.graph import Graph
from certtrain.solvers.goal import Goal
from certtrain.solvers.search import SolverFailure
from certtrain.spec import Box

CLEARANCE = 1e-12  # what is closed or cut away has a margin above this
_CHUNK = 2**19  # numbers in a chunk of rows, on a CPU
_SLOPE_STEPS, _SHRINKS = 5, 2


class Bounded(NamedTuple):
    """In each box, an atom is at least bound + slopes·(x - the corner where that sum is least)."""

    bounds: Tensor  # [boxes, atoms]
    slopes: Tensor  # [boxes, atoms, inputs]
    ranges: dict[int, Range]  # of each activation's input
    linear: Graph
    rows: dict[int, Rows]  # the atoms' coefficients on each activation


def bounded(goal: Goal, lower: Tensor, upper: Tensor, known: dict[int, Range]) -> Bounded:
    """alpha-CROWN on the flat boxes. Neurons that are `known` to be stable need no rows."""
    shape, count = (-1, *goal.graph.input_shape), len(lower)
    sweep = Sweep(goal.graph, Box(lower.view(shape), upper.view(shape)), True, known)
    chunk = _CHUNK * (1 if lower.is_cpu else 256)
    linear = Narrowed(screen=True).linearise(sweep, Budget(chunk, kept=0))
    atoms, seen, on_input = goal.rows.expand(count, -1, -1), dict[int, Rows](), list[Rows]()
    linear = turned_to_suit(sweep, linear, atoms, _SLOPE_STEPS)
    bounds = row_centres(sweep, atoms) - whole_row_radii(linear, atoms, seen)
    if not bounds.isfinite().all():
        raise SolverFailure("its bound is NaN or infinite")
    pass_back(goal.graph, sweep.source, seen[sweep.source], lambda _, rows: on_input.append(rows))
    slopes = natural(on_input[0].values, on_input[0].shape).flatten(2)
    return Bounded(bounds + goal.constant, slopes, sweep.ranges, linear, seen)


def shrunk(
    lower: Tensor, upper: Tensor, found: Bounded, members: Tensor, clauses: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The part of each box in which one of its `clauses` [boxes, clauses] may fail, and which may.

    A clause fails only where all its `members` [clauses, atoms] do, and an atom only so far from
    its worst corner along each input. Axes below are box, clause, atom and input.
    """
    members, rising = members[None, :, :, None], found.slopes[:, None] > 0
    size = found.slopes[:, None].abs() * (1 - 1e-9)  # less, for rounding
    start, end = lower, upper = lower[:, None, None], upper[:, None, None]
    least = found.bounds[:, None, :, None]
    for _ in range(_SHRINKS):
        reach = (2 * CLEARANCE - least) / size
        cut_below = (upper - reach).where(members & ~rising & (size > 0), -inf).amax(2, True)
        cut_above = (lower + reach).where(members & rising, inf).amin(2, True)
        lower = lower.maximum(cut_below.nextafter(start))
        upper = upper.minimum(cut_above.nextafter(end))
        moved = torch.where(rising, lower - start, end - upper)
        least = found.bounds[:, None, :, None] + (size * moved).sum(3, keepdim=True)
    proved = least.where(members, -inf).amax((2, 3)) > CLEARANCE
    clauses = clauses & ~proved & ~(lower > upper).flatten(2).any(2)
    kept = clauses[:, :, None]
    return (
        lower[:, :, 0].where(kept, inf).amin(1),
        upper[:, :, 0].where(kept, -inf).amax(1),
        clauses,
    )
