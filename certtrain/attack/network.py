"""A frozen network with a fast gradient in its input: a row passed backward, without autograd."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from certtrain.bounds.rows import Rows, Sites, natural, stored
from certtrain.bounds.transpose import transpose
from certtrain.graph import Graph
from certtrain.graph.ops import Conv, Relu


class Network:
    def __init__(self, graph: Graph, like: Tensor) -> None:
        def channels_last(op: Conv) -> Conv:
            """Maps then have the layout of rows, in which kernels are also fastest."""
            weight = torch.empty_like(op.weight, memory_format=torch.channels_last)
            return replace(op, weight=weight.copy_(op.weight))

        self.graph = Graph(
            tuple(
                node._replace(op=channels_last(node.op)) if isinstance(node.op, Conv) else node
                for node in graph.detach().to(like.dtype).nodes
            )
        )

    def __call__(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The outputs, and the map from a gradient in them to the gradient in `x`."""
        values = self.graph.activations(x)
        return values[-1], lambda gradient: self._pull_back(values, gradient)

    def _pull_back(self, values: list[Tensor], gradient: Tensor) -> Tensor:
        nodes, start = self.graph.nodes, gradient.to(values[-1].dtype)[:, None]
        pending = {len(nodes) - 1: Rows(start, nodes[-1].shape, Sites(torch.empty(0)))}
        for index in range(len(nodes) - 1, 0, -1):
            rows, (op, inputs, shape) = pending.pop(index), nodes[index]
            if isinstance(op, Relu):
                active = stored(values[index], shape)[:, None]
                rows = replace(
                    rows, values=torch.ops.aten.threshold_backward(rows.values, active, 0)
                )
            else:
                rows = transpose(op, rows, nodes[inputs[0]].shape)
            for parent in inputs:
                pending[parent] = pending[parent] + rows if parent in pending else rows
        return natural(pending[0].values[:, 0], nodes[0].shape)
