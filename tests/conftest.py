import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings

from certtrain.replay import Recording
from tests import stand_in

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("CERTTRAIN_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")
    config.addinivalue_line("markers", "slow: long training, a whole test set, or many processes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def gpu(monkeypatch):
    """The GPU; without one, the CPU with a stand-in for its graphs."""
    if torch.cuda.is_available():
        return "cuda"
    stand_in.install(monkeypatch)
    return "cpu"


@pytest.fixture
def replays():
    """Counts the replays of graphs."""
    real = Recording.__call__
    with mock.patch.object(Recording, "__call__", autospec=True, side_effect=real) as spy:
        yield spy


@pytest.fixture
def public_data():
    if not os.environ.get("CERTTRAIN_DATA"):
        pytest.skip("CERTTRAIN_DATA is not set")
    return Path(os.environ["CERTTRAIN_DATA"])


@pytest.fixture
def fashion_root():
    root = Path("/usr/share/datasets/fashion-mnist")
    if not root.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return root
