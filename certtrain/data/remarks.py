"""What is odd about a data set, but may be meant. Both commands print it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_COMPARED = 1000  # samples of each split
_ENOUGH = 10  # values other than 0, to tell their size
_MOST_COLUMNS = 200  # of a table; longer rows are taken for flat images
_APART = 10  # times


def on_unseen_classes(train: Iterable[object], test: Iterable[object]) -> tuple[str, ...]:
    seen = set(train)
    if not seen or not (unseen := sorted(map(str, set(test) - seen))):
        return ()
    return (f"Only the test split has the classes {unseen[:5]}; check that both name them alike.",)


def typical_sizes(train: np.ndarray) -> list[float | None]:
    """Of each column of a table, and else of the whole; None where there is too little to tell.

    They have one digit, since W&B gets them with the run's config.
    """
    return [_typical(part) if len(part) >= _ENOUGH else None for part in _parts(train)]


def on_scales(sizes: Any, test: np.ndarray, names: Sequence[str] = ()) -> tuple[str, ...]:
    """`sizes` are the training split's. A few values may be small by chance, but hardly large."""
    parts = _parts(test)
    if not isinstance(sizes, list) or len(sizes) != len(parts):
        return ()
    for name, a, part in zip(names or range(len(parts)), sizes, parts, strict=False):
        if not (isinstance(a, float) and len(part)):
            continue
        if (b := _typical(part)) > _APART * a or (a > _APART * b and len(part) >= _ENOUGH):
            subject = f"feature {name!r}" if len(parts) > 1 or names else "the inputs"
            return (
                f"The typical size of {subject} is {a:g} in the training split and {b:g} in "
                "the test split; check that both are in the same units.",
            )
    return ()


def _parts(x: np.ndarray) -> list[np.ndarray]:
    """The sizes of the values other than 0."""
    sizes = np.abs(x[:_COMPARED].astype(np.float64))
    is_table = sizes.ndim == 2 and sizes.shape[1] <= _MOST_COLUMNS
    return [part[part > 0] for part in (sizes.T if is_table else [sizes])]


def _typical(sizes: np.ndarray) -> float:
    return float(f"{np.median(sizes):.1g}")
