"""Turns the train command's config into the module and its data."""

from math import inf
from typing import Any

import torch

from certtrain.bounds import Dual
from certtrain.cli import build
from certtrain.cli.app import Config, Job
from certtrain.cli.stating import build_property
from certtrain.data import Samples, load_split
from certtrain.data.augment import Augment
from certtrain.data.remarks import typical_sizes
from certtrain.data.targets import task_of
from certtrain.errors import InputError
from certtrain.models.initialisation import initialise
from certtrain.objectives import Certified, CrossEntropy, LossTerm, Objective, Ramp, Semantic
from certtrain.rules import rules_of
from certtrain.settings import count, flag, number
from certtrain.spec import Ball, Property, is_classification
from certtrain.training import Plan, RobustModule, TensorData
from certtrain.verify import Verifier
from certtrain.verify.ladder import QUICK_BOUNDS


def assemble(job: Job, config: Config) -> tuple[RobustModule, TensorData]:
    """Builds and checks everything; `config` gains the property as it was resolved."""
    seed = count(config["seed"], "seed", least=0)
    train = load_split(config["data"], "train")
    config["data"] |= _as_read(train)
    clip = build.data_clip(config["data"], train)
    property = build_property(job, train, {"clip": clip})
    region = property.surroundings.settings()
    config |= {key: region.get(key) for key in ("eps", "norm", "clip")}
    config |= {"property": property.settings(), "data_checksum": train.checksum()}
    config["data_sizes"] = typical_sizes(train.x.numpy())

    torch.manual_seed(seed)
    model = build.build_model(job, config["data"], train)
    initialise(model, config["init"])
    objective = _objective(config["objective"], property, train.outputs)
    validator = _validator(config["validation"], objective, seed)
    validator.prepare(model, train.x, train.labels, property)
    if config["data"]["limit"] is not None:
        train = train[: count(config["data"]["limit"], "data.limit")]
    data = TensorData(
        train,
        config["batch_size"],
        config["data"]["validation"],
        _test_split(config),
        seed,
        config["trainer"].get("limit_train_batches"),
        _augment(config["augment"]),
    )
    if data.test:
        validator.prepare(model, data.test.x, data.test.labels, property)
    plan = _plan(config, property, data.steps_per_epoch)
    module = RobustModule(
        model, property, objective, plan, train.x, validator, Verifier(QUICK_BOUNDS, seed=seed)
    )
    return module, data


def _as_read(train: Samples) -> Config:
    """The data settings with which another file is read as the training data was."""
    task = task_of(train.labels)
    found = {
        "class_names": list(train.class_names or ()),
        "features": list(train.feature_names or ()),
        "target": list(train.target_names or ()),
        "task": None if task == "classes" else task,  # a small test split might not tell
    }
    return {key: value for key, value in found.items() if value}


def _plan(config: Config, property: Property, steps_per_epoch: int) -> Plan:
    build.instance(config["optimizer"], "the optimizer", _args_=[[torch.zeros(1)]])  # a dry run
    epochs = config["scheduler"]["epochs"] or config["trainer"]["max_epochs"]
    scheduler = {**config["scheduler"], "epochs": number(epochs, "scheduler.epochs", least=0)}
    gpu, delay = config["gpu"], config["gpu"]["compile_after"]
    return Plan(
        steps_per_epoch,
        build.instance(config["optimizer"], "the optimizer", _partial_=True),
        build.instance(scheduler, "the scheduler", _partial_=True),
        _region_share(config["ramp"], property, config["train_eps"]),
        config["seed"],
        count(config["trainer"]["log_every_n_steps"], "trainer.log_every_n_steps"),
        count(config["validation"]["batch_norm_samples"], "validation.batch_norm_samples", least=0),
        config,
        flag(gpu["replay"], "gpu.replay"),
        inf if delay is None else number(delay, "gpu.compile_after", least=0),
    )


def _augment(settings: Config | None) -> Augment:
    if not isinstance(settings or {}, dict):
        raise InputError("Set augmentation as augment.crop=PIXELS augment.flip=true.")
    given = {key: value for key, value in (settings or {}).items() if value is not None}
    return build.instance({"_target_": "certtrain.data.augment.Augment", **given}, "augment")


def _validator(settings: Config, objective: Objective, seed: int) -> Verifier:
    """On a network not trained with it, the dual bound can cost more than the epoch did."""
    terms = [term for term in objective.terms.values() if isinstance(term, Certified)]
    has_dual = any(isinstance(term.bounder, Dual) for term in terms)
    method = settings["method"] or (QUICK_BOUNDS if has_dual else "ibp")
    return Verifier(method, build.build_attack(settings["attack"]), seed=seed)


def _test_split(config: Config) -> Samples | None:
    """`test` is true for the whole split, or a number of samples."""
    if config["test"] is False:
        return None
    samples = load_split(config["data"], "test")
    return samples if config["test"] is True else samples[: count(config["test"], "test")]


def _region_share(ramp: Config, property: Property, train_eps: Any) -> Ramp:
    """The config's ramp is in units of eps; a fixed box grows from its centre."""
    eps = property.surroundings.eps if isinstance(property.surroundings, Ball) else 1
    if train_eps is not None and not (isinstance(property.surroundings, Ball) and eps):
        raise InputError("train_eps needs a property with a ball, and an eps above 0.")
    end = 1 if train_eps is None else number(train_eps, "train_eps", least=0) / eps
    start = number(ramp["start"], "ramp.start", least=0)
    start = start / eps if start < end * eps else end
    return Ramp(start, end, ramp["epochs"], ramp["delay"], ramp.get("curved", 0))


def _objective(config: Config, property: Property, outputs: int) -> Objective:
    terms = {
        name: build.instance(term, f"objective.{name}") for name, term in config.items() if term
    }
    for name, term in terms.items():
        if not isinstance(term, LossTerm):
            raise InputError(f"objective.{name} is no loss term; combine them as objective=[a,b].")
        if isinstance(term, Semantic) and rules_of(property, outputs) is None:
            raise InputError("The semantic loss needs multi-label data, and rules=FILE.")
    if "cross_entropy" not in config and not is_classification(property):
        print("Adding the cross_entropy term: this property alone does not ask for right answers.")
        terms["cross_entropy"] = CrossEntropy()
    return Objective(terms)
