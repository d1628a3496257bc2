"""The data sets by name. Settings are plain data, so that a checkpoint can hold them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from certtrain.data.idx import idx_files, read_idx_split
from certtrain.data.images import read_image_folder
from certtrain.data.npz import read_npz
from certtrain.data.samples import Samples, Split
from certtrain.data.tabular import read_csv
from certtrain.errors import InputError, first_line

Settings = Mapping[str, Any]
_DIGITS_TEST = 360  # a fifth


def _digits(settings: Settings, split: Split) -> Samples:
    from sklearn.datasets import load_digits

    digits = load_digits()
    samples = Samples.of(digits.images[:, None] / 16, digits.target, "digits")
    train, test = replace(samples, value_range=(0, 1)).hold_out(_DIGITS_TEST)
    return train if split == "train" else test


def _torchvision(name: str, root: Path, split: Split) -> Any:
    """Downloads the data set unless it is there, and checks it against its published hashes."""
    from torchvision import datasets

    try:
        return getattr(datasets, name)(root, train=split == "train", download=True)
    except Exception as error:  # network, disk and archive errors alike
        raise InputError(
            f"{name} is not in {root}, and its download failed ({first_line(error)}). "
            "Set data.root to a folder that holds it, or try again with a network."
        ) from None


def _mnist_like(name: str, settings: Settings, split: Split) -> Samples:
    root = _path(settings, "root")
    downloaded = root / name / "raw"
    if idx_files(root) and not idx_files(downloaded):
        return read_idx_split(root, split)
    if len(idx_files(downloaded)) < 4:
        _torchvision(name, root, split)
    return read_idx_split(downloaded, split)


def _cifar10(settings: Settings, split: Split) -> Samples:
    cifar = _torchvision("CIFAR10", _path(settings, "root"), split)
    return Samples.of(np.moveaxis(cifar.data, 3, 1), np.array(cifar.targets), "CIFAR10")


def _npz(settings: Settings, split: Split) -> Samples:
    return read_npz(_path(settings, "path"), split, settings)


def _csv(settings: Settings, split: Split) -> Samples:
    keys = ["path", "test_path"] if settings.get("test_path") else ["path"]
    return read_csv([_path(settings, key) for key in keys], split, settings)


def _image_folder(settings: Settings, split: Split) -> Samples:
    return read_image_folder(
        _path(settings, "path"), split, settings.get("size"), settings.get("class_names")
    )


def _path(settings: Settings, key: str) -> Path:
    if settings.get(key) is None:
        raise InputError(f"data={settings['name']} needs data.{key}.")
    return Path(str(settings[key])).expanduser()


_SOURCES: dict[str, Callable[[Settings, Split], Samples]] = {
    "digits": _digits,
    "mnist": partial(_mnist_like, "MNIST"),
    "fashion_mnist": partial(_mnist_like, "FashionMNIST"),
    "cifar10": _cifar10,
    "npz": _npz,
    "csv": _csv,
    "image_folder": _image_folder,
}


def load_split(settings: Settings, split: Split) -> Samples:
    if str(settings.get("name")) not in _SOURCES:
        raise InputError(f"Choose the data with data=NAME, from {', '.join(_SOURCES)}.")
    return _SOURCES[settings["name"]](settings, split)
