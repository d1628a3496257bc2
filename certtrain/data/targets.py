"""What a model is to predict. The tensor's kind tells the task.

classes: int64 [samples]. labels: bool [samples, labels]. values: float32 [samples, values].
"""

from typing import Literal

import numpy as np
from torch import Tensor

from certtrain.data.classes import MAX_CLASSES
from certtrain.errors import InputError

Task = Literal["classes", "labels", "values"]


def task_of(targets: Tensor) -> Task:
    return "classes" if targets.ndim == 1 else "values" if targets.is_floating_point() else "labels"


def as_targets(values: np.ndarray, task: str | None, origin: object) -> np.ndarray:
    """Without a task: class numbers or one-hot rows are classes, and other 0/1 rows are labels."""
    if task not in (None, "classes", "labels", "values"):
        raise InputError(f"data.task must be classes, labels or values, not {task!r}.")
    if values.dtype.kind in "biuf" and values.ndim in (1, 2) and np.isfinite(values).all():
        table = values.reshape(len(values), -1) if values.size else values.reshape(0, 1)
        is_binary, is_column = np.isin(table, (0, 1)).all(), table.shape[1] == 1
        if task == "values":
            return table.astype(np.float32)
        if task != "labels" and is_column and np.isin(table, np.arange(MAX_CLASSES)).all():
            return table[:, 0].astype(np.int64)
        if task != "labels" and is_binary and (table.sum(1) == 1).all():
            return table.argmax(1)
        if task != "classes" and is_binary:
            return table.astype(bool)
    raise InputError(
        f"The labels in {origin} must be class numbers from 0 to {MAX_CLASSES - 1}, one-hot rows, "
        "or rows of 0 and 1. List other classes in data.class_names; for finite numbers to "
        "predict, set data.task=values."
    )
