"""The path that a GPU takes. Meta tensors have no values, so any wait for the host would raise."""

import pytest
import torch
from torch import nn

import certtrain
from certtrain.bounds import Dual
from certtrain.graph import trace
from certtrain.models import conv_small
from certtrain.objectives import Certified, Counterexample, CrossEntropy, Objective, Step
from certtrain.spec import Box, read_property
from tests.networks import random_network


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("method", "budget"),
    [("dual", None), ("dual", 4), ("ibp", None), ("crown", None), ("crown_ibp", None)],
)
def test_shapes_are_static_and_nothing_is_read_back(seed, method, budget):
    model, x, labels, eps = (
        getattr(v, "to", lambda _, v=v: v)("meta") for v in random_network(seed)
    )
    certtrain.robust_loss(model, x, labels, eps, method, (0, 1), memory_budget=budget).backward()
    assert list(model.parameters())[-1].grad.is_meta


def test_a_whole_step_reads_nothing_back():
    model = conv_small((1, 8, 8), 10).to("meta")
    x, labels = torch.rand(4, 1, 8, 8, device="meta"), torch.zeros(4, device="meta").long()
    terms = {"a": CrossEntropy(), "b": Certified(), "c": Counterexample("product", {"steps": 2})}
    step = Step(model, read_property("standard_robustness", eps=0.1), x, labels)
    Objective(terms)(step, 0)[0].backward()
    assert model[0].weight.grad.shape == model[0].weight.shape


@pytest.mark.parametrize("budget", [None, 0.2])
def test_the_bound_compiles_as_one_graph(budget):
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 4, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(100, 3)),
    )
    x, rows = torch.rand(12, 2, 12, 12), torch.randn(12, 2, 3)

    def bound(graph, x):
        return Dual(budget, screen=False)(graph, Box(x - 0.1, x + 0.1), rows).lower

    results = []
    for function in (
        bound,
        torch.compile(bound, fullgraph=True, dynamic=False, backend="aot_eager"),
    ):
        lower = function(trace(model, x), x)
        results.append((lower, torch.autograd.grad(lower.sum(), list(model.parameters()))))
    torch.testing.assert_close(*results)
