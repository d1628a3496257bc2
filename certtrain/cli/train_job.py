"""One run of the train command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from time import perf_counter

from lightning import Trainer

from certtrain.cli import build, printing, sweep
from certtrain.cli.app import Config, Job
from certtrain.cli.folders import claim_folder, resumable
from certtrain.cli.launching import devices_and_nodes, refuse_spawning_sweep
from certtrain.cli.quoting import pasteable
from certtrain.cli.resume import Resumed
from certtrain.cli.stating import describe
from certtrain.cli.train_parts import assemble
from certtrain.errors import InputError
from certtrain.formats.atomic import refuse_results, remove_partials
from certtrain.models import Normalize
from certtrain.settings import count, flag
from certtrain.training import RobustModule, TensorData
from certtrain.training.history import History
from certtrain.training.tracking import wandb_logger
from certtrain.training.trainer import CHECKPOINTS, build_trainer
from certtrain.verify.files import write_report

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
    module, data = assemble(job, config)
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
    _announce(module, data, config["data"])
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


def _announce(module: RobustModule, data: TensorData, settings: Config) -> None:
    print(f"Training for {describe(module.property)}")
    print(f"on {settings['name']}: {data.train.describe()}")
    has_layer = any(isinstance(layer, Normalize) for layer in module.model.modules())
    if settings.get("normalize") == build.AUTO and not has_layer:
        print(
            "Note: Your model gets the raw features. Unless they are of about unit size, give it a "
            "parameter `normalize`, and certtrain.models.Normalize(**normalize) as its first layer."
        )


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


def _save_test(job: Job, folder: Path, module: RobustModule, settings: Config) -> None:
    report = module.reports["test"]
    settings = {**report.settings, **settings, "overrides": list(job.overrides)}
    write_report(replace(report, settings=settings), folder / TEST_FOLDER)
    print(f"\nOn the test split:\n{report}")
    if job.sweep:
        print(f"\n{sweep.write_table(job.sweep, TEST_FOLDER)}")
