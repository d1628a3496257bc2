"""Every meaning of a formula is one fold over its atoms, a few kernels for each level."""

from math import inf
from typing import ClassVar

import torch
from torch import Tensor

from certtrain.spec import Formula


class Algebra:
    """Values for true and false, and connectives that reduce the last axis of their parts.

    The default is that of signed margins: `and` is the least, `or` the greatest.
    """

    true: ClassVar[float] = inf
    false: ClassVar[float] = -inf

    def conjunction(self, parts: Tensor) -> Tensor:
        return parts.amin(-1)

    def disjunction(self, parts: Tensor) -> Tensor:
        return parts.amax(-1)

    def residuum(self, premise: Tensor, conclusion: Tensor) -> Tensor:
        raise NotImplementedError

    def fold(self, formula: Formula, atoms: Tensor, label: Tensor | None) -> Tensor:
        """The formula's value [batch], from its atoms' values [batch, atoms]."""
        guards = torch.where(formula.guard_truths(label, len(atoms)), self.true, self.false)
        slots = torch.cat([guards.to(atoms.dtype), atoms], dim=1)
        for connective, places in formula.stages:
            parts = slots.index_select(1, places.flatten()).unflatten(1, places.shape)
            if connective == "implies":
                values = self.residuum(*parts.unbind(-1))
            else:
                values = self.conjunction(parts) if connective == "and" else self.disjunction(parts)
            if places is formula.stages[-1].parts:
                return values[:, 0]
            slots = torch.cat([slots, values], dim=1)
        return slots[:, formula.root]


def signed_margin(formula: Formula, margins: Tensor, label: Tensor | None) -> Tensor:
    """Positive where the formula holds and negative where it fails; at 0, strictness decides."""
    return Algebra().fold(formula, margins, label)


def holds(formula: Formula, margins: Tensor, label: Tensor | None) -> Tensor:
    """The Boolean truth [batch]. On lower bounds of the margins, this is the certificate."""
    return Algebra().fold(formula, formula.atom_truths(margins).float(), label) > 0
