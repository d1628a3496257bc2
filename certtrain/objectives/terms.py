"""The loss terms. Each maps a step to the mean of a loss over its batch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor

from certtrain.attack import PGD
from certtrain.bounds import bounder_named
from certtrain.errors import InputError
from certtrain.logic import Logic, logic_named
from certtrain.objectives.step import Step
from certtrain.objectives.weights import WeightLike, weight_of

Evidence = Literal["clean", "attacked", "certified"]


class LossTerm:
    """weight: a number, a ramp such as {start: 0, end: 1, epochs: 5}, or "balanced"."""

    evidence: ClassVar[Evidence]  # the accuracy that the term trains for

    def __init__(self, weight: WeightLike = 1.0) -> None:
        self.weight = weight_of(weight)

    def __call__(self, step: Step) -> Tensor:
        raise NotImplementedError


class CrossEntropy(LossTerm):
    """At the data points."""

    evidence = "clean"

    def __call__(self, step: Step) -> Tensor:
        return F.cross_entropy(step.logits, step.labels)


class Counterexample(LossTerm):
    """A logic's loss at the worst point that an attack finds. With `smooth`, adversarial training.

    search: descend the signed "margin", or climb the logic's own "loss".
    """

    evidence = "attacked"

    def __init__(
        self,
        logic: str | Logic,
        attack: PGD | Mapping[str, Any] = PGD(),  # noqa: B008
        search: str = "margin",
        weight: WeightLike = 1.0,
    ) -> None:
        super().__init__(weight)
        if search not in ("margin", "loss"):
            raise InputError(f"search must be margin or loss, not {search!r}.")
        self.logic = logic_named(logic)
        self.attack = attack if isinstance(attack, PGD) else PGD(**attack)
        self.climb = self.logic if search == "loss" else None

    def __call__(self, step: Step) -> Tensor:
        formula = step.claim.formula(self.logic.implication)
        margins = step.claim.margins(formula, *step.counterexample(self.attack, self.climb))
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
        lower = step.lower_bounds(self.bounder)
        return self.logic.loss(step.claim.formula(), lower, step.labels, step.logits.dtype).mean()
