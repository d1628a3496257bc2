"""The logics that turn a formula into a loss. A new one subclasses `Logic` or `FuzzyLogic`."""

from dataclasses import dataclass
from math import inf, log

import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.errors import InputError
from certtrain.logic.fold import Algebra
from certtrain.logic.stable import limited, log_complement, log_sum_exp, safe_log
from certtrain.spec import Formula
from certtrain.spec.parser import Implication

STRICTNESS = 1e-3  # the violation of a strict atom at margin 0
_DL2_RANGE = log(1e-30), log(1e30)  # losses and gradients in this range survive float32


def violation(formula: Formula, margins: Tensor) -> Tensor:
    """0 exactly where an atom holds; elsewhere how far it is from holding."""
    return torch.where(
        formula.atom_truths(margins), 0, STRICTNESS * formula.strict.double() - margins
    )


@dataclass(frozen=True)
class Logic(Algebra):
    """With material implication a loss never rises with a margin, so bounds carry over to it.

    scale: the size of margin that counts as 1.
    """

    implication: Implication = "material"
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.scale, int | float) or not 0 < self.scale < inf:
            raise InputError(f"A logic's scale must be a number above 0, not {self.scale!r}.")
        has_residuum = type(self).residuum is not Algebra.residuum
        choices = ("material", "residuum") if has_residuum else ("material",)
        if self.implication not in choices:
            name = type(self).__name__
            raise InputError(f"The implication of {name} must be {' or '.join(choices)}.")

    def atoms(self, formula: Formula, margins: Tensor) -> Tensor:
        raise NotImplementedError

    def to_loss(self, value: Tensor) -> Tensor:
        return value

    def loss(
        self, formula: Formula, margins: Tensor, label: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """[batch]. A sample that its label alone condemns has loss 1, and no gradient."""
        loss = self.to_loss(self.fold(formula, self.atoms(formula, margins), label))
        loss = loss.masked_fill(loss == inf, 1)
        return torch.where(loss > 0, limited(loss, torch.finfo(dtype).tiny, inf), loss).to(dtype)


@dataclass(frozen=True)
class DL2(Logic):
    """Fischer et al. (2019): `and` sums violations, `or` multiplies them. Values are logarithms."""

    true, false = -inf, 0.0

    def atoms(self, formula: Formula, margins: Tensor) -> Tensor:
        return safe_log(violation(formula, margins) / self.scale)

    def conjunction(self, parts: Tensor) -> Tensor:
        return log_sum_exp(parts)

    def disjunction(self, parts: Tensor) -> Tensor:
        return parts.sum(-1)

    def to_loss(self, value: Tensor) -> Tensor:
        return limited(value, *_DL2_RANGE).exp()


@dataclass(frozen=True)
class Smooth(Logic):
    """softplus(-margin), on a smooth lower bound of the signed margin.

    For `classification` this is the cross-entropy. It keeps pushing after the formula holds.
    """

    def atoms(self, formula: Formula, margins: Tensor) -> Tensor:
        return margins / self.scale

    def conjunction(self, parts: Tensor) -> Tensor:
        return -log_sum_exp(-parts)

    def disjunction(self, parts: Tensor) -> Tensor:
        options = (parts != -inf).sum(-1).clamp_min(1)
        return log_sum_exp(parts) - options.to(parts.dtype).log()

    def to_loss(self, value: Tensor) -> Tensor:
        return F.softplus(-value, threshold=50)


@dataclass(frozen=True)
class FuzzyLogic(Logic):
    """An atom's truth is 1/(1 + violation/scale). Values are 1 - truth, unless overridden."""

    true, false = 0.0, inf

    def atoms(self, formula: Formula, margins: Tensor) -> Tensor:
        violations = violation(formula, margins)
        return violations / (self.scale + violations)

    def to_truth(self, value: Tensor) -> Tensor:
        return (1 - value).relu()

    def truth(self, formula: Formula, margins: Tensor, label: Tensor | None) -> Tensor:
        """The textbook truth value [batch], in [0, 1]."""
        return self.to_truth(self.fold(formula, self.atoms(formula, margins), label))


@dataclass(frozen=True)
class Godel(FuzzyLogic):
    """`and` is the least truth, `or` the greatest."""

    def conjunction(self, parts: Tensor) -> Tensor:
        return parts.amax(-1)

    def disjunction(self, parts: Tensor) -> Tensor:
        return parts.amin(-1)

    def residuum(self, premise: Tensor, conclusion: Tensor) -> Tensor:
        return torch.where(premise >= conclusion, 0, conclusion)


@dataclass(frozen=True)
class Lukasiewicz(FuzzyLogic):
    """`and` is max(0, a + b - 1), `or` is min(1, a + b).

    A value above 1 also has truth 0: leaving an `and` unclamped keeps its gradient.
    """

    def conjunction(self, parts: Tensor) -> Tensor:
        return parts.sum(-1)

    def disjunction(self, parts: Tensor) -> Tensor:
        best, place = parts.min(-1, keepdim=True)
        others = self.to_truth(parts).scatter(-1, place, 0).sum(-1)
        return (best[..., 0] - others).relu()

    def residuum(self, premise: Tensor, conclusion: Tensor) -> Tensor:
        return torch.where(premise == 0, conclusion, (conclusion.clamp_max(1) - premise).relu())


@dataclass(frozen=True)
class Product(FuzzyLogic):
    """`and` is a·b, `or` is a + b - a·b. Values, and the loss, are -log truth."""

    def atoms(self, formula: Formula, margins: Tensor) -> Tensor:
        return (violation(formula, margins) / self.scale).log1p()

    def conjunction(self, parts: Tensor) -> Tensor:
        return parts.sum(-1)

    def disjunction(self, parts: Tensor) -> Tensor:
        return 0 - log_complement(log_complement(-parts).sum(-1))

    def residuum(self, premise: Tensor, conclusion: Tensor) -> Tensor:
        return torch.where(premise >= conclusion, 0, conclusion - premise)

    def to_truth(self, value: Tensor) -> Tensor:
        return (-value).exp()
