"""A second screen, for networks that begin with a wide dense layer.

Most of a row's cost is then its last product, with that layer's matrix W. For any weights w > 0,
Cauchy-Schwarz gives |row·W|·r <= sqrt(Σ w·r²)·‖row·L‖, where L·Lᵀ = W·diag(1/w)·Wᵀ. L is square, so
this over-estimate is cheap; with w the norms of W's columns it is far tighter than |row|·|W|·r.
"""

import torch

from certtrain.bounds.backward import source_node
from certtrain.bounds.enclosure import Sweep
from certtrain.graph import Node
from certtrain.graph.ops import Linear

_LEAST_SAVING = 4  # inputs for each neuron of the layer
_JITTER = 1e-6  # only widens the estimate: keeps L defined, and covers rounding


@torch.no_grad()
def sketched_start(sweep: Sweep) -> list[Node] | None:
    """Cheaper nodes to stand in for the source and the dense layer after it, if that pays."""
    source, nodes = sweep.source, sweep.graph.nodes
    users = [node for node in nodes if source in node.inputs]
    if len(users) != 1 or not sweep.is_box or sweep.enclosures[0].error is not None:
        return None
    op, inputs, shape = users[0]
    if (
        not isinstance(op, Linear)
        or len(shape) > 1
        or _LEAST_SAVING * shape[0] > op.weight.shape[1]
    ):
        return None
    weights = op.weight.square().sum(0).sqrt().clamp_min(_JITTER**2)
    gram = ((op.weight / weights) @ op.weight.T).double()
    gram.diagonal().add_(_JITTER * gram.trace())
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        return None
    radius = (sweep.enclosures[source].radius.square() @ weights).sqrt()
    ball = source_node(radius[:, None].expand(-1, shape[0]), is_box=False)
    return [ball, Node(Linear(factor.to(radius.dtype), None), inputs, shape)]
