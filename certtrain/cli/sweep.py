"""One table of the test results of a multirun's jobs."""

import json
from pathlib import Path

from certtrain.formats.atomic import write_text
from certtrain.verify.files import SUMMARY

_COLUMNS = {
    "clean_accuracy": "Accuracy",
    "f1": "F1",
    "mean_average_precision": "mAP",
    "breaks_a_rule": "Breaks a rule",
    "decoded_f1": "F1, decoded",
    "decoded_breaks_a_rule": "Breaks a rule, decoded",
    "r2": "R²",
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
    columns = {
        key: title for key, title in _COLUMNS.items() if all(key in each for each in reports)
    }
    trained = ["Training"] * ("train_seconds" in reports[0])
    titles = ["Job", *columns.values(), *trained]
    rows = [titles, ["---"] * len(titles)]
    for path, report in zip(paths, reports, strict=True):
        number = path.relative_to(sweep).parts[0]
        own = " ".join(each for each in report["overrides"] if each not in shared)
        name = " ".join(own.replace("`", "'").replace("|", r"\|").split()) or number
        shares = [f"{report[key]:.2%}" for key in columns]
        rows.append([f"`{name}`", *shares, *(f"{report['train_seconds']:.0f} s" for _ in trained)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    write_text(sweep / "summary.md", table)
    return table
