"""Time and memory of each bound and training step, beside the peers and the arithmetic floor.

Usage: python scripts/benchmarks/peers.py [WORK:NETWORK:BATCH ...], as in dual-step:lenet:50.
See docs/performance.md.
"""

import gc
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from multiprocessing import get_context
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from contenders import OURS, PEERS, Task
from harness import DEVICE, ON_GPU, Timing, importable, measure, print_machine
from networks import NETWORKS
from torch.utils.flop_counter import FlopCounterMode

from certtrain.data import Samples

_SHARED = """
    dual-step:conv_small_trained:50 dual-step:mlp_trained:50 dual-step:conv_small:50
    dual-step:conv_large:2 dual-step:conv_small_trained:1 dual-step:mlp_trained:512
    dual-step:conv_small_cifar:16 dual-step:lenet:16 dual-step:mlp_deep:50
    dual:conv_small_trained:50 dual:mlp_trained:50 crown:conv_small_trained:50 crown:mlp_trained:50
    alpha_crown:conv_small_trained:50 alpha_crown:mlp_trained:50
    dl2-step:conv_small:50 dl2_20x10-step:conv_small:50 dl2-step:mlp_trained:50
"""
_ON_CPU = """
    crown_ibp-step:cnn7:64 ibp-step:cnn7:64 ibp-mixed:cnn7:64 ibp-step:resnet:64
"""
_ON_GPU = """
    dual-step:conv_small_trained:512 dual-step:conv_large:16
    crown_ibp-step:cnn7:128 ibp-step:cnn7:128 ibp-mixed:cnn7:128 ibp-step:resnet:128
"""
CASES = (_SHARED + (_ON_GPU if ON_GPU else _ON_CPU)).split()


class Case(NamedTuple):
    work: str  # a method; with -step, its training step; with -mixed, that in bfloat16
    network: str
    batch: int

    def task(self) -> tuple[Task, Samples]:
        (method, _, kind), network = self.work.partition("-"), NETWORKS[self.network]
        model, samples = network.built()
        settings = network.eps, method, bool(kind), kind == "mixed"
        return Task(model.train(bool(kind)), samples[: self.batch], *settings), samples


def timed(case: Case, tool: str) -> Timing | None:
    warnings.simplefilter("ignore")
    task, samples = case.task()
    work = (OURS | PEERS)[tool](task)
    return work and measure(work, samples, case.batch, keep_memory=tool in PEERS)


@cache
def peak_rate(dtype: torch.dtype) -> float:
    """Operations a millisecond in a large convolution, with torch's default settings."""
    batch = 256 if ON_GPU else 16
    maps, weight = (
        torch.randn(shape, device=DEVICE, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((batch, 256, 18, 18), (256, 256, 3, 3))
    )
    samples = Samples(maps, torch.zeros(batch))
    timing = measure(lambda _: F.conv2d(maps, weight)[0, 0, 0, 0], samples, batch)
    return 2 * batch * 16 * 16 * weight.numel() / timing.milliseconds


def operations(case: Case) -> int:
    """Those of our own matrix products and convolutions, in one call."""
    task, _ = case.task()
    work = OURS["trainer"](task) or OURS["python"](task)
    assert work
    with FlopCounterMode(display=False) as counter:
        work(task.example)
    return counter.get_total_flops()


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


def row(case: Case, peers: list[str]) -> list[str]:
    timings = {tool: apart(timed, case, tool) for tool in (*OURS, *peers)}
    own = next(timings[tool] for tool in OURS if timings[tool])
    rate = peak_rate(torch.bfloat16 if case.work.endswith("mixed") else torch.float32)
    cells = [*map(str, case), f"{apart(operations, case) / rate:.2f}"]
    cells += [f"{timings[tool].milliseconds:.2f}" if timings[tool] else "" for tool in OURS]
    if not (rivals := {tool: timings[tool] for tool in peers if timings[tool]}):
        return [*cells, "", "", f"{own.megabytes:.0f}", ""]
    name = min(rivals, key=rivals.__getitem__)
    least, best = min(each.megabytes for each in rivals.values()), rivals[name]
    return [
        *cells,
        f"{best.milliseconds:.1f} {name}",
        f"{best.milliseconds / own.milliseconds:.1f}x",
        f"{own.megabytes:.0f} / {least:.0f}",
        f"{own.check:.5g} / {best.check:.5g}",
    ]


def main() -> None:
    peers = importable(*PEERS)
    get_context("forkserver").set_forkserver_preload(["contenders", "torch._dynamo", *peers])
    print_machine()
    columns = "Work | Network | Batch | Floor, ms | Trainer, ms | Python, ms | Faster peer, ms"
    print(f"| {columns} | Gain | Memory, MB | Loss |\n" + "|---" * 10 + "|")
    for work, network, batch in (each.split(":") for each in sys.argv[1:] or CASES):
        if missing := NETWORKS[network].missing():
            print(f"{network} is left out: there is no {missing[0]}", file=sys.stderr)
        else:
            print(f"| {' | '.join(row(Case(work, network, int(batch)), peers))} |", flush=True)


if __name__ == "__main__":
    main()
