"""Formulas and their terms as trees, with every negation pushed into the leaves."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

# One entry of x, y, p, x0, y0 or p0: its flat position, or None for the label's.
Entry = tuple[str, int | None]


@dataclass(frozen=True, eq=False)
class Affine:
    """constant + Σ coefficient·entry."""

    constant: float = 0.0
    coefficients: dict[Entry, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Extreme:
    """The largest or the smallest of some terms."""

    is_max: bool
    parts: tuple["Term", ...]


Term = Affine | Extreme


def pieces(term: Term) -> list[Affine]:
    return [term] if isinstance(term, Affine) else [p for part in term.parts for p in pieces(part)]


def scaled(term: Term, factor: float) -> Term:
    if isinstance(term, Extreme):
        return Extreme(term.is_max == (factor >= 0), tuple(scaled(p, factor) for p in term.parts))
    coefficients = {entry: value * factor for entry, value in term.coefficients.items() if factor}
    return Affine(term.constant * factor, coefficients)


def total(terms: Iterable[Term]) -> Term:
    """The sum, with every addition moved inside the maxima and minima."""
    constant, coefficients, extremes = 0.0, dict[Entry, float](), []
    for term in terms:
        if isinstance(term, Extreme):
            extremes.append(term)
            continue
        constant += term.constant
        for entry, value in term.coefficients.items():
            coefficients[entry] = coefficients.get(entry, 0.0) + value
    rest = Affine(constant, {entry: value for entry, value in coefficients.items() if value})
    if not extremes:
        return rest
    first, *others = extremes
    return Extreme(first.is_max, tuple(total([part, rest, *others]) for part in first.parts))


@dataclass(frozen=True, eq=False)
class Atom:
    """margin >= 0, or margin > 0 if strict."""

    margin: Affine
    strict: bool


@dataclass(frozen=True)
class Guard:
    """Whether the label is (or is not) one of `labels`: plainly true or false in every logic."""

    labels: frozenset[int]
    inside: bool


TRUE, FALSE = Guard(frozenset(), inside=False), Guard(frozenset(), inside=True)
Connective = Literal["and", "or", "implies"]


@dataclass(frozen=True, eq=False)
class Junction:
    connective: Connective
    parts: tuple["Tree", ...]


Tree = Atom | Guard | Junction


def joined(is_or: bool, parts: Iterable[Tree]) -> Tree:
    """`or` or `and` of the parts, flattened, with constants folded away."""
    connective: Connective = "or" if is_or else "and"
    neutral, decisive = (FALSE, TRUE) if is_or else (TRUE, FALSE)
    flat: list[Tree] = []
    for part in parts:
        if isinstance(part, Junction) and part.connective == connective:
            flat.extend(part.parts)
        elif part != neutral:
            flat.append(part)
    if decisive in flat:
        return decisive
    if len(flat) <= 1:
        return flat[0] if flat else neutral
    return Junction(connective, tuple(flat))


def positive(term: Term, strict: bool) -> Tree:
    """term >= 0 (or > 0): a maximum needs one part to be so, a minimum all."""
    if isinstance(term, Extreme):
        return joined(term.is_max, [positive(part, strict) for part in term.parts])
    atom = Atom(term, strict)
    # y[label] >= y[j] is 0 >= 0 where the label is j. Left in, that zero would stall the attack.
    if len(term.coefficients) == 2 and (term.constant > 0 or (term.constant == 0 and not strict)):
        ((name, index), value), ((other_name, other), other_value) = term.coefficients.items()
        fixed = {position for position in (index, other) if position is not None}
        if name == other_name and value == -other_value and len(fixed) == 1:
            return joined(True, [Guard(frozenset(fixed), inside=True), atom])
    return atom
