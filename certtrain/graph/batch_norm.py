"""BatchNorm in training mode, computed so that its statistics can enter the graph as well."""

from typing import Any

import torch
from torch import Tensor

from certtrain.ranks import Ranks


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 2))


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance. Autograd's own gradient would take six passes, not one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        others = [0, *range(2, x.ndim)]
        mean = x.mean(others)
        ctx.save_for_backward(x, mean)
        return mean, (x - _per_channel(mean, x)).square_().mean(others)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        on_mean, on_variance = (each * (len(mean) / x.numel()) for each in outputs)
        offset = on_mean - 2 * on_variance * mean
        return torch.addcmul(_per_channel(offset, x), x, _per_channel(2 * on_variance, x))


def with_batch_statistics(
    ranks: Ranks,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Tensor, tuple[Any, ...]] | None:
    """`F.batch_norm` on all ranks' batches, and the arguments of an eval-mode call like it."""
    count = ranks.size * input.numel() // input.shape[1]
    if not training or count == 1:  # torch refuses the latter
        return None
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    mean, variance = _Moments.apply(x)
    if ranks.size > 1:
        own, mean = mean, ranks.mean(mean)
        variance = ranks.mean(variance + (own - mean).square())
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_(variance.detach().to(running_var) * (count / (count - 1)), momentum)
    factor = (variance + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * factor
    output = torch.addcmul(_per_channel(offset, x), x, _per_channel(factor, x))
    return output.to(input.dtype), (input, mean, variance, weight, bias, False, momentum, eps)
