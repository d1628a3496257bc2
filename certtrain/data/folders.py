"""Finding pictures: a folder for each class, under train/ and test/ or on their own."""

from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from certtrain.data.classes import folded
from certtrain.data.samples import Split
from certtrain.errors import InputError

_TRAIN_NAMES, _TEST_NAMES = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_ONE_IN = 5  # pictures goes to the test split, where there are no split folders
_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_LITTER = ("thumbs.db", "desktop.ini")

Listing = list[tuple[Path, str]]  # each picture, and the name of its class


def list_pictures(
    root: Path, known: Sequence[object] | None
) -> tuple[dict[Split, Listing], list[Path]]:
    """The pictures of each split, and the other files in their classes' folders."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}; check data.path.")
    folders = _folders(root)
    classes = set(map(folded, known)) if isinstance(known, list | tuple) else set()
    splits = {name: path for name, path in folders.items() if name not in classes or _folders(path)}
    train, test = (
        next((splits[name] for name in names if name in splits), None)
        for names in (_TRAIN_NAMES, _TEST_NAMES)
    )
    if train or test:
        (trained, skipped), (tested, more) = _listing(train), _listing(test)
        return {"train": trained, "test": tested}, skipped + more
    _refuse_other_layouts(root, folders, classes)
    listing, skipped = _listing(root)
    rest = [entry for place, entry in enumerate(listing) if place % _ONE_IN]
    return {"train": rest, "test": listing[::_ONE_IN]}, skipped


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__")) and name.lower() not in _LITTER


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _is_shown(path.name) and path.is_dir()]


def _folders(folder: Path) -> dict[str, Path]:
    return {folded(path.name): path for path in _subfolders(folder)}


def _refuse_other_layouts(root: Path, folders: dict[str, Path], classes: set[str]) -> None:
    inner = [_folders(folder).keys() for folder in folders.values()]
    if len(inner) == 1 and len(inner[0]) > 1 and not folders.keys() <= classes:
        raise InputError(f"{root} holds one folder; try data.path={min(folders.values())}.")
    if len(inner) > 1 and len(inner[0]) > 1 and all(each == inner[0] for each in inner):
        raise InputError(f"The folders in {root} look like splits; name them train and test.")


def _listing(folder: Path | None) -> tuple[Listing, list[Path]]:
    """In an order that mixes the classes, so that the first so many are a fair sample."""
    if folder is None:
        return [], []
    paths = (path for each in _subfolders(folder) for path in each.rglob("*") if not path.is_dir())
    found = [path.relative_to(folder) for path in paths]
    found = [path for path in found if all(map(_is_shown, path.parts))]
    found.sort(key=lambda path: (crc32(path.as_posix().lower().encode(errors="replace")), path))
    pictures = [path for path in found if path.suffix.lower() in _SUFFIXES]
    skipped = [folder / path for path in found if path.suffix.lower() not in _SUFFIXES]
    return [(folder / path, folded(path.parts[0])) for path in pictures], skipped
