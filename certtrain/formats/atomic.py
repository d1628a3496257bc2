"""Writing results: a file is either whole or as it was, and no earlier run's is lost."""

import csv
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import BinaryIO

from certtrain.errors import InputError


def refuse_results(folder: Path, names: Iterable[str]) -> None:
    if any((folder / name).exists() for name in names):
        raise InputError(f"{folder} already holds a run; choose another output_dir.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno:
            error.filename = str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Those that a killed run left."""
    for partial in folder.glob(".*.[0-9]*.partial"):
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(table := StringIO(), lineterminator="\n").writerows(rows)
    write_text(path, table.getvalue())
