"""The rules for ONNX ops that compute: sums, products, dense layers and activations."""

from functools import reduce
from math import prod

import numpy as np

from certtrain.formats.onnx_call import Call, Value, folded, reads, wide
from certtrain.formats.onnx_flow import MOVES_BATCH, Flow, Network, sample_shape
from certtrain.formats.onnx_layout import transposed
from certtrain.graph.builder import Unsupported
from certtrain.graph.ops import Linear, Relu, Sigmoid, Tanh


def _plus(net: Network, a: Value, b: Value) -> Value:
    if isinstance(a, Flow):
        return net.summed(a, b) if isinstance(b, Flow) else net.shifted(a, b)
    return net.shifted(b, a) if isinstance(b, Flow) else folded(net, np.add, a, b)


def _times(net: Network, a: Value, b: Value) -> Value:
    if not isinstance(a, Flow):
        return net.scaled(b, a) if isinstance(b, Flow) else folded(net, np.multiply, a, b)
    if isinstance(b, Flow):
        raise Unsupported("of two tensors that both depend on the input")
    return net.scaled(a, b)


def _operands(call: Call) -> tuple[Value, Value]:
    """Before opset 7, `axis` says where the second operand lines up with the first."""
    a, b = call.inputs
    if call.settings.get("broadcast") and "axis" in call.settings:
        trailing = a.ndim - call.axes("axis", a.ndim)[0] - b.ndim
        b = call.constant(1).reshape(b.shape + (1,) * trailing)
    return a, b


@reads("Add")
def _add(net: Network, call: Call) -> Value:
    return _plus(net, *_operands(call))


@reads("Sum")
def _sum(net: Network, call: Call) -> Value:
    return reduce(lambda a, b: _plus(net, a, b), call.inputs)


@reads("Sub")
def _subtract(net: Network, call: Call) -> Value:
    a, b = _operands(call)
    return _plus(net, a, _times(net, b, np.array(-1)))


@reads("Neg")
def _negate(net: Network, call: Call) -> Value:
    return _times(net, call.inputs[0], np.array(-1))


@reads("Mul")
def _multiply(net: Network, call: Call) -> Value:
    return _times(net, *_operands(call))


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whole numbers are divided toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@reads("Div")
def _divide(net: Network, call: Call) -> Value:
    a, b = _operands(call)
    if isinstance(b, Flow):
        raise Unsupported("by a tensor that depends on the input")
    return net.scaled(a, 1 / wide(b)) if isinstance(a, Flow) else folded(net, _quotient, a, b)


def _dense(net: Network, x: Flow, weight: np.ndarray) -> Flow:
    """x @ weight.T, where a vector for a weight takes away the last axis."""
    if weight.ndim not in (1, 2):
        raise Unsupported(f"with a constant of {weight.ndim} axes")
    if net.file_batch > 1 and x.ndim == 1:
        raise Unsupported(MOVES_BATCH)
    *rows, width = x.shape
    if width != weight.shape[-1]:
        raise ValueError(f"its weight takes {weight.shape[-1]} inputs, and is given {width}")
    matrix = net.tensor(np.atleast_2d(weight)).requires_grad_()
    kept = () if prod(rows) == 1 else sample_shape(tuple(rows))
    source = net.node_as(x, (*kept, width))
    node = net.add(Linear(matrix, None), source, shape=(*kept, len(matrix)))
    return Flow.of(node, (*rows, *weight.shape[:-1]))


def _product(net: Network, a: Value, b: Value) -> Flow:
    if isinstance(a, Flow) and not isinstance(b, Flow):
        return _dense(net, a, b.T)
    if isinstance(a, Flow) or not isinstance(b, Flow):
        raise Unsupported("unless exactly one of its factors depends on the input")
    if b.ndim == 1:
        return _dense(net, b, a)
    swap = (*range(b.ndim - 2), b.ndim - 1, b.ndim - 2)
    result = _dense(net, net.transposed(b, swap), a)
    return result if a.ndim == 1 else net.transposed(result, swap)


@reads("MatMul")
def _matmul(net: Network, call: Call) -> Value:
    return _product(net, *call.inputs)


@reads("Gemm")
def _gemm(net: Network, call: Call) -> Value:
    if (ranks := [x.ndim for x in call.inputs[:2]]) != [2, 2]:
        raise ValueError(f"it takes two matrices, not tensors of {ranks[0]} and {ranks[1]} axes")
    a, b = (
        transposed(net, x, (1, 0)) if call.settings[flag] else x
        for x, flag in zip(call.inputs, ("transA", "transB"), strict=False)
    )
    product = net.scaled(_product(net, a, b), call.settings["alpha"])
    if not call.has(2):
        return product
    return _plus(net, product, _times(net, call.inputs[2], np.array(call.settings["beta"])))


@reads("BatchNormalization")
def _batch_norm(net: Network, call: Call) -> Value:
    if call.settings.get("training_mode") or not call.settings.get("is_test", 1):
        raise Unsupported("in training mode (export the model in eval mode)")
    x, constants = call.flow(), [call.constant(position) for position in range(1, 5)]
    if any(c.shape != constants[0].shape or c.ndim > max(1, x.ndim - 1) for c in constants):
        raise ValueError(f"its statistics do not fit a tensor of shape {x.shape}")
    scale, bias, mean, variance = (
        wide(each).reshape(each.shape + (1,) * (x.ndim - 1 - each.ndim)) for each in constants
    )
    factor = scale / np.sqrt(variance + call.settings["epsilon"])
    return net.shifted(net.scaled(net.shifted(x, -mean) if mean.any() else x, factor), bias)


@reads("Relu Sigmoid Tanh")
def _activation(net: Network, call: Call) -> Value:
    return net.mapped(call.flow(), {"Relu": Relu, "Sigmoid": Sigmoid, "Tanh": Tanh}[call.op]())


@reads("LeakyRelu")
def _leaky_relu(net: Network, call: Call) -> Value:
    x, slope = call.flow(), call.settings["alpha"]
    kink = net.scaled(net.mapped(x, Relu()), 1 - slope)
    return net.summed(net.scaled(x, slope), kink)
