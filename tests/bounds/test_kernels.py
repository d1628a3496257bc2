import pytest
import torch

from certtrain.bounds import kernels
from certtrain.graph.ops import Conv


@pytest.mark.parametrize("inputs", [1, 3])
@pytest.mark.parametrize("size", [(12, 12), (13, 9)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [
        ((4, 4), (2, 2), (1, 1)),
        ((1, 1), (2, 3), (0, 0)),
        ((6, 2), (3, 1), (0, 1)),
        ((2, 3), (2, 3), (2, 0)),
        ((3, 3), (2, 2), (1, 1)),
    ],
)
def test_every_kernel_is_the_convolutions_adjoint(
    monkeypatch, inputs, size, kernel, stride, padding
):
    monkeypatch.setattr(kernels, "_LARGE_PRODUCT", 0)
    op = Conv(torch.randn(5, inputs, *kernel), None, stride, padding, (1, 1), 1)
    x = torch.zeros(6, inputs, *size, requires_grad=True)
    rows = torch.randn_like(op(x))
    (expected,) = torch.autograd.grad(op(x), x, rows)
    found = kernels.transposed_conv(op, rows.movedim(1, 3).unflatten(0, (2, 3)), padding, size)
    torch.testing.assert_close(found.flatten(0, 1).movedim(3, 1), expected, atol=1e-4, rtol=1e-4)
