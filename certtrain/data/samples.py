"""Inputs with their labels."""

from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Literal
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from certtrain.errors import InputError

Split = Literal["train", "test"]


@dataclass(frozen=True, eq=False)
class Samples:
    x: Tensor  # [samples, ...], floating point
    labels: Tensor  # class numbers, or other targets as in `targets.py`
    value_range: tuple[float, float] | None = None  # of every valid input, where that is known
    class_names: tuple[str, ...] | None = None  # where the data names its classes
    feature_names: tuple[str, ...] | None = None  # where a table names its columns
    target_names: tuple[str, ...] | None = None  # likewise
    remarks: tuple[str, ...] = ()  # for the user, on what was assumed or looks odd

    @classmethod
    def of(
        cls, x: np.ndarray, labels: np.ndarray, origin: object, divisor: float | None = None
    ) -> "Samples":
        """Inputs with a divisor above 1 are pixels. By default it is 255 for bytes, and else 1."""
        if len(x) != len(labels) or x.size == 0:
            raise InputError(
                f"{origin} has {len(x)} samples and {len(labels)} labels, in shapes {x.shape} "
                f"and {labels.shape}."
            )
        classes = torch.from_numpy(
            np.array(labels, np.int64 if labels.ndim == 1 else None, order="C")
        )
        inputs = torch.from_numpy(x.astype(np.float32, order="C"))
        divisor = divisor or (255 if x.dtype == np.uint8 else 1)
        return cls(inputs.div_(divisor), classes, (0, 1)) if divisor > 1 else cls(inputs, classes)

    @property
    def outputs(self) -> int:
        """How many a model needs."""
        if self.class_names:
            return len(self.class_names)
        return int(self.labels.max()) + 1 if self.labels.ndim == 1 else self.labels.shape[1]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Tensor | slice) -> "Samples":
        return replace(self, x=self.x[index], labels=self.labels[index])

    def to(self, device: torch.device) -> "Samples":
        return replace(self, x=self.x.to(device), labels=self.labels.to(device))

    def hold_out(self, size: int) -> tuple["Samples", "Samples"]:
        """The rest, and `size` samples that are the same whatever the run's seed."""
        order = torch.from_numpy(np.random.RandomState(0).permutation(len(self)))
        return self[order[size:]], self[order[:size]]

    def checksum(self) -> int:
        return crc32(self.x.numpy().data, crc32(self.labels.numpy().data))

    def describe(self) -> str:
        low, high = self.x.aminmax()
        text = f"{len(self):,} samples of shape {tuple(self.x.shape[1:])} in [{low:g}, {high:g}]"
        if self.class_names:
            names = ", ".join(f"{number}: {name}" for number, name in enumerate(self.class_names))
            text += f", with classes {shorten(names, 200)}"
        if self.feature_names:
            text += f"\nFeatures: {shorten(', '.join(self.feature_names), 200)}"
        return "\nNote: ".join([text, *self.remarks])
