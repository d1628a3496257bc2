import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import certtrain
from certtrain import InputError
from certtrain.spec import Ball, read_property
from tests.networks import seeds

CLEAN = "formula: y[0] >= gap or label in easy\ngap: 0.001\neasy: [1, 2]\nregion:\n  eps: 2/255\n"


def read(tmp_path, content, **ball):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_property(path, **ball)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "# My rule\n\n---\n" + CLEAN + "\n\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("formula", "Formula").replace("eps", "EPS"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    found = read(tmp_path, text)
    assert found == read(tmp_path, CLEAN)
    assert (found.name, found.surroundings) == ("mine", Ball(2 / 255))
    assert read_property(found.settings()) == found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a line"),
        ("- 1\n", "needs a line"),
        (CLEAN + "formula: y[0] > 0\n", "duplicate key"),
        (CLEAN + "eps: 0.3\n", "belongs under"),
        (CLEAN + "a: '" + "${f:" * 300 + "'", "must be a number"),
        (CLEAN + "y: 3\n", "name of a constant"),
        (CLEAN + "secret: ${oc.env:HOME}\n", r"not '\$\{oc.env:HOME\}'"),
        (CLEAN + "a: &a [1]\nb: *a\n", "aliases"),
        (CLEAN + "a: " + "[" * 50 + "]" * 50, "nest"),
        (CLEAN + "a: !!python/object/apply:os.getcwd []\n", "line 6"),
        (CLEAN.replace("eps", "epsilon"), "either eps"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "#" * 2_000_000, "more than the limit"),
        (CLEAN + "Formula: y[0] > 0\n", "one key twice"),
        (CLEAN.replace("[1, 2]", "[1, 010]"), "line 3: .* base 10"),
        ("formula: y[0] > 0\nregion: {lower: [0, 2], upper: [1, 1]}", "at input 1"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_exponents_without_a_point_are_numbers(tmp_path):
    box = read(tmp_path, "formula: y[0] > 0\nregion: {lower: [1e-3, -2], upper: 1e3}").surroundings
    assert box.settings() == {"lower": [0.001, -2], "upper": [1000, 1000]}


def test_given_settings_win_over_the_files(tmp_path):
    assert read(tmp_path, CLEAN, eps=0.3, norm=2).surroundings == Ball(0.3, "2")


def test_clothing_footwear():
    y = torch.zeros(5, 10)
    y[range(5), [0, 5, 7, 0, 5]] = 1
    y[0, 2] = 2  # mistaking one piece of clothing for another is allowed
    found = certtrain.holds("clothing_footwear", y=y, label=torch.tensor([0, 0, 7, 9, 8]))
    assert found.tolist() == [True, False, True, False, True]


def test_standard_robustness_on_probabilities_and_logits():
    y0 = torch.zeros(2, 2)
    values = {"y": torch.tensor([[5.0, 5.0], [0.05, 0.0]]), "y0": y0}
    assert certtrain.holds("standard_robustness", **values).tolist() == [True, True]
    assert certtrain.holds("standard_robustness", delta=0.01, **values).tolist() == [True, False]
    on_logits = certtrain.holds("standard_robustness", probabilities=False, **values)
    assert on_logits.tolist() == [False, True]


@given(seeds, st.sampled_from(["inf", "2"]), st.sampled_from([0, 1e-9, 0.1, 3]), st.booleans())
def test_float32_points_truly_lie_in_the_region(seed, norm, eps, clipped):
    torch.manual_seed(seed)
    x = torch.rand(4, 50).double()
    region = Ball.of(eps, norm, (0, 1) if clipped else None).around(x)
    inner = region.inside(torch.float32)
    for points in (inner.sample(), inner.project(torch.randn(4, 50) * 9)):
        assert region.contains(points).all()
        assert ((points - x).norm(float(norm), dim=1) <= eps * (1 + 1e-14)).all()
