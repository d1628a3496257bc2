"""The pictures at the end of a training run."""

from pathlib import Path
from textwrap import shorten

from lightning.pytorch.loggers import WandbLogger

from certtrain.cli.app import Config
from certtrain.cli.stating import describe
from certtrain.pictures import COUNTEREXAMPLES, Names, draw_curves, draw_report
from certtrain.training import RobustModule, TensorData
from certtrain.training.history import History
from certtrain.verify import Verifier
from certtrain.verify.profile import quick_bounds

CURVES = "curves.png"
_VALIDATION_SAMPLES = 500


def draw_run(
    module: RobustModule, data: TensorData, history: History, config: Config, logger: WandbLogger
) -> list[Path]:
    """Counterexamples show the data itself, so W&B gets them only if it is public or by choice."""
    folder = Path(config["output_dir"])
    drawn = [*_curves(module, data, history, folder), *_last_weights(module, data, config, folder)]
    chosen, is_public = config["wandb"].get("counterexamples"), not config["data"].get("path")
    may_show_data = is_public if chosen is None else chosen is True
    for path in drawn:
        if path.name != COUNTEREXAMPLES or may_show_data:
            logger.log_image(f"pictures/{path.stem}", [str(path)], module.trainer.global_step)
    return drawn


def _curves(module: RobustModule, data: TensorData, history: History, folder: Path) -> list[Path]:
    if not (series := history.series(data.steps_per_epoch)):
        return []
    title = f"{' + '.join(module.objective.terms)} for {shorten(describe(module.property), 90)}"
    validation = f"{len(data.validation):,} validation samples"
    bound = " + ".join(module.verifiers["val"].methods)
    draw_curves(series, title, validation, bound, folder / CURVES)
    return [folder / CURVES]


def _last_weights(
    module: RobustModule, data: TensorData, config: Config, folder: Path
) -> list[Path]:
    """On the test split if that was asked for. The latest validation may be of older weights."""
    split = "test" if data.test else "validation"
    if not (samples := data.test or data.validation[:_VALIDATION_SAMPLES]):
        return []
    validator = module.verifiers["val"]
    verifier = Verifier(quick_bounds(validator.methods), validator.attack, seed=validator.seed)
    model = module.model.to(module.trainer.strategy.root_device)
    subject = verifier.prepare(model, samples.x, samples.labels, module.property)
    report = module.reports["test"] if data.test else verifier.run(subject)
    described = f"the {split} split of {config['data']['name']}, last weights"
    names = Names(samples.class_names, samples.feature_names)
    return draw_report(subject, report, folder / split, described, names)
