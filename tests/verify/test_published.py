"""The published error rates of five networks, on all 10,000 test images."""

import pytest

import certtrain
from certtrain.data import load_split
from certtrain.formats.checkpoint import load_weights
from certtrain.models import conv_small, mlp


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "eps", "clean_errors", "dual_errors"),
    [
        ("wong_kolter2018/mnist.pth", 0.1, 180, 582),
        ("wong_kolter2018/fashion_mnist.pth", 0.1, 2173, 3453),
        ("salman2019/LPD_MLP_B_0.1.pth", 0.1, 409, 1832),
        ("salman2019/ADV_MLP_B_0.05.pth", 0.05, 162, 3309),
        ("salman2019/NOR_MLP_B.pth", 0.02, 205, 3511),
    ],
)
def test_error_rates(request, public_data, weights, eps, clean_errors, dual_errors):
    architecture, clip = (mlp, (0, 1)) if "MLP" in weights else (conv_small, None)
    root = (
        request.getfixturevalue("fashion_root") if "fashion" in weights else public_data / "mnist"
    )
    samples = load_split({"name": "mnist", "root": root}, "test")
    model = architecture((1, 28, 28), 10)
    load_weights(model, public_data / weights)
    report = certtrain.certify(model, samples.x, samples.labels, eps, "dual", clip, attack=None)
    assert sum(not verdict.correct for verdict in report.verdicts) == clean_errors
    assert 10_000 - report.counts()["yes"] == dual_errors
