"""A report on disk: verdicts.csv, counterexamples.npz and report.json."""

import json
from math import isnan
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from certtrain.formats.atomic import refuse_results, replacing, write_table, write_text
from certtrain.verify.report import Report, Verdict

FORMAT_VERSION = 1
VERDICTS, COUNTEREXAMPLES, SUMMARY = "verdicts.csv", "counterexamples.npz", "report.json"
JOURNAL = "unfinished.jsonl"


def refuse_report(folder: Path) -> None:
    """A stopped run's own files may be overwritten, since its journal has them all."""
    names = [SUMMARY] if (folder / JOURNAL).exists() else [SUMMARY, VERDICTS, COUNTEREXAMPLES]
    refuse_results(folder, names)


def write_report(report: Report, folder: Path) -> None:
    """report.json comes last, so that its presence means that the rest is whole."""
    write_verdicts(report.verdicts, folder)
    broken = {v.index: v.witness for v in report.verdicts if v.witness is not None}
    with replacing(folder / COUNTEREXAMPLES) as file:
        x = as_array(_stacked(list(broken.values())))
        np.savez(file, index=np.array(list(broken), np.int64), x=x)
    summary = {"format_version": FORMAT_VERSION, **report.summary()}
    write_text(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")


def write_verdicts(verdicts: list[Verdict], folder: Path) -> None:
    columns = 6 + any(verdict.radius is not None for verdict in verdicts)
    rows: list[list[object]] = [
        ["index", "answer", "method", "margin", "seconds", "reason", "radius"]
    ]
    for v in verdicts:
        margin = "" if isnan(v.margin) else repr(v.margin)
        rows.append(
            [v.index, v.answer, v.method, margin, f"{v.seconds:.6f}", as_text(v.reason), v.radius]
        )
    write_table(folder / VERDICTS, (row[:columns] for row in rows))


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking a file's name for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy()


def _stacked(witnesses: list[Tensor]) -> Tensor:
    """Those of different networks are flat, and filled up with NaN."""
    if len({each.shape for each in witnesses}) > 1:
        return pad_sequence([each.flatten().double() for each in witnesses], True, torch.nan)
    return torch.stack(witnesses) if witnesses else torch.empty(0)
