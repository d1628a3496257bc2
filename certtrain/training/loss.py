"""The loss of one step, and its gradients as a pure function of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from certtrain.objectives import Objective, Step
from certtrain.ranks import ALONE, Ranks
from certtrain.spec import Property

Logs = dict[str, Tensor | float]
Gradients = tuple[Logs, Sequence[Tensor | None]]


@dataclass(frozen=True)
class Moment:
    """What changes from step to step, besides the batch."""

    share: float | Tensor
    progress: float | Tensor
    weights: Mapping[str, float | Tensor]
    is_logged: bool = False

    @property
    def kind(self) -> tuple[bool, ...]:
        """Moments of one kind run the same code. Terms leave work out at the ends of the ramp."""
        return bool(self.progress == 0), bool(self.progress == 1), self.is_logged

    def numbers(self) -> list[float | Tensor]:
        return [self.share, self.progress, *self.weights.values()]

    def with_numbers(self, numbers: Tensor) -> "Moment":
        """Another of this kind."""
        share, progress, *weights = numbers
        return replace(
            self,
            share=share,
            progress=self.progress if self.progress in (0, 1) else progress,
            weights=dict(zip(self.weights, weights, strict=False)),
        )


@dataclass(frozen=True)
class Loss:
    model: nn.Module
    property: Property
    objective: Objective

    def __call__(
        self, x: Tensor, labels: Tensor, moment: Moment, ranks: Ranks = ALONE
    ) -> tuple[Tensor, Logs]:
        ramp = moment.share, moment.progress
        step = Step(self.model, self.property, x, labels, *ramp, ranks, moment.is_logged)
        loss, logs = self.objective.weighted(step, moment.weights)
        if moment.is_logged:
            logs |= {f"train/{name}": value for name, value in step.metrics().items()}
        return loss, logs | {"train/loss": loss.detach()}

    def learnt(self) -> list[nn.Parameter]:
        return [each for each in self.model.parameters() if each.requires_grad]

    def buffers(self) -> list[Tensor]:
        return [*self.model.buffers(), *self.objective.buffers()]

    def host_state(self) -> list[Any]:
        """What a step may read on the host: plain attributes, and where the tensors are."""
        owners = *self.model.modules(), *self.objective.terms.values()
        numbers = [v for each in owners for v in vars(each).values() if isinstance(v, int | float)]
        tensors = *self.model.parameters(), *self.buffers()
        return [*numbers, *((tensor.data_ptr(), tensor.requires_grad) for tensor in tensors)]

    def gradients(self, like: Moment, x: Tensor, labels: Tensor, numbers: Tensor) -> Gradients:
        """Of the `learnt` parameters, at the moment of these numbers."""
        loss, logs = self(x, labels, like.with_numbers(numbers))
        with torch.autocast(x.device.type, enabled=False):
            return logs, torch.autograd.grad(loss, self.learnt(), allow_unused=True)
