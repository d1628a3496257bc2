"""Builds a property from a ready-made name, a YAML file, a mapping or a formula."""

import re
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from certtrain.errors import InputError, first_line
from certtrain.settings import CONFIG_DIR, number
from certtrain.spec.formula import Constants
from certtrain.spec.property import Property
from certtrain.spec.source import Source
from certtrain.spec.surroundings import Ball, FixedBox
from certtrain.spec.terms import VARIABLES

MAX_FILE_BYTES = 1_000_000
MAX_FILE_DEPTH = 8
PARTS = {"name", "formula", "region"}  # every other key is a constant
_BALL, _BOX = {"eps", "norm", "clip"}, {"lower", "upper"}

PropertyLike = str | PathLike[str] | Mapping[str, Any]


def read_property(
    source: PropertyLike, defaults: Mapping[str, Any] | None = None, **ball: Any
) -> Property:
    """Each setting of a ball is taken from `ball`, else from the property, else from `defaults`."""
    settings = property_settings(source)
    text, constants = formula_and_constants(settings, {})
    Source(text)  # syntax errors surface now, before any data is read
    for name, _ in constants:
        if not mentions(text, name):
            raise InputError(
                f"The formula does not use `{name}`; check its spelling, or remove it."
            )
    surroundings = _surroundings(settings.get("region") or {}, ball, defaults or {})
    return Property(str(settings.get("name", "custom")), text, constants, surroundings)


def mentions(text: str, name: str) -> bool:
    return name in re.findall(r"\w+", text)


def formula_and_constants(source: PropertyLike, extra: Mapping[str, Any]) -> tuple[str, Constants]:
    settings = {**property_settings(source), **extra}
    if not isinstance(text := settings.get("formula"), str):
        raise InputError("A property needs a `formula`, written as text.")
    return text.rstrip(), _constants({k: v for k, v in settings.items() if k not in PARTS})


@cache
def _classification() -> str:
    return read_property("classification", eps=0).text


def is_classification(property: Property) -> bool:
    return property.text == _classification()


def property_settings(source: PropertyLike) -> dict[str, Any]:
    """The keys of a property as written: name, formula, region and constants."""
    if isinstance(source, Mapping):
        return _with_lower_case_keys(source, PARTS)
    if isinstance(source, PathLike) or str(source).lower().endswith((".yaml", ".yml")):
        return property_settings({"name": Path(source).stem, **_read_yaml(Path(source))})
    if not re.fullmatch(r"[A-Za-z_][\w-]*", str(source)) or source in ("True", "False"):
        return {"formula": source}
    ready = {path.stem: path for path in sorted((CONFIG_DIR / "property").glob("*.yaml"))}
    if source not in ready:
        choices = ", ".join(ready)
        raise InputError(
            f"Unknown property '{source}'; give a file, a formula or one of {choices}."
        )
    return property_settings(ready[source])


def _with_lower_case_keys(settings: Mapping[str, Any], keys: Any) -> dict[str, Any]:
    return {
        str(key).lower() if str(key).lower() in keys else key: value
        for key, value in settings.items()
    }


def _surroundings(
    region: Any, ball: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Ball | FixedBox:
    if isinstance(region, Mapping):
        region = _with_lower_case_keys(region, _BALL | _BOX)
        if set(region) == _BOX:
            if any(ball.values()):
                raise InputError(f"This property has a fixed box; leave out {', '.join(ball)}.")
            return FixedBox.of(**region)
        if set(region) <= _BALL:
            if "eps" not in (settings := {**defaults, **region, **ball}):
                raise InputError("Give eps, or a property with a region of its own.")
            return Ball.of(**settings)
    raise InputError("A property's `region` has either eps, norm and clip, or lower and upper.")


def _constants(settings: Mapping[str, Any]) -> Constants:
    for name in settings:
        if name in _BALL | _BOX:
            raise InputError(f"`{name}` belongs under the property's `region`.")
        if name in (*VARIABLES, "label") or not str(name).isidentifier():
            raise InputError(f"`{name}` cannot be the name of a constant; choose another.")
    return tuple((name, _constant(name, value)) for name, value in settings.items())


def _constant(name: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | range):
        return tuple(_constant(name, item) for item in value)
    return value if isinstance(value, int) else number(value, f"The constant `{name}`")


def _read_yaml(path: Path) -> dict[Any, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
        _check_nesting(path, text)
        settings = OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {first_line(error)}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise InputError(f"{path} is not a YAML property: {first_line(error)}.") from None
    if not isinstance(settings, dict) or "formula" not in map(str.lower, map(str, settings)):
        raise InputError(f"{path} needs a line such as `formula: y[0] >= y[1]`.")
    return settings


def _check_nesting(path: Path, text: str) -> None:
    """Aliases and depth are how a small YAML file unfolds into a huge one."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_FILE_DEPTH or isinstance(event, yaml.AliasEvent):
            raise InputError(
                f"{path} may not use aliases, or nest more than {MAX_FILE_DEPTH} deep."
            )
