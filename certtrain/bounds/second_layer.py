"""The rows of a second convolution, at all of a site's channels at once.

They are most of a small network's rows. Each is its filter times the site's slopes, passed back
through the first convolution. That is linear in the slopes, so a matrix product gives them on
the input, and the far wider rows in between are never formed.
"""

from math import prod

import torch
from torch import Tensor

from certtrain.bounds.backward import Source
from certtrain.bounds.convolution import transposed_conv
from certtrain.bounds.rows import Rows
from certtrain.graph.ops import Conv, Shape
from certtrain.graph.products import matmul

_LARGEST_PATCH = 400  # numbers on the input; beyond that, the matrix is mostly zeros


def patch_size(first: Conv, second: Conv, room: int) -> int | None:
    """The numbers in each row on the input, if the layers suit the product and it fits `room`."""
    size = prod(first.footprint(second.weight.shape[2:])) * first.weight.shape[1]
    between = second.weight[0].numel()
    fits = size <= _LARGEST_PATCH and between * max(between, len(second.weight) * size) <= room
    return size if first.is_plain and second.is_plain and fits else None


def source_radii(filters: Rows, slope: Tensor, first: Conv, source: Source, shape: Shape) -> Tensor:
    """The radii that `filters`, which all groups share, times `slope` pick up at the source."""
    assert filters.window
    patch, size = filters.values.shape[2:], first.footprint(filters.values.shape[2:4])
    cells = torch.eye(prod(patch), dtype=slope.dtype, device=slope.device).view(1, -1, *patch)
    reads = transposed_conv(first, cells, (0, 0), size)
    window = filters.window.before(first.stride, first.padding)
    (radius,) = Rows(reads, shape, filters.sites, window).read(source.radius)
    reads = reads.view(patch[0], -1, *size, shape[0])
    weights, slope = filters.values[0].flatten(2).movedim(0, 2), slope[:, 0].flatten(2)
    parts = []
    for lines, between in _bands(first, size[0], whole=not slope.is_cpu):
        matrix = weights[between, :, :, None] * reads[between, :, None, lines].flatten(3)
        band = matmul(slope[:, between].flatten(1), matrix.flatten(2).flatten(0, 1))
        parts.append(source.radii(band.view(len(slope), weights.shape[2], -1), radius[:, :, lines]))
    return source.joined(parts)


def _bands(first: Conv, lines: int, whole: bool) -> list[tuple[slice, slice]]:
    """Lines of the input patch, and those of the patch between the layers that read them."""
    height, taps = first.stride[0], first.weight.shape[2]
    if whole or height > taps:
        return [(slice(None), slice(None))]
    return [
        (slice(top, top + height), slice(max(0, (top - taps) // height + 1), top // height + 1))
        for top in range(0, lines, height)
    ]
