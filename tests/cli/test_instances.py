"""The certify command on ONNX and VNN-LIB files, and its export of them."""

import csv
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import certtrain
from certtrain.formats.onnx_out import write_onnx
from certtrain.graph import trace
from certtrain.models import mlp
from tests.cli.test_certify import CHECKPOINT, results
from tests.networks import linear

DECLARED = "(declare-const X_0 Real) (declare-const Y_0 Real)\n"
BOX = "(assert (>= X_0 -1)) (assert (<= X_0 1))\n"
TWO_BOXES = "(assert (or (and (>= X_0 -1) (<= X_0 -0.5)) (and (>= X_0 0.5) (<= X_0 1))))\n"


@pytest.fixture
def files(certify):
    """y = -relu(x), and a function that writes a property of it."""
    write_onnx(trace(nn.Sequential(nn.ReLU(), linear([[-1]])), torch.zeros(1, 1)), Path("net.onnx"))

    def write(name, violation, box=BOX):
        Path(name).write_text(f"{DECLARED}{box}(assert {violation})\n")
        return name

    return write


@pytest.mark.parametrize(
    ("violation", "box", "word"),
    [
        ("(>= Y_0 0)", BOX, "sat"),
        ("(>= Y_0 0.001)", BOX, "unsat"),
        ("(<= Y_0 -1)", BOX, "sat"),
        ("(> Y_0 0)", BOX, "unknown"),
        ("(<= Y_0 -0.9)", TWO_BOXES, "sat"),
        ("(and (<= Y_0 -0.1) (>= Y_0 -0.4))", TWO_BOXES, "unsat"),
        ("(and (<= Y_0 -0.1) (<= X_0 0.05))", BOX, "unsat"),
    ],
)
def test_one_instance(certify, files, capsys, violation, box, word):
    certify("onnx=net.onnx", f"vnnlib={files('p.vnnlib', violation, box)}", "output_dir=out")
    printed = capsys.readouterr().out
    assert printed.startswith(f"{word}\n") and ("Y = [" in printed) == (word == "sat")
    report, (row,) = results()
    assert report["samples"] == 1 and "clean_accuracy" not in report
    assert row["answer"] == certtrain.certify_onnx("net.onnx", "p.vnnlib").answer
    text = Path("out/results/0.txt").read_text()
    assert text.split()[0] == word
    if word == "sat":
        x, y = map(float, re.findall(r"_0 (\S+?)\)", text))
        assert y == -max(x, 0) and np.load("out/counterexamples.npz")["x"] == x


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.slow
def test_a_list_goes_on_past_a_damaged_file(certify, files, workers):
    names = (
        files("=a.vnnlib", "(>= Y_0 1)"),
        files("b.vnnlib", "(>= Y_0"),
        files("c.vnnlib", "(<= Y_0 0)"),
    )
    Path("list.csv").write_text("".join(f"net.onnx,{name},20\n" for name in names))
    with pytest.raises(SystemExit, match=r"b\.vnnlib, line 3"):
        certify("instances=list.csv", "output_dir=out", f"workers={workers}")
    assert [row["answer"] for row in results()[1]] == ["YES", "ERROR", "NO"]
    with Path("out/results.csv").open() as file:
        assert [row["result"] for row in csv.DictReader(file)] == ["unsat", "error", "sat"]


def test_require_sets_the_exit_status(certify, files):
    certify("onnx=net.onnx", f"vnnlib={files('p.vnnlib', '(>= Y_0 1)')}", "require=1")
    with pytest.raises(SystemExit) as stop:
        certify("onnx=net.onnx", f"vnnlib={files('p.vnnlib', '(>= Y_0 0)')}", "require=0.9")
    assert stop.value.code == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vnnlib=p.vnnlib"], "Give either"),
        (["onnx=net.onnx", "vnnlib=p.vnnlib", "eps=0.1"], "leave out eps"),
        (["onnx=net.onnx", "vnnlib=p.vnnlib", "require=90"], "from 0 to 1"),
        (["onnx=net.onnx", "vnnlib=none.vnnlib"], "none.vnnlib"),
        (["onnx=p.vnnlib", "vnnlib=p.vnnlib"], "p.vnnlib"),
        (["onnx=net.onnx", "data=digits"], r"shape \(1,\)"),
    ],
)
def test_mistakes_leave_no_folder(certify, files, arguments, message):
    files("p.vnnlib", "(>= Y_0 1)")
    with pytest.raises(SystemExit, match=message):
        certify(*arguments, "output_dir=out")
    assert not Path("out").exists()


def test_an_imported_network_trains(certify):
    write_onnx(trace(mlp((4,), 3, [5]), torch.zeros(1, 4)), Path("net.onnx"))
    model = certtrain.load("net.onnx")
    certtrain.robust_loss(model, torch.rand(6, 4), torch.arange(6) % 3, 0.1).backward()
    assert [each.grad.abs().sum() > 0 for each in model.parameters()] == [True] * 4


@pytest.fixture
def exported(train, certify):
    def export(*settings):
        train("output_dir=run", "model.hidden=[16]", "trainer.max_epochs=30", "eps=0.04")
        certify(CHECKPOINT, "limit=12", *settings, "output_dir=out")
        certify(CHECKPOINT, "limit=12", *settings, "export=files")
        answers = [row["answer"] for row in results()[1]]
        assert set(answers) == {"YES", "NO"}
        return answers

    return export


@pytest.mark.parametrize(
    "formula",
    [None, "implies(label < 5, max(p[0], p[1]) > p[2] or y[3] - x[0, 1, 2] > y0[3] - 0.05)"],
)
def test_an_export_gets_the_checkpoints_answers(exported, certify, formula):
    settings = [f"property.formula='{formula}'"] * bool(formula)
    expected = exported(*settings)
    certify("instances=files/instances.csv", "workers=0", "output_dir=listed")
    certify(
        "onnx=files/network.onnx",
        "data=digits",
        "eps=0.04",
        "limit=12",
        *settings,
        "output_dir=data",
    )
    for folder in ("listed", "data"):
        assert [row["answer"] for row in results(folder)[1]] == expected


def test_marabou_agrees(exported):
    program = Path(pytest.importorskip("maraboupy").__path__[0]).parents[3] / "bin/Marabou"
    for index, answer in enumerate(exported()):
        files = "files/network.onnx", f"files/sample_{index}.vnnlib"
        said = subprocess.run([program, *files], capture_output=True, text=True).stdout.split()
        assert ("unsat" in said, "sat" in said) == (answer == "YES", answer == "NO")


@pytest.mark.parametrize(
    ("setting", "message"), [("norm=2", "no L2 balls"), ("property=standard_robustness", "softmax")]
)
def test_what_vnnlib_cannot_say_is_refused(train, certify, setting, message):
    train("output_dir=run")
    with pytest.raises(SystemExit, match=message):
        certify(CHECKPOINT, setting, "export=files")


def test_the_competitions_small_instances(certify, public_data):
    folder = public_data / "vnncomp2021/tiny"
    certify(f"instances={folder / 'instances.csv'}", "workers=0", "output_dir=out")
    with (folder / "expected.csv").open() as file:
        expected = [{"holds": "YES", "violated": "NO"}[r["expected"]] for r in csv.DictReader(file)]
    assert [row["answer"] for row in results()[1]] == expected


@pytest.mark.parametrize(
    ("net", "number", "answer"), [("3_3", 2, "YES"), ("1_9", 7, "NO"), ("1_1", 6, "YES")]
)
def test_hard_acas_xu_instances(public_data, net, number, answer):
    folder = public_data / "vnncomp2021/acasxu"
    files = folder / f"ACASXU_run2a_{net}_batch_2000.onnx", folder / f"prop_{number}.vnnlib"
    assert certtrain.certify_onnx(*files).answer == answer
