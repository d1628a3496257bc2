"""The rules for ONNX ops that keep the values, and at most arrange them anew."""

from collections.abc import Sequence
from math import prod

import numpy as np
from onnx import helper

from certtrain.formats.onnx_call import FLOATS, Call, Value, reads, shape_of
from certtrain.formats.onnx_flow import MOVES_BATCH, Flow, Network
from certtrain.graph.builder import Unsupported


def _reshaped(net: Network, x: Value, shape: Sequence[int]) -> Value:
    if min(shape, default=0) < 0 or prod(shape) != prod(shape_of(net, x)):
        raise ValueError(f"a tensor of shape {shape_of(net, x)} cannot take shape {tuple(shape)}")
    if not isinstance(x, Flow):
        net.spend(0 if x.flags.c_contiguous else x.size)
        return x.reshape(shape)
    if net.file_batch == 1:
        return net.reshaped(x, tuple(shape))
    if shape[0] != net.file_batch:
        raise Unsupported(MOVES_BATCH)
    return net.reshaped(x, (1, *shape[1:]))


def transposed(net: Network, x: Value, order: Sequence[int]) -> Value:
    return net.transposed(x, order) if isinstance(x, Flow) else x.transpose(order)


@reads("Identity")
def _identity(net: Network, call: Call) -> Value:
    return call.inputs[0]


@reads("Dropout")
def _dropout(net: Network, call: Call) -> Value:
    if (call.has(2) and call.constant(2).any()) or not call.settings.get("is_test", 1):
        raise Unsupported("in training mode (export the model in eval mode)")
    return call.inputs[0]


@reads("Cast")
def _cast(net: Network, call: Call) -> Value:
    x, to = call.inputs[0], call.settings["to"]
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if not isinstance(x, Flow) and (to in FLOATS or dtype.kind in "iub"):
        net.spend(x.size)
        return x.astype(dtype)
    if to not in FLOATS or np.finfo(dtype).eps > net.coarsest:
        raise Unsupported(f"that converts to {dtype}")
    return x


@reads("Reshape")
def _reshape(net: Network, call: Call) -> Value:
    before, shape = shape_of(net, call.inputs[0]), call.ints("shape")
    if not call.settings.get("allowzero"):
        shape = [size or before[axis] for axis, size in enumerate(shape)]
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = prod(before) // -prod(shape)
    return _reshaped(net, call.inputs[0], shape)


@reads("Flatten")
def _flatten(net: Network, call: Call) -> Value:
    shape, axis = shape_of(net, call.inputs[0]), call.settings["axis"]
    if abs(axis) > len(shape):
        raise ValueError(f"`axis` is {axis} for a tensor of {len(shape)} axes")
    return _reshaped(net, call.inputs[0], (prod(shape[:axis]), prod(shape[axis:])))


@reads("Squeeze")
def _squeeze(net: Network, call: Call) -> Value:
    shape = shape_of(net, call.inputs[0])
    axes = call.axes("axes", len(shape), [axis for axis, size in enumerate(shape) if size == 1])
    return _reshaped(net, call.inputs[0], [n for axis, n in enumerate(shape) if axis not in axes])


@reads("Unsqueeze")
def _unsqueeze(net: Network, call: Call) -> Value:
    shape = list(shape_of(net, call.inputs[0]))
    for axis in sorted(call.axes("axes", len(shape) + len(call.ints("axes")))):
        shape.insert(axis, 1)
    return _reshaped(net, call.inputs[0], shape)


@reads("Transpose")
def _transpose(net: Network, call: Call) -> Value:
    x = call.inputs[0]
    order = call.axes("perm", x.ndim, range(x.ndim)[::-1])
    if len(order) != x.ndim:
        raise ValueError(f"`perm` is {order} for a tensor of {x.ndim} axes")
    return transposed(net, x, order)
