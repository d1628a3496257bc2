"""A step's gradients as one graph of torch's own operations, whose elementwise work is fused."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from certtrain.training.loss import Gradients, Loss, Moment

_FUSE = partial(torch.compile, fullgraph=True, dynamic=False)


def compiled(
    loss: Loss,
    like: Moment,
    examples: Sequence[Tensor],
    compiler: Callable[..., Any] = _FUSE,
) -> Callable[..., Gradients]:
    """Stands in for `loss.gradients` on moments of one kind. Making it leaves no trace on the run.

    Operations are recorded below Python, so any code that can be replayed can be compiled.
    """
    state, device = [*loss.model.parameters(), *loss.buffers()], examples[0].device
    before = [each.clone() for each in loss.buffers()]

    def gradients(*tensors: Tensor) -> Gradients:
        return loss.gradients(like, *tensors[: len(examples)])

    def run(*tensors: Tensor) -> Gradients:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return graph(*tensors, *state)

    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            graph = compiler(make_fx(gradients)(*examples, *state))
            run(*examples)
    finally:
        for buffer, value in zip(loss.buffers(), before, strict=True):
            buffer.copy_(value)
    return run
