"""Time of a DL2 counterexample training step, beside property-driven-ml.

Both sides take the same network, formula, steps and restarts, and minimise cross-entropy plus the
DL2 loss at the point found. The peer's logging passes and gradient balancing are left out.
"""

import contextlib
import io
from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from harness import (
    DEVICE,
    FASHION,
    Timing,
    images,
    importable,
    isolated,
    measure,
    print_machine,
    training_step,
)
from torch import Tensor, nn

from certtrain import PGD, models
from certtrain.data import Samples
from certtrain.objectives import Counterexample, CrossEntropy, Objective, Step
from certtrain.spec import read_property

EPS, BATCH = 0.1, 50
ATTACKS = PGD(steps=10, restarts=1), PGD(steps=20, restarts=10)  # our default, and the peer's
CONSTRAINTS = {
    "classification": "ClassificationRobustnessConstraint",
    "standard_robustness": "StandardRobustnessConstraint",
    "clothing_footwear": "ClothingFootwearConstraint",
}
Loss = Callable[[Samples], Tensor]


def ours(model: nn.Module, formula: str, attack: PGD) -> Loss:
    stated = read_property(formula, eps=EPS, clip=(0, 1))
    objective = Objective({"cross_entropy": CrossEntropy(), "dl2": Counterexample("dl2", attack)})
    return lambda batch: objective(Step(model, stated, batch.x, batch.labels), 0)[0]


def peer(model: nn.Module, formula: str, attack: PGD) -> Loss:
    from property_driven_ml.constraints import constraints
    from property_driven_ml.logics import DL2
    from property_driven_ml.training import attacks

    logic, constraint = DL2(), getattr(constraints, CONSTRAINTS[formula])(DEVICE, EPS)
    with contextlib.redirect_stdout(io.StringIO()):
        # Its `restarts` counts the runs after the first.
        oracle = attacks.PGD(logic, DEVICE, attack.steps, attack.restarts - 1, EPS / 4)

    def loss(batch: Samples) -> Tensor:
        points = oracle.attack(model, batch.x, batch.labels, constraint)
        arguments = model, batch.x, points, batch.labels, logic
        violation, _ = constraint.eval(*arguments, reduction="mean", skip_sat=True)
        return F.cross_entropy(model(batch.x), batch.labels) + violation

    return loss


TOOLS = {"certtrain": ours, "property_driven_ml": peer}


def timed(tool: str, architecture: str, formula: str, attack: PGD) -> Timing:
    torch.manual_seed(0)
    model = getattr(models, architecture)((1, 28, 28), 10).to(DEVICE)
    step = training_step(model, TOOLS[tool](model, formula, attack))
    return measure(step, images(FASHION), BATCH)


def main() -> None:
    tools = importable(*TOOLS)
    print_machine()
    columns = ["Model", "Formula", "Steps x restarts", *(f"{tool}, ms" for tool in tools), "Ratio"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    cases = [
        *product(["conv_small"], CONSTRAINTS, ATTACKS),
        *product(["mlp"], CONSTRAINTS, ATTACKS[:1]),
    ]
    for architecture, formula, attack in cases:
        times = [
            isolated(timed, tool, architecture, formula, attack).milliseconds for tool in tools
        ]
        ratio = f"{times[1] / times[0]:.1f}x" if len(times) > 1 else ""
        cells = [architecture, formula, f"{attack.steps} x {attack.restarts}"]
        print(f"| {' | '.join([*cells, *(f'{t:.1f}' for t in times), ratio])} |", flush=True)


if __name__ == "__main__":
    main()
