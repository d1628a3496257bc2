"""The model, data and property that a certify command names, or that its checkpoint does."""

from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from certtrain.cli import build
from certtrain.cli.app import Config, Job
from certtrain.cli.certify_split import read_test_split
from certtrain.cli.stating import build_property
from certtrain.data import Samples, load_split
from certtrain.errors import InputError
from certtrain.formats import checkpoint
from certtrain.spec import Property
from certtrain.spec.reading import property_settings


class Inputs(NamedTuple):
    model: nn.Module
    data: Config
    samples: Samples
    property: Property


def read_inputs(job: Job) -> Inputs:
    stored = checkpoint.read(job.path("checkpoint")) if job.config["checkpoint"] else None
    trained = stored.config if stored else {}
    data, samples = read_test_split(job, trained)
    model = stored.model if stored else _plain_model(job, data, samples)
    return Inputs(model, data, samples, _property(job, trained, data, samples))


def _plain_model(job: Job, data: Config, samples: Samples) -> nn.Module:
    if job.config["onnx"]:
        return _fitted(job.path("onnx"), tuple(samples.x.shape[1:]))
    is_learnt = data.get("normalize") == build.AUTO
    model = build.build_model(job, data, load_split(data, "train") if is_learnt else samples)
    checkpoint.load_weights(model, job.path("weights"))
    return model


def _fitted(onnx: Path, given: tuple[int, ...]) -> nn.Module:
    """The file's network on the data's samples, where only axes of length 1 or flatness differ."""
    from certtrain.formats.onnx_in import read_onnx  # ONNX is slow to import
    from certtrain.verify.instances import flattened

    network = read_onnx(onnx)
    wanted = network.structure.input_shape
    long, own = ([size for size in shape if size > 1] for shape in (given, wanted))
    if prod(given) != prod(wanted) or (long != own and len(own) > 1):
        raise InputError(
            f"The network takes samples of shape {wanted}, but the data's have {given}."
        )
    return nn.Sequential(nn.Flatten(), flattened(network)).eval()


def _property(job: Job, trained: Config, data: Config, samples: Samples) -> Property:
    """What the command line leaves open is as in training; a ball's size carries over to others."""
    stored: dict[str, Any] = dict(trained.get("property") or {})
    defaults = {"clip": build.data_clip(data, samples)}
    if "eps" in stored.get("region", {}):
        ball = dict(stored.pop("region"))
        if data["name"] != trained["data"]["name"] or "data.clip" in job.overridden:
            del ball["clip"]
        defaults |= ball
    return build_property(job, samples, defaults, stored or property_settings("classification"))
