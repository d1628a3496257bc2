"""Samples from CSV files: a row for each, with numeric features and one or more targets."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from certtrain.data.classes import class_name, class_names, class_numbers
from certtrain.data.remarks import on_scales, on_unseen_classes, typical_sizes
from certtrain.data.samples import Samples, Split
from certtrain.data.table import Table, read_table
from certtrain.data.targets import as_targets
from certtrain.errors import InputError

_ONE_IN = 5  # rows goes to the test split, where there is no test file
_SURELY_CLASSES = 20  # distinct whole numbers; more may be amounts to predict


def read_csv(paths: list[Path], split: Split, settings: Mapping[str, Any]) -> Samples:
    """`paths` are one file, or the training and the test file."""
    first, *others = (read_table(path, settings.get("header")) for path in paths)
    tables = [first, *(table.arranged_like(first) for table in others)]
    features, targets = _columns(first, settings)
    x, (y, classes) = _numbers(tables, features), _targets(tables, targets, settings)
    names, samples = first.names_of(features), Samples.of(x, y, first.path)
    samples = replace(
        samples, class_names=classes, feature_names=names, target_names=first.names_of(targets)
    )
    if not others:
        train, test = samples.hold_out(-(-len(samples) // _ONE_IN))
        if split == "train" and not len(train):
            raise InputError(f"{first.path} has one row, so none is left to train on.")
        return train if split == "train" else test
    cut = len(first.rows)
    remarks = on_scales(typical_sizes(x[:cut]), x[cut:], names or ())
    if classes:
        remarks += on_unseen_classes(*([classes[n] for n in part] for part in (y[:cut], y[cut:])))
    return replace(samples[:cut] if split == "train" else samples[cut:], remarks=remarks)


def _columns(table: Table, settings: Mapping[str, Any]) -> tuple[list[int], list[int]]:
    """The features and the targets."""
    features, targets = (_positions(table, settings.get(key)) for key in ("features", "target"))
    ignored = [] if features and targets else _positions(table, settings.get("ignore"))
    everything = range(len(table.names))
    if not targets:
        left = set(everything) - {*features, *ignored} if features else set()
        targets = [max(left, default=everything[-1])]
    if not features:
        unused = {*targets, *ignored} | ({0} if not table.names[0] else set())  # a saved row index
        features = [column for column in everything if column not in unused]
    if not features or set(features) & set(targets):
        raise InputError(f"{table.path} needs features, and apart from them a column to predict.")
    return features, targets


def _positions(table: Table, columns: Any) -> list[int]:
    listed = [] if columns is None else columns if isinstance(columns, list) else [columns]
    return [table.position(column) for column in listed]


def _targets(
    tables: list[Table], columns: list[int], settings: Mapping[str, Any]
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """With the names of the classes, if one column holds those."""
    known = settings.get("class_names")
    task = settings.get("task") or ("classes" if known else _task(tables, columns))
    if task != "classes" or len(columns) > 1:
        return as_targets(_numbers(tables, columns), task, tables[0].path), None
    labels = [class_name(text) for table in tables for text in table.texts(columns[0])]
    names = class_names(set(labels), known, tables[-1].path)
    return class_numbers(labels, names), names


def _numbers(tables: list[Table], columns: list[int]) -> np.ndarray:
    return np.vstack([np.column_stack([t.numbers(column) for column in columns]) for t in tables])


def _task(tables: list[Table], columns: list[int]) -> str | None:
    """None leaves it to `as_targets`."""
    first = tables[0]
    if len(columns) == 1 and not first.is_numeric(columns[0]):
        return "classes"
    distinct = np.unique(_numbers(tables, columns))
    if len(columns) > 1:
        return None if set(distinct) <= {0, 1} else "values"
    if (distinct != distinct.round()).any():
        return "values"
    if len(distinct) > _SURELY_CLASSES:
        raise InputError(
            f"'{first.names[columns[0]]}' in {first.path} holds {len(distinct)} whole numbers. "
            "Set data.task=classes or data.task=values."
        )
    return "classes"
