"""The sums that turn rows into radii. Autograd would pass over the rows half as often again.

Rows are [groups, rows, ...], or [1, rows, ...] where groups share them; the rest [groups, 1, ...].
"""

from typing import Any

import torch
from torch import Tensor


def dot(values: Tensor, weights: Tensor) -> Tensor:
    """values·weights, [groups, rows]."""
    values, weights = values.flatten(2), weights.flatten(2)
    return weights[:, 0] @ values[0].T if len(values) == 1 else (weights @ values.mT)[:, 0]


def absolute_dot(values: Tensor, weights: Tensor) -> Tensor:
    if len(values) == 1 or not torch.is_grad_enabled():
        return dot(values.abs(), weights)
    return _AbsoluteDot.apply(values.flatten(2), weights.flatten(2))


def crossing(values: Tensor, slope: Tensor, noise: Tensor, *lean: Tensor) -> tuple[Tensor, Tensor]:
    """|values|·noise - values·shift, and values * slope - |values| * tilt.

    `lean` is the tilt and the shift, where they are not 0.
    """
    if len(values) == 1 or not torch.is_grad_enabled():
        return _crossing(values, slope, noise, *lean)
    radii, before = _Crossing.apply(*(each.flatten(2) for each in (values, slope, noise, *lean)))
    return radii, before.view(values.shape)


def _crossing(values: Tensor, slope: Tensor, noise: Tensor, *lean: Tensor) -> tuple[Tensor, Tensor]:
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
        (on_radii, on_before), (values, slope, noise, *lean) = outputs, ctx.saved_tensors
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
        found = for_values, (on_before * values).sum(1, keepdim=True), weights.mT @ size
        if not lean:
            return found
        return *found, -(on_before * size).sum(1, keepdim=True), -weights.mT @ values
