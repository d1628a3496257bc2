"""Reads the parts of a formula that are true or false, pushing each `not` down to the atoms."""

import ast
import operator
from collections.abc import Sequence
from math import isfinite
from typing import Any, Literal

from certtrain.spec.source import MAX_ATOMS, Source
from certtrain.spec.terms import LABEL, TIMED, Scope, TermReader, is_number
from certtrain.spec.tree import FALSE, TRUE, Guard, Junction, Tree, joined, pieces, positive

# What `implies(a, b)` becomes: `not a or b`; a node for the logic's residuum; or `not a`, which
# turns a formula into the test of whether it holds vacuously.
Implication = Literal["material", "residuum", "vacuous"]

_COMPARE: dict[type, Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Parser(TermReader):
    def __init__(self, source: Source, implication: Implication) -> None:
        super().__init__(source)
        self.implication = implication
        self.has_implication = False

    def condition(self, node: ast.expr, scope: Scope, holds: bool = True) -> Tree:
        """The tree of `node`, or of its negation where `holds` is false."""
        with self.source.entering(node):
            return self._condition(node, scope, holds)

    def settled(self, node: ast.expr, scope: Scope) -> bool:
        tree = self.condition(node, scope)
        if tree not in (TRUE, FALSE):
            self.fail(node, "this choice may depend only on constants and loop names")
        return tree == TRUE

    def _condition(self, node: ast.expr, scope: Scope, holds: bool) -> Tree:
        match node:
            case ast.BoolOp(connective, parts):
                is_or = isinstance(connective, ast.Or) == holds
                return joined(is_or, [self.condition(part, scope, holds) for part in parts])
            case ast.UnaryOp(ast.Not(), operand):
                return self.condition(operand, scope, not holds)
            case ast.Compare(first, signs, rest):
                values = [self.value(side, scope) for side in (first, *rest)]
                links = zip(values, signs, values[1:], strict=False)
                return joined(not holds, [self._link(node, *link, holds) for link in links])
            case ast.IfExp(test, body, otherwise):
                chosen = body if self.settled(test, scope) else otherwise
                return self.condition(chosen, scope, holds)
            case ast.Call(ast.Name("implies"), [premise, conclusion], []):
                return self._implies(premise, conclusion, scope, holds)
            case ast.Call(ast.Name("all" | "any" as name), [group], []):
                return self._quantified(name == "any", group, scope, holds)
            case ast.Call(ast.Name("always" | "eventually" as name), [part, *window], []):
                times = self._times(node, window, scope)[1]
                cases = [self.condition(part, {**scope, "t": t, TIMED: True}, holds) for t in times]
                return joined((name == "eventually") == holds, cases)
            case ast.Call(ast.Name("until"), [kept, goal, *window], []):
                return self._until(kept, goal, *self._times(node, window, scope), scope, holds)
            case ast.Constant() | ast.Name() if isinstance(flag := self.value(node, scope), bool):
                return TRUE if flag == holds else FALSE
        self.fail(
            node, "expected a comparison, and, or, not, implies, all, any or a temporal operator"
        )

    def _implies(self, premise: ast.expr, conclusion: ast.expr, scope: Scope, holds: bool) -> Tree:
        self.has_implication |= holds
        then = self.condition(conclusion, scope, holds)
        if holds and self.implication == "residuum":
            return Junction("implies", (self.condition(premise, scope), then))
        if holds and self.implication == "vacuous":
            then = FALSE
        return joined(holds, [self.condition(premise, scope, not holds), then])

    def _quantified(self, is_any: bool, group: ast.expr, scope: Scope, holds: bool) -> Tree:
        is_or = is_any == holds
        if isinstance(group, ast.List | ast.Tuple):
            return joined(is_or, [self.condition(item, scope, holds) for item in group.elts])
        if not isinstance(group, ast.GeneratorExp | ast.ListComp):
            self.fail(group, "expected a loop, as in `all(y[j] >= 0 for j in range(3))`")
        cases = []
        for inner, filters in self.unrolled(group.generators, scope):
            # A case whose filter fails is false in an `or`, and true in an `and`.
            tests = [self.condition(*each, is_or) for each in filters]
            if (FALSE if is_or else TRUE) not in tests:
                cases.append(joined(not is_or, [*tests, self.condition(group.elt, inner, holds)]))
        return joined(is_or, cases)

    def _times(self, node: ast.expr, window: list[ast.expr], scope: Scope) -> tuple[int, range]:
        """The time `t` (0 at first), and the times from `first` to `last` steps after it."""
        now, *ends = [scope.get("t", 0), *(self.value(end, scope) for end in window)]
        if len(ends) not in (1, 2) or any(type(each) is not int for each in (now, *ends)):
            self.fail(
                node, "end with the last step, or the first and last, as in `always(a, 2, 5)`"
            )
        first, last = [0, *ends][-2:]
        if not 0 <= first <= last:
            self.fail(node, "a window of steps needs 0 <= first <= last")
        self.source.spend(node, work=last)
        return now, range(now + first, now + last + 1)

    def _until(
        self, kept: ast.expr, goal: ast.expr, now: int, times: range, scope: Scope, holds: bool
    ) -> Tree:
        """`goal` comes at one of `times`, and `kept` holds from now to the step before.

        Both this and its negation unroll as an `and` of `or`s, which solvers need not multiply out.
        """

        def clause(kept_at: Sequence[int], goal_at: Sequence[int]) -> Tree:
            parts = [(kept, t) for t in kept_at] + [(goal, t) for t in goal_at]
            return joined(
                True,
                [self.condition(part, {**scope, "t": t, TIMED: True}, holds) for part, t in parts],
            )

        if not holds:
            return joined(False, [clause(range(now, t), [t]) for t in times])
        waits = [clause([t], range(times.start, t + 1)) for t in range(now, times[-1])]
        return joined(False, [*waits, clause([], times)])

    def _link(self, node: ast.expr, left: Any, sign: ast.cmpop, right: Any, holds: bool) -> Tree:
        if isinstance(sign, ast.In | ast.NotIn):
            return self._membership(node, left, right, isinstance(sign, ast.In) == holds)
        if type(sign) not in _COMPARE:
            self.fail(node, "compare with <, <=, >, >=, ==, != or in")
        compare = _COMPARE[type(sign)]
        if left is LABEL:
            return self._guard(node, right, lambda label: compare(label, right) == holds)
        if right is LABEL:
            return self._guard(node, left, lambda label: compare(left, label) == holds)
        if is_number(left) and is_number(right) and self.source.names(node):
            return TRUE if compare(left, right) == holds else FALSE
        # Which of below, equal and above satisfy the comparison.
        below, equal, above = (compare(side, 0) == holds for side in (-1, 0, 1))
        sides = [(left, right)] * (above or not below) + [(right, left)] * (below or not above)
        return joined(not equal, [self._exceeds(node, *side, strict=not equal) for side in sides])

    def _exceeds(self, node: ast.expr, larger: Any, smaller: Any, strict: bool) -> Tree:
        margin = self.term(node, self.sum(node, [larger, self.times(node, smaller, -1)]))
        self.source.spend(node, atoms=len(pieces(margin)))
        for piece in pieces(margin):
            if not all(map(isfinite, [piece.constant, *piece.coefficients.values()])):
                self.fail(node, "a coefficient here is too large")
        return positive(margin, strict)

    def _labels(self, node: ast.expr, values: list[Any]) -> list[int]:
        if not all(type(value) is int and 0 <= value <= MAX_ATOMS for value in values):
            self.fail(node, f"`label` is compared with whole numbers from 0 to {MAX_ATOMS:,}")
        self.source.spend(node, atoms=1)
        return values

    def _guard(self, node: ast.expr, bound: Any, accepts: Any) -> Tree:
        """A comparison of the label with `bound`; all labels above that fare alike."""
        (bound,) = self._labels(node, [bound])
        rest = accepts(bound + 1)
        differing = [bound] * (accepts(bound) != rest)
        if accepts(bound - 1) != rest:
            self.source.spend(node, work=bound)
            differing.extend(range(bound))
        return Guard(frozenset(differing), inside=not rest)

    def _membership(self, node: ast.expr, item: Any, group: Any, inside: bool) -> Tree:
        members = self.items(node, group)
        if item is LABEL:
            return Guard(frozenset(self._labels(node, members)), inside)
        if not all(map(is_number, [item, *members])):
            self.fail(node, "`in` tests `label` or a loop name against a group of numbers")
        return TRUE if (item in members) == inside else FALSE
