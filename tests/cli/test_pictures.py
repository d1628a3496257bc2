import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import certtrain
from certtrain.spec import read_property
from certtrain.verify import Verifier, profile
from tests.cli.test_certify import CHECKPOINT, results
from tests.cli.test_train import leet
from tests.networks import linear


@pytest.fixture
def figures(monkeypatch):
    """The figures as they are saved, of whose curves only a few samples are looked at."""
    saved, real = [], Figure.savefig
    monkeypatch.setattr(profile, "_MOST_SAMPLES", 10)
    monkeypatch.setattr(profile, "_SECONDS", 600)
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: saved.append(f) or real(f, *a, **k))
    return saved


def uploaded(folder):
    (run,) = Path(folder, "wandb").glob("offline-run-*")
    summary = json.loads(leet("summary", run))["summary"]
    return {key for key in ("curves", "radius", "counterexamples") if key in json.dumps(summary)}


def test_a_resumed_run_draws_its_whole_course_and_wandb_gets_it(train, figures):
    train("output_dir=first", "trainer.log_every_n_steps=1")
    assert not figures
    train(
        *("resume=first/checkpoints/last.ckpt", "output_dir=run", "trainer.max_epochs=3"),
        *("trainer.log_every_n_steps=1", "pictures=true", "wandb.mode=offline"),
    )
    loss, *_, validation = figures[0].axes
    assert list(loss.lines[0].get_xdata()) == [0.5, 1, 1.5, 2, 2.5, 3]
    assert list(validation.lines[-1].get_xdata()) == [1, 2, 3]
    assert validation.lines[-1].get_label() == "proved by ibp + dual"
    for name in ("curves", "validation/radius", "validation/counterexamples"):
        assert Path(f"run/{name}.png").read_bytes().startswith(b"\x89PNG")
    assert uploaded("run") == {"curves", "radius", "counterexamples"}


def test_the_users_own_samples_are_drawn_but_not_uploaded(train, certify, figures):
    x = np.random.default_rng(0).normal(size=(130, 2))
    rows = "".join(f"{a:.3f},{b:.3f},{['$low^$', 'high'][int(a > 0)]}\n" for a, b in x)
    Path("own.csv").write_text(f"a,b,kind\n{rows}")
    own = "data=csv", "data.path=own.csv", "eps=0.5", "test=true"
    train(*own, "output_dir=run", "pictures=true", "wandb.mode=offline")
    assert Path("run/test/counterexamples.png").exists()
    assert uploaded("run") == {"curves", "radius"}

    certify(CHECKPOINT, "method=dual", "output_dir=out", "pictures=true")
    assert figures[-2].axes[0].get_yticklabels()[0].get_text().startswith("x[0] a ")
    _, proved, result = figures[-1].axes[0].lines
    assert proved.get_label() == "proved by dual, the first 10 samples"
    assert list(result.get_ydata()) == [results()[0]["certified_accuracy"]]


@pytest.mark.parametrize("radius", [False, True])
def test_the_curve_of_a_linear_model(monkeypatch, radius):
    monkeypatch.setattr(profile, "_SECONDS", 600)
    radii, verifier = torch.linspace(0.013, 0.413, 17), Verifier("ibp", radius=radius)
    stated = read_property("classification", eps=0.1)
    subject = verifier.prepare(linear([[1], [0]]), radii[:, None], [0] * 17, stated)
    found = profile.profile_of(subject, verifier.run(subject))
    assert (found.method, found.samples) == ("ibp", 17)
    assert found.proved == pytest.approx([int((radii > eps).sum()) / 17 for eps in found.eps])
    assert found.unbroken == (None if radius else found.proved)


def test_a_curve_that_would_take_too_long_is_left_out(monkeypatch, tmp_path):
    monkeypatch.setattr(profile, "_SECONDS", 0)
    monkeypatch.setattr(profile, "_TIME_SHARE", 0)
    report = certtrain.certify(linear([[1], [0]]), [[1.0]], [0], 0.1, output_dir=tmp_path)
    assert report.certified_accuracy == 1 and not list(tmp_path.glob("*.png"))
