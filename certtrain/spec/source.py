"""A formula's text: its syntax tree, the limits on its size, and errors that point into it."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from certtrain.errors import FormulaError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 40
MAX_ATOMS = 10_000
MAX_WORK = 500_000  # sub-expressions and coefficients visited while unrolling
_SHOWN = 70  # characters on each side of an error's place


class Source:
    """The text is parsed with `ast`, and never evaluated."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise FormulaError(f"A formula may have at most {MAX_CHARACTERS:,} characters.")
        self.lines = text.splitlines()
        self.depth = self.work = self.atoms = 0
        self._names: dict[ast.expr, set[str]] = {}
        if not text.strip():
            raise FormulaError("The formula is empty; write one such as `y[0] >= y[1]`.")
        self.root = self._parsed()

    def _parsed(self) -> ast.expr:
        # The brackets let a formula run over several lines.
        bracketed = "\n".join(["(", *self.lines, ")"])
        try:
            with warnings.catch_warnings(action="ignore"):
                root = ast.parse(bracketed, mode="eval").body
        except SyntaxError as error:
            self._point(error.msg, (error.lineno or 0) - 1, (error.offset or 1) - 1)
        except (RecursionError, MemoryError, ValueError):
            raise FormulaError("The formula is nested too deeply, or is not text.") from None
        if root.lineno == 1:
            self._point("expected one condition, with matching brackets", 1, 0)
        return root

    def _point(self, problem: str, line: int, column: int) -> NoReturn:
        if not 1 <= line <= len(self.lines):
            line, column = len(self.lines), len(self.lines[-1])
        start = max(0, column - _SHOWN)
        shown = self.lines[line - 1][start : column + _SHOWN].replace("\t", " ")
        raise FormulaError(
            f"Formula, line {line}, column {column + 1}: {problem}.\n"
            f"    {shown}\n    {' ' * (column - start)}^"
        ) from None

    def fail(self, node: ast.expr, problem: str) -> NoReturn:
        before = self.lines[node.lineno - 2].encode()[: node.col_offset]  # ast counts bytes
        self._point(problem, node.lineno - 1, len(before.decode()))

    def names(self, node: ast.expr) -> set[str]:
        """Those that occur within `node`; a loop asks for them on every pass."""
        if node not in self._names:
            self._names[node] = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        return self._names[node]

    def spend(self, node: ast.expr, work: int = 0, atoms: int = 0) -> None:
        self.work += work
        self.atoms += atoms
        if self.atoms > MAX_ATOMS or self.work > MAX_WORK:
            self.fail(node, f"this unrolls past {MAX_ATOMS:,} atoms or {MAX_WORK:,} terms")

    @contextmanager
    def entering(self, node: ast.expr) -> Iterator[None]:
        self.spend(node, work=1)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(node, f"nested more than {MAX_DEPTH} deep")
        yield
        self.depth -= 1
