"""The pixels of the user's own pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from certtrain.data.classes import class_names, class_numbers
from certtrain.data.folders import Listing, list_pictures
from certtrain.data.remarks import on_unseen_classes
from certtrain.data.samples import Samples, Split
from certtrain.errors import InputError, first_line
from certtrain.settings import count

MAX_VALUES = 2**32  # in one split
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def read_image_folder(
    root: Path, split: Split, size: int | Sequence[int] | None, known: Sequence[str] | None
) -> Samples:
    """Grey if every picture of both splits is, and else RGB."""
    splits, skipped = list_pictures(root, known)
    if not (listing := splits[split]):
        raise InputError(
            f"{root} has no {split} pictures; expected files like {split}/cat/1.png "
            f"({', '.join(_FORMATS)}). If a class is named like a split, set data.class_names."
        )
    everything = [entry for entries in splits.values() for entry in entries]
    classes = class_names({name for _, name in everything}, known, root)
    x = _stacked(root, listing, everything, _height_and_width(size))
    labels = class_numbers([name for _, name in listing], classes)
    remarks = on_unseen_classes(*([name for _, name in each] for each in splits.values()))
    if skipped:
        remarks += (f"Skipped {len(skipped):,} of the files, such as {min(skipped)}.",)
    return replace(Samples.of(x, labels, root), class_names=classes, remarks=remarks)


def _stacked(
    root: Path, listing: Listing, everything: Listing, size: Sequence[int] | None
) -> np.ndarray:
    mode = "L" if all(_is_grey(path) for path, _ in everything) else "RGB"
    shape = size or _pixels(everything[0][0], mode, None).shape[1:]
    if len(listing) * len(mode) * prod(shape) > MAX_VALUES:
        raise InputError(
            f"{root} is past the limit of {MAX_VALUES:,} values; set a smaller data.size."
        )
    x = np.empty((len(listing), len(mode), *shape), np.uint8)
    for place, (path, _) in enumerate(listing):
        if (pixels := _pixels(path, mode, size)).shape != x.shape[1:]:
            raise InputError(
                f"{path} has size {pixels.shape[1:]}, but {everything[0][0]} {shape}. "
                "Set data.size=[height,width] to resize them all."
            )
        x[place] = pixels
    return x


def _height_and_width(size: int | Sequence[int] | None) -> Sequence[int] | None:
    if size is None:
        return None
    sides = list(size) if isinstance(size, list | tuple) and len(size) == 2 else [size, size]
    return [count(side, "Each side of data.size") for side in sides]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except Exception as error:  # Pillow's decoders report damage in many ways
        raise InputError(f"Cannot read the picture {path}: {first_line(error)}.") from None


def _is_grey(path: Path) -> bool:
    with _opened(path) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has over 8 bits a pixel, so its scale is unknown; use data=npz")
        return image.mode in ("1", "L", "LA")


def _pixels(path: Path, mode: str, size: Sequence[int] | None) -> np.ndarray:
    """[channels, height, width], the way up that the camera noted, on a white ground."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert(mode)
    if size:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
