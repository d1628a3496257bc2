"""One run of the certify command."""

import sys
from importlib import import_module
from typing import Any

import torch

from certtrain.cli import build, printing
from certtrain.cli.app import Config, Job
from certtrain.cli.folders import resumable
from certtrain.cli.launching import certifying_ranks
from certtrain.errors import InputError
from certtrain.settings import count, flag, number
from certtrain.verify import Report, Verifier
from certtrain.verify.files import JOURNAL, refuse_report

BELOW_REQUIRED = 3  # the exit status; 1 is an error
_SOURCES = ("checkpoint", "model", "weights", "onnx", "vnnlib", "instances")


def run(job: Job) -> float | None:
    """Returns the certified share."""
    config = job.config
    refuse_report(job.folder)
    flag(config["pictures"], "pictures")
    verifier = Verifier(
        attack=build.build_attack(config["attack"]),
        **{key: config[key] for key in Verifier.__dataclass_fields__ if key != "attack"},
    )
    ranks, device = certifying_ranks(job)
    match [key for key in _SOURCES if config.setdefault(key, None)]:
        case ["checkpoint"] | ["model", "weights"]:
            kind = "data"
        case ["onnx"] if "name" in config["data"]:
            kind = "data"
        case ["onnx", "vnnlib"] | ["instances"]:
            kind = "instances"
        case _:
            raise InputError(
                "Give either checkpoint=FILE, or model=NAME weights=FILE data=NAME, "
                "or onnx=FILE with vnnlib=FILE or data=NAME, or instances=FILE."
            )
    certify = import_module(f"certtrain.cli.certify_{kind}").certify  # each has slow imports
    with resumable(job.folder / JOURNAL, "output_dir", job.folder):
        report = certify(job, verifier, device, ranks, _notes(job, device))
    if report and ranks.is_first:
        print(f"\nResults are in {job.folder}")
        printing.fail_on_errors(report)
        _fail_below(config["require"], report)
    return report.certified_accuracy if report else None


def _notes(job: Job, device: torch.device) -> Config:
    config = job.config
    if config["require"] is not None and number(config["require"], "require", least=0) > 1:
        raise InputError(f"require is a share from 0 to 1, such as 0.9, not {config['require']}.")
    files = {key: str(job.path(key)) for key in _SOURCES if config[key] and key != "model"}
    limit = None if config["limit"] is None else count(config["limit"], "limit")
    return {**files, "limit": limit, "device": str(device)}


def _fail_below(required: Any, report: Report) -> None:
    if required is not None and report.certified_accuracy < (share := number(required, "require")):
        print(f"Certified {report.certified_accuracy:.2%}, below the {share:.2%} required.")
        sys.exit(BELOW_REQUIRED)
