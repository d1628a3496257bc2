"""MNIST's IDX files, gzipped or not."""

import re
from pathlib import Path

import numpy as np

from certtrain.contents import read_bytes
from certtrain.data.samples import Samples, Split
from certtrain.errors import InputError, first_line

MAX_BYTES = 2**30  # unpacked
_PREFIX = {"train": "train", "test": "t10k"}
_NAME = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?", re.IGNORECASE)


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """The IDX files in a folder, by prefix and kind. An unzipped one wins over its archive."""
    paths = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    matches = ((_NAME.fullmatch(path.name), path) for path in paths if path.is_file())
    return {(m[1].lower(), m[2].lower()): path for m, path in matches if m}


def read_idx_split(folder: Path, split: Split) -> Samples:
    files, prefix = idx_files(folder), _PREFIX[split]
    for kind, axes in (("images", 3), ("labels", 1)):
        if (prefix, kind) not in files:
            raise InputError(
                f"{folder} lacks {prefix}-{kind}-idx{axes}-ubyte; add it, gzipped or not."
            )
    images = _read(files[prefix, "images"], axes=3)
    return Samples.of(images[:, None], _read(files[prefix, "labels"], axes=1), folder)


def _read(path: Path, axes: int) -> np.ndarray:
    raw = read_bytes(path, MAX_BYTES)
    try:
        if raw[:4] != bytes([0, 0, 8, axes]):
            raise ValueError("not an IDX array of bytes")
        shape = np.frombuffer(raw, ">u4", count=axes, offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except ValueError as error:
        raise InputError(
            f"{path} is cut off or damaged ({first_line(error)}). Delete it and fetch it again."
        ) from None
