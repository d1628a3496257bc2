"""Turns the parts of a config that both commands have into objects."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from torch import nn

from certtrain.attack import PGD
from certtrain.cli.app import Config, Job
from certtrain.data import Samples
from certtrain.errors import InputError, first_line

AUTO = "auto"


def instance(config: Any, what: str, **arguments: Any) -> Any:
    """Hydra's `instantiate`, with a short error."""
    try:
        return instantiate(config, _convert_="all", **arguments)
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"Cannot build {what}: {first_line(error.__cause__ or error)}.") from None


def anchored(data: Mapping[str, Any]) -> Config:
    """Data settings with absolute paths, which stay right when a checkpoint is used elsewhere."""
    paths = {key: data[key] for key in ("root", "path", "test_path") if data.get(key) is not None}
    return {**data, **{key: str(Path(str(p)).expanduser().resolve()) for key, p in paths.items()}}


def build_model(job: Job, data: Mapping[str, Any], samples: Samples) -> nn.Module:
    """The target is also given those of input_shape, classes and normalize that it names."""
    config = job.config["model"]
    if "model._target_" in job.overridden:  # the default model's own settings do not carry over
        config = {key: value for key, value in config.items() if f"model.{key}" in job.overridden}
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # where the user's own module is likely to be
    try:
        named = inspect.signature(get_object(config["_target_"])).parameters
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot import model._target_={config.get('_target_')} "
            f"({first_line(error.__cause__ or error)}). Write it as module.Class."
        ) from None
    normalize = data.get("normalize")
    offered = {
        "input_shape": list(samples.x.shape[1:]),
        "classes": data.get("classes") or samples.outputs,
        "normalize": _standardising(samples) if normalize == AUTO else normalize,
    }
    model = instance({**{k: v for k, v in offered.items() if k in named}, **config}, "the model")
    if not isinstance(model, nn.Module):
        raise InputError(f"model._target_ must give a torch.nn.Module, not {type(model).__name__}.")
    return model


def _standardising(samples: Samples) -> Config:
    """The mean and deviation of each feature or channel; a constant one is only centred."""
    std, mean = torch.std_mean(samples.x.double().transpose(0, 1).flatten(1), 1, correction=0)
    return {"mean": mean.tolist(), "std": std.where(std > 1e-6 * mean.abs(), 1).tolist()}


def data_clip(data: Mapping[str, Any], samples: Samples) -> Any:
    return samples.value_range if data.get("clip") == AUTO else data.get("clip")


def build_attack(settings: Mapping[str, Any] | None) -> PGD | None:
    if settings and not isinstance(settings, Mapping):
        raise InputError("Set the attack as attack.steps=N attack.restarts=N, or attack=null.")
    return (
        instance({"_target_": "certtrain.attack.PGD", **settings}, "the attack")
        if settings
        else None
    )
