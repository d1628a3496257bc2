"""Targets from an array: numbers, which are kept, or the names of classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from certtrain.data.classes import class_name, class_names, class_numbers
from certtrain.data.remarks import on_unseen_classes
from certtrain.data.samples import Split
from certtrain.data.targets import as_targets


class Labels(NamedTuple):
    targets: np.ndarray
    class_names: tuple[str, ...] | None = None
    remarks: tuple[str, ...] = ()


def read_labels(
    y: np.ndarray, other: np.ndarray | None, split: Split, settings: Mapping[str, Any], path: Path
) -> Labels:
    """`other` belongs to the other split, whose classes are numbered alike."""
    task, known = settings.get("task"), settings.get("class_names")
    if task not in (None, "classes") or not (own := _named(y)):
        return Labels(as_targets(y, task, path))
    others = [] if other is None else _named(other)
    found = {*own, *others}
    remarks = on_unseen_classes(*((own, others) if split == "train" else (others, own)))
    if known is not None or y.dtype.kind == "U":
        names = class_names(found, known, path)
        return Labels(class_numbers(own, names), names, remarks)
    targets = as_targets(y, task, path)
    if not found & {"0", "false"}:
        remarks += (
            "No label is 0, and label 1 still means the model's second output. If it means the "
            "first, list the classes in order, as in data.class_names=[1,2,3].",
        )
    return Labels(targets, None, remarks)


def _named(y: np.ndarray) -> list[str]:
    """Each sample's class, if `y` is one column of numbers or text."""
    if y.shape[:1] != (y.size,) or y.dtype.kind not in "biufU":
        return []
    distinct, places = np.unique(y.ravel(), return_inverse=True)
    return np.array([class_name(label) for label in distinct], object)[places].tolist()
