"""The operations that every network is lowered to. Tensors are [batch, *shape]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.graph.products import linear

Shape = tuple[int, ...]
Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Op:
    """An immutable operation; its fields are tensors or plain settings."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def spread(self, *radii: Tensor) -> Tensor:
        """How far an affine op's output can move when each input moves by its radius: |W|·r."""
        return self(*radii)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def structure(self) -> tuple[Any, ...]:
        return type(self), *(Tensor if isinstance(v, Tensor) else v for v in vars(self).values())

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """This op with `function` applied to each of its tensors."""
        mapped = {name: function(tensor) for name, tensor in self.tensors().items()}
        changed: dict[str, Any] = {k: new for k, new in mapped.items() if new is not vars(self)[k]}
        return replace(self, **changed) if changed else self


@dataclass(frozen=True, eq=False)
class Input(Op):
    """The first node of every graph."""


@dataclass(frozen=True, eq=False)
class Weighted(Op):
    """An affine op that mixes its inputs."""

    weight: Tensor
    bias: Tensor | None

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.apply(inputs[0], self.weight, self.bias)

    def spread(self, *radii: Tensor) -> Tensor:
        return self.apply(radii[0], self.weight.abs())

    def spread_ellipsoid(self, axes: Tensor) -> Tensor:
        """`spread` for an input within an ellipsoid of these half-axes: sqrt(W²·r²)."""
        squares = self.apply(axes.square(), self.weight.square())
        return squares.clamp_min(torch.finfo(squares.dtype).tiny).sqrt()


@dataclass(frozen=True, eq=False)
class Linear(Weighted):
    """A dense layer on the last axis."""

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, weight, bias)


def channels_first(maps: Tensor) -> Tensor:
    """With one channel, `contiguous` would leave strides that still read as channels last."""
    return maps.clone(memory_format=torch.contiguous_format)


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """A two-dimensional convolution with zero padding."""

    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.is_fragile:
            x, weight = channels_first(x), channels_first(weight)
        return F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    @property
    def is_plain(self) -> bool:
        return self.groups == 1 and self.dilation == (1, 1)

    @property
    def is_fragile(self) -> bool:
        """Whether it must not be given channels-last tensors.

        On those, oneDNN (torch 2.14) gets unequal strides wrong on narrow maps, and corrupts memory
        with dilation, and in the weight gradient of a strided 1x1 convolution.
        """
        subsamples = self.weight.shape[2:] == (1, 1) and self.stride != (1, 1)
        return subsamples or self.stride[0] != self.stride[1] or self.dilation != (1, 1)

    def footprint(self, size: Shape) -> Pair:
        """The height and width of padded input that an output patch of `size` reads."""
        height, width = (
            (size[axis] - 1) * self.stride[axis]
            + (self.weight.shape[2 + axis] - 1) * self.dilation[axis]
            + 1
            for axis in (0, 1)
        )
        return height, width


@dataclass(frozen=True, eq=False)
class Scale(Op):
    """Multiplies by a constant that broadcasts to the sample's shape."""

    factor: Tensor

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * self.factor.to(inputs[0])

    def spread(self, *radii: Tensor) -> Tensor:
        return radii[0] * self.factor.abs()


@dataclass(frozen=True, eq=False)
class Shift(Op):
    """Adds a constant that broadcasts to the sample's shape."""

    offset: Tensor

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] + self.offset.to(inputs[0])

    def spread(self, *radii: Tensor) -> Tensor:
        return radii[0]


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    shape: Shape

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].reshape(inputs[0].shape[0], *self.shape)


@dataclass(frozen=True, eq=False)
class Permute(Op):
    """Reorders a sample's axes, which are numbered from 0."""

    axes: Shape

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].permute(0, *(axis + 1 for axis in self.axes))

    def inverse(self) -> "Permute":
        return Permute(tuple(self.axes.index(axis) for axis in range(len(self.axes))))


@dataclass(frozen=True, eq=False)
class Pad(Op):
    """Zeros round a [channels, height, width] map."""

    left: int
    right: int
    top: int
    bottom: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.pad(inputs[0], (self.left, self.right, self.top, self.bottom))


@dataclass(frozen=True, eq=False)
class Add(Op):
    """The sum of two nodes of one shape."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, eq=False)
class Monotone(Op):
    """A non-linear op whose outputs never fall when an input rises."""

    def pull_back(self, gradient: Tensor, x: Tensor, output: Tensor) -> Tensor:
        """The gradient in the input, from that in the output."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Relu(Monotone):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].relu()

    def pull_back(self, gradient: Tensor, x: Tensor, output: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward(gradient, output, 0)


@dataclass(frozen=True, eq=False)
class SShaped(Monotone):
    """An activation that is convex below 0 and concave above, with an even derivative."""

    def touching(self, slope: Tensor) -> Tensor:
        """The z >= 0 at which the derivative is `slope`, or nearest to it."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Sigmoid(SShaped):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].sigmoid()

    def pull_back(self, gradient: Tensor, x: Tensor, output: Tensor) -> Tensor:
        return torch.ops.aten.sigmoid_backward(gradient, output)

    def touching(self, slope: Tensor) -> Tensor:
        return 2 * (4 * slope).rsqrt().clamp_min(1).acosh()


@dataclass(frozen=True, eq=False)
class Tanh(SShaped):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].tanh()

    def pull_back(self, gradient: Tensor, x: Tensor, output: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, output)

    def touching(self, slope: Tensor) -> Tensor:
        return slope.rsqrt().clamp_min(1).acosh()


@dataclass(frozen=True, eq=False)
class MaxPool(Monotone):
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.max_pool2d(inputs[0], *self._settings())

    def pull_back(self, gradient: Tensor, x: Tensor, output: Tensor) -> Tensor:
        _, winners = F.max_pool2d_with_indices(x, *self._settings())
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return backward(gradient, x, *self._settings(), winners)

    def _settings(self) -> tuple[Pair, Pair, Pair, Pair, bool]:
        return self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode


# Each output of these depends on one input, and each input reaches one output.
ONE_TO_ONE = (Scale, Shift, Reshape, Permute)
