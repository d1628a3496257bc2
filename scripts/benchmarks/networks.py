"""The networks that are timed, and their samples."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from harness import DEVICE, FASHION, PUBLIC, images
from torch import nn

from certtrain import models
from certtrain.data import Samples
from certtrain.formats.checkpoint import load_weights
from certtrain.models.initialisation import initialise

_CIFAR_SHAPE, _SAMPLES = (3, 32, 32), 2048


def lenet(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(shape[0], 6, 5, padding=2), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
    )


class Network(NamedTuple):
    architecture: Callable[..., nn.Module]
    eps: float
    data: Path | None = FASHION  # None: uniform noise of CIFAR's shape
    weights: Path | None = None
    init: str | None = None

    def missing(self) -> list[Path]:
        return [path for path in (self.data, self.weights) if path and not path.exists()]

    def built(self) -> tuple[nn.Module, Samples]:
        torch.manual_seed(0)
        if self.data:
            samples = images(self.data, _SAMPLES)
        else:
            samples = Samples(torch.rand(_SAMPLES, *_CIFAR_SHAPE), torch.randint(10, (_SAMPLES,)))
        model = self.architecture(tuple(samples.x.shape[1:]), 10)
        initialise(model, self.init)
        if self.weights:
            load_weights(model, self.weights)
        return model.to(DEVICE), samples.to(DEVICE)


NETWORKS = {
    "conv_small_trained": Network(
        models.conv_small, 0.1, weights=PUBLIC / "wong_kolter2018/fashion_mnist.pth"
    ),
    "mlp_trained": Network(
        models.mlp, 0.1, PUBLIC / "mnist", PUBLIC / "salman2019/LPD_MLP_B_0.1.pth"
    ),
    "conv_small": Network(models.conv_small, 0.1),
    "conv_small_cifar": Network(models.conv_small, 2 / 255, None),
    "conv_large": Network(models.conv_large, 0.01),
    "cnn7": Network(models.cnn7, 2 / 255, None, init="ibp"),
    "resnet": Network(models.resnet, 2 / 255, None, init="ibp"),
    "lenet": Network(lenet, 0.02),
    "mlp_deep": Network(partial(models.mlp, hidden=[256] * 6), 0.01),
}
