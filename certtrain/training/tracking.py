"""The run in Weights & Biases."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch.loggers import WandbLogger

from certtrain.errors import InputError, first_line


@contextmanager
def wandb_logger(
    folder: Path, settings: Mapping[str, Any], config: Mapping[str, Any]
) -> Iterator[WandbLogger]:
    """A run that never prompts, and that is finished on exit so that a sweep's runs stay apart."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    options = {key: value for key, value in settings.items() if key != "counterexamples"}
    mode = options.pop("mode", None) or os.environ.get("WANDB_MODE")
    quiet = wandb.Settings(silent=True, console="off")
    try:
        if mode in (None, "online") and not wandb.login(prompt=False, verify=False):
            if mode:
                raise InputError("W&B has no login; run `wandb login`, or set wandb.mode=offline.")
            mode = "offline"
        options["mode"] = mode or "online"
        run = wandb.init(dir=folder, settings=quiet, config=dict(config), **options)
    except InputError:
        raise
    except (wandb.Error, TypeError, ValueError) as error:
        problem = first_line(error)
        raise InputError(f"W&B did not start ({problem}); try wandb.mode=offline.") from None
    if run.offline:
        files = str(Path(run.dir).parent)
        print(f"W&B is offline. To upload this run: wandb sync {shlex.quote(files)}")
    elif not run.disabled:
        print(f"Follow this run at {run.url}")
    status = 1
    try:  # as a context, the run would print a traceback on any error
        run.define_metric("*", step_metric="trainer/global_step")
        yield WandbLogger(experiment=run, save_dir=folder)
        status = 0
    finally:
        run.finish(status)
