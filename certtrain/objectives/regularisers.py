"""Loss terms about the network rather than the property."""

import torch
from torch import Tensor

from certtrain.bounds.enclosure import Sweep
from certtrain.bounds.interval import propagate
from certtrain.graph.ops import Relu, Weighted
from certtrain.objectives.step import Step, is_zero
from certtrain.objectives.terms import Regulariser
from certtrain.objectives.weights import WeightLike
from certtrain.ranks import Ranks
from certtrain.settings import count, number

_TINY = 1e-12


class L1(Regulariser):
    """The sum of the sizes of all dense and convolution weights."""

    def __call__(self, step: Step) -> Tensor:
        weights = [op.weight for op, _, _ in step.recorded.nodes if isinstance(op, Weighted)]
        learnt = {id(weight): weight for weight in weights if weight.requires_grad}
        return sum((weight.abs().sum() for weight in learnt.values()), step.logits.new_zeros(()))


class WarmUp(Regulariser):
    """The two regularisers of Shi et al. (2021), which fade as eps ramps up.

    At each ReLU, intervals should be no wider than 1/tolerance times the input's, and the active
    and inactive neurons should be within that factor of each other in mean and in variance.
    samples: of each batch, on which this is measured.
    """

    def __init__(self, tolerance: float = 0.5, samples: int = 32, weight: WeightLike = 0.5) -> None:
        super().__init__(weight)
        self.tolerance = number(tolerance, "The warm-up's tolerance", least=_TINY)
        self.samples = count(samples, "The warm-up's samples")

    def __call__(self, step: Step) -> Tensor:
        if is_zero(1 - step.progress):
            return step.logits.new_zeros(())
        region = step.claim.region[: max(1, self.samples // step.ranks.size)]
        sweep = Sweep(step.graph.to(region.centre.dtype), region, rigorous=False, half=step.half)
        with torch.autocast(region.centre.device.type, enabled=False):
            propagate(sweep)
        start = step.ranks.mean(sweep.enclosures[sweep.source].radius.mean())
        losses = [
            self._shortfall(_ratios(lower, upper, start, step.ranks))
            for index, (lower, upper) in sweep.ranges.items()
            if isinstance(sweep.graph.nodes[index].op, Relu)
        ]
        return (1 - step.progress) * sum(losses, step.logits.new_zeros(())) / max(1, len(losses))

    def _shortfall(self, ratios: Tensor) -> Tensor:
        return (1 - ratios / self.tolerance).relu().sum()


def _ratios(lower: Tensor, upper: Tensor, start: Tensor, ranks: Ranks) -> Tensor:
    """Tightness, and the balance of means and of variances; 1 where there is nothing to compare."""
    centre, active, inactive = (upper + lower) / 2, lower > 0, upper < 0
    radius, mean = ranks.mean(torch.stack([(upper - lower).mean() / 2, centre.mean()]))
    parts = centre, (centre - mean).square()
    sizes = torch.stack([(part * mask).mean() for part in parts for mask in (active, inactive)])
    least, most = ranks.mean(sizes).abs().view(2, 2).sort().values.T
    tops, bottoms = torch.cat([start[None], least]), torch.cat([radius[None], most])
    return torch.where(tops > 0, tops / bottoms.clamp_min(_TINY), 1)
