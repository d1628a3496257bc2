"""The part of a network that has been made linear so far, and the radii that it gives."""

from torch import Tensor

from certtrain.bounds.backward import source_node
from certtrain.bounds.budget import Budget
from certtrain.bounds.enclosure import Sweep
from certtrain.bounds.radii import neuron_radii
from certtrain.graph import Graph, Node
from certtrain.graph.ops import ONE_TO_ONE, Op, Permute, Scale, Shape


def linear_start(sweep: Sweep) -> list[Node]:
    """The nodes up to the sweep's source, where rows end."""
    source = source_node(sweep.enclosures[sweep.source].radius, sweep.is_box)
    return [*sweep.graph.nodes[: sweep.source], source]


def radii_from_rows(
    sweep: Sweep,
    nodes: list[Node],
    index: int,
    wanted: Tensor | None,
    budget: Budget,
    signs: Tensor | None = None,
) -> Tensor:
    """How far each `wanted` neuron of a node, times its sign, can fall below its centre.

    The others get the sweep's over-estimate, or their own radius where that comes for free.
    """
    op, inputs, _ = nodes[index]
    if not isinstance(op, ONE_TO_ONE):
        estimate = sweep.enclosures[index].radius
        return neuron_radii(Graph(tuple(nodes[: index + 1])), estimate, wanted, budget, signs)
    if signs is not None and isinstance(op, Scale):
        signs = signs * op.factor.detach().sign()
    wanted, signs = (_on_input(op, each, nodes[inputs[0]].shape) for each in (wanted, signs))
    return op.spread(radii_from_rows(sweep, nodes, inputs[0], wanted, budget, signs))


def _on_input(op: Op, values: Tensor | None, shape: Shape) -> Tensor | None:
    if values is None:
        return None
    return op.inverse()(values) if isinstance(op, Permute) else values.reshape(-1, *shape)
