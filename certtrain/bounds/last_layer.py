"""With many classes, rows start before the last layer, or they would take classes² numbers."""

from typing import NamedTuple

import torch
from torch import Tensor

from certtrain.bounds.enclosure import roundoff
from certtrain.graph import Graph
from certtrain.graph.ops import Linear, Relu
from certtrain.spec.formula import Block


class LastLayer(NamedTuple):
    body: Graph  # ends in a ReLU
    table: Tensor  # [classes, features + 1]: the weights, then the bias

    @classmethod
    def of(cls, graph: Graph, dtype: torch.dtype) -> "LastLayer | None":
        """None unless the outputs outnumber the features before them."""
        match [node.op for node in graph.nodes[-2:]]:
            case [Relu(), Linear(weight, bias)] if len(weight) > weight.shape[1]:
                bias = weight.new_zeros(len(weight)) if bias is None else bias
                table = torch.cat([weight, bias[:, None]], dim=1).to(dtype)
                return cls(Graph(graph.nodes[:-1]), table)
        return None

    def rows(self, block: Block, label: Tensor, rigorous: bool) -> tuple[Tensor, Tensor]:
        """A block's rows [batch, atoms, features], and their constants [batch, atoms].

        Features are never negative, so `rigorous` lowers each coefficient by its rounding error.
        """
        rows = _times(block.matrix, block.at_label, block.columns, label, self.table)
        if rigorous:
            at_label = None if block.at_label is None else block.at_label.abs()
            sizes = _times(block.matrix.abs(), at_label, block.columns, label, self.table.abs())
            rows = rows - roundoff(len(self.table), rows.dtype) * sizes
        return rows[..., :-1], rows[..., -1]


def _times(
    matrix: Tensor, at_label: Tensor | None, columns: Tensor, label: Tensor, table: Tensor
) -> Tensor:
    with torch.autocast("cuda" if table.is_cuda else "cpu", enabled=False):
        shared = matrix.to(table.dtype) @ table.index_select(0, columns)
    if at_label is None:
        return shared.expand(len(label), -1, -1)
    return shared.addcmul(at_label.to(table.dtype)[:, None], table.index_select(0, label)[:, None])
