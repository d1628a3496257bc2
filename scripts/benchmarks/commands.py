"""The commands from the shell: their start-up, and an epoch beside a bare loop.

Usage: python scripts/benchmarks/commands.py [OBJECTIVE ...]. See docs/performance.md.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import torch
from harness import DEVICE, ON_GPU, PUBLIC, print_machine
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from certtrain.data import load_split
from certtrain.models import conv_small
from certtrain.objectives import Objective
from certtrain.settings import CONFIG_DIR
from certtrain.spec import read_property
from certtrain.training.loss import Loss, Moment
from certtrain.training.update import Update

_ACAS = PUBLIC / "vnncomp2021/acasxu"
_INSTANCE = f"onnx={_ACAS}/ACASXU_run2a_1_6_batch_2000.onnx", f"vnnlib={_ACAS}/prop_3.vnnlib"
_OBJECTIVES = "wong_kolter", "ibp", "mtl_ibp", "dl2", "cross_entropy"
_BATCH, _RATE = 50, 0.001


def seconds(script: str, *arguments: str) -> float:
    began = perf_counter()
    command = [sys.executable, str(Path(__file__).parents[1] / script), *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return perf_counter() - began


def epoch_by_script(objective: str, folder: Path) -> float:
    """Lightning's set-up, the logs and the checkpoints count; imports and validation do not."""
    data = "data=mnist", f"data.root={PUBLIC / 'mnist'}", "data.validation=0", "model=conv_small"
    plan = f"objective={objective}", "ramp=none", "scheduler=constant", f"optimizer.lr={_RATE}"
    rest = "trainer.max_epochs=1", "test=1", "pictures=false", "wandb.mode=offline"
    seconds("train.py", *data, *plan, *rest, f"output_dir={folder}")
    return json.loads((folder / "test/report.json").read_text())["train_seconds"]


def epoch_by_loop(objective: str) -> float:
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        terms = instantiate(compose("train", [f"objective={objective}"]).objective, _convert_="all")
    train = load_split({"name": "mnist", "root": PUBLIC / "mnist"}, "train").to(DEVICE)
    torch.manual_seed(0)
    model = conv_small((1, 28, 28), 10).to(DEVICE)
    loss = Loss(model, read_property("classification", eps=0.1, clip=(0, 1)), Objective(terms))
    optimizer = torch.optim.Adam(model.parameters(), _RATE, fused=True)
    moment, update = Moment(1, 1, loss.objective.scheduled(0)), ON_GPU and Update(loss, optimizer)
    began = perf_counter()
    for samples in torch.randperm(len(train), device=DEVICE).split(_BATCH):
        batch = train[samples]
        if update:
            update(batch.x, batch.labels, moment)
            continue
        optimizer.zero_grad()
        loss(batch.x, batch.labels, moment)[0].backward()
        optimizer.step()
    next(model.parameters()).sum().item()
    return perf_counter() - began


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"--help: {min(seconds('train.py', '--help') for _ in range(3)):.2f} s")
        runs = (seconds("certify.py", *_INSTANCE, f"output_dir={folder}/{run}") for run in range(3))
        if _ACAS.exists():
            print(f"One ACAS Xu instance: {min(runs):.2f} s")
        print("\n| Objective | Bare loop, s | train.py, s | Overhead |\n" + "|---" * 4 + "|")
        for objective in sys.argv[1:] or _OBJECTIVES:
            bare, script = epoch_by_loop(objective), epoch_by_script(objective, folder / objective)
            print(
                f"| {objective} | {bare:.1f} | {script:.1f} | {script / bare - 1:.0%} |", flush=True
            )


if __name__ == "__main__":
    main()
