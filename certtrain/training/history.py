"""What a run has logged, kept in its checkpoints so that the curves survive a resume."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger

_POINTS = 80  # on each curve


class History(Logger, Callback):
    """Give it to the trainer as both. Values are averaged over spans of steps."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.trainer, self.span = trainer, max(1, trainer.max_steps // _POINTS)
        # For each key and span: the sum of the steps, the sum of the values, and their number.
        self.sums: dict[str, dict[int, tuple[float, float, int]]] = defaultdict(dict)

    @property
    def name(self) -> str:
        return "history"

    @property
    def version(self) -> None:
        return None

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        pass

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        done = self.trainer.global_step  # `step` gains one with each resume
        start = done - done % self.span
        for key, value in metrics.items():
            if not key.startswith("test/"):
                steps, values, count = self.sums[key].get(start, (0, 0, 0))
                self.sums[key][start] = steps + done, values + value, count + 1

    def series(self, steps_per_epoch: int) -> dict[str, tuple[list[float], list[float]]]:
        """Each key's epochs and values."""
        ordered = {key: [s for _, s in sorted(spans.items())] for key, spans in self.sums.items()}
        return {
            key: (
                [steps / n / steps_per_epoch for steps, _, n in sums],
                [v / n for _, v, n in sums],
            )
            for key, sums in ordered.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(self.sums)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums.update(state_dict)
