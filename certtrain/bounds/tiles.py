"""Which rows to compute, and how many at a time.

A layer's rows form a grid of [sites, channels]. A tile is a rectangle of work from that grid.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import log2
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_NEARLY_ALL = 0.97  # where a screen leaves this share, nearly all rows will have a gradient


class Capacity(NamedTuple):
    packed: int  # rows in a tile, where each site has its own choice of channels
    shared: int  # and where all have every channel
    dense_share: float  # of wanted rows, beyond which the latter is cheaper
    kept: int  # tiles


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


def _with_filler(tile: Tile, grid: Tensor) -> Tile:
    """Rounds the groups up to three significant bits: convolutions are compiled once per shape."""
    groups = len(tile.sites)
    extra = -groups % 2 ** max(0, groups.bit_length() - 3)
    if extra == 0:
        return tile
    channels = tile.channels if len(tile.channels) == 1 else F.pad(tile.channels, (0, 0, 0, extra))
    slots = F.pad(tile.slots, (0, 0, 0, extra), value=grid.numel())
    return Tile(F.pad(tile.sites, (0, extra)), channels, slots)


def _packed(wanted: Tensor, dense_share: float) -> Tile | None:
    """The wanted entries of each site, in groups of one width."""
    site, channel = wanted.nonzero(as_tuple=True)
    if len(site) == 0:
        return None
    sites, owner, counts = site.unique_consecutive(return_inverse=True, return_counts=True)
    mean, channels = len(site) / len(sites), wanted.shape[1]
    if mean > dense_share * channels:
        return _whole_sites(sites, channels)
    # Wider groups share more look-ups of slopes, but end in more filler.
    width = 2 ** round(log2(mean) / 2)
    groups = (counts + width - 1) // width
    filler = groups * width - counts
    place = torch.arange(len(site), device=site.device) + (filler.cumsum(0) - filler)[owner]
    sites = sites.repeat_interleave(groups)
    slots = site.new_full((len(sites) * width,), wanted.numel())
    slots = slots.index_copy_(0, place, site * channels + channel).view(-1, width)
    return Tile(sites, slots % channels, slots)


def cover(grid: Tensor, wanted: Tensor | None, capacity: Capacity) -> list[Tile]:
    """Tiles within `capacity`, with every wanted entry of `grid` (all, if None)."""
    if wanted is None:
        sites = torch.arange(len(grid), device=grid.device)
        return list(_whole_sites(sites, grid.shape[1]).split(capacity.shared))
    if not (whole := _packed(wanted, capacity.dense_share)):
        return []
    *tiles, last = whole.split(capacity.shared if len(whole.channels) == 1 else capacity.packed)
    return [*tiles, _with_filler(last, grid)]


Compute = Callable[[Tile, Sequence[Tensor]], Tensor]


def fill(
    grid: Tensor, wanted: Tensor | None, compute: Compute, tensors: list[Tensor], capacity: Capacity
) -> Tensor:
    """`grid` with its wanted entries replaced by `compute(tile, tensors)`, differentiably.

    Work that exceeds `capacity` keeps nothing for the backward pass, and is redone there.
    """
    tiles = cover(grid, wanted, capacity)
    if len(tiles) <= 1 or not torch.is_grad_enabled():
        return _written(grid, tiles, compute, tensors)
    if len(tiles) <= capacity.kept and (wanted is None or wanted.float().mean() > _NEARLY_ALL):
        return _written(grid, tiles, compute, tensors)
    if wanted is not None:
        return _Recomputed.apply(grid, tiles, compute, capacity, *tensors)
    compute = partial(checkpoint, compute, use_reentrant=False, preserve_rng_state=False)
    return _written(grid, tiles, compute, tensors)


def _written(
    grid: Tensor, tiles: list[Tile], compute: Compute, tensors: Sequence[Tensor]
) -> Tensor:
    flat = F.pad(grid.flatten(), (0, 1))
    for tile in tiles:
        flat.index_copy_(0, tile.slots.flatten(), compute(tile, tensors).flatten())
    return flat[:-1].view_as(grid)


class _Recomputed(torch.autograd.Function):
    """Like `checkpoint`, but redoes only the rows that have a gradient: the unstable ones."""

    @staticmethod
    def forward(
        ctx: Any,
        grid: Tensor,
        tiles: list[Tile],
        compute: Compute,
        capacity: Capacity,
        *tensors: Tensor,
    ) -> Tensor:
        ctx.compute, ctx.capacity = compute, capacity
        ctx.save_for_backward(*tensors)
        return _written(grid, tiles, compute, tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = outputs
        needs = ctx.needs_input_grad[4:]
        tensors = [
            t.detach().requires_grad_(need)
            for t, need in zip(ctx.saved_tensors, needs, strict=True)
        ]
        tiles = cover(gradient, gradient != 0, ctx.capacity)
        flat = F.pad(gradient.flatten(), (0, 1))
        for tile in tiles:
            with torch.enable_grad():
                radii = ctx.compute(tile, tensors)
            if radii.requires_grad:
                radii.backward(flat[tile.slots])
        return (None,) * 4 + tuple(tensor.grad for tensor in tensors)
