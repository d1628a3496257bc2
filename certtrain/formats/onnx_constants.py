"""The rules for ONNX ops that work out shapes and constants."""

from math import prod

import numpy as np

from certtrain.formats.onnx_call import Call, Value, folded, reads, shape_of
from certtrain.formats.onnx_flow import Network
from certtrain.graph.builder import Unsupported


@reads("Constant")
def _constant(net: Network, call: Call) -> Value:
    ((name, value),) = call.settings.items()
    if name.startswith(("sparse", "value_string")):
        raise Unsupported(f"with a `{name}`")
    return np.asarray(value, np.float32 if "float" in name else None)


@reads("Shape")
def _shape(net: Network, call: Call) -> Value:
    kept = slice(call.settings.get("start"), call.settings.get("end"))
    return np.array(shape_of(net, call.inputs[0])[kept], np.int64)


@reads("ConstantOfShape")
def _filled(net: Network, call: Call) -> Value:
    value = np.reshape(call.settings.get("value", np.float32(0)), ())
    return folded(net, np.asarray, np.broadcast_to(value, call.ints("input")))


@reads("Expand")
def _expand(net: Network, call: Call) -> Value:
    x = call.constant(0)
    shape = np.broadcast_shapes(x.shape, call.ints("shape"))
    return folded(net, np.asarray, np.broadcast_to(x, shape))


@reads("Sqrt Reciprocal Equal Where")
def _on_constants(net: Network, call: Call) -> Value:
    return folded(net, getattr(np, call.op.lower()), *map(call.constant, range(len(call.inputs))))


@reads("Gather")
def _gather(net: Network, call: Call) -> Value:
    x, indices = call.constant(0), call.constant(1)
    (axis,) = call.axes("axis", x.ndim)
    net.spend(prod(x.shape[:axis] + indices.shape + x.shape[axis + 1 :]))
    return np.asarray(x.take(indices, axis))


@reads("Concat")
def _concat(net: Network, call: Call) -> Value:
    parts = [call.constant(position) for position in range(len(call.inputs))]
    net.spend(sum(part.size for part in parts))
    return np.concatenate(parts, call.settings["axis"])


@reads("Slice")
def _slice(net: Network, call: Call) -> Value:
    x, starts = call.constant(0), call.ints("starts")
    axes, steps = call.axes("axes", x.ndim, range(len(starts))), [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        axes, starts, call.ints("ends"), call.ints("steps", steps), strict=True
    ):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]
