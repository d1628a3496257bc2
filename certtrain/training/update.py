"""One step of training on a GPU, attack and optimiser included, replayed as a CUDA graph."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf
from time import perf_counter

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from certtrain import replay
from certtrain.errors import first_line
from certtrain.training.compiling import compiled
from certtrain.training.loss import Gradients, Logs, Loss, Moment

OPTIMIZERS = (Adam, AdamW, SGD)  # that have a fused kernel
_LONGEST_STEP = 1.0  # seconds; a longer pause was for something else, such as validation


@dataclass
class _Kind:
    """How the steps of one kind of moment are run."""

    gradients: Callable[..., Gradients]
    until_compiled: float  # seconds
    runs: int = 0
    graph: replay.Recording[Logs] | None = None


class Update:
    """Takes the loss, its gradients and the optimiser's step. Returns what there is to log,
    in tensors that the next step overwrites.

    A kind of step is compiled once it has taken `compile_after` seconds.
    A step that cannot be a graph runs as it is, and `obstacle` says why.
    """

    def __init__(
        self,
        loss: Loss,
        optimizer: Optimizer,
        clip_gradients: Callable[[], object] = lambda: None,
        compile_after: float = inf,
    ) -> None:
        self.loss, self.optimizer, self.clip_gradients = loss, optimizer, clip_gradients
        # By the clock, two runs would change kernels at different steps.
        self.compile_after = inf if torch.are_deterministic_algorithms_enabled() else compile_after
        self.obstacle: str | None = None
        self._kinds: dict[Hashable, _Kind] = {}
        self._pool, self._clock = torch.cuda.graph_pool_handle(), perf_counter()

    def __call__(self, x: Tensor, labels: Tensor, moment: Moment) -> Logs:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        numbers = torch.tensor([*moment.numbers(), *rates], dtype=torch.float32)
        tensors = x, labels, numbers.to(x.device, non_blocking=True)
        fresh = _Kind(partial(self.loss.gradients, moment), self.compile_after)
        if self.obstacle:
            return self._step(fresh, *tensors)
        kind = self._kinds.setdefault((moment.kind, x.shape), fresh)
        self._clock, before = perf_counter(), self._clock
        kind.until_compiled -= min(self._clock - before, _LONGEST_STEP)
        if kind.until_compiled <= 0 and kind.runs >= replay.REHEARSALS:
            self._compile(kind, moment, tensors)
        kind.runs += 1
        if kind.runs <= replay.REHEARSALS:
            return self._rehearse(kind, tensors)
        if kind.runs == replay.REHEARSALS + 1:
            copies = [tensor.clone() for tensor in tensors]
            kind.graph = replay.Recording(partial(self._step, kind), copies, self._pool)
        assert kind.graph
        return kind.graph(*tensors)

    def _rehearse(self, kind: _Kind, tensors: Sequence[Tensor]) -> Logs:
        before = self.loss.host_state()
        with replay.aside(tensors[0].device), replay.obstacles(tensors[0].device) as found:
            logs = self._step(kind, *tensors)
        if self.loss.host_state() != before:
            found.append("each one changes an attribute of the model or of a loss term")
        if found and kind.runs == replay.REHEARSALS:  # the first run fills caches
            self.obstacle = found[0]
            self._kinds.clear()
            print(f"Steps are slower than they could be, and are not replayed: {self.obstacle}.")
        return logs

    def _compile(self, kind: _Kind, moment: Moment, tensors: Sequence[Tensor]) -> None:
        kind.until_compiled = inf
        try:
            with replay.aside(tensors[0].device):
                kind.gradients, kind.runs = compiled(self.loss, moment, tensors), 0
        except Exception as error:  # a missing C compiler, say; the run must go on
            print(f"Steps are replayed, but could not be compiled: {first_line(error)}.")

    def _step(self, kind: _Kind, x: Tensor, labels: Tensor, numbers: Tensor) -> Logs:
        logs, gradients = kind.gradients(x, labels, numbers)
        for parameter, gradient in zip(self.loss.learnt(), gradients, strict=True):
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
def _on_device(optimizer: Optimizer, rates: Tensor) -> Iterator[None]:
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
