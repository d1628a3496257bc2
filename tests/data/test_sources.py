import gzip
import urllib.error

import numpy as np
import pytest
import torch
import torchvision

from certtrain import InputError
from certtrain.data import load_split

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2], np.uint8)
EXPECTED = torch.from_numpy(IMAGES[:, None]) / 255


def write_idx(folder, name=lambda stem: stem, pack=lambda raw: raw):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in ("train", "t10k"):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            path = folder / name(f"{prefix}-{kind}-idx{array.ndim}-ubyte")
            path.write_bytes(pack(header + array.tobytes()))


@pytest.mark.parametrize(
    ("inner", "options"),
    [
        ("", {}),
        ("MNIST/raw", {}),
        ("", {"name": lambda stem: stem + ".gz", "pack": gzip.compress}),
        ("", {"name": lambda stem: stem.replace("-idx", ".idx").upper()}),
    ],
)
def test_idx_layouts(tmp_path, inner, options):
    write_idx(tmp_path / inner, **options)
    samples = load_split({"name": "mnist", "root": tmp_path}, "test")
    assert torch.equal(samples.x, EXPECTED) and samples.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"pack": lambda raw: raw[:-3]},
        {"pack": lambda raw: b"<html>"},
        {"name": lambda stem: stem + ".gz", "pack": lambda raw: gzip.compress(raw)[:-9]},
    ],
)
def test_damaged_idx(tmp_path, options):
    write_idx(tmp_path, **options)
    with pytest.raises(InputError, match=r"t10k-images.*cut off or damaged"):
        load_split({"name": "fashion_mnist", "root": tmp_path}, "test")


def test_missing_idx_file(tmp_path):
    write_idx(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="lacks train-labels"):
        load_split({"name": "mnist", "root": tmp_path}, "train")


@pytest.mark.parametrize(("name", "loader"), [("mnist", "MNIST"), ("cifar10", "CIFAR10")])
def test_failed_download(tmp_path, monkeypatch, name, loader):
    def refuse(self):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(getattr(torchvision.datasets, loader), "download", refuse)
    with pytest.raises(InputError, match=r"download failed.*no route.*data\.root"):
        load_split({"name": name, "root": tmp_path}, "train")


def test_download_lands_where_it_is_read(tmp_path, monkeypatch):
    def download(self):
        write_idx(type(tmp_path)(self.raw_folder))

    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "download", download)
    assert torch.equal(load_split({"name": "fashion_mnist", "root": tmp_path}, "train").x, EXPECTED)


def test_cifar10_comes_channels_first(tmp_path, monkeypatch):
    class Stored:
        def __init__(self, *_, **__):
            self.data, self.targets = np.stack([IMAGES, 0 * IMAGES, IMAGES], 3), LABELS.tolist()

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Stored)
    assert torch.equal(load_split({"name": "cifar10", "root": tmp_path}, "test").x[:, 2:], EXPECTED)


def read_npz(tmp_path, channels=None, **arrays):
    np.savez(tmp_path / "d.npz", **arrays)
    return load_split({"name": "npz", "path": tmp_path / "d.npz", "channels": channels}, "test")


@pytest.mark.parametrize("x", [IMAGES, IMAGES[:, None], IMAGES[..., None], IMAGES / 255])
@pytest.mark.parametrize("y", [LABELS, LABELS[:, None], LABELS * 1.0, np.eye(3)[LABELS]])
def test_npz_forms(tmp_path, x, y):
    samples = read_npz(tmp_path, X_test=x, y_test=y)
    torch.testing.assert_close(samples.x, EXPECTED)
    assert samples.labels.tolist() == LABELS.tolist()
    assert samples.value_range == ((0, 1) if x.dtype == np.uint8 else None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "needs arrays named x_test and y_test; it has x"),
        ({"x_test": IMAGES, "y_test": LABELS[:5]}, "6 samples and 5 labels"),
        ({"x_test": IMAGES, "y_test": LABELS - 0.5}, "class numbers"),
        ({"x_test": IMAGES, "y_test": LABELS.astype(str)}, "class numbers"),
        ({"x_test": IMAGES.astype(object), "y_test": LABELS}, "plain arrays"),
        ({"x_test": np.zeros((6, 3, 3, 3)), "y_test": LABELS}, "data.channels"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_npz(tmp_path, **arrays)


def test_digits_splits_are_apart():
    train, test = (load_split({"name": "digits"}, split) for split in ("train", "test"))
    assert (len(train), len(test)) == (1437, 360)
    assert torch.cdist(train.x.flatten(1), test.x.flatten(1)).min() > 0.1
