"""The bytes, text or rows of a file that may be gzipped, up to a limit on its unpacked size."""

import csv
import gzip
import zlib
from io import StringIO
from itertools import chain
from pathlib import Path

from certtrain.errors import InputError, first_line

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"Cannot read {path}: there is no file of that name.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            contents = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({first_line(error)}). Copy it again.") from None
    if len(contents) > limit:
        raise InputError(f"{path} holds more than the limit of {limit:,} bytes.")
    return contents


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as that.") from None


def split_rows(path: Path, text: str, separator: str) -> list[Row]:
    """The rows that hold something, with their cells stripped."""
    lines = chain(StringIO(text, newline=""), ["\n"])  # only an open quote takes in the last
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = list[Row](), 1
    try:
        for row in reader:
            rows.append((line, [cell.strip() for cell in row]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {first_line(error)}; check its quotes.") from None
    if rows[-1][1]:
        raise InputError(f"{path}, line {rows[-1][0]}: a quote is never closed.")
    return [(line, cells) for line, cells in rows if any(cells)]
