"""The cells of a CSV file, as spreadsheets and people save it."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from certtrain.contents import Row, read_text, split_rows
from certtrain.data.classes import folded
from certtrain.errors import InputError

MAX_BYTES = 2**28
_LARGEST = float(np.finfo(np.float32).max)
_SAMPLED = 2**16  # characters from which the separator is chosen
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or one and a bit
_TRUTHS = {"true": "1", "false": "0"}
_NO_NAMES = {*_TRUTHS, "nan", "n/a", "#n/a", "null", "?", "-", "inf"}  # but values, or gaps


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # in lower case; positions from 0 where there is no header
    has_header: bool
    places: list[int]  # of each column in the file, whose empty ones are left out
    rows: list[Row]
    separator: str

    def position(self, column: object) -> int:
        """Of a column given by its name, or by its position from 0."""
        if isinstance(column, int) and (column in self.places or -len(self.places) <= column < 0):
            return self.places.index(self.places[column] if column < 0 else column)
        if (name := folded(column)) not in self.named:
            shown = ", ".join(self.names[:30])
            raise InputError(f"{self.path} needs exactly one column '{column}'; it has {shown}.")
        return self.named[name]

    @cached_property
    def named(self) -> dict[str, int]:
        """The position of each name that only one column has."""
        counts = Counter(self.names)
        return {name: column for column, name in enumerate(self.names) if counts[name] == 1}

    def names_of(self, columns: list[int]) -> tuple[str, ...] | None:
        """If another file's columns can be found by them."""
        names = tuple(self.names[column] for column in columns)
        return names if self.has_header and all(name in self.named for name in names) else None

    def arranged_like(self, other: "Table") -> "Table":
        """With the columns of `other`, which are found by their names."""
        if self.names == other.names:
            return self
        if not (self.has_header and other.has_header):
            raise InputError(f"{self.path} needs the columns and the header of {other.path}.")
        order = [self.position(name) for name in other.names]
        rows = [(line, [cells[column] for column in order]) for line, cells in self.rows]
        return replace(self, names=other.names, places=other.places, rows=rows)

    def texts(self, column: int) -> list[str]:
        for line, cells in self.rows:
            if not cells[column]:
                raise InputError(f"{self.path}, line {line}: '{self.names[column]}' is empty.")
        return [cells[column] for _, cells in self.rows]

    def is_numeric(self, column: int) -> bool:
        return any(map(_NUMBER.fullmatch, self.texts(column)))

    def numbers(self, column: int) -> np.ndarray:
        texts = [_TRUTHS.get(text.lower(), text) for text in self.texts(column)]
        for (line, _), text in zip(self.rows, texts, strict=True):
            if not (_NUMBER.fullmatch(text) and abs(float(text.replace(",", "."))) < _LARGEST):
                raise InputError(
                    f"{self.path}, line {line}: '{self.names[column]}' is {text[:40]!r}, which is "
                    "no plain number. Mend it, or list the column in data.ignore; if it holds the "
                    "classes, give it as data.target, with data.task=classes."
                )
        self._refuse_grouping(column, [text for text in texts if "," in text or "." in text])
        return np.array([float(text.replace(",", ".")) for text in texts])

    def _refuse_grouping(self, column: int, marked: list[str]) -> None:
        marks = _marks(marked)
        may_group = marks and all(map(_GROUPED.fullmatch, marked))
        if len(marks) > 1 or (may_group and marks != self._decimal_marks):
            raise InputError(
                f"In {self.path}, '{self.names[column]}' has {marked[0]}, where the mark may group "
                "thousands. Save it with commas between cells, decimal points, and no grouping."
            )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those of the numbers that leave no doubt. Semicolons hint at a decimal comma."""
        if self.separator == ",":
            return {"."}
        numbers = (cell for _, cells in self.rows for cell in cells if _NUMBER.fullmatch(cell))
        marks = _marks([number for number in numbers if not _GROUPED.fullmatch(number)])
        return marks if marks or self.separator == ";" else {"."}


def _marks(numbers: list[str]) -> set[str]:
    return {mark for mark in ",." if any(mark in number for number in numbers)}


def read_table(path: Path, has_header: bool | None = None) -> Table:
    """Empty rows and columns are skipped, and so are titles above the header."""
    text = read_text(path, MAX_BYTES).replace("\N{MINUS SIGN}", "-")
    # A comma may be a decimal mark, so any other separator that fits every row comes first.
    separator = max(";\t|,", key=lambda each: _fit(path, text[:_SAMPLED], each))
    rows = _below_titles(path, split_rows(path, text, separator))
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    rows = [(line, [cell for at, cell in enumerate(cells) if at in used]) for line, cells in rows]
    first = rows[0][1]
    places = sorted(used)[: len(first)]
    for line, cells in rows:
        if len(cells) != len(first):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but line {rows[0][0]} {len(first)}."
            )
    if not (_is_header(path, first, rows[1:]) if has_header is None else has_header):
        return Table(path, list(map(str, places)), False, places, rows, separator)
    if len(rows) == 1:
        raise InputError(f"{path} has a header, but no samples.")
    return Table(path, list(map(folded, first)), True, places, rows[1:], separator)


def _fit(path: Path, start: str, separator: str) -> float:
    """The share of rows that have the commonest number of cells, if that is above 1."""
    try:
        rows = split_rows(path, start, separator)
    except InputError:  # the text may stop within a quoted cell
        rows = split_rows(path, start.replace('"', ""), separator)
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return round(max(widths.values(), default=0) / max(1, len(rows)), 1)


def _below_titles(path: Path, rows: list[Row]) -> list[Row]:
    """A title is one cell, or a few above a fuller row of names."""
    filled = [sum(map(bool, cells)) for _, cells in rows]
    if max(filled, default=0) < 2:
        raise InputError(
            f"{path} needs at least two columns, features and what to predict, set apart by "
            "commas, semicolons, tabs or bars."
        )
    fullest = filled.index(max(filled))
    if all(map(_is_name, rows[fullest][1])) and not any(_is_sample(c) for _, c in rows[:fullest]):
        return rows[fullest:]
    return rows[next(at for at, count in enumerate(filled) if count > 1) :]


def _is_name(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and cell.lower() not in _NO_NAMES


def _is_sample(cells: list[str]) -> bool:
    return sum(not _is_name(cell) for cell in cells) > 1


def _is_header(path: Path, cells: list[str], rest: list[Row]) -> bool:
    """It has a name above a number, or it counts the columns as pandas does."""
    columns = list(zip(*(row for _, row in rest), strict=True))
    texts = [pair for pair in zip(cells, columns, strict=False) if _is_name(pair[0])]
    if any(cell and _NUMBER.fullmatch(below[0]) for cell, below in texts):
        return True
    if all(map(_is_name, cells)) or (len(cells) > 2 and cells == [*map(str, range(len(cells)))]):
        return True
    if any(cell not in below and 2 * len(set(below)) < len(below) for cell, below in texts):
        raise InputError(f"The first row of {path} may be a header; set data.header=true or false.")
    return False
