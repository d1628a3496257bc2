"""Which rows to compute, and how many at a time.

A layer's rows form a grid of [sites, channels]. A tile is a rectangle of work from that grid.
"""

from collections.abc import Callable, Iterator, Sequence
from math import sqrt
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# Beyond this share of wanted rows, computing them all from shared coefficients is cheaper.
_DENSE_SHARE = 0.6


class Tile(NamedTuple):
    sites: Tensor  # [groups]
    channels: Tensor  # [groups, rows], or [1, rows] where all groups have the same
    slots: Tensor  # [groups, rows]: places in the flat grid; one past its end for filler

    def split(self, capacity: int) -> Iterator["Tile"]:
        """Pieces of at most `capacity` rows."""
        groups, rows = self.slots.shape
        width = min(rows, capacity)
        for left in range(0, rows, width):
            for top in range(0, groups, capacity // width):
                down, across = slice(top, top + capacity // width), slice(left, left + width)
                channels = self.channels[down if len(self.channels) > 1 else slice(None), across]
                yield Tile(self.sites[down], channels, self.slots[down, across])


def _whole_sites(sites: Tensor, channels: int) -> Tile:
    every = torch.arange(channels, device=sites.device)[None]
    return Tile(sites, every, sites[:, None] * channels + every)


def cover(grid: Tensor, wanted: Tensor | None) -> Tile | None:
    """A tile with every wanted entry of `grid` (all, if None); None if there is none."""
    if wanted is None:
        return _whole_sites(torch.arange(len(grid), device=grid.device), grid.shape[1])
    site, channel = wanted.nonzero(as_tuple=True)
    if len(site) == 0:
        return None
    sites, owner, counts = site.unique_consecutive(return_inverse=True, return_counts=True)
    mean = len(site) / len(sites)
    if mean > _DENSE_SHARE * grid.shape[1]:
        return _whole_sites(sites, grid.shape[1])
    # Wider groups share more look-ups of slopes, but end in more filler.
    width = round(min(mean, 2 * sqrt(mean)))
    groups = (counts + width - 1) // width
    filler = groups * width - counts
    place = torch.arange(len(site), device=site.device) + (filler.cumsum(0) - filler)[owner]
    sites = sites.repeat_interleave(groups)
    slots = site.new_full((len(sites) * width,), grid.numel())
    slots = slots.index_copy_(0, place, site * grid.shape[1] + channel).view(-1, width)
    return Tile(sites, slots % grid.shape[1], slots)


Compute = Callable[[Tile, Sequence[Tensor]], Tensor]


def fill(
    grid: Tensor, wanted: Tensor | None, compute: Compute, tensors: list[Tensor], capacity: int
) -> Tensor:
    """`grid` with its wanted entries replaced by `compute(tile, tensors)`, differentiably.

    Work that exceeds `capacity` rows keeps nothing for the backward pass, and is redone there.
    """
    tile = cover(grid, wanted)
    if tile is None:
        return grid
    if tile.slots.numel() <= capacity:
        return _written(grid, [tile], compute, tensors)
    return _Recomputed.apply(grid, tile, wanted is not None, compute, capacity, *tensors)


def _written(
    grid: Tensor, tiles: list[Tile], compute: Compute, tensors: Sequence[Tensor]
) -> Tensor:
    flat = F.pad(grid.flatten(), (0, 1))
    for tile in tiles:
        flat.index_copy_(0, tile.slots.flatten(), compute(tile, tensors).flatten())
    return flat[:-1].view_as(grid)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        grid: Tensor,
        tile: Tile,
        screened: bool,
        compute: Compute,
        capacity: int,
        *tensors: Tensor,
    ) -> Tensor:
        ctx.screened, ctx.compute, ctx.capacity = screened, compute, capacity
        ctx.save_for_backward(*tensors)
        return _written(grid, list(tile.split(capacity)), compute, tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = outputs
        needs = ctx.needs_input_grad[5:]
        tensors = [
            t.detach().requires_grad_(need)
            for t, need in zip(ctx.saved_tensors, needs, strict=True)
        ]
        # Only rows that turned out unstable have a gradient: often far fewer than were screened.
        whole = cover(gradient, gradient != 0 if ctx.screened else None)
        flat = F.pad(gradient.flatten(), (0, 1))
        for tile in whole.split(ctx.capacity) if whole else ():
            with torch.enable_grad():
                radii = ctx.compute(tile, tensors)
            if radii.requires_grad:
                radii.backward(flat[tile.slots])
        return (None,) * 5 + tuple(tensor.grad for tensor in tensors)
