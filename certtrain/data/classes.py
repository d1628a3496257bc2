"""Numbers for named classes. A checkpoint keeps the names, so that they never shift."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from certtrain.errors import InputError

MAX_CLASSES = 10_000
_WHOLE = re.compile(r"-?\d{1,100}")


def folded(name: object) -> str:
    """One spelling for names that differ in letter case, or in how their accents are stored."""
    return unicodedata.normalize("NFC", str(name).strip().casefold())


def class_name(label: object) -> str:
    """A spreadsheet, or an array of floats, may hold the class 2 as 2.0 or 2,00."""
    return re.sub(r"^\+?(-?\d+)[.,]0*$", r"\1", folded(label))


def class_names(found: set[str], known: object, origin: object) -> tuple[str, ...]:
    """The `known` ones, or else those found in order. Whole numbers from 0 stand for themselves."""
    if known is not None:
        names = _listed(known)
        if strangers := found - set(names):
            raise InputError(
                f"{origin} has a class {min(strangers)[:40]!r} that the model does not know; "
                f"its classes are {list(names[:30])}."
            )
    elif not all(map(_WHOLE.fullmatch, found)):
        names = tuple(sorted(found))
    elif min(found, key=int) == "0" and all(name == str(int(name)) for name in found):
        names = tuple(map(str, range(min(max(map(int, found)), MAX_CLASSES) + 1)))
    else:
        names = tuple(sorted(found, key=lambda name: (int(name), name)))
    if len(names) > MAX_CLASSES:
        raise InputError(f"{origin} has over {MAX_CLASSES:,} classes.")
    return names


def _listed(known: object) -> tuple[str, ...]:
    names = tuple(map(folded, known)) if isinstance(known, list | tuple) else ()
    if not names or len(set(names)) < len(names):
        raise InputError("data.class_names must list each class once, as in [cat,dog].")
    return names


def class_numbers(labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    place = {name: number for number, name in enumerate(names)}
    return np.array([place[label] for label in labels], np.int64)
