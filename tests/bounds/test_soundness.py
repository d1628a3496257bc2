"""No sampled or attacked point falls below a bound."""

from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import certtrain
from certtrain.attack import PGD, search
from certtrain.bounds import BOUNDERS, atom_bounds
from certtrain.graph import trace
from certtrain.logic import LOGICS, holds, signed_margin
from certtrain.spec import Ball, Box, read_property
from tests.formulas import GROUP, random_formula
from tests.networks import (
    CLASSES,
    Lambda,
    autograd_score,
    linear,
    random_network,
    seeds,
    true_margins,
)

methods = st.sampled_from(list(BOUNDERS))
norms, clips = st.sampled_from(["inf", "2"]), st.sampled_from([None, (0, 1)])


@given(seeds, methods, norms, clips)
def test_margins_bound_sampled_and_attacked_points(seed, method, norm, clip):
    model, x, labels, eps = random_network(seed)
    lower = certtrain.margins(model, x, labels, eps, method, clip, norm).detach()
    assert (lower.gather(1, labels[:, None]) == 0).all()
    copies = torch.arange(len(x)).repeat_interleave(CLASSES)
    region, target = (
        Ball.of(eps, norm, clip).around(x)[copies],
        torch.arange(CLASSES).repeat(len(x)),
    )

    def margin(points):
        return true_margins(model, points, labels[copies]).gather(1, target[:, None])[:, 0]

    attacked, _ = PGD(steps=15).descend(autograd_score(margin), region, region.sample())
    for points in (attacked, *(region.sample() for _ in range(5))):
        assert (margin(points) >= lower.flatten() - 1e-10).all()


@given(seeds, methods, norms)
def test_eps_zero_is_the_forward_pass(seed, method, norm):
    model, x, labels, _ = random_network(seed)
    lower = certtrain.margins(model, x, labels, 0, method, norm=norm)
    torch.testing.assert_close(lower, true_margins(model, x, labels))
    lower.sum().backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())


@given(seeds, seeds, methods, norms)
def test_certificate_is_below_every_point_for_any_formula(seed, formula_seed, method, norm):
    model, x, labels, eps = random_network(seed)
    text = random_formula(formula_seed, names=("x", "y", "y", "p", "p", "y0", "p0", "x0"))
    stated = read_property({"formula": text, "group": GROUP}, eps=eps, norm=norm)
    graph, claim = trace(model, x), stated.claim(x, labels, model(x))
    formula = claim.formula()
    lower = atom_bounds(BOUNDERS[method](rigorous=True), graph, claim, formula).lower
    for points in (search(graph, claim, PGD(restarts=2)), x, claim.region.sample()):
        margins = claim.margins(formula, points, model(points))
        assert (lower <= margins).all()
        assert (
            signed_margin(formula, lower, labels) <= signed_margin(formula, margins, labels)
        ).all()
        assert (holds(formula, lower, labels) <= holds(formula, margins, labels)).all()
        if not (signed_margin(formula, margins, labels) == -torch.inf).any():
            for logic in LOGICS.values():
                bound, real = (logic().loss(formula, m, labels, x.dtype) for m in (lower, margins))
                assert (bound >= real * (1 - 1e-12)).all()


@given(seeds, methods)
def test_certificate_worst_margin_and_attack_are_ordered(seed, method):
    """With one input, a fine grid finds the true worst margin."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    model, x, labels = model.double(), torch.randn(1, 1).double(), torch.tensor([seed % 3])
    text = random_formula(seed, names=("y", "y", "p", "y0"))
    claim = read_property({"formula": text, "group": GROUP}, eps=0.5).claim(x, labels, model(x))
    graph, formula = trace(model, x), claim.formula()

    def margin_at(points):
        many = claim[torch.zeros(len(points), dtype=torch.long)]
        return signed_margin(formula, many.margins(formula, points, model(points)), many.label)

    worst = margin_at(x + torch.linspace(-0.5, 0.5, 20_001, dtype=x.dtype)[:, None]).min()
    lower = atom_bounds(BOUNDERS[method](rigorous=True), graph, claim, formula).lower
    assert signed_margin(formula, lower, labels) <= worst
    assert worst <= margin_at(search(graph, claim, PGD())) + 1e-3


@given(seeds, methods)
def test_rigorous_bounds_survive_rounding(seed, method):
    """Large weights that nearly cancel, against exact rational arithmetic."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))
    model, x = model.double(), torch.rand(1, 3, dtype=torch.float64)
    model[0].bias.data += 1e9
    model[2].bias.data -= model[:3](x)[0].detach() - 1
    values = [Fraction(value) for value in x[0].tolist()]
    for layer in model:
        if isinstance(layer, nn.ReLU):
            values = [max(value, 0) for value in values]
        else:
            values = [
                Fraction(bias) + sum(Fraction(w) * v for w, v in zip(row, values, strict=True))
                for row, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
            ]
    rows = torch.tensor([[[1.0], [-1.0]]], dtype=x.dtype)
    lower, negated = BOUNDERS[method](rigorous=True)(trace(model, x), Box(x, x), rows).lower[0]
    assert Fraction(lower.item()) <= values[0] <= -Fraction(negated.item())
    assert -negated - lower < 1e-2


RELU_PLUS = nn.Sequential(nn.ReLU(), linear([[1], [0]], [0.1, 0]))
CANCELLING = nn.Sequential(
    linear([[1], [1]], [2, 2]), nn.ReLU(), linear([[1, -1], [0, 0]], [0.1, 0])
)


@pytest.mark.parametrize(
    ("model", "ibp", "dual"), [(RELU_PLUS, 0.1, -0.4), (CANCELLING, -1.9, 0.1)]
)
def test_neither_method_always_wins(model, ibp, dual):
    x, label = torch.zeros(1, 1), torch.tensor([0])
    for method, expected in (("ibp", ibp), ("dual", dual)):
        assert certtrain.margins(model, x, label, 1, method)[0, 1].item() == pytest.approx(expected)
    assert certtrain.certify(model, x, label, 1).verdicts[0].answer == "YES"


@pytest.mark.parametrize("method", BOUNDERS)
def test_an_affine_network_is_bounded_exactly(method):
    model = nn.Sequential(Lambda(lambda m, x: x * 2), linear([[3, -4], [0, 0]]))
    x, label = torch.zeros(1, 2), torch.tensor([0])
    assert certtrain.margins(model, x, label, 0.5, method)[0, 1] == -7
    assert certtrain.margins(model, x, label, 0.5, method, norm=2)[0, 1] == -5
    assert certtrain.margins(model, x, label, 0.5, method, clip=(0, 1))[0, 1] == -4
