"""The property that a command line states: by name, file, formula or rules, with overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from certtrain.cli.app import Config, Job
from certtrain.cli.build import AUTO
from certtrain.data import Samples
from certtrain.data.targets import task_of
from certtrain.errors import InputError
from certtrain.rules import rules_property
from certtrain.spec import Property, read_property
from certtrain.spec.reading import PARTS, mentions, property_settings

DEFAULT_EPS = 0.1


def _stated_property(job: Job, fallback: Mapping[str, Any] | None) -> Config:
    """The property's settings from a file, a config group or `fallback`, with any overrides."""
    settings = dict(job.config.get("property") or {})
    changed = {key.split(".")[1] for key in job.overridden if key.startswith("property.")}
    if own_file := job.config["property_file"]:
        base = property_settings(Path(own_file).expanduser())
    elif job.choices.get("property") is not None:
        base = {"name": job.choices["property"], **settings}
    else:
        base = dict(fallback or {})
    is_own = job.choices.get("property") is None  # then a config file's settings count too
    changes = {key: value for key, value in settings.items() if is_own or key in changed}
    if "formula" in changes:  # the constants of the formula that it replaces go with it
        kept = [key for key in base if key in PARTS or mentions(str(changes["formula"]), key)]
        base = {key: base[key] for key in kept} | {"name": "custom"}
    if isinstance(base.get("region"), dict) and isinstance(changes.get("region"), dict):
        changes["region"] = base["region"] | changes["region"]
    return base | changes


def build_property(
    job: Job,
    samples: Samples,
    defaults: Mapping[str, Any],
    fallback: Mapping[str, Any] | None = None,
) -> Property:
    stated, task = _stated_property(job, fallback), task_of(samples.labels)
    if job.config["rules"] is not None:
        if task != "labels" or any(key.startswith("property") for key in job.overridden):
            raise InputError("rules needs data.task=labels, and takes the place of a property.")
        stated = rules_property(job.config["rules"], _label_names(job, samples))
        defaults = {"eps": 0, **defaults}
    if task != "classes" and mentions(str(stated.get("formula")), "label"):
        raise InputError(
            f"This data has {task} to predict, and no class label. Give rules=FILE, "
            "property=FILE.yaml, or \"property.formula='y[0] >= 0'\"."
        )
    ball = {key: job.config[key] for key in ("eps", "norm", "clip") if job.config[key] != AUTO}
    return read_property(stated, {"eps": DEFAULT_EPS, **defaults}, **ball)


def _label_names(job: Job, samples: Samples) -> int | list[str]:
    """Those given, or else a table's target columns, or else just their number."""
    target, given = job.config["data"].get("target"), job.config["label_names"]
    columns = [each for each in target if isinstance(each, str)] if isinstance(target, list) else []
    if given is None:
        return columns if len(columns) == samples.outputs else samples.outputs
    is_whole = isinstance(given, list) and len(given) == samples.outputs
    if not is_whole or (given != columns and set(given) & set(columns)):
        raise InputError(f"label_names must name all {samples.outputs} labels, in order.")
    return [str(name) for name in given]


def describe(property: Property) -> str:
    region = property.surroundings.settings()
    if "eps" not in region:
        return f"{property.name} on a fixed box"
    eps = ", ".join(f"{each:g}" for each in np.ravel(region["eps"]))
    clip = "no clipping" if region["clip"] is None else f"clipped to {region['clip']}"
    return f"{property.name} at eps {eps} (L-{region['norm']}, {clip})"
