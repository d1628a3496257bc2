"""The dual bound against two independent implementations, in values and gradients."""

import random

import convex_adversarial
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import certtrain
from certtrain.bounds import Dual
from certtrain.graph import trace
from certtrain.models import conv_small, mlp
from certtrain.spec import Ball
from tests.bounds.oracle import zonotope_margins
from tests.networks import CLASSES, random_network, seeds

BALLS = [("inf", None), ("inf", (0, 1)), ("2", None)]


def gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


def assert_same(found, expected, model, labels):
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10)
    losses = [F.cross_entropy(-each, labels) for each in (found, expected)]
    torch.testing.assert_close(*(gradients(loss, model) for loss in losses), rtol=1e-7, atol=1e-9)


@given(seeds, st.sampled_from(BALLS), st.sampled_from([True, False]), st.sampled_from([None, 0.2]))
def test_equals_dense_zonotopes_on_any_architecture(seed, ball, screen, budget):
    model, x, labels, eps = random_network(seed, ops="leaky")
    graph, region = trace(model, x), Ball.of(eps, *ball).around(x)
    identity = torch.eye(CLASSES, dtype=x.dtype)
    found = Dual(budget, screen=screen)(graph, region, identity[labels, None] - identity).lower
    samples = zip(region.centre, region.radius, labels, strict=True)
    order = 1 if region.is_box else 2
    expected = torch.stack([zonotope_margins(trace(model, x), *each, order) for each in samples])
    assert_same(found, expected, model, labels)


def _three_convolutions(shape, classes):
    return nn.Sequential(
        *(nn.Conv2d(shape[0], 4, 3, 1, 1), nn.ReLU(), nn.Conv2d(4, 4, 4, 2, 1), nn.ReLU()),
        *(nn.Conv2d(4, 6, 3, 1, 1), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 36, 20), nn.ReLU()),
        nn.Linear(20, classes),
    )


@pytest.mark.parametrize("architecture", [mlp, conv_small, _three_convolutions])
@pytest.mark.parametrize(("norm", "clip"), BALLS)
@pytest.mark.parametrize("eps", [0.01, 0.2])
def test_equals_convex_adversarial(architecture, norm, clip, eps):
    model = architecture((2, 12, 12), 5).double()
    x, labels = torch.rand(3, 2, 12, 12, dtype=torch.float64), torch.tensor([0, 3, 4])
    reference = convex_adversarial.dual_network.RobustBounds(
        model, eps, norm_type="l1" if norm == "inf" else "l2", bounded_input=clip is not None
    )
    found = certtrain.margins(model, x, labels, eps, clip=clip, norm=norm)
    assert_same(found, -reference(x, labels), model, labels)


@pytest.mark.parametrize("architecture", [mlp, conv_small])
@pytest.mark.parametrize("eps", [0.01, 0.3])
def test_float32_kernels_and_small_budgets_give_the_same_bounds(architecture, eps):
    model = architecture((1, 28, 28), 10)
    x, labels = torch.rand(50, 1, 28, 28), torch.randint(10, (50,))
    results = []
    for inputs, budget in [(x.double(), None), (x, None), (x, 4)]:
        margins = certtrain.margins(model, inputs, labels, eps, memory_budget=budget)
        results.append((margins.float(), gradients(F.cross_entropy(-margins, labels), model)))
    for margins, slopes in results[1:]:
        torch.testing.assert_close(margins, results[0][0], rtol=1e-4, atol=1e-4)
        for found, expected in zip(slopes, results[0][1], strict=True):
            assert (found - expected).norm() <= 1e-3 * expected.norm()


def test_gradient_reaches_the_input():
    model, x, labels, _ = random_network(3, ops="leaky")
    assert torch.autograd.gradcheck(
        lambda x: certtrain.margins(model, x, labels, 0.05, memory_budget=0.2),
        x.requires_grad_(),
        fast_mode=True,
    )


@given(seeds, st.sampled_from([0.003, 0.03, 0.3]), st.sampled_from([None, (0, 1)]))
def test_the_second_screen_changes_nothing(seed, eps, clip):
    torch.manual_seed(seed)
    model, x = mlp((60,), 4, [12, 12, 12]).double(), torch.rand(8, 60).double()
    model[1].weight.data *= torch.rand(60) ** 4 * (torch.rand(60) > 0.2) * 9
    model[1].weight.data[: seed % 3] = 0
    labels, identity = torch.randint(4, (8,)), torch.eye(4).double()
    arguments = (
        trace(model, x),
        Ball.of(eps, clip=clip).around(x),
        identity[labels, None] - identity,
    )
    assert_same(*(Dual(screen=screen)(*arguments).lower for screen in (True, False)), model, labels)


def test_a_narrow_strided_shortcut_trains_in_float32():
    """Left to oneDNN, this weight gradient aborts the process."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 1, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(1024, 10)),
    )
    x, labels = torch.rand(1, 3, 32, 32), torch.tensor([0])
    expected = gradients(certtrain.robust_loss(model, x.double(), labels, 0.01), model)
    for _ in range(10):
        found = gradients(certtrain.robust_loss(model, x, labels, 0.01), model)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@given(seeds)
def test_two_convolutions_of_any_geometry_equal_dense_zonotopes(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def conv(inputs, outputs):
        pairs = [(rng.randint(*span), rng.randint(*span)) for span in ((1, 4), (1, 3), (0, 2))]
        return nn.Conv2d(inputs, outputs, *pairs)

    x, labels = torch.rand(2, 2, 13, 14).double(), torch.tensor([0, 1])
    model = nn.Sequential(conv(2, 3), nn.ReLU(), conv(3, 2), nn.ReLU(), nn.Flatten()).double()
    model.append(nn.Linear(model(x).shape[1], 3).double())
    samples = zip(x, torch.full_like(x, 0.1), labels, strict=True)
    expected = torch.stack([zonotope_margins(trace(model, x), *each, 1) for each in samples])
    assert_same(certtrain.margins(model, x, labels, 0.1), expected, model, labels)
