"""How much memory a bound works in."""

from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.graph import Graph

_MEGABYTE = 2**20
_GPU_SHARE = 1 / 8
_CPU_CHUNKS = 24 * _MEGABYTE, 512 * _MEGABYTE  # the least and the most
_CPU_KEPT = 640 * _MEGABYTE


class Budget(NamedTuple):
    """In numbers."""

    chunk: int  # to work on at a time
    kept: int  # for one layer's gradients; more are computed again

    @classmethod
    def of(cls, megabytes: float | None, graph: Graph, like: Tensor) -> "Budget":
        """In the dtype of `like`. None is the default for its device."""
        sizes = (megabytes * _MEGABYTE,) * 2 if megabytes else _default_bytes(graph, like)
        return cls(*(max(1, int(size) // like.element_size()) for size in sizes))


def _default_bytes(graph: Graph, like: Tensor) -> tuple[float, float]:
    """A GPU wants few, large kernels; a CPU, chunks that fit its cache but outweigh the weights."""
    if like.is_cuda:
        share = _GPU_SHARE * torch.cuda.get_device_properties(like.device).total_memory
        return share, share
    largest = max((tensor.numel() for tensor in graph.tensors()), default=0)
    chunk = min(max(_CPU_CHUNKS[0], 12 * largest * like.element_size()), _CPU_CHUNKS[1])
    return chunk, max(_CPU_KEPT, 6 * chunk)
