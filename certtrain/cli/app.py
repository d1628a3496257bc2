"""What both commands share: starting Hydra, and ending with a short message."""

import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from certtrain import __version__
from certtrain.cli.mistakes import check_arguments, explained
from certtrain.errors import InputError, first_line
from certtrain.formats.atomic import refuse_results
from certtrain.settings import CONFIG_DIR

_SECTIONS = ("data", "gpu", "ramp", "repair", "trainer", "validation", "wandb")

Config = dict[str, Any]


@dataclass(frozen=True)
class Job:
    config: Config  # resolved, as plain containers
    folder: Path
    choices: dict[str, str | None]  # of the config groups
    overridden: frozenset[str]  # the keys on the command line
    sweep: Path | None  # the folder of the multirun that this job is part of
    overrides: tuple[str, ...]

    def path(self, key: str) -> Path:
        return Path(str(self.config[key])).expanduser().resolve()


def launch(name: str) -> None:
    """Runs `run(job)` of `certtrain.cli.<name>_job` for each job on the command line.

    What it returns is the figure that a Hydra sweeper optimises.
    """
    if sys.argv[1:] == ["--version"]:
        return print(f"certtrain {__version__}")
    sys.argv[1:] = (for_hydra(argument, name) for argument in sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that its errors are raised, and can be explained
    logging.raiseExceptions = False  # W&B's log would print a traceback a line on a full disk
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    @hydra.main(config_path=str(CONFIG_DIR), config_name=name, version_base="1.3")
    def task(config: DictConfig) -> float | None:
        with _short_errors():
            job = _job(config)
            run: Callable[[Job], float | None] = import_module(f"certtrain.cli.{name}_job").run
            return run(job)

    try:
        with _short_errors():
            check_arguments(name, sys.argv[1:])
            task()
    except KeyboardInterrupt as stop:
        print(_with_notes("\nStopped.", stop), file=sys.stderr)
        sys.excepthook = lambda *_: None  # Python then ends by the signal, as a shell expects
        raise


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except (CompactHydraException, YAMLError) as error:
        sys.exit(f"Error: {explained(error)}")
    except (InputError, OSError) as error:
        sys.exit(_with_notes(f"Error: {error}", error))


def _with_notes(message: str, error: BaseException) -> str:
    return "\n".join([message, *getattr(error, "__notes__", [])])


def for_hydra(argument: str, command: str) -> str:
    """Hydra cannot see the keys that come from a property's file or from a checkpoint."""
    argument = re.sub(r"(?i)^property=(?=.*\.ya?ml['\"]?$)", "property_file=", argument)
    argument = re.sub(r"^\+trainer\.", "++trainer.", argument)  # whether or not the config has it
    unseen = "property|data" if command == "certify" else "property"
    return re.sub(rf"^\+?({unseen})\.", r"++\1.", argument)


class FreshSweep(Callback):
    """Stops Hydra before it writes into the folder of an earlier multirun."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with _short_errors():
            refuse_results(Path(config.hydra.sweep.dir), ["multirun.yaml"])


def _job(config: DictConfig) -> Job:
    try:
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{first_line(error)}.") from None
    if flat := [key for key in _SECTIONS if not isinstance(resolved.get(key, {}), dict)]:
        raise InputError(f"{flat[0]} holds several settings; write {flat[0]}.NAME=VALUE.")
    state = HydraConfig.get()
    sweep = Path(state.sweep.dir).resolve() if state.mode == RunMode.MULTIRUN else None
    folder = Path(state.runtime.output_dir if sweep else str(resolved["output_dir"]))
    overrides = tuple(state.overrides.task)
    keys = frozenset(override.lstrip("+~").split("=")[0] for override in overrides)
    choices = dict(state.runtime.choices)
    return Job(resolved, folder.expanduser().resolve(), choices, keys, sweep, overrides)
