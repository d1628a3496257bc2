"""Rows of coefficients on a node, each held only as wide as its receptive field.

Rows come in groups; those of one group belong to one *site*: a sample and, for rows that start at
a convolution, a position in its map. Maps are stored channels last, [height, width, channels].
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.graph.ops import Pair, Shape

_WIDE_ENTRY = 128  # numbers


def stored(values: Tensor, shape: Shape) -> Tensor:
    """[..., *shape] in the order in which rows are stored."""
    return values.movedim(-3, -1) if len(shape) == 3 else values


def natural(values: Tensor, shape: Shape) -> Tensor:
    """The inverse of `stored`."""
    return values.movedim(-1, -3) if len(shape) == 3 else values


def table(values: Tensor) -> Tensor:
    """[batch, *shape] for `Rows.read`: in stored order, then a sample of zeros for the padding."""
    values = stored(values, values.shape[1:])
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])]).contiguous()


def looked_up(values: Tensor, places: Tensor) -> Tensor:
    """values[places], by whichever kernel is fastest both ways."""
    flat = values.flatten(1)
    if values.is_cpu and 1 < flat.shape[1] < _WIDE_ENTRY:
        return F.embedding(places, flat).view(-1, *values.shape[1:])
    return flat.squeeze(1).index_select(0, places).view(-1, *values.shape[1:])


class Sites(NamedTuple):
    """Where each group of rows started; every field is [groups]."""

    sample: Tensor | None = None  # None: each sample in turn, with no window
    y: Tensor | None = None
    x: Tensor | None = None


class Window(NamedTuple):
    """A site's patch has its top left corner at position·step - offset."""

    step: Pair = (1, 1)
    offset: Pair = (0, 0)
    spills: bool = False  # whether coefficients beyond the map's border may be non-zero

    def before(self, stride: Pair, padding: Pair) -> "Window":
        """The window on the input of an op that pads, then strides."""
        (step_y, step_x), (top, left) = self.step, self.offset
        return Window(
            (step_y * stride[0], step_x * stride[1]),
            (top * stride[0] + padding[0], left * stride[1] + padding[1]),
            spills=True,
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """`values` is [groups, rows, *stored shape], or [groups, rows, h, w, channels] in a window.

    While all groups have the same coefficients, the first axis has length 1.
    """

    values: Tensor
    shape: Shape  # of the node
    sites: Sites
    window: Window | None = None

    def _cells(self, beyond: int, first: Tensor | None = None) -> Tensor:
        """The place in the map of each patch's cells, [groups, h, w], counted from `first`.

        Cells outside the map get `beyond`, which must be the largest place.
        """
        assert self.window and self.sites.y is not None and self.sites.x is not None
        places = []
        for axis, position in enumerate((self.sites.y, self.sites.x)):
            start = -self.window.offset[axis]
            span = torch.arange(start, start + self.values.shape[2 + axis], device=position.device)
            along = span.add(position[:, None], alpha=self.window.step[axis])
            inside = along == along.clamp(0, self.shape[1 + axis] - 1)
            places.append(along.where(inside, beyond))
        y, x = places
        x = x if first is None else x + first[:, None]
        return x[:, None].add(y[:, :, None], alpha=self.shape[2]).clamp_max_(beyond)

    def read(self, *tables: Tensor, per_sample: bool = True) -> list[Tensor]:
        """The entries of each `table` that lie under these rows, [groups, 1, ...]."""
        if self.sites.sample is None:
            return [each[:-1, None] for each in tables]
        if self.window is None:
            return [looked_up(each, self.sites.sample)[:, None] for each in tables]
        channels, area = self.shape[0], prod(self.shape[1:])
        first = self.sites.sample * area if per_sample else None
        cells = self._cells((len(tables[0]) - 1) * area, first).flatten()
        found = (looked_up(each.view(-1, channels), cells) for each in tables)
        return [each.view(-1, 1, *self.values.shape[2:]) for each in found]

    def masked(self, values: Tensor) -> "Rows":
        """With other values, which are zero beyond the border, as all from `read` is."""
        window = self.window and self.window._replace(spills=False)
        return Rows(values, self.shape, self.sites, window)

    def trimmed(self) -> "Rows":
        """Without the coefficients that fall on zero padding."""
        if self.window is None or not self.window.spills:
            return self
        inside = self._cells(area := prod(self.shape[1:])) < area
        return self.masked(self.values * inside[:, None, :, :, None].to(self.values.dtype))

    def dense(self) -> "Rows":
        """The same rows, laid out over the whole map."""
        if self.window is None:
            return self
        channels, height, width = self.shape
        cells = self._cells(height * width)
        patches = self.values.flatten(2, 3).expand(len(cells), -1, -1, -1)
        places = cells.flatten(1)[:, None, :, None]
        canvas = patches.new_zeros(*patches.shape[:2], height * width + 1, channels)
        values = canvas.scatter_add(2, places.expand_as(patches), patches)[:, :, :-1]
        return Rows(values.unflatten(2, (height, width)), self.shape, self.sites)

    def __add__(self, other: "Rows") -> "Rows":
        """Joins the rows that reach one node along two branches."""
        if not (self.window and other.window and self.window.step == other.window.step):
            return Rows(self.dense().values + other.dense().values, self.shape, self.sites)
        extents = self._extent(), other._extent()
        top, bottom, left, right = union = tuple(map(max, *extents))
        if (top + bottom) * (left + right) >= prod(self.shape[1:]):
            return self.dense() + other.dense()
        values = self._padded_to(union) + other._padded_to(union)
        window = Window(self.window.step, (top, left), self.window.spills or other.window.spills)
        return replace(self, values=values, window=window)

    def _extent(self) -> Shape:
        """How far the patch reaches up, down, left and right of position·step."""
        assert self.window
        (top, left), (height, width) = self.window.offset, self.values.shape[2:4]
        return top, height - top, left, width - left

    def _padded_to(self, extent: Shape) -> Tensor:
        top, bottom, left, right = (
            new - old for new, old in zip(extent, self._extent(), strict=True)
        )
        return F.pad(self.values, (0, 0, left, right, top, bottom))
