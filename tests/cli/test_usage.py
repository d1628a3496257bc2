"""Help, mistyped command lines, printed commands and the user's own configs."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import MissingConfigException
from omegaconf import OmegaConf

from certtrain.cli.mistakes import explained
from certtrain.cli.quoting import pasteable
from certtrain.verify import Verdict
from certtrain.verify.files import write_verdicts
from tests.cli.test_certify import CHECKPOINT, results
from tests.cli.test_train import choices


def test_help_names_the_choices_without_importing_torch():
    script = Path(__file__).parents[2] / "scripts/train.py"
    command = [sys.executable, "-X", "importtime", script, "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "hydra" in run.stderr and " torch" not in run.stderr
    for choice in choices("data", "model", "objective", "property", "experiment"):
        assert choice.partition("=")[2] in run.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train objectve=dl2", "Did you mean objective?"),
        ("train objective=wong_koler", "Did you mean wong_kolter?"),
        ("train trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("train --multirun seed=0,1 lr=3", "Did you mean optimizer.lr?"),
        ("train experiment=mnist", "or mnist_cpu or"),
        ("train experiment=null", "leave it out"),
        ("train eps 0.1", "Did you mean eps=0.1?"),
        ("train wandb=offline", "wandb.NAME=VALUE"),
        ("train seed=0 --multirun eps=1", "before or after"),
        ("train property.formula=y[0]>0", "write 'property.formula=\"y[0]>0\"'"),
        ("certify --checkpoint x", "Did you mean checkpoint=VALUE?"),
        ("certify method=dula", "Did you mean dual?"),
        ("certify onnx=net.onnx", "with vnnlib=FILE"),
    ],
)
def test_a_mistake_gets_a_suggestion(command, line, message):
    with pytest.raises(SystemExit) as stop:
        command(*line.split())
    assert message in stop.value.code and stop.value.code.count("\n") <= 1


def test_a_missing_plugin_names_its_extra():
    error = MissingConfigException("Could not find it", "hydra/launcher/joblib", ["basic"])
    assert explained(error).endswith('pip install ".[sweeps]"')


@pytest.mark.parametrize(
    "text", ["/a b", "/a,b (2)", "/$(ls);`ls`", '/it\'s "x"', "/${seed}", "/é"]
)
def test_a_printed_setting_reads_back_as_its_text(text):
    (word,) = shlex.split(pasteable("resume", text))
    value = OverridesParser.create().parse_override(word).value()
    assert OmegaConf.create({"resume": value}).resume == text


def test_a_reason_is_no_spreadsheet_formula(tmp_path):
    write_verdicts([Verdict(0, None, reason="=cmd.vnnlib is damaged")], tmp_path)
    assert ",'=cmd" in (tmp_path / "verdicts.csv").read_text()


def test_own_configs_count_over_a_checkpoints_settings(train, certify, capsys):
    Path("mine/data").mkdir(parents=True)
    for name, size in (("first", 60), ("second", 7)):
        x, y = np.zeros((size, 3)), np.arange(size) % 2
        np.savez(f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        Path(f"mine/data/{name}.yaml").write_text(f"defaults: [npz, _self_]\npath: {name}.npz")
    Path("mine/strict.yaml").write_text("defaults: [certify, _self_]\nproperty: {delta: 0.01}")
    Path("mine/train.yaml").write_text("eps: 5")
    train("--config-dir=mine", "data=first", "property=standard_robustness", "output_dir=run")
    assert "train.yaml is ignored" in capsys.readouterr().err
    own = "--config-dir=mine", "--config-name=strict", "data=second"
    certify("--multirun", *own, CHECKPOINT, "method=ibp", "output_dir=out")
    report, _ = results("out/0")
    assert (report["samples"], report["property"]["delta"]) == (7, 0.01)
    assert f"| {report['certified_accuracy']:.2%} |" in Path("out/summary.md").read_text()
