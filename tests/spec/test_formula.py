import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import certtrain
from certtrain import FormulaError, InputError
from certtrain.spec import compile_formula
from tests.formulas import GROUP, grid_values, python_truth, random_formula
from tests.networks import seeds

Y = torch.tensor([[1.0, 2.0, 3.0]])


@settings(max_examples=200)
@given(seeds)
def test_truth_equals_pythons(seed):
    text, values = random_formula(seed), grid_values(seed)
    assert torch.equal(certtrain.holds(text, group=GROUP, **values), python_truth(text, **values))


@pytest.mark.parametrize(
    "text",
    [
        "max(y) == 3 and min(y[1:]) == 2 and sum(y) == 6 and y[-1] == len(y)",
        "sum(y[j] * j for j in range(3) if j != 1) / 2 == 3",
        "all(y[i] < y[j] for i in range(3) for j in range(i + 1, 3))",
        "any([y[0] > 5, y[1] > 1]) and all(v > 0 for v in y)",
        "all(implies(i < j, y[i] < y[j]) for i in (0, 1) for j in {0, 1})",
        "all(y[pair[0]] < y[pair[1]] for pair in [[0, 1], [1, 2]])",
        "x[1, 0] == x[2] == 7",
        "  y[0] < 2  # first\r\n  and y[1] < 3\r\n",
        "0.99 < sum(p) < 1.01",
        "all(y[0] > 9 for j in []) and not any(y[0] > 0 for j in []) and True",
        " + ".join(["y[0]"] * 500) + " == 500",
    ],
)
def test_language(text):
    x = torch.tensor([[[5.0, 6.0], [7.0, 8.0]]])
    assert certtrain.holds(text, y=Y, x=x).tolist() == [True]
    assert certtrain.holds(f"not (\n{text}\n)", y=Y, x=x).tolist() == [False]


def test_a_constant_is_that_of_the_tensors_dtype():
    assert certtrain.holds("y[0] <= 0.1 and y[0] >= 0.1", y=torch.tensor([[0.1]])).item()


@pytest.mark.parametrize(
    ("text", "column", "problem"),
    [
        ("y[0] <= y[3]", 11, "index from 0 to 2"),
        ("y[0] * y[1] > 0", 1, "linear"),
        ("y[0] > Y[1]", 8, "use `y`"),
        ("y[0] > 1 and y[1]", 14, "expected a comparison"),
        ("y[0] > x[0]", 8, "no value was given for `x`"),
        ("y[0] / 0 > 1", 8, "non-zero"),
        ("y[0] > > 1", 8, "invalid syntax"),
        ("y > 1", 1, "pick an entry"),
        ("y[0] > 1e999", 8, "too large"),
        ("__import__('os').system('true') > 0", 1, "expected a term"),
        ("all(y[é] > z for é in [0])", 12, "unknown name `z`"),
    ],
)
def test_errors_point_at_the_place(text, column, problem):
    with pytest.raises(FormulaError, match=problem) as caught:
        certtrain.holds(text, y=Y)
    assert str(caught.value).splitlines()[1:] == [f"    {text}", " " * (3 + column) + "^"]


@pytest.mark.parametrize(
    "text",
    [
        "y[0] > 0 and " * 10_000 + "True",
        "not " * 50 + "y[0] > 0",
        "(" * 5000 + "y[0] > 0" + ")" * 5000,
        "-" * 50_000 + "y[0] > 0",
        "y[0]" + "+1" * 40_000 + " > 0",
        "all(y[0] > j for j in range(1000000000000000000000000))",
        "all(True for i in range(9999) for j in range(9999) for k in range(9999))",
        "all(y[0] > j for j in range(20000))",
        "sum(abs(y[0] - j) for j in range(60)) < 1",
    ],
    ids=lambda text: text[:30],
)
def test_limits(text):
    with pytest.raises(FormulaError, match=r"at most|nested|unrolls|too complex"):
        certtrain.holds(text, y=Y)


@settings(max_examples=300)
@given(
    seeds,
    st.integers(0, 400),
    st.integers(0, 5),
    st.text("()[]{},:.-*<=\n\0\x0c j0yé'", max_size=3),
)
def test_damaged_text_is_read_or_refused(seed, place, cut, inserted):
    text = random_formula(seed)
    place %= len(text)
    with contextlib.suppress(InputError):
        damaged = text[:place] + inserted + text[place + cut :]
        assert certtrain.holds(damaged, group=GROUP, **grid_values(seed)).shape == (64,)


def test_an_entry_or_a_slice_costs_only_its_own_size():
    x, lowest = torch.ones(1, 2000), [0.5] * 2000
    text = "all(sum(x[i : i + 2]) >= lowest[i] for i in range(2000))"
    assert certtrain.holds(text, x=x, lowest=lowest).item()
    assert certtrain.holds("sum(max([v]) for v in x) == 2000", x=x).item()


def test_hundreds_of_atoms_take_a_few_stages():
    text = "all(y[i] > 0 or y[j] < 0 for i in range(20) for j in range(20))"
    formula = compile_formula(text, (("y", (20,)),))
    assert (len(formula.constant), len(formula.stages)) == (800, 2)


def test_mismatched_values_are_refused():
    with pytest.raises(InputError, match="same batch"):
        certtrain.holds("y[0] > y0[0]", y=Y, y0=Y.repeat(2, 1))
    with pytest.raises(InputError, match="label 3"):
        certtrain.holds("y[label] > 0", y=Y, label=torch.tensor([3]))
