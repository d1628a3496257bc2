"""The rules for ONNX ops on feature maps: convolution, padding and pooling.

A map is held as [channels, height, width]; one with a single spatial axis has a height of 1.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from certtrain.formats.onnx_call import Call, Value, reads
from certtrain.formats.onnx_flow import MAX_ENTRIES, Flow, Network, inverse
from certtrain.graph.builder import Unsupported
from certtrain.graph.ops import Conv, MaxPool, Pad, Pair, Relu, Scale, Shape, Sigmoid


class Sweep(NamedTuple):
    """How a window moves along one axis."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.before + self.size + self.after - self.extent
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.before + self.size)

    @property
    def overhang(self) -> int:
        """The padding after the map that the last window reads."""
        return max(0, (self.steps - 1) * self.stride + self.extent - self.before - self.size)

    def counts(self, with_padding: bool) -> np.ndarray:
        """How many entries each window covers."""
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        starts = np.arange(self.steps) * self.stride - self.before
        first, end = (
            np.clip(-((starts - edge) // self.dilation), 0, self.kernel) for edge in (low, high)
        )
        return end - first


Sweeps = tuple[Sweep, Sweep]


def _both(sweeps: Sweeps, field: str) -> Pair:
    return getattr(sweeps[0], field), getattr(sweeps[1], field)


def _map_shape(x: Flow) -> Shape:
    if x.ndim not in (3, 4) or x.shape[0] != 1:
        raise Unsupported(f"on shape {x.shape}, which is not one sample of a 1-D or 2-D map")
    return x.shape[1], *(1, *x.shape[2:])[-2:]


def _sweep(given: Sweep, auto_pad: bytes) -> Sweep:
    if min(given[:4]) < 1 or min(given) < 0 or max(given) > MAX_ENTRIES:
        raise ValueError("a kernel size, stride, dilation or padding is out of range")
    sweep = given
    if auto_pad in (b"SAME_UPPER", b"SAME_LOWER"):
        total = max(0, (given.size - 1) // given.stride * given.stride + given.extent - given.size)
        before = (total + (auto_pad == b"SAME_LOWER")) // 2
        sweep = given._replace(before=before, after=total - before)
    elif auto_pad not in (b"NOTSET", b"", b"VALID"):
        raise ValueError(f"`auto_pad` is {auto_pad!r}")
    if auto_pad not in (b"NOTSET", b"") and (
        given.before or given.after or sweep.steps != sweep._replace(ceil_mode=False).steps
    ):
        raise Unsupported("with `auto_pad` beside `pads` or `ceil_mode`, on which runtimes differ")
    if sweep.steps < 1:
        raise ValueError(f"a window of {sweep.extent} does not fit an axis of {sweep.size}")
    return sweep


def _sweeps(call: Call, kernel: Sequence[int]) -> Sweeps:
    _map_shape(call.flow())
    sizes = call.flow().shape[2:]
    ones, pads = [1] * len(sizes), call.ints("pads", [0] * 2 * len(sizes))
    columns = [sizes, kernel, call.ints("strides", ones), call.ints("dilations", ones)]
    columns += [pads[: len(sizes)], pads[len(sizes) :]]
    if any(len(column) != len(sizes) for column in columns):
        raise ValueError(f"its kernel or settings do not fit a map of {len(sizes)} spatial axes")
    ceil_mode, auto_pad = bool(call.settings.get("ceil_mode")), call.settings["auto_pad"]
    given = [Sweep._make([*row, ceil_mode]) for row in zip(*columns, strict=True)]
    *_, down, across = Sweep(1, 1), *(_sweep(sweep, auto_pad) for sweep in given)
    return down, across


def _padded(net: Network, node: int, before: Sequence[int], after: Sequence[int]) -> int:
    if not any([*before, *after]):
        return node
    channels, *size = net.nodes[node].shape
    shape = (channels, *map(sum, zip(before, size, after, strict=True)))
    return net.add(Pad(before[1], after[1], before[0], after[0]), node, shape=shape)


def _swept(net: Network, x: Flow, op: Conv | MaxPool, node: int, sweeps: Sweeps) -> Flow:
    channels, size = len(op.weight) if isinstance(op, Conv) else x.shape[1], _both(sweeps, "steps")
    node = net.add(op, node, shape=(channels, *size))
    return Flow.of(node, (1, channels, *size[4 - x.ndim :]))


def _convolved(
    net: Network, x: Flow, weight: np.ndarray, sweeps: Sweeps, groups: int, trainable: bool
) -> Flow:
    """The padding that both sides share stays with the convolution; the rest is a node."""
    down, across = (min(each.before, max(each.after, each.overhang)) for each in sweeps)
    before = [each.before - own for each, own in zip(sweeps, (down, across), strict=True)]
    after = [max(0, each.overhang - own) for each, own in zip(sweeps, (down, across), strict=True)]
    node = _padded(net, net.node_as(x, _map_shape(x)), before, after)
    kernels = net.tensor(weight).reshape(*weight.shape[:2], *_both(sweeps, "kernel"))
    geometry = _both(sweeps, "stride"), (down, across), _both(sweeps, "dilation")
    conv = Conv(kernels.requires_grad_(trainable), None, *geometry, groups)
    return _swept(net, x, conv, node, sweeps)


@reads("Conv")
def _conv(net: Network, call: Call) -> Value:
    x, weight, groups = call.flow(), call.constant(1), call.settings["group"]
    sweeps = _sweeps(call, weight.shape[2:])
    if (
        weight.shape[1] * groups != x.shape[1]
        or len(weight) % groups
        or tuple(call.ints("kernel_shape", weight.shape[2:])) != weight.shape[2:]
    ):
        raise ValueError(f"a weight of shape {weight.shape} does not fit its settings or {x.shape}")
    result = _convolved(net, x, weight, sweeps, groups, trainable=True)
    if not call.has(2):
        return result
    return net.shifted(result, call.constant(2).reshape(len(weight), *[1] * (x.ndim - 2)))


def _means(net: Network, x: Flow, sweeps: Sweeps, with_padding: bool = False) -> Flow:
    ones = np.broadcast_to(1.0, (x.shape[1], 1, *_both(sweeps, "kernel")))
    sums = _convolved(net, x, ones, sweeps, x.shape[1], trainable=False)
    counts = np.outer(*(each.counts(with_padding) for each in sweeps))
    is_even = (counts == counts[0, 0]).all()
    return net.mapped(sums, Scale(net.tensor(1 / (counts[0, 0] if is_even else counts))))


def _never_negative(net: Network, node: int) -> bool:
    while isinstance(net.nodes[node].op, MaxPool):
        node = net.nodes[node].inputs[0]
    return isinstance(net.nodes[node].op, Relu | Sigmoid)


def _maxima(net: Network, x: Flow, sweeps: Sweeps) -> Flow:
    node = net.node_as(x, _map_shape(x))
    if any(each.steps > MAX_ENTRIES or not each.counts(False).all() for each in sweeps):
        raise Unsupported("with a window that covers only padding")
    geometry = _both(sweeps, "kernel"), _both(sweeps, "stride")
    before, dilation = _both(sweeps, "before"), _both(sweeps, "dilation")
    # Padding never wins, so any symmetric padding that gives the same windows will do.
    for ceil_mode in (False, True):
        if all(
            each._replace(after=each.before, ceil_mode=ceil_mode).steps == each.steps
            and each.before <= each.kernel // 2
            for each in sweeps
        ):
            return _swept(net, x, MaxPool(*geometry, before, dilation, ceil_mode), node, sweeps)
    if not _never_negative(net, x.node):
        raise Unsupported("with this uneven or wide padding, unless it follows a Relu")
    node = _padded(net, node, before, _both(sweeps, "overhang"))
    return _swept(net, x, MaxPool(*geometry, (0, 0), dilation, False), node, sweeps)


@reads("AveragePool MaxPool")
def _pool(net: Network, call: Call) -> Value:
    x, sweeps = call.flow(), _sweeps(call, call.ints("kernel_shape"))
    if call.op == "MaxPool":
        return _maxima(net, x, sweeps)
    return _means(net, x, sweeps, bool(call.settings.get("count_include_pad")))


@reads("GlobalAveragePool GlobalMaxPool")
def _global_pool(net: Network, call: Call) -> Value:
    _, height, width = _map_shape(call.flow())
    pool = _maxima if call.op == "GlobalMaxPool" else _means
    return pool(net, call.flow(), (Sweep(height, height), Sweep(width, width)))


def _on_planes(
    net: Network, x: Flow, axes: Sequence[int], function: Callable[[Flow, list[int]], Flow]
) -> Flow:
    """Applies `function` to a map whose height and width (-1 if it has none) include `axes`."""
    if len(axes) > 2:
        raise Unsupported("along more than two axes")
    plane = [2, 3] if x.ndim == 4 and min(axes) >= 2 else sorted(axes)
    order = [*(axis for axis in range(x.ndim) if axis not in plane), *plane]
    x = net.transposed(x, order)
    rest, size = x.shape[: -len(plane)], x.shape[-len(plane) :]
    result = function(net.reshaped(x, (1, prod(rest), *size)), [-1, *plane][-2:])
    return net.transposed(net.reshaped(result, (*rest, *result.shape[2:])), inverse(order))


def _keep_batch(net: Network, axes: Sequence[int]) -> None:
    if net.file_batch > 1 and 0 in axes:
        raise Unsupported("along the batch axis")


@reads("ReduceMean")
def _reduce_mean(net: Network, call: Call) -> Value:
    x = call.flow()
    axes = call.axes("axes", x.ndim)
    if not axes and not call.settings.get("noop_with_empty_axes"):
        axes = list(range(x.ndim))
    _keep_batch(net, axes)

    def means(planes: Flow, plane: list[int]) -> Flow:
        sizes = zip(plane, _map_shape(planes)[1:], strict=True)
        down, across = (Sweep(size, size if axis in axes else 1) for axis, size in sizes)
        return _means(net, planes, (down, across))

    long = [axis for axis in axes if x.shape[axis] > 1]
    result = _on_planes(net, x, long, means) if long else x
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return result if call.settings["keepdims"] else net.reshaped(result, kept)


@reads("Pad")
def _pad(net: Network, call: Call) -> Value:
    x, pads = call.flow(), call.ints("pads")
    axes = call.axes("axes", x.ndim, range(x.ndim))
    if len(pads) != 2 * len(axes):
        raise ValueError(f"`pads` has {len(pads)} entries for {len(axes)} axes")
    if not any(pads):
        return x
    value = call.constant(2) if call.has(2) else call.settings.get("value", 0)
    if call.settings["mode"] != b"constant" or np.any(value) or min(pads) < 0:
        raise Unsupported("with anything but added zeros")
    before, after = (dict(zip(axes, side, strict=False)) for side in (pads, pads[len(axes) :]))
    _keep_batch(net, padded := [axis for axis in axes if before[axis] or after[axis]])

    def zeros_round(planes: Flow, plane: list[int]) -> Flow:
        sides = ([side.get(axis, 0) for axis in plane] for side in (before, after))
        node = _padded(net, net.node_as(planes, _map_shape(planes)), *sides)
        channels, *size = net.nodes[node].shape
        return Flow.of(node, (1, channels, *size[4 - planes.ndim :]))

    return _on_planes(net, x, padded, zeros_round)
