"""The solvers by name, and what each can take."""

from collections.abc import Callable
from math import inf

import torch
from torch import Tensor

from certtrain.bounds.pooling import without_max_pools
from certtrain.errors import InputError
from certtrain.graph import Graph
from certtrain.graph.ops import SShaped
from certtrain.solvers.goal import Goal
from certtrain.solvers.input_splits import split_inputs
from certtrain.solvers.lp import lp, lp_all
from certtrain.solvers.milp import milp
from certtrain.solvers.relu_splits import split_relus
from certtrain.solvers.sdp import sdp
from certtrain.solvers.search import Search
from certtrain.spec import Region

FEW_INPUTS = 10  # up to which `bab` splits the inputs of a ReLU network
MOST_SPLIT_INPUTS = 100  # and those of any other


def _curved(graph: Graph) -> str | None:
    return next((type(op).__name__ for op, *_ in graph.nodes if isinstance(op, SShaped)), None)


def _splits_inputs(graph: Graph, region: Region) -> bool:
    free = int((region.radius > 0).flatten(1).sum(1).max())
    return region.is_box and free <= (MOST_SPLIT_INPUTS if _curved(graph) else FEW_INPUTS)


def bab(search: Search) -> None:
    goal = search.goal
    (split_inputs if _splits_inputs(goal.graph, goal.region) else split_relus)(search)


SOLVERS: dict[str, Callable[[Search], None]] = {
    "lp": lp,
    "lp_all": lp_all,
    "sdp": sdp,
    "milp": milp,
    "bab": bab,
}


def obstacle(method: str, graph: Graph, region: Region) -> str | None:
    """Why the solver cannot take this network, if it cannot."""
    if not (op := _curved(graph)) or (method == "bab" and _splits_inputs(graph, region)):
        return None
    unless = f" unless the region is a box of at most {MOST_SPLIT_INPUTS} inputs"
    limit = op + unless if method == "bab" else op
    return f"{method} cannot take {limit}; use auto, alpha_crown or crown."


@torch.no_grad()
def row_minima(method: str, graph: Graph, region: Region, rows: Tensor) -> Tensor:
    """A solver's best lower bounds [batch, rows] on float64 rows·output, without a time limit."""
    if reason := obstacle(method, graph, region):
        raise InputError(reason)
    graph = without_max_pools(graph.detach().to(rows.dtype), rows)
    clauses, zeros = tuple((row,) for row in range(rows.shape[1])), rows.new_zeros(rows.shape[1])
    bounds = []
    for sample, own in enumerate(rows):
        search = Search(Goal(graph, region[sample : sample + 1], own, zeros, clauses), target=inf)
        SOLVERS[method](search)
        bounds.append(search.bounds)
    return rows.new_tensor(bounds)
