import pytest
import torch

import certtrain
from certtrain.bounds import BOUNDERS, atom_bounds
from certtrain.bounds.last_layer import LastLayer
from certtrain.graph import trace
from certtrain.models import mlp
from certtrain.spec import read_property


@pytest.mark.parametrize("method", ["ibp", "dual", "crown"])
@pytest.mark.parametrize("formula", ["classification", "y[3] - 2 * y[7] <= 1 or y[5] > y0[5]"])
def test_many_classes_get_the_bounds_that_rows_on_the_outputs_give(monkeypatch, method, formula):
    model, x = mlp([4], 12, [6, 5]).double(), torch.rand(7, 4).double()
    labels, stated = torch.randint(12, (7,)), read_property(formula, eps=0.2)

    def results():
        claim = stated.claim(x, labels, model(x))
        plain, rigorous = (
            atom_bounds(BOUNDERS[method](rigorous=each), trace(model, x), claim, claim.formula())[0]
            for each in (False, True)
        )
        assert (rigorous <= plain).all()
        margins = certtrain.margins(model, x, labels, 0.2, method)
        gradients = torch.autograd.grad(plain.sum() + margins.exp().sum(), list(model.parameters()))
        return plain, rigorous, margins, gradients

    assert LastLayer.of(trace(model, x), x.dtype)
    found = results()
    monkeypatch.setattr(LastLayer, "of", lambda *_: None)
    torch.testing.assert_close(found, results(), rtol=1e-9, atol=1e-10)
