"""Time and memory of each bound and training step, beside the peers and the arithmetic floor.

Usage: python scripts/benchmarks/peers.py [WORK:NETWORK:BATCH ...], as in dual-step:lenet:50.
See docs/performance.md.
"""

import sys
import warnings
from contextlib import nullcontext
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from contenders import OURS, PEERS, Task
from harness import DEVICE, ON_GPU, Timing, apart, importable, measure, preload, print_machine
from networks import NETWORKS
from torch.utils.flop_counter import FlopCounterMode

from certtrain.data import Samples
from certtrain.replay import aside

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
# Compiling a step takes up to a minute, so only these cases show it.
_COMPILED = (*CASES[:2], CASES[3], *CASES[-4:-1]) if ON_GPU else ()
_COLUMNS = ["python", "trainer", *["compiled"] * ON_GPU]
_INITIALS = {"convex_adversarial": "(c)", "auto_LiRPA": "(a)", "property_driven_ml": "(p)"}


class Case(NamedTuple):
    work: str  # a method; with -step, its training step; with -mixed, that in bfloat16
    network: str
    batch: int

    def __str__(self) -> str:
        return ":".join(map(str, self))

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


def _convolution(maps: Any, weight: Any, *_: Any, out_shape: Any) -> int:
    return 2 * prod(out_shape) * prod(weight[1:])


_UNCOUNTED = {torch.ops.aten.mkldnn_convolution: _convolution}


def operations(case: Case) -> int:
    """Those of our own matrix products and convolutions, in one call."""
    task, _ = case.task()
    work = OURS["trainer"](task) or OURS["python"](task)
    assert work
    counter = FlopCounterMode(display=False, custom_mapping=_UNCOUNTED)
    # A GPU replays nothing that is asked for on the stream of its captures.
    with counter, aside(DEVICE) if ON_GPU else nullcontext():
        work(task.example)
    return counter.get_total_flops()


def row(case: Case, peers: list[str]) -> list[str]:
    ours = [tool for tool in OURS if tool != "compiled" or str(case) in _COMPILED]
    timings = {tool: found for tool in (*ours, *peers) if (found := apart(timed, case, tool))}
    rate = peak_rate(torch.bfloat16 if case.work.endswith("mixed") else torch.float32)
    cells = [*map(str, case), _figure(apart(operations, case) / rate)]
    rivals = {tool: timings[tool] for tool in peers if tool in timings}
    name = min(rivals, key=rivals.__getitem__, default=None)
    for tool in _COLUMNS:
        own = timings.get(tool)
        gain = f" ({rivals[name].milliseconds / own.milliseconds:.1f}x)" if own and name else ""
        cells.append(_figure(own.milliseconds) + gain if own else "")
    own = timings.get("trainer") or timings["python"]
    if not name:
        return [*cells, "", f"{own.megabytes:.0f}", f"{own.check:.4g}"]
    memory = f"{own.megabytes:.0f} / {min(each.megabytes for each in rivals.values()):.0f}"
    return [
        *cells,
        f"{_figure(rivals[name].milliseconds)} {_INITIALS[name]}",
        memory if case.work != "alpha_crown" else "",  # the peer has run before, to match ours
        f"{own.check:.4g} / {rivals[name].check:.4g}",
    ]


def _figure(milliseconds: float) -> str:
    return f"{milliseconds:.{0 if milliseconds >= 100 else 1 if milliseconds >= 10 else 2}f}"


def main() -> None:
    peers = importable(*PEERS)
    preload(*peers)
    print_machine()
    titles = ["Work", "Network", "Batch", "Floor", *map(str.title, _COLUMNS), "Faster peer"]
    titles += ["Memory, MB", "Loss"]
    print(f"Times are in ms.\n\n| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    for work, network, batch in (each.split(":") for each in sys.argv[1:] or CASES):
        if missing := NETWORKS[network].missing():
            print(f"{network} is left out: there is no {missing[0]}", file=sys.stderr)
        else:
            print(f"| {' | '.join(row(Case(work, network, int(batch)), peers))} |", flush=True)


if __name__ == "__main__":
    main()
