"""The weighted sum of the terms."""

from collections.abc import Mapping
from typing import get_args

from torch import Tensor, nn

from certtrain.errors import InputError
from certtrain.objectives.schedules import Ramp
from certtrain.objectives.step import Step
from certtrain.objectives.terms import CrossEntropy, Evidence, LossTerm, Regulariser
from certtrain.objectives.weights import Balanced


def _is_off(term: LossTerm) -> bool:
    return not isinstance(term.weight, Balanced) and term.weight.start == term.weight.end == 0


class Objective(nn.Module):
    """A module, so that the state of balanced weights is saved with the checkpoint."""

    def __init__(self, terms: Mapping[str, LossTerm]) -> None:
        super().__init__()
        self.terms = {name: term for name, term in terms.items() if not _is_off(term)}
        if all(isinstance(term, Regulariser) for term in self.terms.values()):
            raise InputError(
                "The objective needs a term whose weight is above 0, besides l1 and warm_up."
            )
        weights = (term.weight for term in self.terms.values())
        self.balanced = nn.ModuleList(each for each in weights if isinstance(each, Balanced))

    @property
    def evidence(self) -> Evidence:
        """The strongest kind of accuracy that any term trains for."""
        return max((term.evidence for term in self.terms.values()), key=get_args(Evidence).index)

    def forward(self, step: Step, epoch: float) -> tuple[Tensor, dict[str, Tensor | float]]:
        """The loss, and each term's value and weight for the logs."""
        return self.weighted(step, self.scheduled(epoch))

    def scheduled(self, epoch: float) -> dict[str, float]:
        """The weights that are not balanced."""
        weights = {name: term.weight for name, term in self.terms.items()}
        return {name: each(epoch) for name, each in weights.items() if isinstance(each, Ramp)}

    def weighted(
        self, step: Step, weights: Mapping[str, float | Tensor]
    ) -> tuple[Tensor, dict[str, Tensor | float]]:
        total = step.logits.new_zeros(())
        logs: dict[str, Tensor | float] = {}
        for name, term in self.terms.items():
            loss = term(step)
            weight: Tensor | float
            if isinstance(term.weight, Balanced):
                weight = term.weight(CrossEntropy()(step), loss, _last_layer(step), step.ranks)
            else:
                weight = weights[name]
            total = total + weight * loss
            logs |= {f"loss/{name}": loss.detach(), f"weight/{name}": weight}
        return total, logs


def _last_layer(step: Step) -> Tensor:
    return [t for t in step.recorded.tensors() if t.requires_grad and t.ndim > 1][-1]
