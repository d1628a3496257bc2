"""One run of the train command on an ONNX network and VNN-LIB properties."""

import json
import sys
from pathlib import Path

import torch

from certtrain.cli import build
from certtrain.cli.app import Job
from certtrain.cli.folders import claim_folder
from certtrain.errors import InputError
from certtrain.formats.atomic import refuse_results, write_text
from certtrain.repair import Repair
from certtrain.repair.loop import REPAIRED, UNPROVED
from certtrain.settings import count
from certtrain.training.tracking import wandb_logger

CONFIG_FILE, SUMMARY, FORMAT_VERSION = "repair.yaml", "repair.json", 1
_SETTINGS = ("onnx", "vnnlib", "repair", "seed", "output_dir", "wandb")


def run(job: Job) -> float | None:
    """Returns the share of decisions that are unchanged."""
    config = {key: job.config[key] for key in _SETTINGS}
    if idle := sorted(key for key in job.overridden if key.split(".")[0] not in _SETTINGS):
        raise InputError(f"A repair has its settings under `repair`; leave out {', '.join(idle)}.")
    if not (config["onnx"] and config["vnnlib"]):
        raise InputError("To repair, give onnx=FILE and vnnlib=FILE, or vnnlib=[FILE,FILE].")
    refuse_results(job.folder, [REPAIRED, UNPROVED, SUMMARY])
    listed = config["vnnlib"] if isinstance(config["vnnlib"], list) else [config["vnnlib"]]
    onnx, *vnnlibs = (Path(str(each)).expanduser().resolve() for each in (config["onnx"], *listed))
    torch.manual_seed(count(config["seed"], "seed", least=0))
    settings = build.instance(
        {"_target_": "certtrain.repair.RepairSettings", **config["repair"]}, "repair"
    )
    repair = Repair(settings, onnx, vnnlibs)
    claim_folder(job.folder, CONFIG_FILE, config)

    with wandb_logger(job.folder, config["wandb"], config) as logger:

        def log(metrics: dict[str, float]) -> None:
            print(
                f"Round {metrics['round']}: the least margin found is {metrics['least_margin']:.3g}"
            )
            logger.log_metrics(metrics, int(metrics["round"]))

        file, summary = repair.run(job.folder, log)
        logger.log_metrics({k: float(v) for k, v in summary.items() if not isinstance(v, dict)})
    write_text(
        job.folder / SUMMARY,
        json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2) + "\n",
    )
    if settings.lower is None:
        print(
            "The original was imitated, and is compared below, only round the properties' boxes. "
            "To keep it in place elsewhere, give repair.lower and repair.upper."
        )
    print(f"Outputs moved by {summary['root_mean_square_change']:.3g} (root mean square).")
    if shares := summary.get("agreement_by_decision"):
        each = ", ".join(f"{decision}: {share:.2%}" for decision, share in shares.items())
        print(f"{summary['agreement']:.2%} of decisions are unchanged ({each}).")
    if not summary["proved"]:
        sys.exit(
            f"The properties are NOT proved of {file}. "
            "Raise repair.timeout, or check that they can all hold."
        )
    print(f"All properties are proved of {file}")
    return summary.get("agreement")
