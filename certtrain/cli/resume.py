"""Continuing a run. The command line, never the checkpoint, says which code to build."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Any

from certtrain.cli.app import Config, Job
from certtrain.errors import InputError
from certtrain.formats import checkpoint

# Settings that have no bearing on the sequence of updates.
_FREE = (
    *("resume", "output_dir", "test", "wandb", "validation", "trainer", "property_file"),
    *("property.name", "data.root", "data.path", "data.test_path", "rules", "repair", "pictures"),
    *("gpu", "data.features", "data.target", "data.class_names", "data_sizes"),
)
_BINDING = ("gradient_clip", "limit_train_batches")  # the exceptions under `trainer`


def _leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if f"{prefix}{name}" in _FREE:
            continue
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _binding(config: Config) -> Config:
    trainer = {key: value for key, value in config["trainer"].items() if key.startswith(_BINDING)}
    return dict(_leaves(config)) | {f"trainer.{key}": value for key, value in trainer.items()}


@dataclass(frozen=True)
class Resumed:
    path: Path
    config: Config

    @classmethod
    def of(cls, job: Job) -> "Resumed | None":
        if job.config["resume"] is None:
            return None
        path = job.path("resume")
        return cls(path, checkpoint.read(path).config)

    @property
    def folder(self) -> Path:
        return self.path.parent.parent

    def continues_in(self, job: Job) -> bool:
        """A run's own last.ckpt goes on in that run's folder, unless another is named."""
        is_last = self.path.parts[-2:] == ("checkpoints", "last.ckpt") and not job.sweep
        return is_last and ("output_dir" not in job.overridden or job.folder == self.folder)

    def check(self, config: Config) -> None:
        before, now = _binding(self.config), _binding(config)
        if before.pop("data_checksum") != now.pop("data_checksum"):
            raise InputError("To resume, give the training data that the run had; this differs.")
        changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
        if changed:
            were = ", ".join(f"{key}={dumps(before.get(key))}" for key in changed[:5])
            raise InputError(f"To resume, repeat the run's own overrides. It had {were}.")
