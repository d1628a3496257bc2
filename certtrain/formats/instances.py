"""Lists of instances: rows of a network, a property and a time limit."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from certtrain.contents import Row, read_text, split_rows
from certtrain.errors import InputError, first_line
from certtrain.formats.atomic import write_table
from certtrain.settings import number

MAX_BYTES = 2**22
_KINDS = ("onnx", "vnnlib")
_EXPECTED = "expected a row such as `net.onnx,prop.vnnlib,60`"
_SECONDS = re.compile(r"\b(seconds|secs?|time|timeout|limit)\b")


@dataclass(frozen=True)
class Instance:
    onnx: Path
    vnnlib: Path
    seconds: float | None


def read_instances(path: str | PathLike[str]) -> list[Instance]:
    """Paths are relative to the list's folder. Titles and a header may come before the rows."""
    path = Path(path)
    rows, separator = _rows(path)
    # A row that names just one of its files is a mistake, and not a title.
    start = next(at for at, (_, cells) in enumerate(rows) if _mentions_file(cells))
    header = rows[start - 1][1] if start else []
    instances = []
    for line, cells in rows[start:]:
        try:
            instances.append(_instance(path.parent, cells, header, separator))
        except (ValueError, OSError) as error:
            raise InputError(f"{path}, line {line}: {first_line(error)[:400]}.") from None
    return instances


def _columns(cells: list[str], kind: str) -> list[int]:
    endings = f".{kind}", f".{kind}.gz"
    return [column for column, cell in enumerate(cells) if cell.lower().endswith(endings)]


def _names_both(cells: list[str]) -> bool:
    return all(len(_columns(cells, kind)) == 1 for kind in _KINDS)


def _mentions_file(cells: list[str]) -> bool:
    return any(f".{kind}" in cell.lower() for cell in cells for kind in _KINDS)


def _rows(path: Path) -> tuple[list[Row], str]:
    """The rows that hold something, under the first separator that sets the two files apart."""
    text = read_text(path, MAX_BYTES)
    for separator in ",;\t| ":
        rows = [row for row in split_rows(path, text, separator) if row[1][0][:1] != "#"]
        if any(_names_both(cells) for _, cells in rows):
            return rows, separator
    raise InputError(f"{path} lists no instances; {_EXPECTED}.")


def _instance(folder: Path, cells: list[str], header: list[str], separator: str) -> Instance:
    if not _names_both(cells):
        raise InputError(_EXPECTED)
    files = [_columns(cells, kind)[0] for kind in _KINDS]
    onnx, vnnlib = (_found(folder, cells[column]) for column in files)
    return Instance(onnx, vnnlib, _seconds(cells, files, header, separator))


def _found(folder: Path, name: str) -> Path:
    listed = folder / name.replace("\\", "/")
    for path in (listed, listed.with_name(f"{listed.name}.gz")):
        if path.is_file():
            return path
    raise InputError(f"there is no file {listed}; paths start from the list's folder")


def _seconds(cells: list[str], files: list[int], header: list[str], separator: str) -> float | None:
    """From the column that the header names for it, or else the one after the two files."""
    titles = enumerate(title.lower().replace("_", " ") for title in header)
    named = [at for at, title in titles if at not in files and _SECONDS.search(title)]
    column = named[0] if len(named) == 1 and len(header) > max(files) else max(files) + 1
    if not (text := "".join(cells[column : column + 1])):
        return None
    # Where semicolons separate cells, a point may group thousands as a comma does elsewhere.
    if re.fullmatch(r"[1-9]\d{0,2}[,.]\d{3}", text) and ("," in text or separator == ";"):
        raise InputError(f"the time limit {text} is ambiguous; write it like 1200 or 1.2")
    if re.fullmatch(r"\d+,\d+", text):
        text = text.replace(",", ".")
    if (seconds := number(text[:400], "the time limit in seconds")) <= 0:
        raise InputError(f"the time limit must be above 0 seconds, not {text}")
    return seconds


def write_instances(instances: Iterable[Instance], path: str | PathLike[str]) -> None:
    """With paths relative to the list's folder, and no header."""
    path, rows = Path(path), []
    for instance in instances:
        files = (file.parent.resolve() / file.name for file in (instance.onnx, instance.vnnlib))
        names = [Path(os.path.relpath(file, path.parent.resolve())).as_posix() for file in files]
        seconds = "" if instance.seconds is None else str(instance.seconds).removesuffix(".0")
        rows.append([*names, seconds])
    write_table(path, rows)
