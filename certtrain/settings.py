"""Finding the shipped configs, and reading the numbers that users type into them."""

from fractions import Fraction
from math import isfinite
from pathlib import Path
from typing import Any

from certtrain.errors import InputError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIG_DIR = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


def number(value: Any, name: str, least: float | None = None) -> float:
    """A finite number, which may be written as a fraction such as 8/255."""
    try:
        is_fraction = isinstance(value, str) and "/" in value
        result = float(Fraction(value.replace(" ", "")) if is_fraction else value)
    except (TypeError, ValueError, ArithmeticError):
        raise InputError(f"{name} must be a number, such as 0.1 or 8/255, not {value!r}.") from None
    if not isfinite(result) or (least is not None and result < least):
        limit = "" if least is None else f" and at least {least:g}"
        raise InputError(f"{name} must be finite{limit}, not {value}.")
    return result


def count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} is true or false, not {value!r}.")
    return value
