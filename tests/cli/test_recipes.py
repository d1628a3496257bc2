"""What the interval recipes rely on, through the train command."""

import json
from pathlib import Path

import pytest
import torch
import yaml

import certtrain
from certtrain.data import load_split
from certtrain.objectives import Step
from tests.cli.test_certify import CHECKPOINT, results
from tests.cli.test_ranks import run_script
from tests.cli.test_train import stored
from tests.data.test_images import save


@pytest.mark.parametrize(
    ("objective", "stated"),
    [
        ("ibp", "classification"),
        ("crown_ibp", "clothing_footwear"),
        ("sabr", "clothing_footwear"),
        ("mtl_ibp", "classification"),
    ],
)
@pytest.mark.slow
def test_each_interval_objective_learns_something_provable(train, objective, stated):
    settings = "data.limit=null", "trainer.max_epochs=5", "attack.steps=1", "eps=0.05", "test=100"
    train(f"objective={objective}", f"property={stated}", *settings, "model=cnn", "output_dir=run")
    report, _ = results("run/test")
    assert min(report["clean_accuracy"], report["certified_accuracy"]) > 0.6


def test_training_and_test_eps_may_differ(train, certify, monkeypatch):
    radii, real = [], Step.__init__

    def watched(self, *arguments):
        real(self, *arguments)
        radii.append(self.claim.region.radius.max().item())

    monkeypatch.setattr(Step, "__init__", watched)
    train("objective=ibp", "eps=0.1", "train_eps=0.3", "output_dir=run")
    certify(CHECKPOINT, "limit=1", "method=ibp", "output_dir=out")
    assert radii == pytest.approx([0, 0.15, 0.3, 0.3]) and results()[0]["eps"] == 0.1


@pytest.mark.parametrize("validation", [0, 30])
def test_checkpoints_hold_the_training_datas_statistics(train, validation):
    sizes = f"data.validation={validation}", f"data.limit={100 + validation}", "batch_size=100"
    train("model=cnn", "objective=ibp", *sizes, "output_dir=run")
    x = load_split({"name": "digits"}, "train")[: 100 + validation].hold_out(validation)[0].x
    for name in ("last", "best"):
        state = stored("run", name)["state_dict"]
        z = torch.conv2d(x, state["model.0.weight"], state["model.0.bias"], 2, 1)
        torch.testing.assert_close(state["model.1.running_mean"], z.mean((0, 2, 3)))
        torch.testing.assert_close(state["model.1.running_var"], z.var((0, 2, 3)))


def test_mixed_precision_trains_and_certifies_at_full_precision(train, certify):
    settings = "model=resnet", "objective=[mtl_ibp,crown_ibp]", "eps=0.001", "test=30"
    train(*settings, "+trainer.precision=bf16-mixed", "output_dir=run")
    certify(CHECKPOINT, "limit=30", "method=[ibp,dual]", "output_dir=out")
    margins = [[float(row["margin"]) for row in results(out)[1]] for out in ("run/test", "out")]
    assert margins[0] == pytest.approx(margins[1], abs=1e-4)
    assert next(certtrain.load("run/checkpoints/last.ckpt").parameters()).dtype == torch.float32


def test_a_folder_of_pictures(train, certify):
    for value in range(40):
        save(
            Path("pictures"),
            f"{['dark', 'light'][value // 20]}/{value}.png",
            value // 20 * 200 + value,
        )
    data = "data=image_folder", "data.path=pictures", "data.validation=2", "augment.flip=true"
    train(*data, "batch_size=10", "trainer.max_epochs=15", "output_dir=run")
    certify(CHECKPOINT, "output_dir=out")
    assert (results()[0]["samples"], results()[0]["certified_accuracy"]) == (8, 1)


@pytest.mark.slow
def test_optuna_maximises_the_validation_score_on_joblibs_workers(train):
    for plugin in ("hydra_optuna_sweeper", "hydra_joblib_launcher"):
        pytest.importorskip(f"hydra_plugins.{plugin}")
    run_script(
        *("train", "--multirun", "hydra/sweeper=optuna", "hydra/launcher=joblib"),
        *(
            "hydra.sweeper.direction=maximize",
            "hydra.sweeper.n_trials=2",
            "hydra.launcher.n_jobs=2",
        ),
        *("optimizer.lr=interval(0.001,0.02)", "trainer.max_epochs=1", "eps=0.01", "test=5"),
        *("wandb.mode=disabled", "pictures=false", "output_dir=sweep"),
    )
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    scores = [
        state["best_model_score"].item()
        for job in "01"
        for state in stored(f"sweep/{job}")["callbacks"].values()
        if state.get("monitor")
    ]
    assert best["best_value"] == pytest.approx(max(scores))
    assert json.loads(Path("sweep/1/test/report.json").read_text())["samples"] == 5
