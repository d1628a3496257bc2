"""Repeated work on a GPU as CUDA graphs: one launch in place of hundreds."""

import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

Result = TypeVar("Result")
REHEARSALS = 2  # plain runs before a capture, in which libraries set themselves up
_WAITS = "called a synchronizing CUDA operation"


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


@cache
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def is_nested(device: torch.device) -> bool:
    """Whether this code is already part of a graph, or of a rehearsal for one."""
    return (
        torch.compiler.is_compiling()
        or torch.cuda.is_current_stream_capturing()
        or torch.cuda.current_stream(device) == _own_stream(device)
    )


def context(device: torch.device) -> tuple[Any, ...]:
    """What a graph takes for granted, besides its function and the shapes of its tensors."""
    backends: Any = torch.backends
    return (
        threading.get_ident(),
        torch.cuda.current_stream(device),
        backends.cuda.matmul.fp32_precision,
        backends.cudnn.conv.fp32_precision,
        torch.are_deterministic_algorithms_enabled(),
    )


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """On the stream that graphs are captured from, in order with the caller's."""
    caller, own = torch.cuda.current_stream(device), _own_stream(device)
    own.wait_stream(caller)
    try:
        with torch.cuda.device(device), torch.cuda.stream(own):
            yield
    finally:
        caller.wait_stream(own)


class Recording(Generic[Result]):
    """The kernels that `function(*inputs)` launches. Nothing has run until this is called."""

    def __init__(
        self, function: Callable[..., Result], inputs: Sequence[Tensor], pool: Any = None
    ) -> None:
        self.inputs, self.graph = list(inputs), torch.cuda.CUDAGraph()
        device = inputs[0].device
        # Other threads, such as a data loader's, may go on using the device.
        capture = torch.cuda.graph(self.graph, pool, _own_stream(device), "thread_local")
        with torch.cuda.device(device), capture:
            self.result = function(*inputs)

    def __call__(self, *tensors: Tensor) -> Result:
        """The next call overwrites the tensors of the result."""
        with torch.no_grad():
            torch._foreach_copy_(self.inputs, tensors, non_blocking=True)
        self.graph.replay()
        return self.result


def _host_randomness() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _fits_twice(device: torch.device) -> bool:
    """A graph keeps its memory, and other work needs some besides."""
    available = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return 2 * torch.cuda.max_memory_allocated(device) < available


@contextmanager
def obstacles(device: torch.device) -> Iterator[list[str]]:
    """Afterwards, the reasons why the enclosed code would go wrong as a graph."""
    found, before, mode = list[str](), _host_randomness(), torch.cuda.get_sync_debug_mode()
    torch.cuda.reset_peak_memory_stats(device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        warnings.filterwarnings("always", _WAITS)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for each in caught:
        if _WAITS in str(each.message):
            found.append(f"{each.filename}:{each.lineno} waits for the GPU")
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if _host_randomness() != before:
        found.append("it draws random numbers on the CPU")
    if not _fits_twice(device):
        found.append("a graph would take too much of the GPU's memory")


@cache
def constant(values: float | tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once, since a graph can hold no such copy, and kept for its sake."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)
