"""The sums of `kernels.py` in Triton: one pass over the rows each way, in place of up to 26.

Rows are [groups, rows, width]. Their tables, each [groups, 1, width], are the noise; or the noise
and the slope; or those, the tilt and the shift. A program takes a strip of one group's columns
down all of its rows, so nothing is added atomically and results repeat exactly.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_NARROW, _WIDE = (16, 128), (4, 512)  # the rows and columns that a program holds at a time
_LEAST_WIDE = 2048


@triton.jit
def _strip(width: tl.tensor, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's group, and its columns [1, COLUMNS]."""
    program, strips = tl.program_id(0), tl.cdiv(width, COLUMNS)
    columns = program % strips * COLUMNS + tl.arange(0, COLUMNS)
    return (program // strips).to(tl.int64), columns[None, :]


@triton.jit
def _entries(table: tl.tensor, entries: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return 0.0 if table is None else tl.load(table + entries, inside, 0)


@triton.jit(do_not_specialize=["height"])
def _forward(
    values: tl.tensor,
    noises: tl.tensor,
    slopes: tl.tensor,
    tilts: tl.tensor,
    shifts: tl.tensor,
    shares: tl.tensor,
    before: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    group, columns = _strip(width, COLUMNS)
    entries, inside = group * width + columns, columns < width
    noise, slope = _entries(noises, entries, inside), _entries(slopes, entries, inside)
    tilt, shift = _entries(tilts, entries, inside), _entries(shifts, entries, inside)
    top = 0
    while top < height:
        rows = top + tl.arange(0, ROWS)
        cells = (group * height + rows[:, None]) * width + columns
        present = (rows[:, None] < height) & inside
        value = tl.load(values + cells, present, 0)
        radii = tl.abs(value) * noise
        if slopes is not None:
            crossed = value * slope
            if tilts is not None:
                crossed -= tl.abs(value) * tilt
                radii -= value * shift
            tl.store(before + cells, crossed, present)
        first = tl.program_id(0).to(tl.int64) * height
        tl.store(shares + first + rows, tl.sum(radii, 1), rows < height)
        top += ROWS


@triton.jit(do_not_specialize=["height"])
def _backward(
    values: tl.tensor,
    noises: tl.tensor,
    slopes: tl.tensor,
    tilts: tl.tensor,
    shifts: tl.tensor,
    on_radii: tl.tensor,
    on_before: tl.tensor,
    for_values: tl.tensor,
    for_noise: tl.tensor,
    for_slope: tl.tensor,
    for_tilt: tl.tensor,
    for_shift: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    group, columns = _strip(width, COLUMNS)
    entries, inside = group * width + columns, columns < width
    noise, slope = _entries(noises, entries, inside), _entries(slopes, entries, inside)
    tilt, shift = _entries(tilts, entries, inside), _entries(shifts, entries, inside)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    by_noise, by_slope, by_tilt, by_shift = zeros, zeros, zeros, zeros
    top = 0
    while top < height:
        rows = top + tl.arange(0, ROWS)[:, None]
        cells, present = (group * height + rows) * width + columns, (rows < height) & inside
        value = tl.load(values + cells, present, 0)
        weight = tl.load(on_radii + group * height + rows, rows < height, 0)
        sign = (value > 0).to(tl.float32) - (value < 0).to(tl.float32)
        found = sign * weight * noise
        by_noise += weight * tl.abs(value)
        if slopes is not None:
            gradient = tl.load(on_before + cells, present, 0)
            found += gradient * slope
            by_slope += gradient * value
            if tilts is not None:
                found -= sign * gradient * tilt
                found -= weight * shift
                by_tilt -= gradient * tl.abs(value)
                by_shift -= weight * value
        tl.store(for_values + cells, found, present)
        top += ROWS
    tl.store(for_noise + entries, tl.sum(by_noise, 0)[None, :], inside)
    if slopes is not None:
        tl.store(for_slope + entries, tl.sum(by_slope, 0)[None, :], inside)
    if tilts is not None:
        tl.store(for_tilt + entries, tl.sum(by_tilt, 0)[None, :], inside)
        tl.store(for_shift + entries, tl.sum(by_shift, 0)[None, :], inside)


def _block(width: int) -> tuple[int, int]:
    return _WIDE if width >= _LEAST_WIDE else _NARROW


def _launch(kernel: Any, *parts: tuple[list[Tensor], int]) -> None:
    """Each part is some tensors, and the number of arguments that they or None must fill."""
    tensors: list[Any] = []
    for part, count in parts:
        tensors += [*(each.contiguous() for each in part), *[None] * (count - len(part))]
    groups, height, width = tensors[0].shape
    rows, columns = _block(width)
    with torch.cuda.device_of(tensors[0]):
        kernel[groups * triton.cdiv(width, columns),](*tensors, height, width, rows, columns)


def _empty_sums(tensors: list[Tensor]) -> list[Tensor]:
    groups, height, width = (values := tensors[0]).shape
    shares = values.new_empty(groups, triton.cdiv(width, _block(width)[1]), height)
    return [shares, values.new_empty(values.shape)] if len(tensors) > 2 else [shares]


def _empty_gradients(tensors: list[Tensor], _: list[Tensor]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in tensors]


# As operators of torch's, so that a tracer records them.
@torch.library.custom_op("certtrain::sums", mutates_args=())
def _sums(tensors: list[Tensor]) -> list[Tensor]:
    results = _empty_sums(tensors)
    _launch(_forward, (tensors, 5), (results, 2))
    return results


@torch.library.custom_op("certtrain::sums_backward", mutates_args=())
def _gradients(tensors: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    results = _empty_gradients(tensors, outputs)
    _launch(_backward, (tensors, 5), (outputs, 2), (results, 5))
    return results


_sums.register_fake(_empty_sums)
_gradients.register_fake(_empty_gradients)


class Sums(torch.autograd.Function):
    """Of float32 rows and their tables: the radii and, given a slope, the rows on the input."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*tensors)
        shares, *before = _sums(list(tensors))
        return shares[:, 0] if shares.shape[1] == 1 else shares.sum(1), *before

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(_gradients(list(ctx.saved_tensors), list(outputs)))
