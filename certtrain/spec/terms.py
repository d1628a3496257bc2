"""Reads the parts of a formula that stand for values: numbers, groups and terms."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import prod
from typing import Any

from certtrain.spec.source import MAX_WORK, Source
from certtrain.spec.tree import Affine, Extreme, Term, pieces, scaled, total

VARIABLES = ("x", "y", "p", "x0", "y0", "p0")
LABEL = object()  # the value of the name `label`
TIMED = "within a temporal operator"  # a key of the scope
_LARGEST = 1e100
_SCALED_PER_STEP = 10  # coefficients, whose scaling takes as long as one sub-expression
_FUNCTIONS = "abs, max, min, sum, len and range"

Scope = Mapping[str, Any]


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple[int, ...]


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _size(term: Term) -> int:
    return sum(max(1, len(piece.coefficients)) for piece in pieces(term))


class TermReader:
    """A value is a number, a tuple or range of values, a `Variable`, `LABEL` or a `Term`."""

    def __init__(self, source: Source) -> None:
        self.source, self.fail = source, source.fail

    def settled(self, node: ast.expr, scope: Scope) -> bool:
        """A condition that must not depend on the sample."""
        raise NotImplementedError

    def value(self, node: ast.expr, scope: Scope) -> Any:
        with self.source.entering(node):
            value = self._value(node, scope)
        if is_number(value) and not abs(value) <= _LARGEST:
            self.fail(node, "this number is too large")
        return value

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(value) if is_number(value):
                return value
            case ast.Name(name):
                return scope[name] if name in scope else self._unknown(node, name, scope)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return tuple(self.value(item, scope) for item in items)
            case ast.GeneratorExp(item, loops) | ast.ListComp(item, loops):
                return tuple(
                    self.value(item, inner)
                    for inner, filters in self.unrolled(loops, scope)
                    if all(self.settled(*each) for each in filters)
                )
            case ast.IfExp(test, body, otherwise):
                return self.value(body if self.settled(test, scope) else otherwise, scope)
            case ast.Subscript(base, index):
                return self._entry(self.value(base, scope), index, scope)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                factor = -1 if isinstance(sign, ast.USub) else 1
                return self.times(node, self.value(operand, scope), factor)
            case ast.BinOp(_, ast.Add() | ast.Sub(), _):
                return self._chain(node, scope)
            case ast.BinOp(left, ast.Mult() | ast.Div(), right):
                return self._product(node, self.value(left, scope), self.value(right, scope))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(node, name, [self.value(each, scope) for each in arguments])
        self.fail(node, f"expected a term, made of numbers, entries, + - * / and {_FUNCTIONS}")

    def _unknown(self, node: ast.expr, name: str, scope: Scope) -> Any:
        if name in (*VARIABLES, "label"):
            self.fail(node, f"no value was given for `{name.replace('p', 'y')}`")
        close = get_close_matches(name.lower(), list(scope), n=1)
        self.fail(node, f"unknown name `{name}`" + (f"; use `{close[0]}`" if close else ""))

    def items(self, node: ast.expr, value: Any, part: slice = slice(None)) -> list[Any]:
        group = range(prod(value.shape)) if isinstance(value, Variable) else value
        if not isinstance(group, tuple | range):
            self.fail(node, "expected a range or a group")
        self.source.spend(node, work=len(chosen := group[part][: MAX_WORK + 1]))
        if isinstance(value, Variable):
            return [Affine(0.0, {(value.name, i): 1.0}) for i in chosen]
        return list(chosen)

    def unrolled(
        self, loops: list[ast.comprehension], scope: Scope
    ) -> Iterator[tuple[Scope, list[tuple[ast.expr, Scope]]]]:
        """The scope of each pass through nested `for`s, with the `if`s that it must meet."""
        if not loops:
            yield scope, []
            return
        target = loops[0].target
        if not isinstance(target, ast.Name) or target.id in (*VARIABLES, "label"):
            self.fail(target, "a loop needs one new name, as in `for j in range(3)`")
        with self.source.entering(target):
            for item in self.items(loops[0].iter, self.value(loops[0].iter, scope)):
                inner = {**scope, target.id: item}
                for innermost, filters in self.unrolled(loops[1:], inner):
                    yield innermost, [*((test, inner) for test in loops[0].ifs), *filters]

    def term(self, node: ast.expr, value: Any) -> Term:
        if is_number(value):
            return Affine(float(value))
        if value is LABEL:
            self.fail(node, "`label` can be an index, or be compared with whole numbers")
        if not isinstance(value, Affine | Extreme):
            self.fail(node, "expected one number; pick an entry, as in `y[0]`")
        return value

    def times(self, node: ast.expr, value: Any, factor: float) -> Any:
        if is_number(value):
            return value * factor
        term = self.term(node, value)
        self.source.spend(node, work=_size(term) // _SCALED_PER_STEP)
        return scaled(term, factor)

    def sum(self, node: ast.expr, values: list[Any]) -> Any:
        if all(map(is_number, values)):
            return sum(values)
        terms = [self.term(node, value) for value in values]
        parts = [pieces(term) for term in terms]
        width = sum(max(len(piece.coefficients) for piece in each) for each in parts)
        self.source.spend(node, work=prod(map(len, parts)) * (1 + width))
        return total(terms)

    def _chain(self, node: ast.expr, scope: Scope) -> Any:
        """a + b - c + ..., read in a loop so that its length does not count as depth."""
        whole, values = node, []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            sign = 1 if isinstance(node.op, ast.Add) else -1
            values.append(self.times(node.right, self.value(node.right, scope), sign))
            node = node.left
        return self.sum(whole, [self.value(node, scope), *reversed(values)])

    def _product(self, node: ast.BinOp, left: Any, right: Any) -> Any:
        if isinstance(node.op, ast.Div):
            if not is_number(right) or right == 0:
                self.fail(node.right, "only a non-zero number can divide")
            return left / right if is_number(left) else self.times(node.left, left, 1 / right)
        if not (is_number(left) or is_number(right)):
            self.fail(node, "terms must be linear: one side of `*` has to be a number")
        return self.times(node, *((left, right) if is_number(right) else (right, left)))

    def _call(self, node: ast.expr, name: str, arguments: list[Any]) -> Any:
        match name, arguments:
            case "range", [_] | [_, _] | [_, _, _]:
                if any(type(each) is not int for each in arguments) or arguments[2:] == [0]:
                    self.fail(node, "`range` takes whole numbers, and a step other than 0")
                return range(*arguments)
            case "len", [Variable(_, shape)]:
                return prod(shape)
            case "len", [group]:
                return len(self.items(node, group))
            case "sum", [group]:
                return self.sum(node, self.items(node, group))
            case "abs", [value]:
                return self._extreme(node, True, [value, self.times(node, value, -1)])
            case "max" | "min", [group]:
                return self._extreme(node, name == "max", self.items(node, group))
            case "max" | "min", [_, *_]:
                return self._extreme(node, name == "max", arguments)
        self.fail(node, f"`{name}` cannot be called like this; a term may use {_FUNCTIONS}")

    def _extreme(self, node: ast.expr, is_max: bool, values: list[Any]) -> Any:
        if not values:
            self.fail(node, "an empty group has no largest or smallest entry")
        if all(map(is_number, values)):
            return max(values) if is_max else min(values)
        terms = tuple(self.term(node, value) for value in values)
        for term in terms:
            self.source.spend(node, work=_size(term))
        return Extreme(is_max, terms) if len(terms) > 1 else terms[0]

    def _entry(self, base: Any, node: ast.expr, scope: Scope) -> Any:
        if isinstance(node, ast.Slice):
            limits = node.lower, node.upper, node.step
            ends: list[Any] = [end and self.value(end, scope) for end in limits]
            if any(end is not None and type(end) is not int for end in ends) or ends[2] == 0:
                self.fail(node, "a slice takes whole numbers")
            self._refuse_past(node, ends[:2], scope)
            return tuple(self.items(node, base, slice(*ends)))
        index = self.value(node, scope)
        self._refuse_past(node, index if isinstance(index, tuple) else [index], scope)
        if not isinstance(base, Variable):
            items = base if isinstance(base, tuple) else self.items(node, base)
            return items[self._position(node, index, len(items))]
        if index is LABEL and base.name[0] != "x":
            return Affine(0.0, {(base.name, None): 1.0})
        indices = index if isinstance(index, tuple) else (index,)
        shape = base.shape if isinstance(index, tuple) else (prod(base.shape),)
        if len(indices) != len(shape):
            self.fail(node, f"`{base.name}` has shape {base.shape}; give one index or all")
        flat = 0
        for each, size in zip(indices, shape, strict=True):
            flat = flat * size + self._position(node, each, size)
        return Affine(0.0, {(base.name, flat): 1.0})

    def _refuse_past(self, node: ast.expr, indices: Sequence[Any], scope: Scope) -> None:
        """Python would take `y[t - 1]` at step 0 for the last output."""
        is_timed = TIMED in scope and "t" in self.source.names(node)
        if is_timed and any(is_number(index) and index < 0 for index in indices):
            self.fail(
                node, "this lies before step 0; start the window later, as in `always(a, 1, 5)`"
            )

    def _position(self, node: ast.expr, index: Any, size: int) -> int:
        if type(index) is not int or not -size <= index < size:
            self.fail(node, f"expected an index from 0 to {size - 1}")
        return index % size
