"""Two processes over loopback do what one does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.cli.test_certify import results

SCRIPTS = Path(__file__).parents[2] / "scripts"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
]
# One plain gradient step of rate 1 shows the gradient itself.
STEP = [
    *("model=cnn", "objective=[mtl_ibp,l1,wong_kolter]", "init=ibp", "augment.crop=1", "eps=0.01"),
    *("attack.random_start=false", "attack.steps=1", "ramp.start=0.005", "batch_size=20"),
    *("optimizer=sgd", "optimizer.lr=1", "trainer.max_steps=1", "trainer.max_epochs=1"),
    *("data.limit=25", "data.validation=5", "test=7", "wandb.mode=disabled", "pictures=false"),
]


def run_script(name, *arguments, launcher=()):
    command = [sys.executable, *launcher, SCRIPTS / f"{name}.py", *arguments]
    environment = {**os.environ, "MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout


@pytest.mark.slow
def test_two_ranks_take_the_same_step_and_count_each_sample_once(train):
    train(*STEP, "output_dir=one")
    printed = run_script("train", *STEP, "trainer.devices=2")
    (two,) = Path("outputs/train").iterdir()
    states = [torch.load(Path(run, "checkpoints/last.ckpt"))["state_dict"] for run in ("one", two)]
    torch.testing.assert_close(*states, rtol=1e-4, atol=2e-5)
    reports = [results(Path(run, "test"))[0] for run in ("one", two)]
    assert [report["samples"] for report in reports] == [7, 7]
    assert reports[0]["certified_accuracy"] == reports[1]["certified_accuracy"]
    assert (
        printed.count("At the latest validation") == 1 and (two / "checkpoints/best.ckpt").exists()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "settings"), [(TORCHRUN, []), ([], ["devices=2"])])
def test_two_ranks_write_the_same_report(train, certify, launcher, settings):
    train("output_dir=run", "trainer.max_epochs=20", "model.hidden=[16]")
    job = [
        "checkpoint=run/checkpoints/last.ckpt",
        "limit=45",
        "batch_size=10",
        "radius=true",
        "workers=0",
        "pictures=false",
    ]
    certify(*job, "output_dir=one")
    run_script("certify", *job, *settings, launcher=launcher)
    (two,) = Path("outputs/certify").iterdir()
    assert {path.name for path in two.iterdir()} == {path.name for path in Path("one").iterdir()}
    assert json.loads((two / "report.json").read_text()) == results("one")[0]
    for alone, shared in zip(results("one")[1], results(two)[1], strict=True):
        assert float(alone.pop("margin")) == pytest.approx(float(shared.pop("margin")), abs=1e-5)
        assert alone | {"seconds": ""} == shared | {"seconds": ""}
    np.testing.assert_array_equal(
        *(np.load(Path(run, "counterexamples.npz"))["x"] for run in ("one", two))
    )


def test_what_cannot_be_shared_is_refused(train):
    with pytest.raises(SystemExit, match="make it a multiple"):
        train("trainer.devices=2", "trainer.accelerator=cpu", "batch_size=5")
    with pytest.raises(SystemExit, match="one device each"):
        train("--multirun", "trainer.devices=2", "trainer.accelerator=cpu", "seed=0,1")
