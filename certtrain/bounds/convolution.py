"""The transposed convolution, in which the backward pass spends most of its time."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from certtrain.graph import products
from certtrain.graph.ops import Conv, Pair, channels_first

_THIN_CHANNELS, _LONGEST_LINE = 8, 100  # a line is one row of a map, with all its channels
_WIDEST_BAND = 8  # kernel widths; the rest of the banded matrix is zeros
_FEW_CHANNELS = 32


def transposed_conv(op: Conv, values: Tensor, padding: Pair, size: Pair) -> Tensor:
    """[groups, rows, h, w, out channels] -> [groups, rows, *size, in channels]."""
    maps = values.flatten(0, 1)
    if op.is_fragile:
        unread, weight = _unread(op, maps, padding, size), channels_first(op.weight)
        maps = channels_first(maps.movedim(3, 1))
        maps = F.conv_transpose2d(
            maps, weight, None, op.stride, padding, unread, op.groups, op.dilation
        )
        maps = maps.movedim(1, 3).contiguous()
    elif torch.is_grad_enabled():
        maps = _Transposed.apply(maps, op.weight, op, padding, size)
    else:
        maps = _fastest(op, maps, padding, size)
    return maps.unflatten(0, values.shape[:2])


def _unread(op: Conv, maps: Tensor, padding: Pair, size: Pair) -> Pair:
    """The last lines and columns of the padded input, which no window reaches."""
    height, width = op.footprint(maps.shape[1:3])
    return size[0] + 2 * padding[0] - height, size[1] + 2 * padding[1] - width


class _Transposed(torch.autograd.Function):
    """Whichever form goes forward, the gradients are those of a plain convolution."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, op: Conv, padding: Pair, size: Pair
    ) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.settings = op.stride, padding, op.dilation, op.groups
        return _fastest(replace(op, weight=weight), maps, padding, size)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), for_maps, for_weight = ctx.saved_tensors, None, None
        gradient = outputs[0].contiguous().movedim(3, 1)
        if ctx.needs_input_grad[0]:
            for_maps = F.conv2d(gradient, weight, None, *ctx.settings).movedim(1, 3)
        if ctx.needs_input_grad[1]:
            for_weight = conv2d_weight(gradient, weight.shape, maps.movedim(3, 1), *ctx.settings)
        return for_maps, for_weight, None, None, None


def _fastest(op: Conv, maps: Tensor, padding: Pair, size: Pair) -> Tensor:
    """Library kernels vectorise over channels, and crawl where there are few."""
    inputs = op.weight.shape[1]
    if op.is_plain and not any(_unread(op, maps, padding, size)):
        if _suits_lines(op, maps, size[1]):
            return _by_lines(op, maps, padding[1])[:, padding[0] :][:, : size[0]].contiguous()
        if inputs < _FEW_CHANNELS and _splits_into_phases(op, maps):
            whole = _by_phases(op, maps)
            return whole[:, padding[0] :, padding[1] :][:, : size[0], : size[1]].contiguous()
    settings = op.stride, padding, op.dilation, False, (0, 0), op.groups, (True, False, False)
    like = maps.new_empty(len(maps), *size, inputs * op.groups).movedim(3, 1)
    return torch.ops.aten.convolution_backward(
        maps.movedim(3, 1), like, op.weight, None, *settings
    )[0].movedim(1, 3)


def _suits_lines(op: Conv, maps: Tensor, width: int) -> bool:
    _, inputs, _, across = op.weight.shape
    is_short = width * inputs <= _LONGEST_LINE and (inputs == 1 or width <= _WIDEST_BAND * across)
    return (
        inputs <= _THIN_CHANNELS and is_short and (maps.dtype == torch.float32 or not maps.is_cpu)
    )


def _by_lines(op: Conv, maps: Tensor, margin: int) -> Tensor:
    """Each line times a banded matrix gives its share of the lines that it reads, which overlap."""
    (count, height, width, outputs), (_, inputs, taps, across) = maps.shape, op.weight.shape
    (down, step), (rows, columns) = op.stride, op.footprint((height, width))
    band = op.weight.new_zeros(width, outputs, taps, columns, inputs)
    first, *rest = band.stride()
    diagonal = band.as_strided(
        (width, outputs, taps, across, inputs), (first + step * inputs, *rest)
    )
    diagonal.copy_(op.weight.movedim(1, 3))
    band = band[:, :, :, margin : columns - margin].reshape(width * outputs, -1)
    shares = products.matmul(maps.reshape(count, height, -1), band).unflatten(2, (taps, -1))
    lines = shares.new_zeros(count, -(-rows // down), down, shares.shape[3])
    for block, share in enumerate(shares.split(down, dim=2)):
        lines[:, block : block + height, : share.shape[2]].add_(share)
    return lines.view(count, -1, columns - 2 * margin, inputs)


def _splits_into_phases(op: Conv, maps: Tensor) -> bool:
    whole = all(size % step == 0 for size, step in zip(op.weight.shape[2:], op.stride, strict=True))
    large = maps.numel() * op.weight[0].numel() >= 6 * products.LARGE
    return whole and large and op.stride != (1, 1) and maps.is_cpu and maps.dtype == torch.float32


def _by_phases(op: Conv, maps: Tensor) -> Tensor:
    """The cells at each offset within a stride are a plain convolution with more channels."""
    (outputs, inputs, height, width), (down, across) = op.weight.shape, op.stride
    taps = op.weight.reshape(outputs, inputs, height // down, down, width // across, across)
    taps = taps.flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
    phases = F.conv2d(maps.movedim(3, 1), taps, padding=(taps.shape[2] - 1, taps.shape[3] - 1))
    cells = phases.movedim(1, 3).unflatten(3, (down, across * inputs)).transpose(2, 3)
    return cells.reshape(len(maps), phases.shape[2] * down, -1, inputs)
