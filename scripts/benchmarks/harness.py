"""Times each contender in a process of its own, so that memory peaks are its own too."""

import os
import platform
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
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
_SECONDS, _LEAST_REPEATS = 2, 3


class Timing(NamedTuple):
    milliseconds: float  # median
    megabytes: float  # peak, above what the imports, the model and the data take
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


def measure(work: Callable[[Samples], torch.Tensor], samples: Samples, batch: int) -> Timing:
    """Runs `work` on one batch after another."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident_megabytes("VmRSS")
    check = work(samples[:batch]).item()
    times: list[float] = []
    while sum(times) < _SECONDS or len(times) < _LEAST_REPEATS:
        start = (len(times) + 1) * batch % (len(samples) - batch)
        began = perf_counter()
        work(samples[start : start + batch]).item()
        times.append(perf_counter() - began)
    peak = _resident_megabytes("VmHWM") - before
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated() / 2**20
    return Timing(1000 * statistics.median(times), peak, check)


def isolated(function: Callable[..., Timing], *arguments: Any) -> Timing:
    """The faster of two runs, with glibc's trimming off and on; and the smaller peak."""
    keep_memory = {"MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_MMAP_MAX_": "0"}
    timings = []
    for environment in (keep_memory, {}):
        os.environ.update(environment)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            timings.append(process.submit(function, *arguments).result())
        for name in environment:
            del os.environ[name]
    return min(timings)._replace(megabytes=min(timing.megabytes for timing in timings))


def training_step(
    model: torch.nn.Module, loss_of: Callable[[Samples], torch.Tensor]
) -> Callable[[Samples], torch.Tensor]:
    """Adam at rate 0 does all of its work, but leaves the network as the case describes it."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0)

    def step(batch: Samples) -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        return loss

    return step


def print_machine() -> None:
    where = torch.cuda.get_device_name() if DEVICE.type == "cuda" else platform.machine()
    threads = torch.get_num_threads()
    print(f"{where}, {threads} threads, torch {torch.__version__}, float32\n")
