"""The samples to certify: by default the test split of the checkpoint's own data."""

from dataclasses import replace

import yaml

from certtrain.cli import build
from certtrain.cli.app import Config, Job
from certtrain.cli.quoting import pasteable
from certtrain.data import Samples, load_split
from certtrain.data.remarks import on_scales
from certtrain.errors import InputError, did_you_mean
from certtrain.settings import CONFIG_DIR


def read_test_split(job: Job, trained: Config) -> tuple[Config, Samples]:
    """With its settings. `trained` is the checkpoint's config, if there is one."""
    stored = trained.get("data", {})
    data = _settings(job, stored)
    samples = load_split(data, "test")
    sizes, names = trained.get("data_sizes", ()), samples.feature_names or ()
    remarks = *samples.remarks, *on_scales(sizes, samples.x.numpy(), names), *_on_rows(data, stored)
    return data, replace(samples, remarks=tuple(dict.fromkeys(remarks)))


def _settings(job: Job, stored: Config) -> Config:
    """The checkpoint's data with the user's own settings, unless another data set is chosen."""
    settings = job.config["data"]
    name = settings.get("name", stored.get("name"))
    defaults, inherited = _defaults(name), stored if name == stored.get("name") else {}
    if defaults:
        _refuse_idle(job, defaults | inherited)
    if inherited:
        changed = {
            key: value
            for key, value in settings.items()
            if f"data.{key}" in job.overridden or value not in (None, defaults.get(key))
        }
        settings = inherited | changed
    return build.anchored(settings)


def _defaults(name: object) -> Config:
    for path in (CONFIG_DIR / "data").glob("*.yaml"):
        if path.stem == name:
            return yaml.safe_load(path.read_text(encoding="utf-8"))
    return {}


def _refuse_idle(job: Job, known: Config) -> None:
    """A setting without effect would have other samples certified than were meant."""
    given = {key.split(".")[1] for key in job.overridden if key.startswith("data.")}
    if idle := sorted(given - {*known, "root", "classes"}):
        hint = did_you_mean(idle[0], known, "data.{}") or f" It has: {', '.join(known)}."
        raise InputError(f"data={known['name']} has no setting data.{idle[0]}.{hint}")


def _on_rows(data: Config, stored: Config) -> tuple[str, ...]:
    """Where data.path names a new table, which the user may expect to be certified whole."""
    if data["name"] != "csv" or data["path"] == stored.get("path"):
        return ()
    if not (test := data.get("test_path")):
        rows = f"only a fifth of the rows of {data['path']}"
    elif test == stored.get("test_path"):
        rows = f"the rows of {test}, the run's own test file"
    else:
        return ()
    whole = pasteable("data.test_path", data["path"])
    return (f"These are {rows}. To certify every row of the new file, add {whole}",)
