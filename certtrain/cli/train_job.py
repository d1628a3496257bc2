"""One run of the train command."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from time import perf_counter

import torch

from certtrain.cli import build, sweep
from certtrain.cli.app import Config, Job, claim_folder, refuse_results
from certtrain.cli.resume import Resumed
from certtrain.data import Samples, load_split
from certtrain.errors import InputError
from certtrain.objectives import CrossEntropy, LossTerm, Objective, Ramp
from certtrain.settings import count, number
from certtrain.spec import Ball, Property, is_classification
from certtrain.training import Plan, RobustModule, TensorData
from certtrain.training.tracking import wandb_logger
from certtrain.training.trainer import CHECKPOINTS, build_trainer
from certtrain.verify import Verifier
from certtrain.verify.files import write_report

CONFIG_FILE, TEST_FOLDER = "train.yaml", "test"


def run(job: Job) -> None:
    resumed = Resumed.of(job)
    in_place = resumed is not None and resumed.continues_in(job)
    folder = resumed.folder if resumed and in_place else job.folder
    if not in_place:
        refuse_results(folder, [CONFIG_FILE, CHECKPOINTS, TEST_FOLDER])
    config = {**job.config, "output_dir": str(folder), "data": build.anchored(job.config["data"])}
    _plan_epochs(config, resumed)
    module, data = _assemble(job, config)
    if resumed:
        resumed.check(config)
    trainer = build_trainer(folder, config["trainer"], data)
    if not in_place:
        claim_folder(folder, CONFIG_FILE, config)
    elif (tested := folder / TEST_FOLDER).exists():  # it describes the weights so far
        tested.rename(f"{tested}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")

    print(f"Training for {build.describe(module.property)}")
    print(f"on {config['data']['name']}: {data.train.describe()}")
    with wandb_logger(folder, config["wandb"], config) as trainer.logger:
        began = perf_counter()
        trainer.fit(module, datamodule=data, ckpt_path=resumed.path if resumed else None)
        seconds = perf_counter() - began
        if not (best := folder / CHECKPOINTS / "best.ckpt").exists():  # no validation has run
            trainer.save_checkpoint(best)
        if "val" in module.reports:
            print(f"\nAt the latest validation:\n{module.reports['val']}")
        if data.test:
            trainer.test(module, datamodule=data, verbose=False)
            _save_test(job, folder, module, {"data": config["data"], "train_seconds": seconds})
    print(f"\nCheckpoint: {folder / CHECKPOINTS / 'last.ckpt'}")


def _plan_epochs(config: Config, resumed: Resumed | None) -> None:
    """Fixes the lengths of the schedules, which then survive a resumed run's new max_epochs."""
    epochs = count(config["trainer"]["max_epochs"], "trainer.max_epochs")
    for group, share in (("ramp", 0.5), ("scheduler", 1)):
        if config[group]["epochs"] is None:
            planned = resumed.config[group]["epochs"] if resumed else share * epochs
            config[group] = {**config[group], "epochs": planned}
        number(config[group]["epochs"], f"{group}.epochs", least=0)


def _assemble(job: Job, config: Config) -> tuple[RobustModule, TensorData]:
    """Builds and checks everything; `config` gains the property as it was resolved."""
    seed = count(config["seed"], "seed", least=0)
    train = load_split(config["data"], "train")
    clip = build.data_clip(config["data"], train)
    property = build.build_property(job, build.stated_property(job), {"clip": clip})
    region = property.surroundings.settings()
    config |= {key: region.get(key) for key in ("eps", "norm", "clip")}
    config |= {"property": property.settings(), "data_checksum": train.checksum()}

    torch.manual_seed(seed)
    model = build.build_model(job, config["data"], train)
    checks = config["validation"]
    validator = Verifier(checks["method"], build.build_attack(checks["attack"]), seed=seed)
    validator.check(model, train.x, train.labels, property)
    if config["data"]["limit"] is not None:
        train = train[: count(config["data"]["limit"], "data.limit")]
    data = TensorData(
        train,
        config["batch_size"],
        config["data"]["validation"],
        _test_split(config),
        seed,
        config["trainer"].get("limit_train_batches"),
    )
    optimizer = build.instance(config["optimizer"], "the optimizer", _partial_=True)
    build.instance(config["optimizer"], "the optimizer", _args_=[[torch.zeros(1)]])  # a dry run
    plan = Plan(
        data.steps_per_epoch,
        optimizer,
        build.instance(config["scheduler"], "the scheduler", _partial_=True),
        _region_share(config["ramp"], property),
        seed,
        count(config["trainer"]["log_every_n_steps"], "trainer.log_every_n_steps"),
        config,
    )
    objective = _objective(config["objective"], property)
    module = RobustModule(model, property, objective, plan, train.x, validator, Verifier(seed=seed))
    return module, data


def _test_split(config: Config) -> Samples | None:
    """`test` is true for the whole split, or a number of samples."""
    if config["test"] is False:
        return None
    samples = load_split(config["data"], "test")
    return samples if config["test"] is True else samples[: count(config["test"], "test")]


def _region_share(ramp: Config, property: Property) -> Ramp:
    """The config's ramp is in units of eps; a fixed box grows from its centre."""
    eps = property.surroundings.eps if isinstance(property.surroundings, Ball) else 1
    start = number(ramp["start"], "ramp.start", least=0)
    return Ramp(start / eps if start < eps else 1, 1, ramp["epochs"], ramp["delay"])


def _objective(config: Config, property: Property) -> Objective:
    terms = {
        name: build.instance(term, f"objective.{name}") for name, term in config.items() if term
    }
    for name, term in terms.items():
        if not isinstance(term, LossTerm):
            raise InputError(f"objective.{name} is no loss term; combine them as objective=[a,b].")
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
    build.fail_on_errors(report)
