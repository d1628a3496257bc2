"""The one LightningModule: a model, a property, and an objective made of terms."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from certtrain import replay
from certtrain.bounds import BOUNDERS, Dual
from certtrain.formats import checkpoint
from certtrain.graph import checked_trace, trace
from certtrain.objectives import Objective, Ramp
from certtrain.ranks import Ranks
from certtrain.spec import Ball, Property
from certtrain.training.data import Batch, TensorData, derived_seed
from certtrain.training.loss import Logs, Loss, Moment
from certtrain.training.statistics import learning_batch_norms, reestimate
from certtrain.training.update import OPTIMIZERS, Update
from certtrain.verify import Report, Verifier
from certtrain.verify.ladder import QUICK_BOUNDS

_UNSTABLE_SAMPLES = 100  # on which validation counts unstable ReLUs
_COUNTED = {"clean": ("YES", "NO", "MAYBE"), "attacked": ("YES", "MAYBE"), "certified": ("YES",)}


@dataclass(frozen=True)
class Plan:
    """How training proceeds. Schedules take the epoch, with its fraction."""

    steps_per_epoch: int
    optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer] = torch.optim.Adam
    rate_factor: Callable[[float], float] = Ramp(1, 1, 0)  # noqa: RUF009
    region_share: Ramp = Ramp(1, 1, 0)  # noqa: RUF009
    seed: int = 0
    log_every: int = 1  # steps
    batch_norm_samples: int = 10_000  # on which its statistics are estimated after each epoch
    config: Mapping[str, Any] = field(default_factory=dict)  # plain data, saved in checkpoints
    replay: bool = True  # whether a GPU may replay the step as a graph
    compile_after: float = inf  # seconds of replaying


class RobustModule(LightningModule):
    """Validation and test run a `Verifier` at the full eps: their figures are certificates."""

    def __init__(
        self,
        model: nn.Module,
        property: Property,
        objective: Objective,
        plan: Plan,
        example: Tensor,
        validator: Verifier = Verifier(QUICK_BOUNDS),  # noqa: B008
        tester: Verifier = Verifier(QUICK_BOUNDS),  # noqa: B008
    ) -> None:
        super().__init__()
        self.model, self.property, self.objective, self.plan = model, property, objective, plan
        self.example = example[:2].clone()
        self.verifiers = {"val": validator, "test": tester}
        self.reports: dict[str, Report] = {}  # the latest of each split
        self._stale = False  # whether the weights have moved since BatchNorm was estimated

    def _ranks(self) -> Ranks:
        return Ranks(self.global_rank, self.trainer.world_size, self.trainer.num_devices)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.plan.optimizer(self.model.parameters())
        for group in optimizer.param_groups if type(optimizer) in OPTIMIZERS else ():
            if group["fused"] is group["foreach"] is None:
                group["fused"] = True  # ten times as fast, on a CPU too
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.plan.rate_factor(step / self.plan.steps_per_epoch)
        )
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_train_epoch_start(self) -> None:
        self._clock = perf_counter(), self.global_step

    def on_train_start(self) -> None:
        self.on_train_epoch_start()
        self._batch_norms = learning_batch_norms(self.model)
        self._loss = Loss(self.model, self.property, self.objective)
        self._update = self._replayed_update()

    def on_validation_start(self) -> None:
        self.on_train_epoch_end()

    def on_train_epoch_end(self) -> None:
        """Comes before any checkpoint is written. Training itself never reads these statistics."""
        data = getattr(self.trainer, "datamodule", None)
        samples = self.plan.batch_norm_samples
        if self._stale and self._batch_norms and samples and isinstance(data, TensorData):
            reestimate(self.model, self._batch_norms, data.plain_batches(samples))
        self._stale = False

    def training_step(self, batch: Batch, batch_index: int) -> Tensor | None:
        self._seed_step()
        epoch = self.global_step / self.plan.steps_per_epoch
        ramp, self._stale = self.plan.region_share, True
        is_logged = (self.global_step + 1) % self.plan.log_every == 0
        weights = self.objective.scheduled(epoch)
        moment = Moment(ramp(epoch), ramp.progress(epoch), weights, is_logged)
        if self._update is None:
            loss, logs = self._loss(*batch, moment, self._ranks())
        else:
            loss, logs = None, self._update(*batch, moment)
        rate = {"train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"]}
        self._unlogged = (logs | rate, ramp(epoch)) if is_logged else None
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        if self._unlogged:
            self._log_step(*self._unlogged, len(batch[0]))

    def optimizer_step(
        self, epoch: int, batch_index: int, optimizer: Any, closure: Any = None
    ) -> None:
        if self._update is None:
            optimizer.step(closure=closure)
        else:
            closure()  # `training_step` does it all

    def _replayed_update(self) -> Update | None:
        trainer, optimizer = self.trainer, self.trainer.optimizers[0]
        alone = isinstance(trainer.strategy, SingleDeviceStrategy)
        suits = type(optimizer) in OPTIMIZERS and trainer.precision != "16-mixed"
        if not (self.plan.replay and replay.has_graphs(self.device) and alone and suits):
            return None
        clipping = trainer.gradient_clip_val, trainer.gradient_clip_algorithm
        clip = partial(self.clip_gradients, optimizer, *clipping)
        return Update(self._loss, optimizer, clip, self.plan.compile_after)

    def _seed_step(self) -> None:
        """Attacks and dropout depend on the seed and the step alone, so resuming is exact."""
        seed = derived_seed(self.plan.seed, 1, self.global_step) + self.global_rank
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _log_step(self, logs: Logs, share: float, batch_size: int) -> None:
        """Straight to the loggers, after one wait for the device: `self.log` can outlast a step."""
        tensors = {name: each.float() for name, each in logs.items() if isinstance(each, Tensor)}
        means = self._ranks().mean(torch.stack(list(tensors.values()))).tolist()
        began, first_step = self._clock
        samples = (self.global_step - first_step) * batch_size * self.trainer.world_size
        ball = self.property.surroundings
        size = {"eps": share * ball.eps} if isinstance(ball, Ball) else {"box_share": share}
        metrics: dict[str, Any] = logs | dict(zip(tensors, means, strict=True)) | size
        metrics["train/samples_per_second"] = samples / (perf_counter() - began)
        self.trainer.progress_bar_metrics.update({"train/loss": metrics["train/loss"], **size})
        for logger in self.loggers:
            logger.log_metrics(metrics | {"epoch": self.current_epoch}, self.global_step - 1)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        report, counted = self._evaluate("val", batch), _COUNTED[self.objective.evidence]
        verdicts = report.verdicts
        good = [v.answer in counted and (v.correct or v.label is None) for v in verdicts]
        fit = next(iter((report.scores or {}).values()), 1.0)  # F1 or R²
        score = sum(good) / len(good) * fit if fit > 0 else fit
        self.log("val/score", score, prog_bar=True, batch_size=len(verdicts))

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, split: str, batch: Batch) -> Report:
        x, labels = batch
        verifier = self.verifiers[split]
        subject = verifier.prepare(self.model, x, labels, self.property)
        # Every rank gets the whole report, so what each logs is exact.
        self.reports[split] = report = verifier.run(subject, ranks=self._ranks())
        unstable = self._unstable(x[:_UNSTABLE_SAMPLES], verifier.methods[-1])
        metrics = {**report.shares(), **(report.scores or {}), "unstable_relus": unstable}
        self.log_dict({f"{split}/{name}": v for name, v in metrics.items()}, batch_size=len(x))
        return report

    def _unstable(self, x: Tensor, method: str) -> float:
        graph = trace(self.model, x)
        row = x.new_ones(len(x), 1, *graph.output_shape)
        bounder = BOUNDERS.get(method, Dual)(screen=True, counts=True)
        _, unstable = bounder(graph, self.property.surroundings.around(x), row)
        assert unstable is not None
        return unstable.float().mean().item()

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        # This raises on NaN weights, so that they never replace a good checkpoint.
        graph = checked_trace(self.model, self.example.to(self.device))
        contents[checkpoint.ENTRY] = checkpoint.entry(graph, self.plan.config)
