"""What both commands say at their end."""

import sys
from collections.abc import Sequence
from pathlib import Path

from certtrain.verify import Report


def list_pictures(paths: Sequence[Path]) -> None:
    if paths:
        print("\nPictures:", *paths, sep="\n  ")


def fail_on_errors(report: Report) -> None:
    if failed := [verdict for verdict in report.verdicts if verdict.answer == "ERROR"]:
        first = f"sample {failed[0].index}: {failed[0].reason}"
        sys.exit(f"Error on {len(failed)} of the samples ({first}); see verdicts.csv.")
