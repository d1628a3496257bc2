"""A Lightning trainer that keeps everything under one folder."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from lightning.pytorch.plugins.io import TorchCheckpointIO

from certtrain.errors import InputError, first_line
from certtrain.formats import checkpoint
from certtrain.settings import count
from certtrain.training.data import TensorData

CHECKPOINTS = "checkpoints"
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
# Lightning's warnings about things that users cannot act on, or that are taken care of here.
_HANDLED_WARNINGS = (
    "Checkpoint directory .* exists",
    "The dirpath has changed",
    "You're resuming from a checkpoint that ended before",
    "The number of training batches",
    ".*LeafSpec",
    "`training_step` returned `None`",
    "It is recommended to use `self.log",
    "Using `DistributedSampler`",
)


class _CheckpointFiles(TorchCheckpointIO):
    def save_checkpoint(
        self, contents: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        checkpoint.write(contents, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.read_tensors(path)


class _Best(ModelCheckpoint):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keeps the score to beat when a run's folder has moved; Lightning would forget it."""
        path, score = Path(str(self.dirpath), "best.ckpt"), state_dict["best_model_score"]
        if path.exists() and score is not None:
            paths = dict.fromkeys(("best_model_path", "kth_best_model_path"), str(path))
            moved = {"dirpath": self.dirpath, "best_k_models": {str(path): score}, **paths}
            super().load_state_dict(state_dict | moved)


class _ProgressBar(TQDMProgressBar):
    """Validation and test are one batch each, and need no bar."""

    def init_validation_tqdm(self) -> Any:
        return Tqdm(disable=True)

    def init_test_tqdm(self) -> Any:
        return Tqdm(disable=True)

    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {k: v for k, v in super().get_metrics(*args, **kwargs).items() if k != "v_num"}


def build_trainer(folder: Path, settings: Mapping[str, Any], data: TensorData) -> Trainer:
    """`settings` are arguments of Lightning's Trainer. It has no logger yet."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _HANDLED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    validates = len(data.validation) > 0
    options = {"limit_val_batches": int(validates), **settings}
    # Lightning counts an epoch that was cut short as done, so the length of a run is in steps.
    steps = options["max_epochs"] * data.steps_per_epoch
    if options.get("max_steps") not in (None, -1):
        steps = min(steps, count(options["max_steps"], "trainer.max_steps"))
    options |= {"max_epochs": -1, "max_steps": steps, "limit_train_batches": None}
    if options.get("accelerator", "auto") == "auto":  # certificates need float64, which MPS lacks
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"

    # One callback with a monitor would refresh last.ckpt only when the best improves.
    # Best comes first, so that last.ckpt remembers its score.
    common: dict[str, Any] = {"dirpath": folder / CHECKPOINTS, "enable_version_counter": False}
    monitor = "val/score" if validates else None
    callbacks: list[Callback] = [
        _Best(
            filename="best",
            monitor=monitor,
            mode="max",
            save_on_train_epoch_end=not validates,
            **common,
        ),
        ModelCheckpoint(filename="last", save_on_train_epoch_end=True, **common),
    ]
    if options.get("enable_progress_bar", True):
        callbacks.append(_ProgressBar(refresh_rate=options.get("log_every_n_steps", 1)))
    try:
        trainer = Trainer(
            default_root_dir=folder,
            logger=False,
            callbacks=callbacks,
            plugins=[_CheckpointFiles()],
            inference_mode=False,
            use_distributed_sampler=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **options,
        )
    except Exception as error:  # Lightning refuses settings with several kinds of error
        raise InputError(f"Check the trainer's settings: {first_line(error)}.") from None
    if trainer.accumulate_grad_batches > 1:
        raise InputError(
            "Gradients are not accumulated; raise batch_size, and lower memory_budget."
        )
    if trainer.precision not in _PRECISIONS:
        raise InputError(f"trainer.precision must be one of {', '.join(_PRECISIONS)}.")
    if data.batch_size % trainer.world_size or len(data.train) < trainer.world_size:
        raise InputError(
            f"batch_size is shared by {trainer.world_size} devices; make it a multiple."
        )
    return trainer
