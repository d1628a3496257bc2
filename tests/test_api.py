import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import certtrain
from certtrain.formats.onnx_out import write_onnx
from certtrain.graph import trace
from certtrain.models import conv_large, mlp
from tests.cli.test_instances import BOX, DECLARED

X, LABELS = torch.rand(6, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_float_dtype(dtype):
    model, x = conv_large((1, 8, 8), 10).to(dtype), X.to(dtype)
    found = certtrain.margins(model, x, LABELS, 0.01)
    assert found.dtype == dtype
    assert certtrain.certify(model, x, LABELS, 0.01).counts()["errors"] == 0
    expected = certtrain.margins(model.double(), x.double(), LABELS, 0.01)
    torch.testing.assert_close(found, expected.to(dtype))


def test_robust_loss_is_the_cross_entropy_of_the_margins():
    model = mlp((1, 8, 8), 10)
    expected = F.cross_entropy(-certtrain.margins(model, X, LABELS, 0.1), LABELS)
    torch.testing.assert_close(certtrain.robust_loss(model, X, LABELS, 0.1), expected)
    with torch.autocast("cpu"):
        torch.testing.assert_close(certtrain.robust_loss(model, X, LABELS, 0.1), expected)


def test_robust_loss_trains_batch_norm_like_a_forward_pass():
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 6)
    )
    loss = certtrain.robust_loss(model, X, LABELS, 0)
    assert model[2].num_batches_tracked == 1
    expected = F.cross_entropy(model(X), LABELS)
    found, wanted = (
        torch.autograd.grad(each, list(model.parameters())) for each in (loss, expected)
    )
    torch.testing.assert_close((loss, found), (expected, wanted))


def test_margins_follow_changes_to_the_model():
    model = mlp((1, 8, 8), 10)
    certtrain.margins(model, X, LABELS, 0)
    model[-1] = nn.Linear(100, 7)
    outputs = model(X)
    expected = outputs.gather(1, LABELS[:, None]) - outputs
    torch.testing.assert_close(certtrain.margins(model, X, LABELS, 0), expected)


IMPORTS = """
import sys, torch, certtrain

def loaded(*names):
    print("loaded", [name for name in names if name in sys.modules])

certtrain.margins(torch.nn.Linear(1, 2), torch.zeros(1, 1), [0], 0.1)
loaded("onnx", "highspy", "scipy", "pysdd", "loky")
from certtrain.cli.certify import main
main()
loaded("matplotlib")
import certtrain.cli.certify_data, certtrain.pictures
[getattr(certtrain, name) for name in certtrain.__all__]
loaded("lightning")
"""


@pytest.mark.slow
def test_slow_imports_wait_until_they_are_needed(tmp_path):
    write_onnx(trace(mlp((1,), 1, [2]), torch.zeros(1, 1)), tmp_path / "net.onnx")
    (tmp_path / "p.vnnlib").write_text(f"{DECLARED}{BOX}(assert (<= Y_0 9))")
    command = [sys.executable, "-c", IMPORTS, "onnx=net.onnx", "vnnlib=p.vnnlib"]
    printed = subprocess.check_output(command, text=True, cwd=tmp_path)
    assert "\nsat\n" in printed and printed.count("loaded []") == 3, printed
