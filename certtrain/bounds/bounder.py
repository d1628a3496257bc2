"""What all bound methods share: linearise the network, then pass the rows backward through it."""

from dataclasses import dataclass
from math import inf, prod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from certtrain import replay
from certtrain.bounds.allocator import keep_freed_memory
from certtrain.bounds.budget import Budget
from certtrain.bounds.enclosure import Extent, Sweep
from certtrain.bounds.kernels import absolute_dot, dot
from certtrain.bounds.pooling import without_max_pools
from certtrain.bounds.radii import given_row_radii
from certtrain.bounds.replayed import replayed
from certtrain.errors import InputError
from certtrain.graph import Graph
from certtrain.graph.fusing import channels_last, fused
from certtrain.spec.region import Region

_TENSORS_PER_NODE = 8  # centre, radius, slope, slack and their temporaries

keep_freed_memory()


class Bound(NamedTuple):
    lower: Tensor  # [batch, rows]
    unstable: Tensor | None  # [batch]: the ReLUs whose input may have either sign, if counted


@dataclass(frozen=True)
class Bounder:
    """Maps a graph, a region and rows [batch, rows, outputs] to lower bounds on row·output.

    memory_budget: megabytes of working memory to aim at. It never changes the result.
    rigorous: subtract a bound on all rounding errors, as a certificate must.
    screen: compute rows only for neurons that a cheap over-estimate leaves in doubt. This does not
        change the result, but makes shapes depend on the data. By default it is on for the CPU,
        and off elsewhere so that a GPU never waits for the host.
    half: for training in mixed precision, the dtype of the forward sweep's products.
    counts: whether to count the unstable ReLUs.
    replays: whether a GPU may replay repeated calls as CUDA graphs.
    """

    memory_budget: float | None = None
    rigorous: bool = False
    screen: bool | None = None
    half: torch.dtype | None = None
    counts: bool = False
    replays: bool = False
    has_static_shapes: ClassVar[bool] = True  # unless it screens

    def __post_init__(self) -> None:
        budget = self.memory_budget
        if budget is not None and not (isinstance(budget, int | float) and 0 < budget < inf):
            raise InputError(f"memory_budget is a number of megabytes above 0, not {budget!r}.")

    def __call__(self, graph: Graph, region: Region, rows: Tensor) -> Bound:
        with torch.autocast("cuda" if rows.is_cuda else "cpu", enabled=False):
            extent = Extent(region.centre, region.radius, region.is_box)
            if self._replays(rows.device):
                return Bound(self._replayed(graph, extent, rows), None)
            return self._in_pieces(graph, extent, rows)

    def _replays(self, device: torch.device) -> bool:
        reads_back = self.screen or not self.has_static_shapes or torch.is_anomaly_enabled()
        suits = self.replays and not (reads_back or self.counts)
        return suits and replay.has_graphs(device) and not replay.is_nested(device)

    def _replayed(self, graph: Graph, region: Extent, rows: Tensor) -> Tensor:
        def lower(rows: Tensor, centre: Tensor, radius: Tensor, *tensors: Tensor) -> Tensor:
            copy = Extent(centre, radius, region.is_box)
            return self._in_pieces(graph.with_tensors(tensors), copy, rows).lower

        tensors = rows, region.centre, region.radius, *graph.tensors()
        return replayed((self, graph.structure(), region.is_box), lower, tensors)

    def _in_pieces(self, graph: Graph, region: Extent, rows: Tensor) -> Bound:
        graph = graph.to(rows.dtype)
        graph = self.rewritten(graph if self.rigorous else fused(graph, len(rows)), rows)
        graph = channels_last(graph)
        budget = Budget.of(self.memory_budget, graph, rows)
        size = max(1, budget.chunk // self.numbers_per_sample(graph, rows))
        pieces = [
            self._bound(graph, region[start : start + size], rows[start : start + size], budget)
            for start in range(0, len(rows), size)
        ]
        if len(pieces) == 1:
            return pieces[0]
        lower, unstable = zip(*pieces, strict=True)
        return Bound(torch.cat(lower), torch.cat(unstable) if self.counts else None)

    def _bound(self, graph: Graph, region: Extent, rows: Tensor, budget: Budget) -> Bound:
        sweep = Sweep(graph, region, self.rigorous, half=self.half)
        radii = self.row_radii(sweep, self.linearise(sweep, budget), rows, budget)
        unstable = sweep.unstable_relus() if self.counts else None
        return Bound(row_centres(sweep, rows) - radii, unstable)

    def rewritten(self, graph: Graph, like: Tensor) -> Graph:
        """The same function, in ops that this method takes."""
        return without_max_pools(graph, like)

    def linearise(self, sweep: Sweep, budget: Budget) -> Graph:
        """Completes the sweep, and returns a graph without activations."""
        raise NotImplementedError

    def row_radii(self, sweep: Sweep, linear: Graph, rows: Tensor, budget: Budget) -> Tensor:
        return given_row_radii(linear, rows, budget)

    def screens(self, sweep: Sweep) -> bool:
        return sweep.enclosures[0].centre.is_cpu if self.screen is None else self.screen

    def numbers_per_sample(self, graph: Graph, rows: Tensor) -> int:
        widest = max(prod(node.shape) for node in graph.nodes)
        return max(_TENSORS_PER_NODE * widest, prod(rows.shape[1:]))


def row_centres(sweep: Sweep, rows: Tensor) -> Tensor:
    """row·centre at the output of a completed sweep, less any rounding error: [batch, rows]."""
    centre, radius, error = sweep.enclosures[-1]
    centres = dot(rows, centre[:, None])
    if error is None:
        return centres
    return centres - absolute_dot(rows, (error + sweep.rounding(centre, radius))[:, None])
