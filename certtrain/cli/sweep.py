"""One table of the test results of a multirun's jobs."""

import json
from pathlib import Path

from certtrain.formats.atomic import write_text
from certtrain.verify.files import SUMMARY

_COLUMNS = {
    "clean_accuracy": "Accuracy",
    "holds_at_random_point": "Holds at a random point",
    "attacked_accuracy": "Holds under attack",
    "certified_accuracy": "Proved",
    "holds_vacuously": "Vacuous",
}


def write_table(sweep: Path, test_folder: str) -> str:
    """Writes summary.md with a row for each job that has finished, and returns its text."""
    paths = sorted(sweep.glob(f"*/{test_folder}/{SUMMARY}"), key=lambda p: (len(str(p)), p))
    reports = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    shared = set.intersection(*(set(report["overrides"]) for report in reports))
    rows = [["Job", *_COLUMNS.values(), "Training"], ["---"] * (len(_COLUMNS) + 2)]
    for path, report in zip(paths, reports, strict=True):
        own = " ".join(each for each in report["overrides"] if each not in shared)
        name = " ".join(own.replace("`", "'").replace("|", r"\|").split()) or path.parts[-3]
        shares = [f"{report[key]:.2%}" for key in _COLUMNS]
        rows.append([f"`{name}`", *shares, f"{report['train_seconds']:.0f} s"])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    write_text(sweep / "summary.md", table)
    return table
