"""One step of the backward pass: rows on an affine op's output become rows on its input."""

from dataclasses import replace
from math import prod

from certtrain.bounds.convolution import transposed_conv
from certtrain.bounds.rows import Rows, natural, stored, table
from certtrain.graph.ops import Add, Conv, Linear, Op, Pad, Permute, Reshape, Scale, Shape, Shift
from certtrain.graph.products import matmul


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
            values = matmul(natural(rows.dense().values, rows.shape), op.weight)
        case Reshape():
            values = natural(rows.dense().values, rows.shape)
            values = values.reshape(*values.shape[:2], *shape)
        case Permute():
            values = natural(rows.dense().values, rows.shape)
            values = op.inverse()(values.flatten(0, 1)).unflatten(0, values.shape[:2])
        case _:
            raise TypeError(f"{type(op).__name__} is not affine")
    return Rows(stored(values, shape).contiguous(), shape, rows.sites)


def _scale(op: Scale, rows: Rows) -> Rows:
    if rows.window is None:
        return replace(rows, values=rows.values * stored(op.factor.expand(rows.shape), rows.shape))
    if prod(op.factor.shape[-2:]) == 1:
        return replace(rows, values=rows.values * op.factor.flatten())
    (factor,) = rows.read(table(op.factor.expand(1, *rows.shape)), per_sample=False)
    return rows.masked(rows.values * factor)


def _pad(op: Pad, rows: Rows, shape: Shape) -> Rows:
    if rows.window is None:
        values = rows.values[:, :, op.top : op.top + shape[1], op.left : op.left + shape[2]]
        return Rows(values, shape, rows.sites)
    return Rows(rows.values, shape, rows.sites, rows.window.before((1, 1), (op.top, op.left)))


def _conv(op: Conv, rows: Rows, shape: Shape) -> Rows:
    size = op.footprint(rows.values.shape[2:4])
    if rows.window is None or prod(size) >= prod(shape[1:]):
        values = transposed_conv(op, rows.dense().values, op.padding, (shape[1], shape[2]))
        return Rows(values, shape, rows.sites)
    values = transposed_conv(op, rows.trimmed().values, (0, 0), size)
    return Rows(values, shape, rows.sites, rows.window.before(op.stride, op.padding))
