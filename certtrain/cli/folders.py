"""A run's folder: claiming it, and saying how to go on in it after a stop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from certtrain.cli.quoting import pasteable
from certtrain.formats.atomic import refuse_results

_CERTIFY_CONFIG = "certify.yaml"


def claim_folder(folder: Path, name: str, config: Mapping[str, Any]) -> None:
    """Records the config. Creating the file is also what keeps two runs from sharing a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    path, text = folder / name, yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        refuse_results(folder, [name])
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def keep_config(folder: Path, config: Mapping[str, Any]) -> None:
    """For certifying, where a stopped run keeps its own."""
    if not (folder / _CERTIFY_CONFIG).exists():
        claim_folder(folder, _CERTIFY_CONFIG, config)


@contextmanager
def resumable(saved: Path, key: str, value: Path) -> Iterator[None]:
    """Notes on an interrupt or a full disk which setting goes on from the `saved` work."""
    try:
        yield
    except (KeyboardInterrupt, OSError) as error:
        if saved.exists():
            error.add_note(f"To go on, repeat the command with {pasteable(key, value)}")
        raise
