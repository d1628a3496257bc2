"""Large matrix products as 1x1 convolutions: oneDNN is twice as fast as MKL on AMD's CPUs.

It copies the filter into a layout of its own, so the larger matrix plays the image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

LARGE = 2**24  # multiply-adds
_HUGE_WEIGHT = 2**22  # numbers


def _is_large(values: Tensor, columns: int) -> bool:
    return values.is_cpu and values.numel() * columns >= LARGE and values.dtype == torch.float32


def _as_image(matrix: Tensor) -> Tensor:
    return matrix.reshape(1, -1, 1, matrix.shape[-1]).movedim(3, 1)


def _as_matrix(image: Tensor) -> Tensor:
    return image.movedim(1, 3).reshape(-1, image.shape[1])


def matmul(values: Tensor, weight: Tensor) -> Tensor:
    """values @ weight."""
    if not _is_large(values, weight.shape[1]):
        return values @ weight
    if weight.numel() >= max(_HUGE_WEIGHT, values.numel()):
        product = F.conv2d(weight[None, :, :, None], values.reshape(-1, len(weight), 1, 1))
    else:
        product = _as_matrix(F.conv_transpose2d(_as_image(values), weight[:, :, None, None]))
    return product.reshape(*values.shape[:-1], -1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias."""
    if not _is_large(x, len(weight)):
        return F.linear(x, weight, bias)
    if x.numel() >= weight.numel():
        product = _as_matrix(F.conv2d(_as_image(x), weight[:, :, None, None]))
    else:
        filters = x.reshape(-1, x.shape[-1], 1, 1)
        product = _as_matrix(F.conv2d(_as_image(weight), filters)).T.contiguous()
    product = product.reshape(*x.shape[:-1], -1)
    return product if bias is None else product + bias.to(product.dtype)
