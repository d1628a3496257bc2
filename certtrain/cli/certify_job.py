"""One run of the certify command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from certtrain.cli import build
from certtrain.cli.app import Config, Job, claim_folder, refuse_results
from certtrain.data import Samples, load_split
from certtrain.errors import InputError
from certtrain.formats import checkpoint
from certtrain.settings import count
from certtrain.spec import Property
from certtrain.verify import Verifier
from certtrain.verify.files import FILES, write_report

CONFIG_FILE = "certify.yaml"


def run(job: Job) -> None:
    config = job.config
    refuse_results(job.folder, [CONFIG_FILE, *FILES])
    verifier = Verifier(
        config["method"],
        build.build_attack(config["attack"]),
        config["timeout"],
        config["batch_size"],
        config["memory_budget"],
        config["seed"],
    )
    device = build.choose_device(config["device"])
    stored = _checkpoint(config)
    data = _data_settings(job, stored.config if stored else {})
    samples = load_split(data, "test")
    model = stored.model if stored else _plain_model(job, data, samples)
    property = _property(job, stored.config if stored else {}, data, samples)
    if config["limit"] is not None:
        samples = samples[: count(config["limit"], "limit")]
    model.to(device)
    verifier.check(model, samples.x, samples.labels, property)

    claim_folder(job.folder, CONFIG_FILE, {**config, "data": data, "property": property.settings()})
    print(f"Certifying {build.describe(property)}\non {data['name']}: {samples.describe()}")
    report = verifier(model, samples.x, samples.labels, property, progress=config["progress"])
    source = "checkpoint" if stored else "weights"
    origin = {source: str(Path(config[source]).expanduser().resolve()), "model": config["model"]}
    settings = {**origin, "data": data, "limit": config["limit"], "device": str(device)}
    write_report(replace(report, settings={**report.settings, **settings}), job.folder)
    print(f"\n{report}\n\nResults are in {job.folder}")
    build.fail_on_errors(report)


def _checkpoint(config: Config) -> checkpoint.Checkpoint | None:
    given = [key for key in ("checkpoint", "model", "weights") if config.setdefault(key, None)]
    if given not in (["checkpoint"], ["model", "weights"]):
        raise InputError("Give either checkpoint=FILE, or model=NAME weights=FILE data=NAME.")
    path = config["checkpoint"]
    return checkpoint.read(Path(str(path)).expanduser()) if path else None


def _data_settings(job: Job, trained: Config) -> Config:
    """The checkpoint's data with any overrides, unless another data set is chosen."""
    settings, stored = job.config["data"], trained.get("data", {})
    if settings.get("name", stored.get("name")) == stored.get("name"):
        changed = {key: value for key, value in settings.items() if f"data.{key}" in job.overridden}
        settings = {**stored, **changed}
    return build.anchored(settings)


def _plain_model(job: Job, data: Config, samples: Samples) -> nn.Module:
    model = build.build_model(job, data, samples)
    checkpoint.load_weights(model, Path(str(job.config["weights"])).expanduser())
    return model


def _property(job: Job, trained: Config, data: Config, samples: Samples) -> Property:
    """What the command line leaves open is as in training; a ball's size carries over to others."""
    stored: dict[str, Any] = dict(trained.get("property") or {})
    defaults = {"clip": build.data_clip(data, samples)}
    if "eps" in stored.get("region", {}):
        ball = dict(stored.pop("region"))
        if data["name"] != trained["data"]["name"] or "data.clip" in job.overridden:
            del ball["clip"]
        defaults |= ball
    stated = build.stated_property(job, stored or build.property_settings("classification"))
    return build.build_property(job, stated, defaults)
