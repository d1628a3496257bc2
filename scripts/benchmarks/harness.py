"""What the benchmarks share: their data, and how time and memory are measured."""

import ctypes
import gc
import os
import platform
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import torch

from certtrain.data import Samples, load_split

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
PUBLIC = Path(os.environ.get("CERTTRAIN_DATA", "CERTTRAIN_DATA"))
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
_SECONDS, _WARM_UPS, _LEAST_REPEATS = (0.3, 6, 3) if ON_GPU else (1.5, 1, 3)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of mallopt(3)

Work = Callable[[Samples], torch.Tensor]


class Timing(NamedTuple):
    milliseconds: float  # median
    megabytes: float  # peak of the first call, above what imports, model and data take
    check: float  # the first call's result, to show that all compute the same


def importable(*modules: str) -> list[str]:
    found = []
    for module in modules:
        try:
            import_module(module)
            found.append(module)
        except ImportError as error:
            print(f"{module} is left out: {error}")
    return found


def images(root: Path, count: int = 2000) -> Samples:
    samples = load_split({"name": "mnist", "root": root}, "test")
    return samples[torch.arange(count)].to(DEVICE)


def _resident_megabytes(field: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def _first_call(work: Work, batch: Samples) -> tuple[float, float]:
    """Its peak memory and its result."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before, check = torch.cuda.memory_allocated(), work(batch).item()
        return (torch.cuda.max_memory_allocated() - before) / 2**20, check
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident, check = _resident_megabytes("VmRSS"), work(batch).item()
    return _resident_megabytes("VmHWM") - resident, check


def _keep_freed_memory() -> None:
    """Spares the page faults of large temporaries, which is the peers' best case."""
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_TRIM_THRESHOLD, -1)
    glibc.mallopt(_M_MMAP_MAX, 0)


def measure(work: Work, samples: Samples, size: int, keep_memory: bool = False) -> Timing:
    """Runs `work` on one batch after another. A GPU is waited for after every few."""
    batches = [samples[start : start + size] for start in range(0, len(samples) - size + 1, size)]
    megabytes, check = _first_call(work, batches[0])
    if keep_memory:
        _keep_freed_memory()
    for _ in range(_WARM_UPS):
        work(batches[0]).item()
    times, calls, together = list[float](), 0, 5 if ON_GPU else 1
    while sum(times) < _SECONDS or len(times) < _LEAST_REPEATS:
        began = perf_counter()
        for _ in range(together):
            result = work(batches[(calls := calls + 1) % len(batches)])
        result.item()
        times.append(perf_counter() - began)
    return Timing(1000 * statistics.median(times) / together, megabytes, check)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """On a CPU, in a process of its own, so that its memory is its own. None if that runs out."""
    try:
        if ON_GPU:
            gc.collect()
            torch.cuda.empty_cache()
            return function(*arguments)
        with ProcessPoolExecutor(1, get_context("forkserver")) as process:
            return process.submit(function, *arguments).result()
    except (torch.OutOfMemoryError, BrokenProcessPool):
        print(f"{arguments} ran out of memory", file=sys.stderr)
        return None


def preload(*modules: str) -> None:
    """Spares each process of `apart` these imports, and those that torch makes on first use."""
    get_context("forkserver").set_forkserver_preload(["contenders", "torch._dynamo", *modules])


def print_machine() -> None:
    where = torch.cuda.get_device_name() if ON_GPU else platform.machine()
    threads = torch.get_num_threads()
    print(f"{where}, {threads} threads, torch {torch.__version__}\n")
