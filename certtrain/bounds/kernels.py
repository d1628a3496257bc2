"""The sums that turn rows into radii. Autograd would pass over the rows half as often again.

Rows are [groups, rows, ...], or [1, rows, ...] where groups share them; the rest [groups, 1, ...].
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from certtrain.errors import first_line

Sums = Callable[..., tuple[Tensor, ...]]


def dot(values: Tensor, weights: Tensor) -> Tensor:
    """values·weights, [groups, rows]."""
    values, weights = values.flatten(2), weights.flatten(2)
    return weights[:, 0] @ values[0].T if len(values) == 1 else (weights @ values.mT)[:, 0]


def absolute_dot(values: Tensor, weights: Tensor) -> Tensor:
    if sums := _fused(values, weights):
        return sums(values.flatten(2), weights.flatten(2))[0]
    if len(values) == 1 or not torch.is_grad_enabled():
        return dot(values.abs(), weights)
    return _AbsoluteDot.apply(values.flatten(2), weights.flatten(2))


def crossing(values: Tensor, slope: Tensor, noise: Tensor, *lean: Tensor) -> tuple[Tensor, Tensor]:
    """|values|·noise - values·shift, and values * slope - |values| * tilt.

    `lean` is the tilt and the shift, where they are not 0.
    """
    sums = _fused(values, noise)
    if not sums and (len(values) == 1 or not torch.is_grad_enabled()):
        return _crossing(values, noise, slope, *lean)
    tensors = (each.flatten(2) for each in (values, noise, slope, *lean))
    radii, before = (sums or _Crossing.apply)(*tensors)
    return radii, before.view(values.shape)


def _fused(values: Tensor, table: Tensor) -> Sums | None:
    """Never for a certificate, which is in float64."""
    suits = values.is_cuda and values.dtype == torch.float32 and len(values) == len(table)
    return _built(values.device) if suits and not torch.compiler.is_compiling() else None


@cache
def _built(device: torch.device) -> Sums | None:
    """Triton needs Linux, a recent GPU and a C compiler."""
    try:
        from certtrain.bounds import triton_kernels

        triton_kernels.Sums.apply(*(torch.zeros(2, 1, 16, dtype=torch.float32, device=device),) * 2)
    except Exception as error:
        warnings.warn(f"Bounds are slower without Triton: {first_line(error)}", stacklevel=1)
        return None
    return triton_kernels.Sums.apply


def _crossing(values: Tensor, noise: Tensor, slope: Tensor, *lean: Tensor) -> tuple[Tensor, Tensor]:
    size = values.abs()
    radii, before = dot(size, noise), values * slope
    if not lean:
        return radii, before
    tilt, shift = lean
    return radii - dot(values, shift), before.addcmul_(size, tilt, value=-1)


class _AbsoluteDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(values, weights)
        return dot(values.abs(), weights)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        (gradient,), (values, weights) = outputs, ctx.saved_tensors
        for_weights = gradient[:, None] @ values.abs() if ctx.needs_input_grad[1] else None
        return values.sign().mul_(weights).mul_(gradient[..., None]), for_weights


class _Crossing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(*tensors)
        return _crossing(*tensors)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (on_radii, on_before), (values, noise, slope, *lean) = outputs, ctx.saved_tensors
        weights, signs = on_radii[..., None], values.sign()
        for_values = weights * noise
        if lean:
            for_values.addcmul_(on_before, lean[0], value=-1)
        for_values.mul_(signs).addcmul_(on_before, slope)
        if lean:
            for_values.addcmul_(weights, lean[1], value=-1)
        if not any(ctx.needs_input_grad[1:]):
            return for_values, *[None] * (2 + len(lean))
        size = values.abs()
        found = for_values, weights.mT @ size, (on_before * values).sum(1, keepdim=True)
        if not lean:
            return found
        return *found, -(on_before * size).sum(1, keepdim=True), -weights.mT @ values
