"""What is odd about a data set, but may be meant. Both commands print it."""

from collections.abc import Iterable, Sequence

import numpy as np

_COMPARED = 1000  # samples of each split
_ENOUGH = 10  # values other than 0, to tell their size
_APART = 10  # times


def on_unseen_classes(train: Iterable[object], test: Iterable[object]) -> tuple[str, ...]:
    seen = set(train)
    if not seen or not (unseen := sorted(map(str, set(test) - seen))):
        return ()
    return (f"Only the test split has the classes {unseen[:5]}; check that both name them alike.",)


def on_scales(train: np.ndarray, test: np.ndarray, names: Sequence[str] = ()) -> tuple[str, ...]:
    """Tables are compared column by column, and all else as a whole."""
    train, test = train[:_COMPARED], test[:_COMPARED]
    parts = [("the inputs", train, test)]
    if train.ndim == 2 and train.shape[1:] == test.shape[1:]:
        columns = zip(names or range(train.shape[1]), train.T, test.T, strict=True)
        parts = [(f"feature {name!r}", first, second) for name, first, second in columns]
    for subject, first, second in parts:
        a, b = _typical_size(first), _typical_size(second)
        if a > _APART * b or b > _APART * a:
            return (
                f"The typical size of {subject} is {a:.3g} in the training split and {b:.3g} in "
                "the test split; check that both are in the same units.",
            )
    return ()


def _typical_size(values: np.ndarray) -> float:
    """NaN, which compares as false, where there are too few to tell."""
    sizes = np.abs(values[values != 0].astype(np.float64))
    return float(np.median(sizes)) if len(sizes) >= _ENOUGH else np.nan
