"""One step of training on a GPU, attack and optimiser included, replayed as a CUDA graph."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from certtrain import replay
from certtrain.objectives import Objective, Step
from certtrain.ranks import ALONE, Ranks
from certtrain.spec import Property

Logs = dict[str, Tensor | float]
FUSED_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


@dataclass(frozen=True)
class Moment:
    """What changes from step to step, besides the batch. Graphs hold the numbers as tensors."""

    share: float | Tensor
    progress: float | Tensor
    weights: Mapping[str, float | Tensor]
    is_logged: bool = False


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


class Update:
    """Takes the loss, its gradients and the optimiser's step. Returns what there is to log.

    A step that cannot be a graph runs as it is; `obstacle` then says why.
    """

    def __init__(
        self,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        clip_gradients: Callable[[], object] = lambda: None,
        fuse: bool = False,
    ) -> None:
        self.loss, self.optimizer, self.clip_gradients = loss, optimizer, clip_gradients
        self.obstacle: str | None = None
        self.fuse = fuse
        self._compiled: dict[Hashable, Callable] = {}
        self._graphs: dict[Hashable, replay.Recording[Logs] | int] = {}  # or rehearsals so far
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, x: Tensor, labels: Tensor, moment: Moment) -> Logs:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        numbers = [moment.share, moment.progress, *moment.weights.values(), *rates]
        tensors = x, labels, torch.tensor(numbers).to(x.device, non_blocking=True)
        step = partial(self._step, moment)
        if self.obstacle:
            return step(*tensors)
        # Terms do other work at the ends of the ramp.
        key = moment.progress == 0, moment.progress == 1, moment.is_logged, x.shape
        self._key = key
        state = self._graphs.get(key, 0)
        if isinstance(state, int) and state < replay.REHEARSALS:
            self._graphs[key] = state + 1
            with replay.aside(x.device), replay.obstacles() as found:
                logs = step(*tensors)
            self.obstacle = found[0] if found and state else None  # the first run fills caches
            return logs
        if isinstance(state, int):
            copies = [tensor.clone() for tensor in tensors]
            self._graphs[key] = state = replay.Recording(step, copies, self._pool)
        logs = state(*tensors)
        return (
            {name: value.clone() for name, value in logs.items() if isinstance(value, Tensor)}
            if moment.is_logged
            else logs
        )

    def _gradients(self, like: Moment, x: Tensor, labels: Tensor, numbers: Tensor, *state):
        share, progress, *rest = numbers
        weights = dict(zip(like.weights, rest, strict=False))
        at_end = like.progress in (0, 1)
        moment = Moment(share, like.progress if at_end else progress, weights, like.is_logged)
        loss, logs = self.loss(x, labels, moment)
        with torch.autocast(x.device.type, enabled=False):
            return logs, torch.autograd.grad(loss, self.learnt, allow_unused=True)

    def _step(self, like: Moment, x: Tensor, labels: Tensor, numbers: Tensor) -> Logs:
        self.learnt = [each for each in self.loss.model.parameters() if each.requires_grad]
        function = partial(self._gradients, like)
        if self.fuse:
            state = [*self.loss.model.parameters(), *self.loss.model.buffers()]
            if self._graphs[self._key] == 1 and self._key not in self._compiled:
                from torch.fx.experimental.proxy_tensor import make_fx

                function(x, labels, numbers)
                gm = make_fx(lambda *a: function(*a))(x, labels, numbers, *state)
                self._compiled[self._key] = torch.compile(gm, dynamic=False, fullgraph=True)
            with torch.no_grad(), torch.autocast("cuda", enabled=False):
                logs, gradients = self._compiled[self._key](x, labels, numbers, *state)
        else:
            logs, gradients = function(x, labels, numbers)
        for parameter, gradient in zip(self.learnt, gradients, strict=True):
            parameter.grad = None if gradient is None else _laid_out_like(parameter, gradient)
        rates = numbers[-len(self.optimizer.param_groups) :]
        with torch.autocast(x.device.type, enabled=False), _on_device(self.optimizer, rates):
            self.clip_gradients()
            self.optimizer.step()
        return logs


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)


@contextmanager
def _on_device(
    optimizer: torch.optim.Optimizer, rates: Sequence[Tensor] | Tensor
) -> Iterator[None]:
    """The optimiser as one kernel. Its settings are put back, so checkpoints suit any device."""
    settings = [dict(group) for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group.update(lr=rate, fused=True, foreach=None, capturable=True)
    for parameter, state in optimizer.state.items():
        if "step" in state:
            state["step"] = state["step"].to(parameter.device)
    try:
        yield
    finally:
        for group, before in zip(optimizer.param_groups, settings, strict=True):
            group.clear()
            group.update(before)
