"""One training batch, and the work on it that loss terms share."""

import torch
from torch import Tensor, nn

from certtrain.attack import PGD, search
from certtrain.bounds import Bound, Bounder, atom_bounds
from certtrain.graph import record
from certtrain.logic import Logic, holds
from certtrain.spec import Property


class Step:
    """The model runs once; each distinct attack and bound is computed once, when first asked for.

    Attacks and bounds use the graph of that run: the clean batch's BatchNorm statistics, and no
    dropout. `share` is the size of the regions, as a share of the property's.
    """

    def __init__(
        self, model: nn.Module, property: Property, x: Tensor, labels: Tensor, share: float = 1.0
    ) -> None:
        self.graph, self.logits, dropped_out = record(model, x)
        self.labels = labels
        self.claim = property.claim(x, labels, self.graph(x) if dropped_out else self.logits, share)
        self._attacked: dict[tuple[PGD, Logic | None], tuple[Tensor, Tensor]] = {}
        self._bounds: dict[Bounder, Bound] = {}

    def counterexample(self, attack: PGD, climb: Logic | None = None) -> tuple[Tensor, Tensor]:
        """The worst points found, and the outputs there."""
        if (attack, climb) not in self._attacked:
            points = search(self.graph, self.claim, attack, climb)
            self._attacked[attack, climb] = points, self.graph(points)
        return self._attacked[attack, climb]

    def lower_bounds(self, bounder: Bounder) -> Tensor:
        """Of the atoms' margins, [batch, atoms]."""
        if bounder not in self._bounds:
            formula = self.claim.formula()
            self._bounds[bounder] = atom_bounds(bounder, self.graph, self.claim, formula)
        return self._bounds[bounder].lower

    @torch.no_grad()
    def metrics(self) -> dict[str, Tensor]:
        """What the work done so far shows, at this step's size of region."""
        claim, formula = self.claim, self.claim.formula()
        flags = {"clean_accuracy": self.logits.argmax(1) == self.labels}
        for found in self._attacked.values():
            unbroken = holds(formula, claim.margins(formula, *found), self.labels)
            flags["attacked_accuracy"] = unbroken & flags.get("attacked_accuracy", True)
        for lower, unstable in self._bounds.values():
            proved = holds(formula, lower, self.labels)
            flags["certified_accuracy"] = proved | flags.get("certified_accuracy", False)
            flags["unstable_relus"] = unstable
        return {name: values.float().mean() for name, values in flags.items()}
