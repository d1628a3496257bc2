"""The loss terms. Each maps a step to the mean of a loss over its batch."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor

from certtrain.attack import PGD
from certtrain.bounds import Interval, bounder_named
from certtrain.data.targets import Task, task_of
from certtrain.errors import InputError
from certtrain.logic import Logic, logic_named
from certtrain.objectives.step import Search, Step, is_zero
from certtrain.objectives.weights import WeightLike, weight_of
from certtrain.settings import number

Evidence = Literal["clean", "attacked", "certified"]
_TASK_LOSSES: dict[Task, Callable[[Tensor, Tensor], Tensor]] = {
    "classes": F.cross_entropy,
    "labels": lambda logits, labels: F.binary_cross_entropy_with_logits(logits, labels.to(logits)),
    "values": F.mse_loss,
}


class LossTerm:
    """weight: a number, a ramp such as {start: 0, end: 1, epochs: 5}, or "balanced"."""

    evidence: ClassVar[Evidence]  # the accuracy that the term trains for

    def __init__(self, weight: WeightLike = 1.0) -> None:
        self.weight = weight_of(weight)

    def __call__(self, step: Step) -> Tensor:
        raise NotImplementedError


class Regulariser(LossTerm):
    """A term that is of no use on its own."""

    evidence = "clean"


class CrossEntropy(LossTerm):
    """At the data points. It is binary for labels, and the squared error for values."""

    evidence = "clean"

    def __call__(self, step: Step) -> Tensor:
        return _TASK_LOSSES[task_of(step.targets)](step.logits, step.targets)


class Semantic(LossTerm):
    """Minus the log probability that the labels satisfy the rules (Xu et al. 2018)."""

    evidence = "clean"

    def __call__(self, step: Step) -> Tensor:
        assert step.rules is not None
        return step.rules.loss(step.logits).mean()


class Counterexample(LossTerm):
    """A logic's loss at the worst point that an attack finds. With `smooth`, adversarial training.

    search: descend the signed "margin", or climb the logic's own "loss".
    reach: the attack's eps, as a multiple of the step's.
    """

    evidence = "attacked"

    def __init__(
        self,
        logic: str | Logic,
        attack: PGD | Mapping[str, Any] = PGD(),  # noqa: B008
        search: str = "margin",
        weight: WeightLike = 1.0,
        reach: float = 1.0,
    ) -> None:
        super().__init__(weight)
        if search not in ("margin", "loss"):
            raise InputError(f"search must be margin or loss, not {search!r}.")
        self.logic = logic_named(logic)
        climb = self.logic if search == "loss" else None
        self.search = Search(_attack(attack), climb, number(reach, "reach", least=0))

    def __call__(self, step: Step) -> Tensor:
        x, y = step.counterexample(self.search)
        if step.rules is not None:
            return step.rules.loss(y.to(x.dtype), self.logic).mean()
        formula = step.claim.formula(self.logic.implication)
        margins = step.claim.margins(formula, x, y)
        return self.logic.loss(formula, margins, step.labels, step.logits.dtype).mean()


class Certified(LossTerm):
    """A logic's loss on the atoms' lower bounds, which bounds that loss on the whole region.

    With `smooth` and `dual` on `classification`, this is the loss of Wong and Kolter.
    """

    evidence = "certified"

    def __init__(
        self,
        logic: str | Logic = "smooth",
        method: str = "dual",
        memory_budget: float | None = None,
        weight: WeightLike = 1.0,
    ) -> None:
        super().__init__(weight)
        self.logic = logic_named(logic)
        self.bounder = bounder_named(method)(memory_budget)
        if self.logic.implication != "material":
            raise InputError(
                "A certified loss needs implication=material: a residuum has no bound."
            )

    def __call__(self, step: Step) -> Tensor:
        lower = self.lower_bounds(step)
        return self.logic.loss(step.claim.formula(), lower, step.labels, step.logits.dtype).mean()

    def lower_bounds(self, step: Step) -> Tensor:
        return step.lower_bounds(self.bounder)


class Blended(Certified):
    """The bounds slide from the method's towards intervals as eps ramps up (Zhang et al. 2020).

    final: the method's share of the bounds once the ramp is over.
    """

    def __init__(self, final: float = 0.0, method: str = "crown_ibp", **settings: Any) -> None:
        super().__init__(method=method, **settings)
        self.final = _share(final, "final")

    def lower_bounds(self, step: Step) -> Tensor:
        share = 1 + step.progress * (self.final - 1)
        parts = (share, self.bounder), (1 - share, Interval(self.bounder.memory_budget))
        first, *rest = (w * step.lower_bounds(bounder) for w, bounder in parts if not is_zero(w))
        return sum(rest, first)


class SmallRegion(Certified):
    """The bounds cover only a small region round the attack's worst point (Müller et al. 2023).

    size: of that region, as a share of the step's.
    """

    def __init__(
        self,
        size: float = 0.4,
        attack: PGD | Mapping[str, Any] = PGD(),  # noqa: B008
        method: str = "ibp",
        **settings: Any,
    ) -> None:
        super().__init__(method=method, **settings)
        self.size, self.search = _share(size, "size"), Search(_attack(attack))

    def lower_bounds(self, step: Step) -> Tensor:
        region = step.claim.region.part_near(step.worst_points(self.search), self.size)
        return step.lower_bounds(self.bounder, region)


def _attack(attack: PGD | Mapping[str, Any]) -> PGD:
    return attack if isinstance(attack, PGD) else PGD(**attack)


def _share(value: Any, name: str) -> float:
    if (share := number(value, name, least=0)) > 1:
        raise InputError(f"{name} is a share from 0 to 1, not {value}.")
    return share
