"""The three products that the backward pass spends its time in, each in its fastest form."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.graph.ops import Conv, Pair, Shape

_LARGE_PRODUCT = 2**24  # multiply-adds


def matmul(values: Tensor, weight: Tensor) -> Tensor:
    """values @ weight. A 1x1 convolution runs on oneDNN: twice as fast as MKL on AMD's CPUs."""
    large = values.numel() * weight.shape[1] >= _LARGE_PRODUCT
    if not (large and values.is_cpu and values.dtype == torch.float32):
        return values @ weight
    column = values.reshape(1, -1, 1, len(weight)).movedim(3, 1)
    products = F.conv2d(column, weight.T[:, :, None, None])
    return products.movedim(1, 3).reshape(*values.shape[:-1], -1)


def absolute_dot(values: Tensor, weights: Tensor) -> Tensor:
    """|values|·weights: [groups or 1, rows, ...] and [groups, 1, ...] -> [groups, rows]."""
    values, weights = values.flatten(2), weights.flatten(2)
    if len(values) == 1:
        return weights[:, 0] @ values[0].abs().T
    return _AbsoluteDot.apply(values, weights)


class _AbsoluteDot(torch.autograd.Function):
    """Autograd would keep |values| and make three more tensors of its size; this makes one."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(values, weights)
        return (weights @ values.abs().mT)[:, 0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        (gradient,), (values, weights) = outputs, ctx.saved_tensors
        for_weights = gradient[:, None] @ values.abs() if ctx.needs_input_grad[1] else None
        return values.sign().mul_(weights).mul_(gradient[..., None]), for_weights


def transposed_conv(op: Conv, values: Tensor, padding: Pair, size: Pair) -> Tensor:
    """[groups, rows, h, w, out channels] -> [groups, rows, *size, in channels]."""
    maps = values.flatten(0, 1)
    if maps.is_cpu and op.groups == 1 and op.weight.shape[1] == 1:
        # CPU kernels vectorise over channels, and are several times slower than this onto one.
        geometry = maps.shape[1:3], op.weight.shape[2:], op.stride, padding, op.dilation, size
        products = (maps @ op.weight.flatten(1)).flatten(1)
        places = torch.from_numpy(_places(*geometry)).expand_as(products)
        sums = products.new_zeros(len(maps), prod(size) + 1).scatter_add_(1, places, products)
        return sums[:, :-1].view(*values.shape[:2], *size, 1)
    reads = op.footprint(maps.shape[1:3])
    unread = tuple(size[axis] + 2 * padding[axis] - reads[axis] for axis in (0, 1))
    maps = F.conv_transpose2d(
        maps.movedim(3, 1), op.weight, None, op.stride, padding, unread, op.groups, op.dilation
    )
    return maps.movedim(1, 3).unflatten(0, values.shape[:2])


@lru_cache(maxsize=64)
def _places(
    outputs: Shape, kernel: Shape, stride: Pair, padding: Pair, dilation: Pair, size: Pair
) -> np.ndarray:
    """The input cell under each (output cell, kernel cell); one past the end for padding."""
    y, x = (
        np.arange(outputs[axis])[:, None] * stride[axis]
        + np.arange(kernel[axis]) * dilation[axis]
        - padding[axis]
        for axis in (0, 1)
    )
    y, x = y[:, None, :, None], x[None, :, None, :]
    inside = (y >= 0) & (y < size[0]) & (x >= 0) & (x < size[1])
    return np.where(inside, y * size[1] + x, prod(size)).ravel()
