"""The objectives as they are configured, on a small network."""

from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from certtrain.models import cnn
from certtrain.objectives import Objective
from certtrain.settings import CONFIG_DIR
from certtrain.spec import read_property
from certtrain.training.loss import Loss


def small_loss(objectives, *overrides):
    """In float64, on the CPU. Its attack draws nothing, so that two devices agree."""
    choices = [f"objective=[{objectives}]", "attack.steps=2", "attack.random_start=false"]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        terms = instantiate(compose("train", [*choices, *overrides]).objective, _convert_="all")
    model = cnn((1, 8, 8), 4, [(3, 3, 1), (4, 4, 2)], [12], batch_norm=True).double()
    stated = read_property("classification", eps=[0.05] * 64, clip=(0, 1))
    return Loss(model, stated, Objective(terms))
