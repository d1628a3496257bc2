import pytest
import torch
from hypothesis import given, settings

import certtrain
from certtrain import InputError
from certtrain.logic import DL2, Godel, Lukasiewicz, Product
from certtrain.spec import compile_formula
from tests.formulas import GROUP, grid_values, python_truth, random_formula
from tests.networks import seeds

LOGICS = ["dl2", "godel", "lukasiewicz", "product"]
FUZZY = [Godel, Lukasiewicz, Product]


def loss_and_gradient(text, logic, rows, **values):
    y = torch.tensor(rows, dtype=torch.float32, requires_grad=True)
    loss = certtrain.constraint_loss(text, logic, y=y, **values)
    return loss.detach(), torch.autograd.grad(loss.sum(), y)[0]


def truth(logic, text, y):
    formula = compile_formula(text, (("y", (y.shape[1],)),), implication=logic.implication)
    return logic.truth(formula, formula.margins({"y": y}, None, len(y)), None)


def with_truths(truths):
    """Outputs at which the atoms y[j] >= 0 have these fuzzy truths."""
    return 1 - 1 / torch.as_tensor(truths, dtype=torch.float64)


@settings(max_examples=150)
@given(seeds)
def test_loss_is_zero_exactly_when_true(seed):
    text, values = random_formula(seed), grid_values(seed)
    true = python_truth(text, **values)
    y = values["y"].requires_grad_()
    for logic in [*LOGICS, "smooth"]:
        loss = certtrain.constraint_loss(text, logic, group=GROUP, **values)
        assert loss.isfinite().all() and (loss >= 0).all()
        if logic == "lukasiewicz":  # its `or` reaches 1 on false formulas
            assert (loss[true] == 0).all()
        elif logic != "smooth":
            assert torch.equal(loss == 0, true)
        if loss.requires_grad:
            assert torch.autograd.grad(loss.sum(), y)[0].isfinite().all()


@given(seeds)
def test_residua_stay_finite(seed):
    text, values = random_formula(seed), grid_values(seed)
    y = values["y"].requires_grad_()
    for logic in FUZZY:
        loss = certtrain.constraint_loss(text, logic("residuum"), group=GROUP, **values)
        assert loss.isfinite().all() and (loss >= 0).all()
        assert not loss.requires_grad or torch.autograd.grad(loss.sum(), y)[0].isfinite().all()


@pytest.mark.parametrize(
    ("logic", "both", "either", "implies"),
    [
        (Godel, torch.minimum, torch.maximum, lambda a, b: torch.where(a <= b, 1, b)),
        (
            Lukasiewicz,
            lambda a, b: (a + b - 1).relu(),
            lambda a, b: (a + b).clamp_max(1),
            lambda a, b: (1 - a + b).clamp_max(1),
        ),
        (Product, torch.mul, lambda a, b: a + b - a * b, lambda a, b: (b / a).clamp_max(1)),
    ],
)
def test_textbook_connectives(logic, both, either, implies):
    truths = (torch.rand(500, 4, dtype=torch.float64) * 1.2 + 0.01).clamp_max(1)
    a, b, c, d = truths.T
    text = "(y[0] >= 0 and y[1] >= 0 and y[2] >= 0) or y[3] >= 0 or y[0] >= 0"
    expected = either(either(both(both(a, b), c), d), a)
    torch.testing.assert_close(truth(logic(), text, with_truths(truths)), expected)
    text = "implies(y[0] >= 0 and y[1] >= 0, y[2] >= 0 and y[3] >= 0)"
    expected = implies(both(a, b), both(c, d))
    torch.testing.assert_close(truth(logic("residuum"), text, with_truths(truths)), expected)


def test_dl2_sums_and_multiplies():
    text = "(y[0] <= 0 and y[1] <= 0) or y[2] <= 0"
    assert loss_and_gradient(text, "dl2", [[2, 3, 4]])[0].item() == 20


@pytest.mark.parametrize("logic", LOGICS)
@pytest.mark.parametrize(
    ("text", "true"),
    [("not (y[0] <= y[1])", [False, True, False]), ("not not (y[0] <= y[1])", [True, False, True])],
)
def test_negation(logic, text, true):
    loss, gradient = loss_and_gradient(text, logic, [[0, 0], [1, 0], [0, 1]])
    assert (loss == 0).tolist() == true
    assert loss.isfinite().all() and gradient.isfinite().all()


@pytest.mark.parametrize("logic", LOGICS)
@pytest.mark.parametrize("text", ["0 <= 0", "0.4 < 0.5", "not (2 <= 1)"])
def test_true_comparisons(logic, text):
    y = torch.zeros(1, 1)
    assert certtrain.holds(text, y=y).item()
    assert certtrain.constraint_loss(text, logic, y=y).item() == 0


def test_godel_half_implies_half():
    text, y = "implies(y[0] >= 0, y[1] >= 0)", with_truths([[0.5, 0.5]])
    assert certtrain.holds(text, y=y).item()
    assert certtrain.constraint_loss(text, Godel("residuum"), y=y).item() == 0


@pytest.mark.parametrize(
    ("a", "sign", "b"), [(1, "<", 1), (5, "<=", 1), (-1, "<=", -2), (0.001, "<=", 0), (5, "<=", -1)]
)
def test_false_comparisons_have_a_gradient_toward_true(a, sign, b):
    text = f"y[0] {sign} y[1]"
    assert not certtrain.holds(f"{a} {sign} {b}", y=torch.zeros(1, 1)).item()
    for logic in LOGICS:
        loss, gradient = loss_and_gradient(text, logic, [[a, b]])
        assert loss > 0 and gradient[0, 0] > 0 > gradient[0, 1]
    for logic in FUZZY:
        assert 0 <= truth(logic(), text, torch.tensor([[a, b]])) < 1


@pytest.mark.parametrize("logic", LOGICS)
@pytest.mark.parametrize("name", ["y", "p"])
def test_large_logits_keep_a_gradient(logic, name):
    text = f"all({name}[0] > {name}[j] for j in [1, 2])"
    loss, gradient = loss_and_gradient(text, logic, [[30, 40, 0]])
    assert loss > 0 and gradient[0, 0] < 0 < gradient[0, 1]


@pytest.mark.parametrize("logic", ["dl2", "product"])
def test_long_disjunctions_neither_overflow_nor_underflow(logic):
    text = "any(v <= 0 for v in y)"
    loss, gradient = loss_and_gradient(text, logic, [[10] * 40 + [-1]])
    assert loss == 0 and (gradient == 0).all()
    for row in ([1e-5] * 10, [1e-5] * 200, [10] * 400):
        loss, gradient = loss_and_gradient(text, logic, [row])
        assert 0 < loss < torch.inf and gradient.isfinite().all()


@pytest.mark.parametrize(("logic", "each"), [("product", 0.6), ("lukasiewicz", 0.99)])
@pytest.mark.parametrize("text", ["all(v >= 0 for v in y)", "label == 1 or all(v >= 0 for v in y)"])
def test_long_conjunctions_keep_a_gradient(logic, each, text):
    rows = with_truths([[each] * 243]).tolist()
    _, gradient = loss_and_gradient(text, logic, rows, label=torch.tensor([0]))
    assert (gradient < -0.5).all()


@pytest.mark.parametrize("logic", LOGICS)
def test_each_sample_has_its_own_loss(logic):
    loss, _ = loss_and_gradient("y[0] <= 0", logic, [[-1], [1]])
    assert loss[0] == 0 < loss[1]


@pytest.mark.parametrize("logic", [*LOGICS, "smooth", Product("residuum"), Lukasiewicz("residuum")])
def test_rule_for_an_absent_class(logic):
    text, label = "implies(label == 2, y[0] > 5)", torch.tensor([0, 1])
    loss, gradient = loss_and_gradient(text, logic, [[0], [1]], label=label)
    assert (loss == 0).all() and (gradient == 0).all()


def test_smooth_classification_is_the_cross_entropy():
    y, label = torch.randn(20, 10) * 5, torch.randint(10, (20,))
    expected = torch.nn.functional.cross_entropy(y, label, reduction="none")
    torch.testing.assert_close(
        certtrain.constraint_loss("classification", "smooth", y=y, label=label), expected
    )


@pytest.mark.parametrize("logic", LOGICS)
def test_nan_is_not_satisfaction(logic):
    y = torch.tensor([[torch.nan]])
    assert not certtrain.holds("y[0] <= 0", y=y).item()
    assert certtrain.constraint_loss("y[0] <= 0", logic, y=y).isnan().item()


def test_bad_choices():
    with pytest.raises(InputError, match="choose from dl2"):
        certtrain.constraint_loss("y[0] > 0", "boolean", y=torch.zeros(1, 1))
    with pytest.raises(InputError, match="must be material"):
        DL2("residuum")
