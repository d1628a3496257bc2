"""Builds a property from a ready-made name, a YAML file, a mapping or a formula."""

import re
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from certtrain.errors import InputError
from certtrain.settings import CONFIG_DIR, number
from certtrain.spec.formula import Constants
from certtrain.spec.property import Property
from certtrain.spec.source import Source
from certtrain.spec.surroundings import Ball, FixedBox
from certtrain.spec.terms import VARIABLES
from certtrain.spec.yaml_file import read_yaml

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
    if unused := {name for name, _ in constants} - _words(text):
        raise InputError(
            f"The formula does not use `{min(unused)}`; check its spelling, or remove it."
        )
    surroundings = _surroundings(settings.get("region") or {}, ball, defaults or {})
    return Property(str(settings.get("name") or "custom"), text, constants, surroundings)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def mentions(text: str, name: str) -> bool:
    return name in _words(text)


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
        return {"name": Path(source).stem, **property_settings(read_yaml(Path(source)))}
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
    lowered = {str(k).lower() if str(k).lower() in keys else k: v for k, v in settings.items()}
    if len(lowered) < len(settings):
        raise InputError("The property has one key twice, in different letter case.")
    return lowered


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
        if name in (*VARIABLES, "label") or not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"`{name}` cannot be the name of a constant; choose another.")
    return tuple((name, _constant(name, value)) for name, value in settings.items())


def _constant(name: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | range):
        return tuple(_constant(name, item) for item in value)
    return value if isinstance(value, int) else number(value, f"The constant `{name}`")
