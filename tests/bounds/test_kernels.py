import pytest
import torch
from torch import nn

import certtrain
from certtrain.bounds.convolution import transposed_conv
from certtrain.graph import products
from certtrain.graph.ops import Conv


@pytest.mark.parametrize("inputs", [1, 3, 9])
@pytest.mark.parametrize("size", [(12, 12), (13, 9)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [
        ((4, 4), (2, 2), (1, 1)),
        ((1, 1), (2, 3), (0, 0)),
        ((6, 2), (3, 1), (0, 1)),
        ((6, 2), (3, 3), (0, 1)),
        ((2, 3), (2, 3), (2, 0)),
        ((3, 3), (2, 2), (1, 1)),
        ((3, 5), (1, 1), (1, 2)),
        ((1, 2), (4, 2), (0, 0)),
    ],
)
def test_every_kernel_is_the_convolutions_adjoint(
    monkeypatch, inputs, size, kernel, stride, padding
):
    monkeypatch.setattr(products, "LARGE", 0)
    weight = torch.randn(5, inputs, *kernel, requires_grad=True)
    op = Conv(weight, None, stride, padding, (1, 1), 1)
    x = torch.zeros(6, inputs, *size, requires_grad=True)
    rows = torch.randn_like(op(x)).requires_grad_()
    (expected,) = torch.autograd.grad(op(x), x, rows, create_graph=True)
    found = transposed_conv(op, rows.movedim(1, 3).unflatten(0, (2, 3)), padding, size)
    assert_same(found.flatten(0, 1).movedim(3, 1), expected, [rows, weight])


@pytest.mark.parametrize("shape", [(2, 7), (3, 9, 7)])
def test_large_products_are_matrix_products(monkeypatch, shape):
    monkeypatch.setattr(products, "LARGE", 0)
    x, weight, bias = leaves = [torch.randn(s, requires_grad=True) for s in (shape, (5, 7), 5)]
    assert_same(products.linear(x, weight, bias), x @ weight.T + bias, leaves)
    assert_same(products.matmul(x, weight.T), x @ weight.T, [x, weight])
    assert_same(products.matmul(x, weight.T.contiguous()), x @ weight.T, [x, weight])


def assert_same(found, expected, leaves):
    direction = torch.randn_like(expected)
    results = [(each, torch.autograd.grad(each, leaves, direction)) for each in (found, expected)]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("size", "layers"),
    [
        ((16, 4), [(1, 8, 3, (1, 2))]),
        ((16, 16), [(1, 8, 3, (1, 2), 1), (8, 16, (3, 1)), (16, 8, (3, 1))]),
        ((7, 1), [(1, 2, 1), (2, 16, 1, 2, 1, 2)]),
    ],
)
def test_float32_is_right_where_channels_last_kernels_are_not(size, layers):
    model = nn.Sequential(*(m for each in layers for m in (nn.Conv2d(*each), nn.ReLU())))
    x, labels = torch.rand(8, 1, *size), torch.zeros(8).long()
    model.extend([nn.Flatten(), nn.Linear(model(x)[0].numel(), 4)])
    results = []
    for dtype in (torch.float32, torch.float64):
        lower = certtrain.margins(model.to(dtype), x.to(dtype), labels, 0.02)
        results.append([lower, *torch.autograd.grad(lower.mean(), list(model.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5, check_dtype=False)
