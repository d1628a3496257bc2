"""The interval objectives, their regularisers, and what they rest on."""

import copy
from math import pi, sqrt

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import certtrain
from certtrain.attack import PGD
from certtrain.graph import record, trace
from certtrain.graph.fusing import fused
from certtrain.graph.ops import Scale, Shift
from certtrain.models import cnn, cnn7, mlp, resnet
from certtrain.models.initialisation import initialise
from certtrain.objectives import (
    L1,
    Blended,
    Certified,
    Counterexample,
    Ramp,
    SmallRegion,
    Step,
    WarmUp,
)
from certtrain.spec import Ball, read_property
from tests.networks import linear, random_network, seeds

STATED = read_property("classification", eps=0.1)


def small_step(**settings):
    torch.manual_seed(1)
    model, x, labels = mlp((5,), 3, [8, 8]), torch.rand(6, 5), torch.arange(6) % 3
    return model, x, labels, Step(model, STATED, x, labels, **settings)


@pytest.mark.parametrize(
    ("progress", "final", "share"), [(0, 0, 1), (0.25, 0, 0.75), (1, 0, 0), (1, 0.4, 0.4)]
)
def test_crown_ibp_slides_to_intervals(progress, final, share):
    model, x, labels, step = small_step(progress=progress)
    tight, loose = (certtrain.margins(model, x, labels, 0.1, m) for m in ("crown_ibp", "ibp"))
    expected = F.cross_entropy(-loose.lerp(tight, share), labels)
    torch.testing.assert_close(Blended(final)(step), expected)


def test_sabr_runs_from_the_attack_to_intervals():
    *_, step = small_step()
    losses = [SmallRegion(size)(step).item() for size in (0, 0.5, 1)]
    assert losses[0] == pytest.approx(Counterexample("smooth")(step).item(), abs=1e-6)
    assert losses[0] < losses[1] < losses[2]
    assert losses[2] == pytest.approx(Certified(method="ibp")(step).item(), abs=1e-6)


@given(seeds, st.sampled_from(["inf", 2]), st.floats(0, 1))
def test_a_small_region_lies_in_the_whole_and_holds_its_point(seed, norm, size):
    torch.manual_seed(seed)
    whole = Ball.of(0.3, norm).around(torch.rand(20, 4).double())
    points = whole.sample()
    part = whole.part_near(points, size)
    edge = part.centre + part.steepest(torch.randn_like(points))
    torch.testing.assert_close(whole.project(edge), edge)
    torch.testing.assert_close(part.project(points), points)
    torch.testing.assert_close(part.radius, size * whole.radius)


def test_an_attack_may_reach_beyond_eps():
    step = Step(linear([[1, -2], [0, 0]]), STATED, torch.zeros(1, 2), torch.tensor([0]))
    assert Counterexample("dl2", PGD(1), reach=2)(step).item() == pytest.approx(0.601)


def test_l1_sums_the_weights_and_not_batch_norms_factors():
    model = cnn((1, 6, 6), 3, [(2, 3, 1)], [4], batch_norm=True)
    step = Step(model, STATED, torch.rand(4, 1, 6, 6), torch.zeros(4).long())
    torch.testing.assert_close(
        L1()(step), sum(p.abs().sum() for p in model.parameters() if p.ndim > 1)
    )


def test_the_warm_up_follows_its_definition():
    model = nn.Sequential(linear([[4], [4], [4]], [9, -1, 0]), nn.ReLU(), nn.Linear(3, 2))
    steps = (Step(model, STATED, torch.zeros(2, 1), torch.zeros(2).long(), 1, p) for p in (0.5, 1))
    variances = [(centre - 8 / 3) ** 2 for centre in (9, -1)]
    ratios = 1 / 4, 1 / 9, variances[1] / variances[0]
    expected = 0.5 * sum(max(0, 1 - ratio / 0.5) for ratio in ratios)
    assert [WarmUp()(step).item() for step in steps] == pytest.approx([expected, 0], rel=1e-5)


@pytest.mark.parametrize("share", [0, 1e-9, 1, 1e4])
def test_the_warm_up_has_finite_gradients_where_it_has_nothing_to_compare(share):
    model, *_, step = small_step(share=share, progress=0.1)
    WarmUp()(step).backward()
    assert model[1].weight.grad.isfinite().all()


def test_the_ibp_initialisation_keeps_intervals_from_growing():
    model = mlp((300,), 10, [300] * 4)
    last = model[-1].weight.clone()
    initialise(model, "ibp")
    assert model[3].weight.std().item() == pytest.approx(sqrt(2 * pi) / 300, rel=0.02)
    assert model[3].weight.abs().sum(1).mean().item() == pytest.approx(2, rel=0.02)
    assert torch.equal(model[-1].weight, last)


def test_the_smooth_ramp_has_no_kink():
    ramp = Ramp(0, 2, epochs=8, delay=1, curved=0.25)
    values = torch.tensor([ramp(epoch / 100) for epoch in range(1000)], dtype=torch.float64)
    assert values[:101].max() == 0 and values[900:].min() == 2 and values[200] * 16 == values[300]
    assert values.diff().min() >= 0 and values[:900].diff(n=2).abs().max() < 1e-4


@given(seeds)
def test_fusing_keeps_the_function_and_its_gradients(seed):
    model, x, _, _ = random_network(seed)
    results = []
    for graph in (trace(model, x), fused(trace(model, x), 10**6)):
        y = graph(x)
        results.append((y, torch.autograd.grad(y.sum(), list(model.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("build", [cnn7, resnet])
def test_batch_norm_in_a_step_is_torchs_and_leaves_no_node(build):
    model, x = build((2, 7, 8), 3).double(), torch.rand(5, 2, 7, 8).double()
    twin = copy.deepcopy(model)
    graph, output, _ = record(model, x)
    expected = twin(x)
    for found in (output, fused(graph, 10**6)(x)):
        torch.testing.assert_close(found, expected)
        gradients = (
            torch.autograd.grad(y.square().sum(), list(m.parameters()), retain_graph=True)
            for y, m in ((found, model), (expected, twin))
        )
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert not any(isinstance(node.op, Scale | Shift) for node in fused(graph, 10**6).nodes)


@pytest.mark.parametrize(
    "term",
    [Certified(method="ibp"), Certified(), Blended(1), SmallRegion(), Counterexample("smooth")],
)
def test_mixed_precision_is_close_to_float32(term):
    model, x = resnet((2, 8, 8), 3, [4, 8]), torch.rand(16, 2, 8, 8)
    losses = []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=mixed):
            losses.append(term(Step(model, STATED, x, torch.arange(16) % 3, share=0.01)))
        losses[-1].backward()
    assert losses[0] != losses[1] and losses[1].dtype == torch.float32
    torch.testing.assert_close(*losses, rtol=0.05, atol=0)
