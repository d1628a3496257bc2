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
    with pytest.raises(InputError, match=r"t10k-images.*(cut off or damaged|Copy it again)"):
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


def read_npz(tmp_path, split="test", settings=None, **arrays):
    np.savez(tmp_path / "d.npz", **arrays)
    return load_split({"name": "npz", "path": tmp_path / "d.npz", **(settings or {})}, split)


@pytest.mark.parametrize("x", [IMAGES, IMAGES[:, None], IMAGES[..., None], IMAGES / 255])
@pytest.mark.parametrize("y", [LABELS, LABELS[:, None], LABELS * 1.0, np.eye(3)[LABELS]])
def test_npz_forms(tmp_path, x, y):
    samples = read_npz(tmp_path, X_test=x, y_test=y)
    torch.testing.assert_close(samples.x, EXPECTED)
    assert samples.labels.tolist() == LABELS.tolist()
    assert samples.value_range == ((0, 1) if x.dtype == np.uint8 else None)


@pytest.mark.parametrize(
    ("classes", "known"),
    [
        (["ant", "Bee", "cow"], None),
        ([b"ant", b"bee", b"cow"], None),
        (["1", "2", "10"], None),
        (["cow", "bee", "ant"], ["cow", "bee", "ant"]),
        ([1.0, 2.0, 3.0], [1, 2, 3]),
        ([-1, 0, 1], [-1, 0, 1]),
    ],
)
def test_named_classes_are_numbered_alike_in_both_splits(tmp_path, classes, known):
    y = np.array(classes)[LABELS]
    arrays = {"x_test": IMAGES[1:3], "y_test": y[1:3, None], "y_train": y}
    samples = read_npz(tmp_path, settings={"class_names": known}, **arrays)
    assert (samples.labels.tolist(), samples.outputs) == ([1, 2], 3)


def test_labels_from_1_keep_their_values_with_a_remark(tmp_path):
    samples = read_npz(tmp_path, x_test=IMAGES / 255, y_test=LABELS + 1)
    assert samples.labels.tolist() == (LABELS + 1).tolist()
    assert "Note: No label is 0" in samples.describe()
    (remark,) = read_npz(tmp_path, x_test=IMAGES / 255, y_test=LABELS + 1, y_train=LABELS).remarks
    assert "Only the test split has the classes ['3']" in remark


@pytest.mark.parametrize(
    ("x", "divisor", "remark", "largest"),
    [(IMAGES, 1, "divided by 255", IMAGES.max()), (IMAGES * 1.0, 255, "reach", EXPECTED.max())],
)
def test_the_scale_is_remarked_until_it_is_set(tmp_path, x, divisor, remark, largest):
    assert remark in read_npz(tmp_path, x_test=x, y_test=LABELS).describe()
    samples = read_npz(tmp_path, settings={"divide_by": divisor}, x_test=x, y_test=LABELS)
    assert not samples.remarks and samples.x.max() == largest
    assert samples.value_range == ((0, 1) if divisor > 1 else None)


def test_splits_on_different_scales(tmp_path):
    def train(x_train, x_test):
        return read_npz(tmp_path, "train", x_train=x_train, x_test=x_test, y_train=LABELS)

    assert "same units" in train(IMAGES / 255, IMAGES * 1.0).describe()
    assert "same units" not in train(IMAGES / 255, IMAGES).describe()
    with pytest.raises(InputError, match="only one would be divided"):
        train(IMAGES * 1.0, IMAGES)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "needs arrays named x_test and y_test; it has x"),
        ({"x_test": IMAGES, "y_test": LABELS[:5]}, "6 samples and 5 labels"),
        ({"x_test": IMAGES, "y_test": LABELS - 0.5}, "class numbers"),
        ({"x_test": IMAGES, "y_test": LABELS - 1.0}, "data.class_names"),
        ({"x_test": IMAGES, "y_test": np.full(6, 2**31, "u4").view("U1")}, "plain arrays"),
        ({"x_test": IMAGES[:, :0], "y_test": LABELS}, "x_test .* is empty"),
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
