"""Each tool's way of doing a case's work, as a function of a batch."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from harness import DEVICE, ON_GPU, Work
from torch import Tensor, nn

import certtrain
from certtrain import PGD
from certtrain.data import Samples
from certtrain.objectives import Certified, Counterexample, CrossEntropy, LossTerm, Objective
from certtrain.spec import read_property
from certtrain.training.loss import Loss, Moment
from certtrain.training.update import Update

ATTACKS = {"dl2": PGD(10, 1), "dl2_20x10": PGD(20, 10)}  # our default, and the peer's
_ALPHA_STEPS = (2, 3, 5, 7, 10, 15, 20, 40)


class Task(NamedTuple):
    model: nn.Module
    example: Samples  # one batch
    eps: float
    method: str  # a bound, or one of ATTACKS
    trains: bool
    mixed: bool = False


def training_step(model: nn.Module, loss_of: Work, mixed: bool = False) -> Work:
    """Adam at rate 0 does all of its work, but leaves the network as the case describes it."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0, fused=True)

    def step(batch: Samples) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=mixed):
            loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _work(task: Task, loss_of: Work) -> Work:
    if task.trains:
        return training_step(task.model, loss_of, task.mixed)
    return torch.no_grad()(loss_of)


def _from_margins(task: Task, margins: Callable[[Samples], Tensor]) -> Work:
    return _work(task, lambda batch: F.cross_entropy(-margins(batch), batch.labels))


def python(task: Task) -> Work | None:
    """`certtrain.robust_loss` in a loop of the user's own. It ignores autocast."""
    if task.method in ATTACKS or task.mixed:
        return None
    model, _, eps, method, *_ = task
    return _work(task, lambda b: certtrain.robust_loss(model, b.x, b.labels, eps, method))


def trainer(task: Task, compile_after: float = inf) -> Work | None:
    """The step that `scripts/train.py` takes."""
    if not task.trains:
        return None
    terms: dict[str, LossTerm]
    if attack := ATTACKS.get(task.method):
        terms = {"clean": CrossEntropy(), "dl2": Counterexample("dl2", attack)}
        stated = read_property("standard_robustness", eps=task.eps, clip=(0, 1))
    else:
        terms = {"bound": Certified(method=task.method)}
        stated = read_property("classification", eps=task.eps)
    loss = Loss(task.model, stated, Objective(terms))
    moment = Moment(1.0, 1.0, dict.fromkeys(terms, 1.0))
    if not ON_GPU:
        return _work(task, lambda batch: loss(batch.x, batch.labels, moment)[0])
    update = Update(
        loss, torch.optim.Adam(task.model.parameters(), lr=0), compile_after=compile_after
    )
    mixed = torch.autocast("cuda", torch.bfloat16, enabled=task.mixed)
    return mixed(lambda batch: update(batch.x, batch.labels, moment)["train/loss"])


def convex_adversarial(task: Task) -> Work | None:
    from convex_adversarial.dual_network import RobustBounds

    plain = nn.Conv2d | nn.Linear | nn.ReLU | nn.Flatten
    if task.method != "dual" or not all(isinstance(each, plain) for each in task.model.children()):
        return None
    return _from_margins(task, lambda b: -RobustBounds(task.model, task.eps)(b.x, b.labels))


def _clamp_but_slopes(values: Tensor, *ends: Any, **named: Any) -> Tensor:
    """Its slopes start at 0 or 1, where clamp has no gradient in torch 2.14. It clips them too."""
    return values if named == {"min": 0, "max": 1} else values.clamp(*ends, **named)


class _Lirpa:
    METHODS = {"dual": "CROWN", "crown": "CROWN", "ibp": "IBP", "crown_ibp": "CROWN-IBP"}  # noqa: RUF012

    def __init__(self, task: Task) -> None:
        from auto_LiRPA import BoundedModule

        slope = "same-slope" if task.method == "dual" else "adaptive"
        options = {"activation_bound_option": slope, "conv_mode": "patches"}
        self.task, self.identity = task, torch.eye(10, device=DEVICE)
        self.bounded = BoundedModule(task.model.eval(), task.example.x, options, DEVICE)
        self.bounded.train(task.trains)
        self.refines = False  # whether alpha-CROWN optimises the hidden layers' bounds too

    def __call__(self, batch: Samples) -> Tensor:
        from auto_LiRPA import BoundedTensor, PerturbationLpNorm

        others = torch.arange(9, device=DEVICE) + (
            torch.arange(9, device=DEVICE) >= batch.labels[:, None]
        )
        rows = self.identity[batch.labels, None] - self.identity[others]
        x = (BoundedTensor(batch.x, PerturbationLpNorm(norm=torch.inf, eps=self.task.eps)),)
        lower = self._lower(x, rows)
        return lower.new_zeros(len(batch), 10).scatter(1, others, lower)

    def _lower(self, x: Any, rows: Tensor) -> Tensor:
        settings: dict[str, Any] = {"x": x, "C": rows, "bound_upper": False}
        if self.task.method in self.METHODS:
            if self.task.trains and list(self.task.model.buffers()):
                self.bounded(*x)  # BatchNorm's statistics
            return self.bounded.compute_bounds(method=self.METHODS[self.task.method], **settings)[0]
        with torch.enable_grad(), mock.patch("torch.clamp", _clamp_but_slopes):
            if not self.refines:
                settings["interm_bounds"] = self.bounded.init_alpha(x, c=rows, bound_upper=False)[2]
            return self.bounded.compute_bounds(method="CROWN-Optimized", **settings)[0].detach()

    def match_tightness(self) -> None:
        """The cheapest settings that win 99% of what our `alpha_crown` wins over `crown`."""
        model, batch, eps, *_ = self.task
        with torch.no_grad():
            start, goal = (
                certtrain.margins(model, batch.x, batch.labels, eps, method).mean()
                for method in ("crown", "alpha_crown")
            )
        for self.refines in (False, True):
            for steps in _ALPHA_STEPS:
                settings = {"iteration": steps, "init_alpha": self.refines}
                self.bounded.set_bound_opts({"optimize_bound_args": settings})
                if self(batch).mean() >= start.lerp(goal, 0.99):
                    return


def auto_lirpa(task: Task) -> Work | None:
    if task.method in ATTACKS:
        return None
    margins = _Lirpa(task)
    if task.method == "alpha_crown":
        margins.match_tightness()
    return _from_margins(task._replace(mixed=False), margins)


def property_driven_ml(task: Task) -> Work | None:
    """Without its logging passes and its gradient balancing."""
    from property_driven_ml.constraints.constraints import StandardRobustnessConstraint
    from property_driven_ml.logics import DL2
    from property_driven_ml.training import attacks

    if not (attack := ATTACKS.get(task.method)):
        return None
    model, logic, constraint = task.model, DL2(), StandardRobustnessConstraint(DEVICE, task.eps)
    with contextlib.redirect_stdout(io.StringIO()):
        # Its `restarts` counts the runs after the first.
        oracle = attacks.PGD(logic, DEVICE, attack.steps, attack.restarts - 1, task.eps / 4)

    def loss(batch: Samples) -> Tensor:
        points = oracle.attack(model, batch.x, batch.labels, constraint)
        arguments = model, batch.x, points, batch.labels, logic
        violation, _ = constraint.eval(*arguments, reduction="mean", skip_sat=True)
        return F.cross_entropy(model(batch.x), batch.labels) + violation

    return _work(task, loss)


Tools = dict[str, Callable[[Task], Work | None]]
OURS: Tools = {"compiled": partial(trainer, compile_after=0), "trainer": trainer, "python": python}
PEERS: Tools = {
    "convex_adversarial": convex_adversarial,
    "auto_LiRPA": auto_lirpa,
    "property_driven_ml": property_driven_ml,
}
