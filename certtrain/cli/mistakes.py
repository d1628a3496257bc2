"""What is wrong with a command line, in a sentence or two, with a way to mend it."""

import re
import sys
from collections.abc import Iterator
from filecmp import cmp
from pathlib import Path
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from certtrain.cli.quoting import pasteable
from certtrain.errors import InputError, did_you_mean
from certtrain.settings import CONFIG_DIR

_EXTRAS = {"hydra/launcher/joblib": "sweeps", "hydra/sweeper/optuna": "sweeps"}
_OPEN_SECTIONS = ("model", "optimizer", "trainer")  # arguments of classes that take more
_ALL_SETTINGS = " `--help` shows the common ones, and `--cfg job` all."


def check_arguments(command: str, arguments: list[str]) -> None:
    """Catches the habits of other programs, on which Hydra's own messages give no help."""
    known, unknown = get_args_parser().parse_known_args(arguments)
    if flag := next((each for each in unknown if each.startswith("-")), None):
        name = flag.lstrip("-").partition("=")[0]
        keys = [*_keys(OmegaConf.load(CONFIG_DIR / f"{command}.yaml")), *_groups()]
        raise InputError(
            f"There is no option {flag}; settings are written as KEY=VALUE."
            + (did_you_mean(name, keys, "{}=VALUE") or _ALL_SETTINGS)
        )
    if unknown:
        raise InputError("Put options such as --multirun before or after all the settings.")
    for word, following in zip(known.overrides, [*known.overrides[1:], "="], strict=False):
        key, equals, value = word.partition("=")
        if not (equals or word.startswith("~")):
            joined = "" if "=" in following else f" Did you mean {pasteable(word, following)}?"
            raise InputError(
                f"Write each setting as KEY=VALUE, without spaces; not {word}.{joined}"
            )
        if key in _groups() and re.fullmatch(r"(?i)null|true|false|[\d.]+", value):
            raise InputError(f"{key} cannot be {value}; leave it out, or name one of its choices.")
    if known.config_dir:
        _caution_of_shadows(Path(known.config_dir))


def _caution_of_shadows(folder: Path) -> None:
    """Hydra looks among the shipped configs first."""
    for shipped in CONFIG_DIR.rglob("*.yaml"):
        own = folder / shipped.relative_to(CONFIG_DIR)
        if own.is_file() and not cmp(own, shipped):
            print(f"Caution: {own} is ignored, since a built-in has its name.", file=sys.stderr)


def explained(error: Exception) -> str:
    """One of the errors that Hydra raises while it composes a config."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        return _unknown_choice(error.missing_cfg_file, error)
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.lstrip("+").partition("=")
        return f"Cannot read {error.override}. To give it as text, write {pasteable(key, value)}"
    if isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
        return _unknown_key(str(cause.full_key), cause.parent_node)
    return str(error).strip()


def _unknown_choice(path: str, error: MissingConfigException) -> str:
    if extra := _EXTRAS.get(path):
        return f'{path} needs an extra. In certtrain\'s folder, run: pip install ".[{extra}]"'
    group, _, name = path.rpartition("/")
    if not group:
        return f"There is no config {name}; name its folder with --config-dir."
    choices = sorted(error.options or (each.stem for each in (CONFIG_DIR / group).glob("*.yaml")))
    return f"Unknown {group} '{name}'.{did_you_mean(name, choices)}\nChoices: {', '.join(choices)}"


def _unknown_key(key: str, section: Any) -> str:
    place, dot, name = key.rpartition(".")
    keys = [f"{place}{dot}{each}" for each in _keys(section)] + ([] if place else _groups())
    advice = f" {place} has: {', '.join(section) or 'none'}." if place else _ALL_SETTINGS
    if place in _OPEN_SECTIONS:
        advice += f" To add another, write +{key}=VALUE."
    return f"Unknown setting '{key}'.{did_you_mean(name, keys) or advice}"


def _keys(section: Any, prefix: str = "") -> Iterator[str]:
    for name, value in section.items_ex(resolve=False):
        if name not in ("hydra", "defaults"):
            yield f"{prefix}{name}"
            if isinstance(value, DictConfig):
                yield from _keys(value, f"{prefix}{name}.")


def _groups() -> list[str]:
    return [each.name for each in CONFIG_DIR.iterdir() if each.is_dir()]
