"""The sums that turn rows into radii."""

from typing import Any

import torch
from torch import Tensor


def dot(values: Tensor, weights: Tensor) -> Tensor:
    """values·weights: [groups or 1, rows, ...] and [groups, 1, ...] -> [groups, rows]."""
    values, weights = values.flatten(2), weights.flatten(2)
    return weights[:, 0] @ values[0].T if len(values) == 1 else (weights @ values.mT)[:, 0]


def absolute_dot(values: Tensor, weights: Tensor) -> Tensor:
    if len(values) == 1:
        return dot(values.abs(), weights)
    return _AbsoluteDot.apply(values.flatten(2), weights.flatten(2))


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
