import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from certtrain.settings import CONFIG_DIR
from certtrain.training import RobustModule
from tests.data.test_sources import write_idx

OWN_MODEL = """
from torch import nn

class Net(nn.Module):
    def __init__(self, classes, hidden=12):
        super().__init__()
        self.first, self.norm = nn.Linear(64, hidden), nn.BatchNorm1d(hidden)
        self.drop, self.last = nn.Dropout(0.2), nn.Linear(hidden, classes)

    def forward(self, x):
        return self.last(self.drop(self.norm(self.first(x.flatten(1))).relu()))
"""


def stored(run, name="last"):
    return torch.load(f"{run}/checkpoints/{name}.ckpt", weights_only=True)


def choices(*groups):
    return [f"{g}={path.stem}" for g in groups for path in sorted((CONFIG_DIR / g).glob("*.yaml"))]


@pytest.mark.parametrize(
    "choice", choices("objective", "property", "model", "optimizer", "scheduler", "ramp")
)
def test_every_choice_trains(train, choice):
    if choice in ("objective=l1", "objective=warm_up"):
        with pytest.raises(SystemExit, match="besides l1 and warm_up"):
            train(choice)
        choice = choice.replace("=", "=[pgd,") + "]"
    if choice == "objective=semantic":
        with pytest.raises(SystemExit, match="needs multi-label data"):
            train(choice)
        return
    cheap = ["objective=ibp"] if choice.startswith("model") else []
    train(choice, *cheap, "output_dir=run", "data.limit=50", "batch_size=10")
    contents = stored("run")
    assert contents["global_step"] == 4
    assert all(tensor.isfinite().all() for tensor in contents["state_dict"].values())
    assert Path("run/checkpoints/best.ckpt").exists()


@pytest.mark.parametrize("choice", choices("experiment"))
def test_every_experiment_runs(train, choice):
    write_idx(Path("idx"))
    grey = ["data=mnist"] if "cifar10" in choice else []
    train(
        choice,
        *grey,
        "data.root=idx",
        "data.validation=2",
        "output_dir=run",
        "trainer.max_epochs=1",
    )
    assert stored("run")["global_step"] == 1


def test_the_papers_recipe(command, monkeypatch):
    jobs = []
    monkeypatch.setattr("certtrain.cli.train_job.run", jobs.append)
    command("train", "experiment=wong_kolter_fashion")
    config = jobs[0].config
    assert (config["data"]["name"], config["eps"], config["clip"]) == ("fashion_mnist", 0.1, None)
    assert (config["optimizer"]["lr"], config["batch_size"]) == (0.001, 50)
    assert (config["ramp"]["start"], config["trainer"]["max_epochs"]) == (0.05, 100)


def test_terms_are_added_and_reweighted_from_the_command_line(train):
    train(
        "objective=[pgd,godel,certified_logic]",
        "objective.pgd.weight={start:0,end:1,epochs:1}",
        "objective.godel.weight=balanced",
        "objective.godel.logic.implication=residuum",
        "objective.certified_logic.logic=product",
        "property=clothing_footwear",
        "output_dir=run",
    )
    terms = stored("run")["certtrain"]["config"]["objective"]
    assert set(terms) == {"pgd", "godel", "certified_logic", "cross_entropy"}
    assert stored("run")["state_dict"]["objective.balanced.0.norms"][0] > 0


@pytest.mark.parametrize("stop", ["killed", "trainer.max_steps=7", "trainer.max_epochs=2"])
def test_resuming_is_exact(train, monkeypatch, stop):
    Path("resumed_net.py").write_text(OWN_MODEL)
    common = (
        *("model._target_=resumed_net.Net", "objective=[wong_kolter,dl2]", "batch_size=20"),
        *(
            "objective.dl2.weight=balanced",
            "augment.crop=1",
            "ramp.start=0.05",
            "ramp.epochs=3",
            "scheduler.epochs=4",
        ),
    )
    shares, real, fatal = {}, RobustModule.training_step, []

    def watched(self, *args):
        if self.global_step in fatal:
            raise MemoryError
        share = self.plan.region_share(self.global_step / self.plan.steps_per_epoch)
        assert shares.setdefault(self.global_step, share) == share
        return real(self, *args)

    monkeypatch.setattr(RobustModule, "training_step", watched)
    train(*common, "trainer.max_epochs=4", "output_dir=whole")
    if stop == "killed":
        fatal.append(12)
        with pytest.raises(MemoryError):
            train(*common, "trainer.max_epochs=4", "output_dir=parts")
        fatal.clear()
    else:
        train(*common, stop, "output_dir=parts")
    assert 0 < stored("parts")["global_step"] < 20
    train(*common, "trainer.max_epochs=4", "resume=parts/checkpoints/last.ckpt")
    assert (shares[0], shares[19], stored("parts")["global_step"]) == (0.5, 1, 20)
    torch.testing.assert_close(
        stored("parts")["state_dict"], stored("whole")["state_dict"], rtol=0, atol=0
    )


def test_a_finished_run_can_be_extended(train):
    train("output_dir=run")
    before = stored("run")["state_dict"]["model.1.weight"]
    train("resume=run/checkpoints/last.ckpt", "trainer.max_epochs=4")
    assert not torch.equal(stored("run")["state_dict"]["model.1.weight"], before)
    assert stored("run")["certtrain"]["config"]["ramp"]["epochs"] == 1


def test_a_moved_run_remembers_its_best(train):
    train("output_dir=first", "test=5")
    contents = stored("first")
    for state in contents["callbacks"].values():
        if state.get("monitor"):
            state["best_model_score"] = state["kth_value"] = torch.tensor(1.0)
            state["best_k_models"] = dict.fromkeys(state["best_k_models"], torch.tensor(1.0))
    torch.save(contents, "first/checkpoints/last.ckpt")
    best = Path("first/checkpoints/best.ckpt").read_bytes()
    Path("first").rename("moved")
    train("resume=moved/checkpoints/last.ckpt", "trainer.max_epochs=3")
    assert stored("moved")["global_step"] == 6
    assert Path("moved/checkpoints/best.ckpt").read_bytes() == best
    assert not Path("moved/test").exists() and list(Path("moved").glob("test_*/report.json"))


@pytest.mark.parametrize(
    ("override", "steps"),
    [
        ("data.validation=0", 4),
        ("trainer.check_val_every_n_epoch=9", 4),
        ("+trainer.limit_train_batches=1", 2),
    ],
)
def test_both_checkpoints_are_always_written(train, override, steps):
    train(override, "output_dir=run")
    assert stored("run")["global_step"] == steps >= stored("run", "best")["global_step"]


@pytest.mark.parametrize("override", ["eps=0.05", "trainer.gradient_clip_val=0.5"])
def test_resuming_with_other_settings_is_refused(train, override):
    train(override, "output_dir=run")
    with pytest.raises(SystemExit, match=f"It had {override}"):
        train("resume=run/checkpoints/last.ckpt")


def test_a_run_never_overwrites_another(train):
    train("output_dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=r"already holds a run.* resume="):
        train("output_dir=run", "seed=1")
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def leet(*arguments):
    command = [sys.executable, "-m", "wandb", "leet", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def test_a_sweep_has_one_wandb_run_for_each_job(train):
    options = "wandb.mode=null", "trainer.log_every_n_steps=1", "test=20", "objective=combined"
    train("--multirun", "seed=3,4", "output_dir=sweep", *options)
    for job, seed in (("0", 3), ("1", 4)):
        (run,) = Path("sweep", job, "wandb").glob("offline-run-*")
        config = json.loads(leet("summary", run))["config"]
        assert (config["seed"], config["eps"], config["clip"]) == (seed, 0.1, [0, 1])
        assert yaml.safe_load(Path("sweep", job, "train.yaml").read_text())["seed"] == seed
    with pytest.raises(SystemExit, match="sweep already holds"):
        train("--multirun", "seed=5,6", "output_dir=sweep")
    history = leet("history", run, "--keys", "*")
    for key in (
        *("loss/wong_kolter", "loss/dl2", "loss/product", "loss/cross_entropy", "eps"),
        *("train/samples_per_second", "train/unstable_relus", "val/holds_at_random_point"),
        *(f"val/{kind}_accuracy" for kind in ("clean", "attacked", "certified")),
    ):
        assert f'"{key}"' in history
    assert [row.split("|")[1] for row in Path("sweep/summary.md").read_text().splitlines()[2:]] == [
        " `seed=3` ",
        " `seed=4` ",
    ]


def test_without_a_login_wandb_is_offline(train, monkeypatch, capsys, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    train("output_dir=run", "wandb.mode=null")
    assert "wandb sync" in capsys.readouterr().out
    assert list(Path("run/wandb").glob("offline-run-*"))
    with pytest.raises(SystemExit, match="no login"):
        train("wandb.mode=online")


def test_collapse_and_vacuity_are_called_out(train, capsys):
    collapse = "objective=dl2", "objective.dl2.weight=1e6", "data.validation=100"
    train(*collapse, "property.formula='all(y[0] > v + 1 for v in y[1:])'")
    assert "Accuracy is at chance level" in capsys.readouterr().out
    train("objective=dl2", "property.formula='implies(y[0] > 1000, y[1] > 0)'")
    assert "holds only vacuously: its premise" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eps=-1"], "eps must be"),
        (["clip=[0,0.5]"], "outside clip"),
        (["data=npz"], "needs data.path"),
        (["data=npz", "data.path=absent.npz"], "no file"),
        (["model._target_=nowhere.Net"], "Cannot import"),
        (["model._target_=torch.nn.GELU"], "`gelu` is not supported"),
        (["property.formula='y[10] > 0'"], "index from 0 to 9"),
        (["property=absent.yaml"], "Cannot read"),
        (["property=standard_robustness", "property.detla=1"], "does not use `detla`"),
        (["optimizer.lr=-1"], "learning rate"),
        (["trainer.max_epochs=0"], "max_epochs"),
        (["init=magic"], "ibp or null"),
        (["augment.crop=-1"], "augment.crop"),
        (["train_eps=-1"], "train_eps"),
        (["objective=sabr", "objective.sabr.size=2"], "from 0 to 1"),
        (["batch_size=0"], "batch_size"),
        (["objective.wong_kolter.weight=heavy"], "weight"),
        (["trainer.precision=bf16-true"], "bf16-mixed"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(train, overrides, message):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        train(*overrides, "output_dir=run")
    assert not Path("run").exists()


def test_divergence_stops_the_run(train):
    with pytest.raises(SystemExit, match="NaN"):
        train("optimizer=sgd", "optimizer.lr=1e30", "output_dir=run")
    assert not Path("run/checkpoints/last.ckpt").exists()
