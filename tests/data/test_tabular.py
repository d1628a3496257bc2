import pytest
import torch

from certtrain import InputError
from certtrain.data import load_split

CLEAN = "width,height,kind\n1.5,2,cat\n-3,0.25,dog\n4,1e2,cat\n"
X, LABELS = [[1.5, 2], [-3, 0.25], [4, 100]], [0, 1, 0]


def read(folder, text, **settings):
    (path := folder / "data.csv").write_bytes(text.encode())
    return load_split({"name": "csv", "path": path, "test_path": path, **settings}, "test")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("cat\n-", "CAT\n-"),
        "Our pets\n\n" + CLEAN + "\n,,\n",
        "Our pets,,,\n" + CLEAN.replace("\n", ",\n"),
        "Our pets, as measured\nYear:,2024,\n" + CLEAN,
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.split("\n", 1)[1],
        CLEAN.replace("cat", "1").replace("dog", "2"),
        CLEAN.replace("1.5", '"1.5"').replace("dog", '"dog, big"'),
        ",width,height,kind\n0,1.5,2,cat\n1,-3,0.25,dog\n2,4,1e2,cat\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    samples = read(tmp_path, text)
    assert (samples.x.tolist(), samples.labels.tolist()) == (X, LABELS)


def test_targets_are_chosen_by_name_or_position_and_tell_the_task(tmp_path):
    values = read(tmp_path, CLEAN, target=" WIDTH", ignore=[2])
    assert (values.x.tolist(), values.labels.tolist()) == ([[2], [0.25], [100]], [[1.5], [-3], [4]])
    labels = read(tmp_path, "x,a,b\n7,1,1\n8,0,1\n", target=["a", "b"]).labels
    assert (labels.dtype, labels.tolist()) == (torch.bool, [[1, 1], [0, 1]])
    assert read(tmp_path, "x,y\n7,1\n8,3\n", task="values").labels.tolist() == [[1], [3]]


def test_positions_count_empty_columns_and_classes_keep_their_numbers(tmp_path):
    assert read(tmp_path, "1,,2.5,3\n4,,5.5,6\n", target=2).labels.tolist() == [[2.5], [5.5]]
    assert read(tmp_path, "x,y\n7,0\n8,2.0\n").labels.tolist() == [0, 2]
    assert read(tmp_path, CLEAN, class_names=["bird", "cat", "dog"]).labels.tolist() == [1, 2, 1]
    assert read(tmp_path, "x,y\n7,1\n8,3+\n", task="classes").labels.tolist() == [0, 1]
    assert read(tmp_path, "x,a,b\n7,True,TRUE\n", target=[1, 2]).labels.tolist() == [[1, 1]]


def test_without_a_test_file_a_fifth_is_held_out(tmp_path):
    read(tmp_path, "x,y\n" + "".join(f"{row},{row % 2}\n" for row in range(10)))
    train, test = (
        load_split({"name": "csv", "path": tmp_path / "data.csv"}, s) for s in ("train", "test")
    )
    assert len(test) == 2 and sorted(torch.cat([train.x, test.x])[:, 0].tolist()) == [*range(10)]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (CLEAN.replace("0.25", ""), {}, "line 3: 'height' is empty"),
        (CLEAN.replace("0.25", "NaN"), {}, "line 3: 'height' is 'NaN'"),
        (CLEAN.replace("0.25", "1e99"), {}, "no plain number"),
        (CLEAN.replace(",dog", ""), {}, "line 3 has 2 cells"),
        (CLEAN.replace("0.25", '"1,250"'), {}, "may group thousands"),
        (CLEAN, {"target": "age"}, "it has width, height, kind"),
        (CLEAN, {"target": "width"}, "data.ignore"),
        ("x,y\n" + "".join(f"1,{row}\n" for row in range(30)), {}, "data.task=classes or"),
        ("400,410,kind\n" + "1,2,cat\n" * 5, {}, "data.header"),
        ("a;b;y\n45.000;0,5;0\n52.500;1;1\n", {}, "may group thousands"),
        (CLEAN.replace("dog", '"dog'), {}, "line 3: a quote is never closed"),
        ("n/a,2,cat\n1,2,cat\n3,4,dog\n", {}, "line 1: '0' is 'n/a'"),
        (CLEAN, {"class_names": "cat"}, "each class once"),
        (CLEAN, {"features": ["width"], "target": "width"}, "apart from them"),
        ("x,y\n", {}, "no samples"),
        ("", {}, "two columns"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, **settings)


def test_a_test_files_columns_are_found_by_name(tmp_path):
    (tmp_path / "train.csv").write_text(CLEAN)
    moved = "Kind;note;height;width\ncat;;2;1,5\ndog;big;0,25;-3\ncat;;100;4\n"
    for settings in ({"path": tmp_path / "train.csv"}, {"features": ["width", "height"]}):
        samples = read(tmp_path, moved, ignore=None if "path" in settings else "note", **settings)
        assert (samples.x.tolist(), samples.labels.tolist()) == (X, LABELS)
        assert "Features: width, height" in samples.describe()
    with pytest.raises(InputError, match="one column 'width'"):
        read(tmp_path, moved.replace("width", "length"), path=tmp_path / "train.csv")


def test_other_units_and_classes_in_the_test_file_are_remarked(tmp_path):
    (train := tmp_path / "train.csv").write_text("mass,kind\n" + "1.5,1\n2.5,2\n" * 6)
    assert not read(tmp_path, train.read_text(), path=train).remarks
    described = read(tmp_path, "mass,kind\n" + "1500,0\n2500,1\n" * 6, path=train).describe()
    assert "feature 'mass' is 2 in the training split and 2000" in described
    assert "Only the test split has the classes ['0']" in described


def test_other_columns_tell_which_mark_is_decimal(tmp_path):
    for text in ("a;b;y\n1,250;0,5;0\n", "a;b;y\n1.250;0.5;0\n", "a\tb\ty\n1.250\t.5\t0\n"):
        assert read(tmp_path, text).x.tolist() == [[1.25, 0.5]]


def test_an_accent_is_one_class_however_it_is_stored(tmp_path):
    assert read(tmp_path, "x,y\n1,caf\u00e9\n2,cafe\u0301\n").labels.tolist() == [0, 0]
