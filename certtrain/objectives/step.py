"""One training batch, and the work on it that loss terms share."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from certtrain.attack import PGD, search
from certtrain.bounds import Bound, Bounder, atom_bounds
from certtrain.graph import record
from certtrain.graph.fusing import channels_last, fused
from certtrain.logic import Logic, holds
from certtrain.ranks import ALONE, Ranks
from certtrain.rules import rules_of
from certtrain.spec import Ball, Claim, Property, Region


class Search(NamedTuple):
    attack: PGD
    climb: Logic | None = None  # the logic whose loss guides it, instead of the signed margin
    reach: float = 1.0  # the size of the region searched, as a multiple of the step's


def is_zero(value: float | Tensor) -> bool:
    """As far as the host knows."""
    return not isinstance(value, Tensor) and value == 0


class Step:
    """The model runs once; each distinct attack and bound is computed once, when first asked for.

    Attacks and bounds use the graph of that run: the clean batch's BatchNorm statistics, and no
    dropout. `share` is the size of the regions, as a share of the property's, and `progress` how
    far it has come towards its last size, from 0 to 1. In a step that is replayed on a GPU they are
    tensors, but for a `progress` of 0 or 1. `counts`: whether bounds count unstable ReLUs.
    """

    def __init__(
        self,
        model: nn.Module,
        property: Property,
        x: Tensor,
        labels: Tensor,
        share: float | Tensor = 1.0,
        progress: float | Tensor = 1.0,
        ranks: Ranks = ALONE,
        counts: bool = True,
    ) -> None:
        self.recorded, logits, dropped_out = record(model, x, ranks=ranks)
        graph = channels_last(fused(self.recorded, len(x)))
        self.graph, self.logits, self.targets = graph, logits.to(x.dtype), labels
        self.labels = labels = labels if labels.ndim == 1 else x.new_zeros(len(x), dtype=torch.long)
        self.rules = rules_of(property, logits.shape[-1])
        self.share, self.progress, self.ranks, self.counts = share, progress, ranks, counts
        self.claim = property.claim(x, labels, self.graph(x) if dropped_out else self.logits, share)
        mixed = not x.is_meta and torch.is_autocast_enabled(x.device.type)
        self.half = torch.get_autocast_dtype(x.device.type) if mixed else None
        self._points: dict[Search, Tensor] = {}
        self._attacked: dict[Search, tuple[Tensor, Tensor]] = {}
        self._bounds: dict[Bounder, Bound] = {}

    def worst_points(self, how: Search) -> Tensor:
        if isinstance(ball := self.claim.property.surroundings, Ball) and not ball.eps:
            return self.claim.x0
        if how not in self._points:
            claim = self.claim
            if how.reach != 1:
                claim = claim.property.claim(
                    claim.x0, claim.label, claim.y0, self.share * how.reach
                )
            self._points[how] = search(self.graph, claim, how.attack, how.climb)
        return self._points[how]

    def counterexample(self, how: Search) -> tuple[Tensor, Tensor]:
        """The worst points found, and the outputs there."""
        if how not in self._attacked:
            self._attacked[how] = (points := self.worst_points(how)), self.graph(points)
        return self._attacked[how]

    def lower_bounds(self, bounder: Bounder, region: Region | None = None) -> Tensor:
        """Of the atoms' margins, [batch, atoms], on the claim's region or on another."""
        if region is not None:
            return self._bound(bounder, replace(self.claim, region=region)).lower
        if bounder not in self._bounds:
            self._bounds[bounder] = self._bound(bounder, self.claim)
        return self._bounds[bounder].lower

    def _bound(self, bounder: Bounder, claim: Claim) -> Bound:
        bounder = replace(bounder, half=self.half, counts=self.counts)
        return atom_bounds(bounder, self.graph, claim, claim.formula())

    @torch.no_grad()
    def metrics(self) -> dict[str, Tensor]:
        """What the work done so far shows, at this step's size of region."""
        claim, formula = self.claim, self.claim.formula()
        flags = (
            {"clean_accuracy": self.logits.argmax(1) == self.labels}
            if self.targets.ndim == 1
            else {}
        )
        for found in self._attacked.values():
            unbroken = holds(formula, claim.margins(formula, *found), self.labels)
            flags["attacked_accuracy"] = unbroken & flags.get("attacked_accuracy", True)
        for lower, unstable in self._bounds.values():
            proved = holds(formula, lower, self.labels)
            flags["certified_accuracy"] = proved | flags.get("certified_accuracy", False)
            if unstable is not None:
                flags["unstable_relus"] = unstable
        return {name: values.float().mean() for name, values in flags.items()}
