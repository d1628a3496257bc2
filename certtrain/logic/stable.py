"""Log-space arithmetic whose values and gradients stay sound at 0 and at infinity."""

from math import inf, log

import torch
from torch import Tensor

EXPONENT_LIMIT = 700.0  # exp of this is finite and non-zero in float64


def safe_log(values: Tensor) -> Tensor:
    """log, with -inf and no gradient at 0."""
    zero = values == 0
    return values.masked_fill(zero, 1).log().masked_fill(zero, -inf)


def log_sum_exp(values: Tensor) -> Tensor:
    """logsumexp over the last axis; an infinite result has no gradient."""
    top = values.detach().amax(-1)
    extreme = top.isinf()
    return torch.where(extreme, top, values.masked_fill(extreme[..., None], 0).logsumexp(-1))


def limited(values: Tensor, lowest: float, highest: float) -> Tensor:
    """Clamps finite values, but lets their gradient through."""
    fixed = values.detach()
    return torch.where(fixed.isinf(), fixed, fixed.clamp(lowest, highest) + (values - fixed))


def log_complement(log_share: Tensor) -> Tensor:
    """log(1 - exp(log_share)), accurate at both ends; finite wherever its argument is not 0."""
    log_share = limited(log_share, -EXPONENT_LIMIT, 0)
    near_one = log_share > -log(2)
    for_large = safe_log(-log_share.expm1())
    for_small = (-log_share.masked_fill(near_one, -1).exp()).log1p()
    return torch.where(near_one, for_large, for_small)
