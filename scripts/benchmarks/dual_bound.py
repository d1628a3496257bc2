"""Time and peak memory of the dual bound, beside convex_adversarial and auto_LiRPA.

Usage: python scripts/benchmarks/dual_bound.py [CASE ...]. See docs/performance.md.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from harness import (
    DEVICE,
    FASHION,
    PUBLIC,
    Timing,
    images,
    importable,
    isolated,
    measure,
    print_machine,
    training_step,
)
from torch import Tensor, nn

import certtrain
from certtrain import models
from certtrain.data import Samples
from certtrain.formats.checkpoint import load_weights

Margins = Callable[[Samples], Tensor]


class Case(NamedTuple):
    architecture: Callable[..., nn.Module]
    weights: Path | None
    data: Path
    batch: int = 50
    eps: float = 0.1


CASES = {
    "conv_small_trained": Case(
        models.conv_small, PUBLIC / "wong_kolter2018/fashion_mnist.pth", FASHION
    ),
    "conv_small_fresh": Case(models.conv_small, None, FASHION),
    "mlp_trained": Case(models.mlp, PUBLIC / "salman2019/LPD_MLP_B_0.1.pth", PUBLIC / "mnist"),
    "conv_large_fresh": Case(models.conv_large, None, FASHION, batch=2, eps=0.01),
}


def ours(model: nn.Module, eps: float, example: Tensor) -> Margins:
    return lambda batch: certtrain.margins(model, batch.x, batch.labels, eps)


def convex_adversarial(model: nn.Module, eps: float, example: Tensor) -> Margins:
    from convex_adversarial.dual_network import RobustBounds

    return lambda batch: -RobustBounds(model, eps)(batch.x, batch.labels)


def auto_lirpa(model: nn.Module, eps: float, example: Tensor) -> Margins:
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    options = {"activation_bound_option": "same-slope", "conv_mode": "patches"}
    bounded = BoundedModule(model, example, bound_opts=options, device=DEVICE)
    identity = torch.eye(10, device=DEVICE)

    def margins(batch: Samples) -> Tensor:
        others = identity[batch.labels] == 0
        rows = (identity[batch.labels, None] - identity)[others].view(-1, 9, 10)
        ball = BoundedTensor(batch.x, PerturbationLpNorm(norm=torch.inf, eps=eps))
        lower, _ = bounded.compute_bounds(x=(ball,), C=rows, method="CROWN", bound_upper=False)
        return lower.new_zeros(len(batch), 10).masked_scatter(others, lower)

    return margins


TOOLS = {"certtrain": ours, "convex_adversarial": convex_adversarial, "auto_LiRPA": auto_lirpa}


def timed(name: str, tool: str, train: bool) -> Timing:
    warnings.simplefilter("ignore")
    case = CASES[name]
    torch.manual_seed(0)
    model = case.architecture((1, 28, 28), 10)
    if case.weights:
        load_weights(model, case.weights)
    samples = images(case.data)
    margins = TOOLS[tool](model.to(DEVICE), case.eps, samples.x[: case.batch])

    def loss(batch: Samples) -> Tensor:
        return F.cross_entropy(-margins(batch), batch.labels)

    return measure(
        training_step(model, loss) if train else torch.no_grad()(loss), samples, case.batch
    )


def main() -> None:
    tools = importable(*TOOLS)
    print_machine()
    print("| Case | Tool | Bound, ms | Step, ms | Step's peak, MB | Loss |\n" + "|---" * 6 + "|")
    ratios = []
    for name in sys.argv[1:] or CASES:
        if missing := [path for path in CASES[name][1:3] if path and not path.exists()]:
            ratios.append(f"{name} is left out: there is no {missing[0]}")
            continue
        results = []
        for tool in tools:
            bound, step = (isolated(timed, name, tool, train) for train in (False, True))
            results.append((bound.milliseconds, step.milliseconds, step.megabytes))
            figures = " | ".join(f"{value:.1f}" for value in results[-1])
            print(f"| {name} | {tool} | {figures} | {step.check:.4f} |", flush=True)
        if len(results) > 1:
            gains = [min(peers) / own for own, *peers in zip(*results, strict=True)]
            ratios.append("{}: bound {:.1f}x, step {:.1f}x, memory {:.1f}x".format(name, *gains))
    print("\nAgainst the better peer in each column:", *ratios, sep="\n")


if __name__ == "__main__":
    main()
