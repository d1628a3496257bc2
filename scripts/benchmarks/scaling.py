"""How time and memory grow at ten times the samples, classes or atoms. See docs/performance.md."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from contenders import training_step
from harness import DEVICE, Timing, Work, apart, measure, preload, print_machine

import certtrain
from certtrain.data import Samples
from certtrain.models import mlp
from certtrain.objectives import Certified, Counterexample, LossTerm, Objective
from certtrain.spec import read_property
from certtrain.training.loss import Loss, Moment

_INPUTS, _EPS = 64, 0.002


class Size(NamedTuple):
    samples: int = 50
    classes: int = 10
    atoms: int | None = None  # None: the property is classification

    def formula(self) -> str:
        if self.atoms is None:
            return "classification"
        tens = self.atoms // 10
        return f"all(y[j] <= 1 + i * (1 + y[0]) for i in range({tens}) for j in range(10))"


def robust_loss(model: torch.nn.Module, size: Size) -> Work:
    return training_step(model, lambda b: certtrain.robust_loss(model, b.x, b.labels, _EPS))


def step(term: LossTerm) -> Callable[[torch.nn.Module, Size], Work]:
    def work(model: torch.nn.Module, size: Size) -> Work:
        loss = Loss(model, read_property(size.formula(), eps=_EPS), Objective({"term": term}))
        return training_step(model, lambda b: loss(b.x, b.labels, Moment(1, 1, {"term": 1}))[0])

    return work


def certify(model: torch.nn.Module, size: Size) -> Work:
    def work(batch: Samples) -> torch.Tensor:
        labels = model(batch.x).argmax(1)
        report = certtrain.certify(model, batch.x, labels, _EPS, "dual", property=size.formula())
        return torch.tensor(report.certified_accuracy)

    return work


WORKS = {
    "robust_loss": robust_loss,
    "ibp step": step(Certified(method="ibp")),
    "pgd step": step(Counterexample("smooth")),
    "certify": certify,
}
SIZES = {"samples": (50, 500, 5000), "classes": (10, 100, 1000), "atoms": (10, 100, 1000)}


def timed(work: str, size: Size) -> Timing:
    torch.manual_seed(0)
    model = mlp([_INPUTS], size.classes).to(DEVICE)
    samples = Samples(torch.rand(size.samples, _INPUTS), torch.randint(10, (size.samples,)))
    return measure(WORKS[work](model, size), samples.to(DEVICE), size.samples)


def main() -> None:
    preload("certtrain.api.certifying")
    print_machine()
    print("| Work | Growing | Sizes | Time, ms | Memory, MB |\n" + "|---" * 5 + "|")
    for name, sizes in SIZES.items():
        for work in list(WORKS)[name == "atoms" :]:
            timings = [apart(timed, work, Size(**{name: size})) for size in sizes]
            columns = sizes, *list(zip(*timings, strict=True))[:2]
            cells = (" / ".join(f"{value:.0f}" for value in column) for column in columns)
            print(f"| {' | '.join([work, name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
