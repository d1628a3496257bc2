"""Both commands on a GPU, or on its stand-in."""

import json

import numpy as np
import pytest
import torch

import certtrain

LAST = "checkpoints/last.ckpt"


@pytest.mark.parametrize(
    "settings",
    [
        "objective=combined objective.dl2.weight=balanced pictures=true",
        "model=resnet objective=mtl_ibp trainer.precision=bf16-mixed augment.crop=1",
        "model=conv_small objective=crown_ibp trainer.precision=16-mixed",
        "property=standard_robustness norm=2 optimizer=sgd trainer.gradient_clip_val=1",
    ],
)
def test_training_is_replayed_and_certified_alike_on_both_devices(
    gpu, replays, train, certify, tmp_path, capsys, settings
):
    train(*settings.split(), "batch_size=10", "trainer.log_every_n_steps=2", "output_dir=run")
    assert "not replayed" not in capsys.readouterr().out
    assert replays.called or "precision=16-mixed" in settings
    counts = []
    for folder, device in (("there", gpu), ("here", "cpu")):
        chosen = f"device={device}", f"output_dir={folder}", "method=dual", "eps=0.001", "limit=50"
        certify(f"checkpoint=run/{LAST}", *chosen)
        counts.append(json.loads((tmp_path / folder / "report.json").read_text())["yes"])
    assert counts[0] == counts[1]


def test_label_rules_are_replayed(gpu, replays, train, capsys):
    x = np.random.default_rng(0).random((200, 5), dtype=np.float32)
    np.savez("labels.npz", x_train=x, y_train=(x[:, :3] > 0.5).astype(np.uint8))
    given = "data=npz", "data.path=labels.npz", "rules='y[0] or y[1]'", "batch_size=10"
    train(*given, "objective=[semantic,product]")
    assert "not replayed" not in capsys.readouterr().out
    assert replays.called


@pytest.mark.parametrize("on_gpu", [(True, True), (True, False), (False, True)])
def test_a_run_resumes_on_either_device(gpu, replays, train, on_gpu):
    plain = ["gpu.replay=false"] if gpu == "cpu" else []  # the stand-in would replay on any CPU
    where = {True: [f"trainer.accelerator={gpu}"], False: ["trainer.accelerator=cpu", *plain]}
    same = "batch_size=10", "trainer.max_epochs=3", "trainer.gradient_clip_val=0.1"
    train(*same, *where[False], "output_dir=whole")
    train(*same, *where[on_gpu[0]], "trainer.max_steps=10", "output_dir=run")
    train(*same, *where[on_gpu[1]], f"resume=run/{LAST}")
    weights = (certtrain.load(f"{run}/{LAST}").state_dict() for run in ("run", "whole"))
    assert replays.called
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)
