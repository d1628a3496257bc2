"""The certify command on ONNX and VNN-LIB files."""

from pathlib import Path

import numpy as np
import torch

from certtrain.cli.app import Config, Job
from certtrain.cli.folders import keep_config
from certtrain.cli.quoting import pasteable
from certtrain.errors import InputError
from certtrain.formats.instances import Instance, read_instances
from certtrain.ranks import Ranks
from certtrain.verify import Report, Verdict, Verifier
from certtrain.verify.instances import (
    Reader,
    checked_instance,
    competition_answer,
    read_instance,
    result_file,
    run_instances,
)
from certtrain.verify.report import TIME_LIMIT

_OF_DATA = ("data", "property", "property_file", "rules", "eps", "norm", "clip", "radius", "export")


def certify(
    job: Job, verifier: Verifier, device: torch.device, ranks: Ranks, notes: Config
) -> Report:
    if idle := sorted(key for key in job.overridden if key.split(".")[0] in _OF_DATA):
        raise InputError(f"A VNN-LIB file states its own property; leave out {', '.join(idle)}.")
    read: Reader = read_instance
    if is_list := "instances" in notes:
        instances = read_instances(notes["instances"])[: notes["limit"]]
    else:
        instances = [Instance(job.path("onnx"), job.path("vnnlib"), None)]
        read = {instances[0]: checked_instance(verifier, instances[0])}.__getitem__
    if ranks.is_first:
        keep_config(job.folder, job.config)
    progress = is_list and job.config["progress"]
    report = run_instances(verifier, instances, device, progress, job.folder, notes, ranks, read)
    if ranks.is_first and is_list:
        print(f"\n{report}")
    elif ranks.is_first:
        (verdict,) = report.verdicts
        print(f"{competition_answer(verdict)}\n\n{_meaning(verdict, instances[0], job.folder)}")
    return report


def _meaning(verdict: Verdict, instance: Instance, folder: Path) -> str:
    took = f"({verdict.method}, {verdict.seconds:.1f} s)"
    if verdict.answer == "YES":
        return f"YES {took}: no input does what {instance.vnnlib.name} describes."
    if verdict.witness is None:
        advice = " Raise timeout=SECONDS." if verdict.reason == TIME_LIMIT else ""
        return f"{verdict.answer}: {verdict.reason}.{advice}"
    files = f"{pasteable('onnx', instance.onnx)} {pasteable('vnnlib', instance.vnnlib)}"
    return (
        f"NO {took}: this input does what {instance.vnnlib.name} describes.\n"
        f"  X = {_briefly(verdict.witness.tolist())}\n  Y = {_briefly(verdict.outputs)}\n"
        f"The exact values are in {result_file(folder, verdict)}\n"
        f"To repair the network: certtrain-train {files}"
    )


def _briefly(values: list[float] | None) -> str:
    return np.array2string(
        np.array(values), 100, precision=6, separator=", ", prefix="  X = ", threshold=20
    )
