"""The path that a GPU takes. Meta tensors have no values, so any wait for the host would raise."""

import pytest
import torch

import certtrain
from certtrain.models import conv_small
from certtrain.objectives import Certified, Counterexample, CrossEntropy, Objective, Step
from certtrain.spec import read_property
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
