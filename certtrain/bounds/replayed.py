"""A bound that is asked for again and again on a GPU is replayed as two CUDA graphs.

The graphs read copies of the weights, the region and the rows, and hand out copies of their
results, so callers can treat the bound like any other differentiable function.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from certtrain import replay

Function = Callable[..., Tensor]
_REMEMBERED = 8  # kinds of call
_MEMORY_SHARE = 0.2  # of the device, that graphs may hold; larger work gains little from them


class _Graphs:
    """Both directions of one function."""

    def __init__(self, function: Function, tensors: Sequence[Tensor], needs: list[bool]) -> None:
        device, self.needs, self.turn = tensors[0].device, needs, 0
        copies = [t.detach().clone().requires_grad_(n) for t, n in zip(tensors, needs, strict=True)]
        leaves = [copy for copy in copies if copy.requires_grad]

        def gradients(output: Tensor, gradient: Tensor) -> Sequence[Tensor]:
            return torch.autograd.grad(output, leaves, gradient, materialize_grads=True)

        with replay.aside(device):  # cuBLAS sets itself up for each stream
            output = function(*copies)
            if leaves:
                gradients(output, torch.ones_like(output))
        del output
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved(device)
        self.forward = replay.Recording(function, copies)
        output = self.forward.result
        if leaves:
            self.backward = replay.Recording(
                lambda gradient: gradients(output, gradient),
                [torch.ones_like(output)],
                self.forward.graph.pool(),
            )
        self.size = torch.cuda.memory_reserved(device) - before

    def output(self, tensors: Sequence[Tensor]) -> Tensor:
        self.turn += 1
        return self.forward(*tensors).detach().clone()

    def gradients(
        self, tensors: Sequence[Tensor], turn: int, gradient: Tensor
    ) -> list[Tensor | None]:
        if turn != self.turn:  # what that call kept has since been overwritten
            self.forward(*tensors)
        self.turn += 1
        copies = iter(torch._foreach_mul(list(self.backward(gradient)), 1))
        return [next(copies) if needed else None for needed in self.needs]


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *tensors: Tensor) -> Tensor:
        output = graphs.output(tensors)
        ctx.graphs, ctx.turn = graphs, graphs.turn
        ctx.save_for_backward(*tensors)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.graphs.gradients(ctx.saved_tensors, ctx.turn, outputs[0])


# For each kind of call, the latest last: its graphs, its plain runs so far, or None if too large.
_known = OrderedDict[Hashable, _Graphs | int | None]()


def replayed(identity: Hashable, function: Function, tensors: Sequence[Tensor]) -> Tensor:
    """`function(*tensors)`. Functions of one `identity` must launch the same kernels."""
    device = tensors[0].device
    needs = [tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors]
    kinds = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
    key = identity, kinds, tuple(needs), replay.context(device)
    state = _known.pop(key, 0)
    if state == replay.REHEARSALS:
        state = _captured(function, tensors, needs)
    _known[key] = state + 1 if isinstance(state, int) else state
    while len(_known) > _REMEMBERED:
        _known.popitem(last=False)
    return _Replayed.apply(state, *tensors) if isinstance(state, _Graphs) else function(*tensors)


def _captured(function: Function, tensors: Sequence[Tensor], needs: list[bool]) -> _Graphs | None:
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(any(needs)):
            graphs = _Graphs(function, tensors, needs)
    except torch.OutOfMemoryError:
        return None
    held = sum(each.size for each in _known.values() if isinstance(each, _Graphs))
    allowed = _MEMORY_SHARE * torch.cuda.get_device_properties(tensors[0].device).total_memory
    return graphs if held + graphs.size <= allowed else None
