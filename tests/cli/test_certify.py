import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import certtrain
from certtrain.bounds import Dual
from certtrain.data import load_split
from certtrain.models import mlp
from tests.cli.test_train import OWN_MODEL

CHECKPOINT = "checkpoint=run/checkpoints/last.ckpt"


def results(folder="out"):
    with Path(folder, "verdicts.csv").open() as file:
        return json.loads(Path(folder, "report.json").read_text()), list(csv.DictReader(file))


@pytest.mark.slow
def test_a_third_of_the_default_run_certifies_most_digits(train, certify, capsys):
    train("output_dir=run", "data.limit=null", "data.validation=0", "trainer.max_epochs=20")
    certify(CHECKPOINT, "output_dir=out")
    report, rows = results()
    assert report["certified_accuracy"] >= 0.7
    assert f"{report['certified_accuracy']:.2%}" in capsys.readouterr().out
    assert (report["samples"], report["eps"], report["clip"], report["errors"]) == (
        360,
        0.1,
        [0, 1],
        0,
    )
    assert list(rows[0]) == ["index", "answer", "method", "margin", "seconds", "reason"]
    assert [int(row["index"]) for row in rows] == list(range(360))
    assert sum(row["answer"] == "YES" for row in rows) == report["yes"]

    broken, test = np.load("out/counterexamples.npz"), load_split({"name": "digits"}, "test")
    index, witnesses = torch.from_numpy(broken["index"]), torch.from_numpy(broken["x"])
    assert index.tolist() == [int(row["index"]) for row in rows if row["answer"] == "NO"]
    assert (witnesses.double() - test.x[index]).abs().max() <= 0.1
    model = certtrain.load("run/checkpoints/last.ckpt")
    assert (model(witnesses).argmax(1) != test.labels[index]).all()


def test_settings_default_to_the_checkpoints_and_can_be_overridden(train, certify):
    train(
        "property=standard_robustness",
        "property.delta=0.3",
        "eps=2/255",
        "clip=null",
        "output_dir=run",
    )
    cases = {
        (): ("standard_robustness", 0.3, 2 / 255, None),
        ("property.delta=0.2", "eps=0.3"): ("standard_robustness", 0.2, 0.3, None),
        ("property=classification", "clip=[0,1]"): ("classification", None, 2 / 255, [0, 1]),
        ("property=rule.yaml", "attack=null"): ("rule", None, 0.25, None),
        ("property=rule.yaml", "property.region.clip=[0,2]"): ("rule", None, 0.25, [0, 2]),
        ("property.formula='y[0] > 0'",): ("custom", None, 2 / 255, None),
    }
    Path("rule.yaml").write_text("formula: p[0] <= 0.99\nregion: {eps: 0.25}\n")
    for number, (overrides, expected) in enumerate(cases.items()):
        certify(CHECKPOINT, "limit=7", "method=ibp", f"output_dir=out{number}", *overrides)
        report, _ = results(f"out{number}")
        stated = report["property"]
        assert (stated["name"], stated.get("delta"), report["eps"], report["clip"]) == expected
        assert report["samples"] == 7


def test_own_model_data_and_property_need_only_the_checkpoint(train, certify, monkeypatch):
    Path("my_net.py").write_text(OWN_MODEL)
    Path("box.yaml").write_text("formula: y[0] < 1000\nregion: {lower: -1, upper: 1}\n")
    x, y = np.random.default_rng(0).normal(size=(90, 64)), np.arange(90) % 3
    np.savez("d.npz", x_train=x, y_train=y, x_test=x[:9], y_test=y[:9])
    own = "model._target_=my_net.Net", "model.hidden=5", "data=npz", "data.path=d.npz"
    train(*own, "property=box.yaml", "output_dir=run")
    Path("my_net.py").unlink()
    Path("box.yaml").unlink()
    del sys.modules["my_net"]
    monkeypatch.chdir("run")
    certify("checkpoint=checkpoints/best.ckpt", "output_dir=out")
    assert (results()[0]["yes"], results()[0]["lower"]) == (9, -1)


def test_a_plain_state_dict(certify):
    model, test = mlp((1, 8, 8), 10, [7]), load_split({"name": "digits"}, "test")
    torch.save(model.state_dict(), "net.pth")
    certify(
        "model=mlp",
        "model.hidden=[7]",
        "weights=net.pth",
        "data=digits",
        "eps=0.01",
        "output_dir=out",
    )
    expected = certtrain.certify(model, test.x, test.labels, 0.01, clip=(0, 1))
    assert [row["answer"] for row in results()[1]] == [v.answer for v in expected.verdicts]
    with pytest.raises(SystemExit, match="already holds a run"):
        certify("model=mlp", "weights=net.pth", "data=digits", "output_dir=out")


def test_errors_are_saved_and_set_the_exit_status(train, certify, monkeypatch):
    train("output_dir=run")
    monkeypatch.setattr(Dual, "__call__", lambda *_: 1 / 0)
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        certify(
            CHECKPOINT,
            "method=dual",
            "limit=20",
            "eps=0",
            "property=standard_robustness",
            "output_dir=out",
        )
    report, rows = results()
    assert (
        0 < report["errors"] == sum(row["answer"] == "ERROR" for row in rows) == 20 - report["no"]
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "Give either checkpoint"),
        (["checkpoint=absent.ckpt"], "no file"),
        (["memory_budget=2GB"], "megabytes"),
        (["attack=true"], "attack.steps"),
        (["model=mlp", "weights=net.pth"], "data=NAME"),
        (["model=conv_small", "weights=net.pth", "data=digits"], "does not fit"),
        (["model=mlp", "weights=net.pth", "data=digits", "limit=0"], "limit"),
        (["model=mlp", "weights=net.pth", "data=digits", "method=exact"], "choose from"),
        (["model=mlp", "weights=net.pth", "data=digits", "device=tpu"], "try cpu"),
    ],
)
def test_bad_input(certify, overrides, message):
    torch.save(mlp((1, 8, 8), 10).state_dict(), "net.pth")
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        certify(*overrides, "output_dir=out")
    assert not Path("out").exists()
