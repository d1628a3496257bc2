"""What the commands say of the user's own files, and a checkpoint on new ones."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_certify import CHECKPOINT, results

X = np.random.default_rng(0).uniform(size=(60, 2))
COLUMNS = {"id": range(60), "kind": X.argmax(1), "a": X[:, 0], "b": X[:, 1], "age": range(60)}
BRIEF = "objective=cross_entropy", "trainer.max_epochs=1", "data.validation=0", "output_dir=run"


def table(name, columns):
    rows = [columns, *zip(*(COLUMNS[column] for column in columns), strict=True)]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def test_columns_are_found_by_name_and_a_fifth_is_said_to_be_one(train, certify, capsys):
    table("own.csv", ["id", "kind", "a", "b"])
    table("moved.csv", ["b", "a", "id", "kind"])
    table("other.csv", ["b", "kind", "a", "age"])
    train("data=csv", "data.path=own.csv", "data.target=1", "data.ignore=id", *BRIEF)

    def verdicts(*settings):
        folder = settings[0].replace("=", "_")
        certify(CHECKPOINT, "method=ibp", "attack=null", f"output_dir={folder}", *settings)
        margins = [row["margin"] for row in results(folder)[1]]
        return margins, "only a fifth" in capsys.readouterr().out

    (fifth, is_said), (whole, _) = verdicts("data.header=true"), verdicts("data.test_path=own.csv")
    assert (len(set(fifth)), len(set(whole)), is_said) == (12, 60, False)
    assert verdicts("data.path=other.csv") == (fifth, True)
    assert verdicts("data.test_path=moved.csv", "+data.header=true") == (whole, False)
    with pytest.raises(SystemExit, match=r"Did you mean data\.header\?"):
        certify(CHECKPOINT, "data.heder=true")


def test_the_runs_own_test_file_is_not_taken_for_a_new_one(train, certify, capsys):
    for name in ("own.csv", "test.csv", "new.csv"):
        table(name, ["a", "b", "kind"])
    train("data=csv", "data.path=own.csv", "data.test_path=test.csv", *BRIEF)
    assert "raw features" not in capsys.readouterr().out
    certify(CHECKPOINT, "method=ibp", "attack=null", "data.path=new.csv")
    assert "test.csv, the run's own test file" in capsys.readouterr().out


def test_arrays_on_another_scale_are_remarked(train, certify, capsys):
    np.savez("own.npz", x_train=X, y_train=X.argmax(1))
    train("data=npz", "data.path=own.npz", *BRIEF)
    for factor in (1, 255):
        np.savez("new.npz", x_test=factor * X[:3], y_test=X[:3].argmax(1))
        certify(CHECKPOINT, "method=ibp", "attack=null", "data.path=new.npz")
        assert ("same units" in capsys.readouterr().out) == (factor == 255)
    with pytest.raises(SystemExit, match=r"no setting data\.test_path"):
        certify(CHECKPOINT, "data.test_path=new.npz")


def test_a_model_without_a_standardising_layer_is_remarked(train, capsys):
    table("own.csv", ["a", "b", "kind"])
    own = "model._target_=torch.nn.Linear", "+model.in_features=2", "+model.out_features=2"
    train("data=csv", "data.path=own.csv", *own, *BRIEF)
    assert "raw features" in capsys.readouterr().out
