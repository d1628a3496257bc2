"""Tightens the neurons' ranges layer by layer, each end with slopes of its own."""

import torch
from torch import Tensor

from certtrain.solvers.branching import children, unsplit
from certtrain.solvers.folded import Folded
from certtrain.solvers.lagrangian import Domains, Lagrangian
from certtrain.solvers.search import Search

_STEPS, _SPLIT_STEPS = 20, 5
_CHUNK = 2**19  # numbers in a batch of rows
_LEAVES = 2**24  # neurons in all the leaves of a batch's trees


def refine(search: Search, splits: int = 0) -> None:
    """Without splits this comes close to `lp_all`, and with them to the exact ranges.

    It then closes the clauses of one atom that need no split.
    """
    if search.refined >= splits:
        return
    search.narrow(lambda net, ends: _bounds(search, net, ends, splits))
    search.refined = splits
    clauses = search.goal.clauses
    if single := [clause for clause in search.open_clauses() if len(clauses[clause]) == 1]:
        atoms = search.folded.atoms(tuple(clauses[clause][0] for clause in single))
        for clause, bound in zip(single, _bounds(search, search.folded, atoms, 0), strict=True):
            search.raise_bound(clause, float(bound))


def _bounds(search: Search, net: Folded, rows: Tensor, splits: int) -> Tensor:
    passes = Lagrangian(net, torch.float32), Lagrangian(net, torch.float64)
    splits = min(splits, 2 ** min(int(net.unstable.sum()), 30) - 1)
    size = max(1, min(_CHUNK // rows.shape[1], _LEAVES // (1 + splits * net.neurons)))
    return torch.cat([_minima(search, *passes, some, splits) for some in rows[:, None].split(size)])


def _minima(
    search: Search, quick: Lagrangian, exact: Lagrangian, rows: Tensor, splits: int
) -> Tensor:
    """Each row has a tree of its own, whose lowest leaf is split again and again."""
    search.tick()
    count, rough = len(rows), rows.float()
    roots, _ = quick.optimised(rough, quick.roots(count), _STEPS)
    leaves = Domains(*(each.new_empty(count, splits + 1, each.shape[1]) for each in roots))
    bounds = rows.new_full((count, splits + 1), torch.inf)
    for column, root in zip((*leaves, bounds), (*roots, exact.certified(rows, roots)), strict=True):
        column[:, 0] = root
    for split in range(1, splits + 1):
        search.tick()
        least, lowest = bounds.min(1)
        trees = (least <= 0).nonzero()[:, 0]
        parents = Domains(*(column[trees, lowest[trees]] for column in leaves))
        able = unsplit(quick, parents).any(1)
        trees, parents = trees[able], parents.select(able)
        if not len(trees):
            break
        twice = trees.repeat_interleave(2)
        halves = children(quick, rough[trees], parents, quick.backward(rough[trees], parents))
        halves, _ = quick.optimised(rough[twice], halves, _SPLIT_STEPS)
        found = exact.certified(rows[twice], halves).fmax(least[twice])
        slots = torch.stack([lowest[trees], torch.full_like(trees, split)], dim=1).flatten()
        for column, new in zip((*leaves, bounds), (*halves, found), strict=True):
            column[twice, slots] = new
    return bounds.amin(1)
