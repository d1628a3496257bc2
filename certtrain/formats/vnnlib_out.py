"""Writes VNN-LIB 1.0 in its plainest form, and results as the competitions expect them."""

from collections.abc import Sequence
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from certtrain.errors import InputError
from certtrain.formats.atomic import write_text

ANSWERS = ("sat", "unsat", "timeout", "unknown", "error")


class Inequality(NamedTuple):
    """on_x·x + on_y·y + constant <= 0."""

    on_x: dict[int, float]
    on_y: dict[int, float]
    constant: float


def write_vnnlib(
    path: str | PathLike[str],
    lower: Tensor,
    upper: Tensor,
    violations: Sequence[Sequence[Inequality]],
    outputs: int,
) -> None:
    """States that, somewhere in the box, all the inequalities of one violation hold."""
    rows = [row for violation in violations for row in violation]
    used = [index for row in rows for index, value in row.on_y.items() if value]
    lines = [f"(declare-const X_{index} Real)" for index in range(lower.numel())]
    lines += ["", *(f"(declare-const Y_{index} Real)" for index in range(outputs)), ""]
    ends = zip(lower.flatten().tolist(), upper.flatten().tolist(), strict=True)
    for index, (low, high) in enumerate(ends):
        lines.append(f"(assert (<= X_{index} {_decimal(high)}))")
        lines.append(f"(assert (>= X_{index} {_decimal(low)}))")
    lines += ["", "; The property is violated where this holds.", *_assertions(violations)]
    if not used:  # a file that is silent on the outputs looks cut off
        lines.append("(assert (<= Y_0 Y_0))")
    write_text(Path(path), "\n".join([*lines, ""]))


def _decimal(value: float) -> str:
    """The shortest digits that give `value` back, without an exponent."""
    if not isfinite(value):
        raise InputError(f"VNN-LIB has no way to write {value}; use finite numbers.")
    return np.format_float_positional(float(value) + 0.0, trim="0")


def _assertions(violations: Sequence[Sequence[Inequality]]) -> list[str]:
    if not violations:
        return ["(assert (<= 1.0 0.0))"]
    # Some readers let a plain assertion on an input replace its bound.
    if len(violations) == 1 and not any(row.on_x for row in violations[0]):
        return [f"(assert {_comparison(row)})" for row in violations[0]]
    cases = [" ".join(map(_comparison, rows)) or "(<= 0.0 0.0)" for rows in violations]
    return ["(assert (or", *(f"    (and {case})" for case in cases), "))"]


def _comparison(row: Inequality) -> str:
    left: list[str] = []
    right: list[str] = []
    for kind, coefficients in (("X", row.on_x), ("Y", row.on_y)):
        for index, value in coefficients.items():
            name = f"{kind}_{index}"
            if value:
                term = name if abs(value) == 1 else f"(* {_decimal(abs(value))} {name})"
                (left if value > 0 else right).append(term)
    if not right:
        return f"(<= {_sum(left)} {_decimal(-row.constant)})"
    if not left:
        return f"(>= {_sum(right)} {_decimal(row.constant)})"
    if row.constant:
        (left if row.constant > 0 else right).append(_decimal(abs(row.constant)))
    return f"(<= {_sum(left)} {_sum(right)})"


def _sum(terms: list[str]) -> str:
    return f"(+ {' '.join(terms)})" if len(terms) > 1 else "".join(terms) or "0.0"


def competition_result(
    answer: str, x: Sequence[float] | None = None, y: Sequence[float] | None = None
) -> str:
    """The text of a result file. `sat` means that the property is violated, at `x`."""
    if answer not in ANSWERS:
        raise ValueError(f"A result is one of {', '.join(ANSWERS)}, not {answer!r}.")
    if answer != "sat":
        return f"{answer}\n"
    if x is None or y is None:
        raise ValueError("A `sat` result needs the inputs and outputs of its counterexample.")
    pairs = [
        f"({kind}_{index} {_decimal(value)})"
        for kind, values in (("X", x), ("Y", y))
        for index, value in enumerate(values)
    ]
    return "sat\n(" + "\n ".join(pairs) + ")\n"
