"""A report on disk: verdicts.csv, counterexamples.npz and report.json."""

import csv
import json
from io import StringIO
from math import isnan
from pathlib import Path

import numpy as np
import torch

from certtrain.formats.atomic import replacing, write_text
from certtrain.verify.report import Report

FORMAT_VERSION = 1
FILES = VERDICTS, COUNTEREXAMPLES, SUMMARY = "verdicts.csv", "counterexamples.npz", "report.json"


def write_report(report: Report, folder: Path) -> None:
    """report.json comes last, so that its presence means that the rest is whole."""
    table = StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["index", "answer", "method", "margin", "seconds", "reason"])
    for v in report.verdicts:
        margin = "" if isnan(v.margin) else repr(v.margin)
        writer.writerow([v.index, v.answer, v.method, margin, f"{v.seconds:.6f}", v.reason])
    write_text(folder / VERDICTS, table.getvalue())

    broken = {v.index: v.witness for v in report.verdicts if v.witness is not None}
    witnesses = torch.stack(list(broken.values())) if broken else torch.empty(0)
    with replacing(folder / COUNTEREXAMPLES) as file:
        np.savez(file, index=np.array(list(broken), np.int64), x=witnesses.numpy())

    summary = {"format_version": FORMAT_VERSION, **report.summary()}
    write_text(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")
