"""One run of the train command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from lightning import Trainer

from certtrain.bounds import Dual
from certtrain.cli import build, printing, sweep
from certtrain.cli.app import Config, Job
from certtrain.cli.folders import claim_folder, resumable
from certtrain.cli.launching import devices_and_nodes, refuse_spawning_sweep
from certtrain.cli.quoting import pasteable
from certtrain.cli.resume import Resumed
from certtrain.cli.stating import build_property, describe
from certtrain.data import Samples, load_split
from certtrain.data.augment import Augment
from certtrain.data.targets import task_of
from certtrain.errors import InputError
from certtrain.formats.atomic import refuse_results, remove_partials
from certtrain.models.initialisation import initialise
from certtrain.objectives import Certified, CrossEntropy, LossTerm, Objective, Ramp, Semantic
from certtrain.rules import rules_of
from certtrain.settings import count, flag, number
from certtrain.spec import Ball, Property, is_classification
from certtrain.training import Plan, RobustModule, TensorData
from certtrain.training.history import History
from certtrain.training.tracking import wandb_logger
from certtrain.training.trainer import CHECKPOINTS, build_trainer
from certtrain.verify import Verifier
from certtrain.verify.files import write_report
from certtrain.verify.ladder import QUICK_BOUNDS

CONFIG_FILE, TEST_FOLDER, LAST = "train.yaml", "test", f"{CHECKPOINTS}/last.ckpt"
_OF_LAST_WEIGHTS = (TEST_FOLDER, "validation")  # folders that a resumed run sets aside


def run(job: Job) -> float | None:
    """Returns the latest `val/score`."""
    if job.config["onnx"] or job.config["vnnlib"]:
        from certtrain.cli import repair_job  # ONNX is slow to import

        return repair_job.run(job)
    resumed, pictures = Resumed.of(job), flag(job.config["pictures"], "pictures")
    in_place = resumed is not None and resumed.continues_in(job)
    folder = resumed.folder if resumed and in_place else job.folder
    config = {**job.config, "output_dir": str(folder), "data": build.anchored(job.config["data"])}
    devices, nodes = devices_and_nodes(config["trainer"])
    config["trainer"] = {**config["trainer"], "devices": devices, "num_nodes": nodes}
    _plan_ramp(config, resumed)
    module, data = _assemble(job, config)
    if resumed:
        resumed.check(config)
    trainer = build_trainer(folder, config["trainer"], data)
    trainer.callbacks.append(history := History(trainer))  # type: ignore[attr-defined]
    if trainer.world_size > 1:
        refuse_spawning_sweep(job, getattr(trainer.strategy, "cluster_environment", None))
    if not trainer.is_global_zero:  # the first rank does all the writing
        _fit_and_test(trainer, module, data, resumed)
        return None

    _take_folder(folder, config, in_place)
    print(f"Training for {describe(module.property)}")
    print(f"on {config['data']['name']}: {data.train.describe()}")
    last = folder / LAST
    with resumable(last, "resume", last), wandb_logger(folder, config["wandb"], config) as logger:
        trainer.loggers = [logger, history]
        seconds, score = _fit_and_test(trainer, module, data, resumed)
        if "val" in module.reports:
            print(f"\nAt the latest validation:\n{module.reports['val']}")
        if data.test:
            _save_test(job, folder, module, {"data": config["data"], "train_seconds": seconds})
        if pictures:
            from certtrain.cli.train_pictures import draw_run  # matplotlib is slow to import

            printing.list_pictures(draw_run(module, data, history, config, logger))
    if data.test:
        printing.fail_on_errors(module.reports["test"])
    print(f"\nCheckpoint: {last}\nTo certify it: certtrain-certify {pasteable('checkpoint', last)}")
    return score


def _take_folder(folder: Path, config: Config, in_place: bool) -> None:
    if not in_place:
        if (last := folder / LAST).exists():
            raise InputError(
                f"{folder} already holds a run; choose another output_dir, "
                f"or go on with {pasteable('resume', last)}"
            )
        refuse_results(folder, [CONFIG_FILE, CHECKPOINTS, *_OF_LAST_WEIGHTS])
        claim_folder(folder, CONFIG_FILE, config)
        return
    remove_partials(folder / CHECKPOINTS)
    for earlier in (folder / name for name in _OF_LAST_WEIGHTS):
        if earlier.exists():
            earlier.rename(f"{earlier}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lightning turns an interrupt into a silent exit."""
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise


@_interruptible()
def _fit_and_test(
    trainer: Trainer, module: RobustModule, data: TensorData, resumed: Resumed | None
) -> tuple[float, float | None]:
    """The seconds that training took, and the latest `val/score`."""
    began = perf_counter()
    trainer.fit(module, datamodule=data, ckpt_path=resumed.path if resumed else None)
    seconds, score = perf_counter() - began, trainer.callback_metrics.get("val/score")
    best = Path(trainer.default_root_dir, CHECKPOINTS, "best.ckpt")
    if not trainer.strategy.broadcast(best.exists()):  # no validation has run
        trainer.save_checkpoint(best)
    if data.test:
        trainer.test(module, datamodule=data, verbose=False)
    return seconds, None if score is None else float(score)


def _plan_ramp(config: Config, resumed: Resumed | None) -> None:
    """Fixes the ramp's length, so that eps does not fall back if a resumed run is made longer."""
    epochs = count(config["trainer"]["max_epochs"], "trainer.max_epochs")
    if config["ramp"]["epochs"] is None:
        planned = resumed.config["ramp"]["epochs"] if resumed else epochs / 2
        config["ramp"] = {**config["ramp"], "epochs": planned}


def _assemble(job: Job, config: Config) -> tuple[RobustModule, TensorData]:
    """Builds and checks everything; `config` gains the property as it was resolved."""
    seed = count(config["seed"], "seed", least=0)
    train = load_split(config["data"], "train")
    if train.class_names:
        config["data"]["class_names"] = list(train.class_names)
    if train.feature_names:
        config["data"]["features"] = list(train.feature_names)
    if (task := task_of(train.labels)) != "classes":  # a small test split might not tell
        config["data"]["task"] = task
    clip = build.data_clip(config["data"], train)
    property = build_property(job, train, {"clip": clip})
    region = property.surroundings.settings()
    config |= {key: region.get(key) for key in ("eps", "norm", "clip")}
    config |= {"property": property.settings(), "data_checksum": train.checksum()}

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


def _save_test(job: Job, folder: Path, module: RobustModule, settings: Config) -> None:
    report = module.reports["test"]
    settings = {**report.settings, **settings, "overrides": list(job.overrides)}
    write_report(replace(report, settings=settings), folder / TEST_FOLDER)
    print(f"\nOn the test split:\n{report}")
    if job.sweep:
        print(f"\n{sweep.write_table(job.sweep, TEST_FOLDER)}")
