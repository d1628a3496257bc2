"""What all bound methods share: linearise the network, then pass the rows backward through it."""

from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.bounds.backward import given_row_radii
from certtrain.bounds.enclosure import Sweep
from certtrain.bounds.kernels import absolute_dot
from certtrain.errors import InputError
from certtrain.graph import Graph
from certtrain.spec.region import Region

_TENSORS_PER_NODE = 8  # centre, radius, slope, slack and their temporaries

# glibc hands freed memory back to the system, and faulting it in again for every chunk doubles the
# time. Once it has freed a block of this size it keeps twice as much (mallopt(3), dynamic
# threshold). The block is never written, so this costs nothing.
torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def _default_budget(graph: Graph, rows: Tensor) -> float:
    """A GPU wants few, large kernels; a CPU, chunks that fit its cache but outweigh the weights."""
    if not rows.is_cpu:
        return 4096
    largest = max((tensor.numel() for tensor in graph.tensors()), default=0)
    return min(max(24, 12 * largest * rows.element_size() / 2**20), 512)


class Bound(NamedTuple):
    lower: Tensor  # [batch, rows]
    unstable: Tensor  # [batch]: the ReLUs whose input may have either sign


@dataclass(frozen=True)
class Bounder:
    """Maps a graph, a region and rows [batch, rows, outputs] to lower bounds on row·output.

    memory_budget: megabytes of working memory to aim at. It never changes the result.
    rigorous: subtract a bound on all rounding errors, as a certificate must.
    """

    memory_budget: float | None = None
    rigorous: bool = False

    def __post_init__(self) -> None:
        budget = self.memory_budget
        if budget is not None and not (isinstance(budget, int | float) and 0 < budget < inf):
            raise InputError(f"memory_budget is a number of megabytes above 0, not {budget!r}.")

    def linearise(self, sweep: Sweep, budget: int) -> tuple[Graph, Tensor]:
        """Completes the sweep. Returns a graph without ReLUs, and the unstable counts."""
        raise NotImplementedError

    def __call__(self, graph: Graph, region: Region, rows: Tensor) -> Bound:
        megabytes = self.memory_budget or _default_budget(graph, rows)
        budget = int(megabytes * 2**20) // rows.element_size()
        widest = max(prod(node.shape) for node in graph.nodes)
        size = max(1, budget // max(_TENSORS_PER_NODE * widest, prod(rows.shape[1:])))
        graph = graph.to(rows.dtype)
        with torch.autocast("cuda" if rows.is_cuda else "cpu", enabled=False):
            pieces = [
                self._bound(graph, region[start : start + size], rows[start : start + size], budget)
                for start in range(0, len(rows), size)
            ]
        return pieces[0] if len(pieces) == 1 else Bound(*map(torch.cat, zip(*pieces, strict=True)))

    def _bound(self, graph: Graph, region: Region, rows: Tensor, budget: int) -> Bound:
        sweep = Sweep(graph, region, self.rigorous)
        linear, unstable = self.linearise(sweep, budget)
        centre, radius, error = sweep.enclosures[-1]
        lower = (centre[:, None] @ rows.mT)[:, 0] - given_row_radii(linear, rows, budget)
        if error is not None:
            lower = lower - absolute_dot(rows, (error + sweep.rounding(centre, radius))[:, None])
        return Bound(lower, unstable)
