"""The fused kernels, on a GPU or else in Triton's interpreter."""

import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import certtrain.bounds
from certtrain.bounds import kernels

pytest.importorskip("triton")
from certtrain.bounds.triton_kernels import Sums

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def plain_sums(values, noise, slope=None, tilt=0, shift=0):
    radii = (values.abs() * noise - values * shift).sum(2)
    return (radii,) if slope is None else (radii, values * slope - values.abs() * tilt)


def rows_and_tables(shape, tables):
    """Some rows' entries are 0, and no tensor is contiguous."""
    shapes = shape, *[(shape[0], 1, shape[2])] * tables
    values, *rest = (torch.randn(*each, 2, device=DEVICE)[..., 0] for each in shapes)
    return values.mul_(values.abs() > 0.3), *rest


def with_gradients(sums, *tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    results = sums(*leaves)
    return results, torch.autograd.grad(sum(each.square().mean() for each in results), leaves)


@pytest.mark.parametrize("tables", [1, 2, 4])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 16, 128), (2, 37, 300), (5, 9, 16), (2, 9, 3136)])
def test_sums_and_gradients_are_torchs(shape, tables):
    tensors = rows_and_tables(shape, tables)
    expected = with_gradients(plain_sums, *(each.double() for each in tensors))
    found = with_gradients(Sums.apply, *tensors)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_traced_step_holds_the_kernels(mode):
    traced = make_fx(lambda *tensors: with_gradients(Sums.apply, *tensors), tracing_mode=mode)
    graph = traced(*rows_and_tables((2, 3, 200), 4))
    tensors = rows_and_tables((2, 3, 200), 4)
    with torch.no_grad():
        found = graph(*tensors)
    torch.testing.assert_close(found, with_gradients(plain_sums, *tensors), rtol=1e-4, atol=1e-4)


def test_a_machine_without_triton_is_told_and_goes_on(monkeypatch):
    monkeypatch.delattr(certtrain.bounds, "triton_kernels")
    monkeypatch.delitem(sys.modules, "certtrain.bounds.triton_kernels")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(UserWarning, match="slower without Triton"):
        assert kernels._built.__wrapped__(DEVICE) is None
