"""Verdicts saved as they come, so that a stopped run loses none."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from hashlib import sha256
from io import BytesIO
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from certtrain.errors import InputError
from certtrain.formats.atomic import remove_partials, write_text
from certtrain.ranks import ALONE, Ranks
from certtrain.verify.files import JOURNAL, as_array, refuse_report, write_verdicts
from certtrain.verify.report import Verdict

_REFRESH = 2.0  # seconds between rewrites of verdicts.csv


def fingerprint(settings: Any, tensors: Iterable[Tensor] = ()) -> str:
    digest = sha256(repr(settings).encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Journal:
    """The verdicts so far, by index. With a folder, each rank appends its own to a file there."""

    def __init__(self, folder: Path | None, ranks: Ranks, verdicts: dict[int, Verdict]) -> None:
        self.folder, self.ranks, self.verdicts, self._refreshed = folder, ranks, verdicts, -inf

    def in_order(self) -> list[Verdict]:
        return [self.verdicts[index] for index in sorted(self.verdicts)]

    def add(self, verdicts: list[Verdict]) -> None:
        self.verdicts |= {verdict.index: verdict for verdict in verdicts}
        if self.folder is None:
            return
        name = JOURNAL if self.ranks.is_first else f"{JOURNAL}.{self.ranks.rank}"
        with (self.folder / name).open("a", encoding="ascii") as file:
            file.writelines(map(_line, verdicts))
        if self.ranks.is_first and monotonic() > self._refreshed + _REFRESH:
            write_verdicts(self.in_order(), self.folder)
            self._refreshed = monotonic()

    def join_ranks(self) -> None:
        """Gives every rank the verdicts of all."""
        for verdicts in self.ranks.gathered(self.in_order()):
            _merge(self.verdicts, verdicts)


@contextmanager
def open_journal(folder: Path | None, job: str, ranks: Ranks = ALONE) -> Iterator[Journal]:
    """Goes on from a stopped run of the same `job`, trying its errors again.

    The files are removed if the context ends well, so the report must be written within it.
    """
    if folder is None or not ranks.is_first:
        shared, verdicts = ranks.from_first((folder, dict[int, Verdict]()))
        if shared:
            shared.mkdir(parents=True, exist_ok=True)  # its node may have a disk of its own
        yield Journal(shared, ranks, verdicts)
        return
    with _locked(folder):
        refuse_report(folder)
        remove_partials(folder)
        journal = Journal(folder, ranks, _resumed(folder, job))
        write_text(folder / JOURNAL, f"{job}\n" + "".join(map(_line, journal.in_order())))
        _remove(folder, f"{JOURNAL}.*")
        ranks.from_first((folder, journal.verdicts))
        try:
            yield journal
        except KeyboardInterrupt:
            write_verdicts(journal.in_order(), folder)
            raise
        _remove(folder, f"{JOURNAL}*")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f".{JOURNAL}.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}; choose another output_dir."
        ) from None
    with lock:
        yield


def _remove(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        path.unlink()


def _merge(known: dict[int, Verdict], verdicts: Iterable[Verdict]) -> None:
    """A verdict comes a second time once it has its radius."""
    known |= {v.index: v for v in verdicts if v.index not in known or v.radius is not None}


def _resumed(folder: Path, job: str) -> dict[int, Verdict]:
    if not (folder / JOURNAL).exists():
        return {}
    paths, known = sorted(folder.glob(f"{JOURNAL}*")), dict[int, Verdict]()
    # What follows a file's last line end was cut off.
    lines = [line for path in paths for line in path.read_bytes().split(b"\n")[:-1]]
    if lines[:1] != [job.encode()]:
        raise InputError(
            f"{folder} holds a stopped run with another network, data or settings. "
            "Repeat its command to resume it, or choose another output_dir."
        )
    try:
        _merge(known, [v for v in map(_verdict, lines[1:]) if v.answer != "ERROR"])
    except (ValueError, TypeError, KeyError, EOFError):
        raise InputError(f"{folder / JOURNAL} is damaged; choose another output_dir.") from None
    return known


def _line(verdict: Verdict) -> str:
    entry = {field.name: getattr(verdict, field.name) for field in fields(verdict)}
    if verdict.witness is not None:
        np.save(buffer := BytesIO(), as_array(verdict.witness))
        entry["witness"] = b64encode(buffer.getvalue()).decode()
    return json.dumps(entry) + "\n"


def _verdict(line: bytes) -> Verdict:
    entry = json.loads(line)
    if entry["witness"] is not None:
        entry["witness"] = torch.from_numpy(np.load(BytesIO(b64decode(entry["witness"]))))
    return Verdict(**entry)
