import numpy as np
import pytest
import torch
from PIL import Image

from certtrain import InputError
from certtrain.data import load_split
from certtrain.data.augment import Augment


def save(root, name, value, size=(4, 5), mode="L", **options):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size[::-1], value).convert(mode).save(root / name, **options)


def read(root, split, **settings):
    samples = load_split({"name": "image_folder", "path": root, **settings}, split)
    values = (255 * samples.x.flatten(1).mean(1)).round().tolist()
    return tuple(samples.x.shape[1:]), sorted(zip(samples.labels.tolist(), values, strict=True))


def test_folders_as_people_leave_them(tmp_path):
    for name, value in {"Train/10/a.PNG": 3, "Train/9/more/b.bmp": 2, "VAL/10/c.png": 7}.items():
        save(tmp_path, name, value)
    for litter in ("Train/9/._b.png", "Train/.ipynb_checkpoints/x.png", "Train/9/notes.txt"):
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_text("litter")
    assert read(tmp_path, "train") == ((1, 4, 5), [(0, 2), (1, 3)])
    assert read(tmp_path, "test") == ((1, 4, 5), [(1, 7)])


def test_one_coloured_picture_makes_both_splits_rgb(tmp_path):
    save(tmp_path, "train/a/1.png", 9)
    save(tmp_path, "test/a/1.png", 8, mode="RGBA")
    assert read(tmp_path, "train") == ((3, 4, 5), [(0, 9)])


def test_without_split_folders_a_fifth_is_for_testing(tmp_path):
    for value in range(20):
        save(tmp_path, f"{'ab'[value % 2]}/{value}.png", value)
    (_, train), (_, test) = read(tmp_path, "train"), read(tmp_path, "test")
    assert len(test) == 4 and sorted(train + test) == sorted((v % 2, v) for v in range(20))


def test_sizes_and_the_cameras_orientation(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    save(tmp_path, "train/a/turned.jpg", 50, (5, 4), exif=exif)
    save(tmp_path, "train/a/upright.png", 60)
    assert read(tmp_path, "train") == ((1, 4, 5), [(0, 50), (0, 60)])
    save(tmp_path, "train/a/large.png", 70, (9, 9))
    with pytest.raises(InputError, match=r"data\.size"):
        read(tmp_path, "train")
    assert read(tmp_path, "train", size=[2, 3])[0] == (1, 2, 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/a/2.png").write_bytes(b"\x89PNG"), r"2\.png"),
        (
            lambda root: Image.fromarray(np.zeros((4, 5), np.uint16)).save(root / "train/a/2.png"),
            "8 bits",
        ),
        (lambda root: (root / "train/a/1.png").unlink(), "no train pictures"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, spoil, message):
    save(tmp_path, "train/a/1.png", 1)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        read(tmp_path, "train")


def test_known_classes_keep_their_numbers(tmp_path):
    save(tmp_path, "testing/Dog/1.png", 1)
    assert read(tmp_path, "test", class_names=["cat", "dog"])[1] == [(1, 1)]
    with pytest.raises(InputError, match="'dog' that the model does not know"):
        read(tmp_path, "test", class_names=["cat"])


def test_splits_under_other_names_are_not_taken_for_classes(tmp_path):
    for name in ("seg_a/0/1.png", "seg_a/1/1.png", "seg_b/0/1.png", "seg_b/1/1.png"):
        save(tmp_path / "unpacked", name, 1)
    (tmp_path / "unpacked/__MACOSX").mkdir()
    with pytest.raises(InputError, match="look like splits"):
        read(tmp_path / "unpacked", "train")
    with pytest.raises(InputError, match=r"try data\.path=.*unpacked"):
        read(tmp_path, "train")


def test_a_class_may_be_named_like_a_split(tmp_path):
    for name in ("bus/1.png", "train/1.png"):
        save(tmp_path, name, 1)
    with pytest.raises(InputError, match=r"data\.class_names"):
        read(tmp_path, "train")
    found = [read(tmp_path, split, class_names=["bus", "train"])[1] for split in ("train", "test")]
    assert sorted(found) == [[(0, 1)], [(1, 1)]]


def test_skipped_files_and_classes_without_training_are_remarked(tmp_path):
    for name in ("train/cat/1.png", "test/cats/1.png"):
        save(tmp_path, name, 1)
    for name in ("2.heic", ".DS_Store", "Thumbs.db"):
        (tmp_path / "train/cat" / name).touch()
    unseen, skipped = load_split({"name": "image_folder", "path": tmp_path}, "train").remarks
    assert "['cats']" in unseen and skipped.startswith("Skipped 1 ") and "2.heic" in skipped


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tif")]
)
def test_colours_are_the_same_however_they_are_stored(tmp_path, mode, suffix):
    (tmp_path / "test/a").mkdir(parents=True)
    Image.new("RGB", (2, 2), (255, 102, 0)).convert(mode).save(tmp_path / f"test/a/1.{suffix}")
    pixel = load_split({"name": "image_folder", "path": tmp_path}, "test").x[0, :, 0, 0]
    assert pixel.tolist() == pytest.approx([1, 0.4, 0])


def test_a_transparent_ground_is_white(tmp_path):
    (tmp_path / "train/a").mkdir(parents=True)
    Image.new("LA", (2, 2), (0, 0)).save(tmp_path / "train/a/1.png")
    assert read(tmp_path, "train")[1] == [(0, 255)]


def test_augmenting_gives_every_crop_and_flip_and_nothing_else():
    image = torch.rand(1, 2, 5, 6)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), mode="replicate")
    crops = torch.cat([padded[..., y : y + 5, x : x + 6] for y in range(3) for x in range(3)])
    for flip, expected in ((False, crops), (True, torch.cat([crops, crops.flip(3)]))):
        found = Augment(1, flip)(image.expand(400, -1, -1, -1), torch.Generator().manual_seed(0))
        assert torch.equal(found.unique(dim=0), expected.unique(dim=0))
