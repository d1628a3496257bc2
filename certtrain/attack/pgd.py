"""Projected gradient descent over a region."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.settings import count, number
from certtrain.spec import Region

# Maps points [batch, ...] to their scores [batch], lower being worse, and to a function that gives
# the gradient there.
Score = Callable[[Tensor], tuple[Tensor, Callable[[], Tensor]]]


@dataclass(frozen=True)
class PGD:
    """FGSM is `PGD(steps=1, random_start=False)`.

    step_size: in units of the region's radius. By default steps shrink linearly to nothing, and
        add up to enough to cross the region twice.
    random_start: if false, the first of the restarts begins at the data point.
    """

    steps: int = 10
    restarts: int = 1
    step_size: float | None = None
    random_start: bool = True

    def __post_init__(self) -> None:
        count(self.steps, "The attack's steps")
        count(self.restarts, "The attack's restarts")
        self._size(0)

    def _size(self, step: int) -> float:
        if self.step_size is not None:
            return number(self.step_size, "The attack's step_size", least=0)
        return 8 * (self.steps - step) / (self.steps * (self.steps + 1))

    def descend(self, score: Score, region: Region, start: Tensor) -> tuple[Tensor, Tensor]:
        """One run from `start`: each sample's lowest-scoring point on the way, and its score."""
        points = worst = start
        lowest = start.new_full((len(start),), torch.inf, dtype=torch.float64)
        for step in range(self.steps + 1):
            scores, gradient = score(points)
            lower = scores < lowest
            worst = torch.where(lower.view(-1, *[1] * (start.ndim - 1)), points, worst)
            lowest = torch.where(lower, scores, lowest)
            if step < self.steps:
                points = region.project(
                    points.sub(region.steepest(gradient()), alpha=self._size(step))
                )
        return worst, lowest
