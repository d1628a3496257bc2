"""One step of the backward pass: rows on an affine op's output become rows on its input."""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.bounds.rows import Rows, natural, stored, table
from certtrain.graph.ops import Add, Conv, Linear, Op, Pad, Pair, Reshape, Scale, Shape, Shift


def transpose(op: Op, rows: Rows, shape: Shape) -> Rows:
    """row·W for the op's matrix W; `shape` is that of its input. Biases live in the centres."""
    match op:
        case Shift() | Add():
            return rows
        case Scale():
            return _scale(op, rows)
        case Conv():
            return _conv(op, rows, shape)
        case Pad():
            return _pad(op, rows, shape)
        case Linear():
            values = natural(rows.dense().values, rows.shape) @ op.weight
        case Reshape():
            values = natural(rows.dense().values, rows.shape)
            values = values.reshape(*values.shape[:2], *shape)
        case _:
            raise TypeError(f"{type(op).__name__} is not affine")
    return Rows(stored(values, shape).contiguous(), shape, rows.sites)


def _scale(op: Scale, rows: Rows) -> Rows:
    if rows.window is None:
        return replace(rows, values=rows.values * stored(op.factor.expand(rows.shape), rows.shape))
    if prod(op.factor.shape[-2:]) == 1:
        return replace(rows, values=rows.values * op.factor.flatten())
    return rows.masked_by(*rows.read(table(op.factor.expand(1, *rows.shape)), per_sample=False))


def _pad(op: Pad, rows: Rows, shape: Shape) -> Rows:
    if rows.window is None:
        values = rows.values[:, :, op.top : op.top + shape[1], op.left : op.left + shape[2]]
        return Rows(values, shape, rows.sites)
    return Rows(rows.values, shape, rows.sites, rows.window.before((1, 1), (op.top, op.left)))


def _conv(op: Conv, rows: Rows, shape: Shape) -> Rows:
    size = op.footprint(rows.values.shape[2:4])
    if rows.window is None or prod(size) >= prod(shape[1:]):
        values = _transposed_conv(op, rows.dense().values, op.padding, (shape[1], shape[2]))
        return Rows(values, shape, rows.sites)
    values = _transposed_conv(op, rows.trimmed().values, (0, 0), size)
    return Rows(values, shape, rows.sites, rows.window.before(op.stride, op.padding))


def _transposed_conv(op: Conv, values: Tensor, padding: Pair, size: Pair) -> Tensor:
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
