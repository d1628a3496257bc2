"""Large matrix products as 1x1 convolutions: oneDNN is twice as fast as MKL on AMD's CPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LARGE = 2**23  # multiply-adds
_PLAIN = (0, 0), (1, 1), (1, 1), 1  # padding, stride, dilation, groups
_HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def _is_large(values: Tensor, columns: int) -> bool:
    if torch.overrides.has_torch_function((values,)):  # a tracer must see the product as it is
        return False
    plain = values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _HAS_BOTH and plain and values.numel() * columns >= LARGE


def matmul(values: Tensor, weight: Tensor) -> Tensor:
    """values @ weight."""
    if not _is_large(values, weight.shape[1]):
        return values @ weight
    multiply = _Product.apply if torch.is_grad_enabled() else _product
    return multiply(values.reshape(-1, len(weight)), weight).view(*values.shape[:-1], -1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias."""
    if not _is_large(x, len(weight)) or x.shape[-1] != weight.shape[1]:
        return F.linear(x, weight, bias)
    return matmul(x, weight.T) if bias is None else matmul(x, weight.T) + bias


def _product(left: Tensor, right: Tensor) -> Tensor:
    """oneDNN copies the filter into a layout of its own, so the larger matrix plays the image."""
    image = left.contiguous()[None, :, None].movedim(3, 1)
    if right.is_contiguous() and torch.get_num_threads() > 1:  # else torch would not take oneDNN
        maps = F.conv_transpose2d(image, right[:, :, None, None])
    elif right.numel() > max(left.numel(), len(left) * right.shape[1]) and right.T.is_contiguous():
        return _product(right.T, left.contiguous().T).T.contiguous()
    else:
        maps = torch.mkldnn_convolution(image, right.T[:, :, None, None], None, *_PLAIN)
    return maps.movedim(1, 3).reshape(len(left), -1)


class _Product(torch.autograd.Function):
    """A convolution's own weight gradient can be seven times slower, by the number of rows."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _product(left, right)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), gradient = ctx.saved_tensors, outputs[0].contiguous()
        for_left = _product(gradient, right.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return for_left, None
        if right.is_contiguous():
            return for_left, _product(left.T, gradient)
        return for_left, _product(gradient.T, left.contiguous()).T
