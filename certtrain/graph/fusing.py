"""Rewrites that make a graph faster to run."""

from collections import Counter
from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from certtrain.graph.graph import Graph, Node
from certtrain.graph.ops import Conv, Op, Scale, Shift, Weighted


def channels_last(graph: Graph) -> Graph:
    """Maps then have the layout of rows, in which kernels are also fastest."""

    def moved(op: Op) -> Op:
        if not isinstance(op, Conv) or op.is_fragile:
            return op
        return replace(op, weight=op.weight.to(memory_format=torch.channels_last))

    return Graph(tuple(Node(moved(op), *rest) for op, *rest in graph.nodes))


def fused(graph: Graph, batch: int) -> Graph:
    """The scales and shifts after a layer, such as BatchNorm's, folded into its weights.

    Weights that outnumber the `batch`'s outputs are left alone. It is the same function only to
    rounding, so no certificate may use it.
    """
    users = Counter(parent for node in graph.nodes for parent in node.inputs)
    nodes, moved = list[Node](), list[int]()
    for op, old_inputs, shape in graph.nodes:
        inputs = tuple(moved[parent] for parent in old_inputs)
        alone = len(inputs) == 1 and users[old_inputs[0]] == 1
        if alone and (layer := _followed_by(nodes[inputs[0]].op, op, batch * prod(shape))):
            nodes[inputs[0]] = nodes[inputs[0]]._replace(op=layer)
            moved.append(inputs[0])
        else:
            nodes.append(Node(op, inputs, shape))
            moved.append(len(nodes) - 1)
    return Graph(tuple(nodes))


def _followed_by(layer: Op, op: Op, outputs: int) -> Weighted | None:
    if not (isinstance(layer, Weighted) and isinstance(op, Scale | Shift)):
        return None
    (values,) = op.tensors().values()
    if not _is_per_channel(layer, values):
        return None
    weight, bias = layer.weight, layer.bias
    values = values.flatten().to(weight.dtype).expand(len(weight))
    if isinstance(op, Shift):
        return replace(layer, bias=values if bias is None else bias + values)
    if weight.numel() > 4 * outputs:
        return None
    weight = weight * values.view(-1, *[1] * (weight.ndim - 1))
    return replace(layer, weight=weight, bias=None if bias is None else bias * values)


def _is_per_channel(layer: Weighted, values: Tensor) -> bool:
    return prod(values.shape[-2:] if isinstance(layer, Conv) else values.shape[:-1]) == 1
