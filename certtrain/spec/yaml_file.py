"""A property's YAML file, as plain data."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from certtrain.contents import read_text
from certtrain.errors import InputError, first_line

MAX_BYTES = 1_000_000
MAX_DEPTH = 8
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OTHER_BASE = re.compile(r"[-+]?(0+[1-7][0-7]+|\d+:[\d:.]+)$")  # 010 is 8, and 1:30 is 90


def read_yaml(path: Path) -> dict[Any, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        _check_plain(text)
        root = yaml.compose(text, _LOADER)
        _check_keys(root)
        settings = root and yaml.constructor.SafeConstructor().construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not a YAML property: {first_line(error)[:200]}.") from None
    if not isinstance(settings, dict) or "formula" not in map(str.lower, map(str, settings)):
        raise InputError(f"{path} needs a line such as `formula: y[0] >= y[1]`.")
    return settings


def _fail(place: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _check_plain(text: str) -> None:
    """Aliases and depth are how a small YAML file unfolds into a huge one; tags build objects."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            _fail(event, f"a property may not nest more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            _fail(event, "a property may not use aliases or tags")
        bare = event.value if isinstance(event, yaml.ScalarEvent) and not event.style else ""
        if _OTHER_BASE.match(bare):
            _fail(event, f"YAML would not read {bare[:20]} in base 10; write it plainly")


def _check_keys(node: yaml.Node | None) -> None:
    """PyYAML would let the last of two equal keys win."""
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        if str(key.value) in seen:
            _fail(key, f"found the duplicate key {str(key.value)[:40]}")
        seen.add(str(key.value))
        _check_keys(value)
