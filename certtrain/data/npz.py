"""The user's own arrays: x_train, y_train, x_test and y_test in one .npz file."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from certtrain.data.array_labels import read_labels
from certtrain.data.remarks import on_scales, typical_sizes
from certtrain.data.samples import Samples, Split
from certtrain.errors import InputError, first_line
from certtrain.settings import number

MAX_BYTES = 2**34  # of one array, unpacked
_CHANNELS = (1, 3)
_NUMBERS = "biuf"  # numpy's kinds
_BRIGHT = 10  # images that reach above this are not on the usual scale

Arrays = dict[str, np.ndarray]


def read_npz(path: Path, split: Split, settings: Mapping[str, Any]) -> Samples:
    """Training also looks at the test inputs, to see that both are on one scale."""
    needed = f"x_{split}", f"y_{split}"
    arrays = _arrays(path, needed, optional=("y_train", "y_test", "x_test"))
    x, divisor = arrays[needed[0]], _divisor(settings.get("divide_by"))
    if x.dtype.kind not in _NUMBERS or x.ndim == 0:
        raise InputError(f"x_{split} in {path} must be an array of numbers, not {x.dtype}.")
    x = _channels_first(x, settings.get("channels"), path)
    other = arrays.get("y_test" if split == "train" else "y_train")
    labels, names, remarks = read_labels(arrays[needed[1]], other, split, settings, path)
    samples = Samples.of(x, labels, path, divisor)
    remarks += _on_units(x) if divisor is None else ()
    remarks += _on_both_scales(path, arrays, divisor) if split == "train" else ()
    return replace(samples, class_names=names, remarks=remarks)


def _arrays(path: Path, needed: Sequence[str], optional: Sequence[str]) -> Arrays:
    """An empty array counts as absent."""
    if not path.is_file():
        raise InputError(f"There is no file {path}; check data.path.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.lower().removesuffix(".npy"): m for m in archive.infolist()}
            wanted = {name: members[name] for name in (*needed, *optional) if name in members}
            if any(member.file_size > MAX_BYTES for member in wanted.values()):
                raise InputError(f"{path} holds an array past the limit of {MAX_BYTES >> 30} GiB.")
            arrays = {name: _array(archive, member) for name, member in wanted.items()}
    except InputError:
        raise
    except Exception as error:  # zipfile and numpy report damage in many ways
        raise InputError(
            f"{path} is not a whole .npz file of plain arrays ({first_line(error)[:100]}). "
            "Save it again with numpy.savez, and text labels as labels.astype(str)."
        ) from None
    if not arrays.keys() >= set(needed):
        raise InputError(
            f"{path} needs arrays named {' and '.join(needed)}; it has {', '.join(members)[:200]}."
        )
    if empty := [name for name in needed if not arrays[name].nbytes]:
        raise InputError(f"{empty[0]} in {path} is empty.")
    return {name: array for name, array in arrays.items() if array.nbytes}


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # zipfile tests its checksum only at the end
            raise ValueError(f"{member.filename} is longer than its shape")
    if array.dtype.kind == "U" and array.nbytes:
        array.astype(str).tobytes().decode("utf-32")  # numpy does not check that it is text
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" and array.nbytes else array


def _divisor(setting: object) -> float | None:
    return None if setting is None else number(setting, "data.divide_by", least=1)


def _on_units(x: np.ndarray) -> tuple[str, ...]:
    if x.dtype == np.uint8:
        return ("The uint8 inputs were divided by 255, as pixels; data.divide_by=1 keeps them.",)
    if x.min() >= 0 and (x.max() == 255 or (x.ndim == 4 and x.max() > _BRIGHT)):
        return (
            f"The inputs reach {x.max():g}, and eps is in these units. For pixels in [0, 1], set "
            "data.divide_by to the value of white, such as 255.",
        )
    return ()


def _on_both_scales(path: Path, arrays: Arrays, divisor: float | None) -> tuple[str, ...]:
    train, test = arrays["x_train"], arrays.get("x_test")
    if test is None or test.dtype.kind not in _NUMBERS or test.ndim == 0:
        return ()
    if divisor is not None or (train.dtype == np.uint8) == (test.dtype == np.uint8):
        return on_scales(typical_sizes(train), test)
    if (test if train.dtype == np.uint8 else train).max() > _BRIGHT:
        raise InputError(
            f"In {path}, x_train is {train.dtype} and x_test is {test.dtype}, so only one would be "
            "divided by 255. Set data.divide_by=255 or data.divide_by=1, for both."
        )
    return ()


def _channels_first(x: np.ndarray, channels: str | None, path: Path) -> np.ndarray:
    if channels not in (None, "first", "last"):
        raise InputError(f"data.channels must be first or last, not {channels!r}.")
    if x.ndim == 1 or (x.ndim == 3 and channels is None):
        return x[:, None]
    if x.ndim != 4:
        return x
    if channels is None:
        if (x.shape[1] in _CHANNELS) == (x.shape[3] in _CHANNELS):
            raise InputError(
                f"Images of shape {x.shape[1:]} in {path} could have their channels first or "
                "last; set data.channels to one of these."
            )
        channels = "first" if x.shape[1] in _CHANNELS else "last"
    return x if channels == "first" else np.moveaxis(x, 3, 1)
