"""The backward pass: the radius of a row is Σ |row|·noise over every node that it reaches."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from certtrain.bounds.kernels import absolute_dot
from certtrain.bounds.rows import Rows, Sites, Window, natural, stored, table
from certtrain.bounds.tiles import Tile, fill
from certtrain.bounds.transpose import transpose
from certtrain.graph import Graph, Node
from certtrain.graph.ops import Conv, Linear, Op, Shift

_COPIES_PER_NODE = 2  # a row, and its absolute value or gradient


@dataclass(frozen=True, eq=False)
class Source(Op):
    """Where rows end: a box or an ellipsoid about the centre. The tensor is a `table`."""

    radius: Tensor
    is_box: bool


@dataclass(frozen=True, eq=False)
class Relaxed(Op):
    """An activation whose output strays by slope·(its input's) ± noise. Tensors are `table`s."""

    slope: Tensor
    noise: Tensor


def source_node(radius: Tensor, is_box: bool) -> Node:
    return Node(Source(table(radius), is_box), (), tuple(radius.shape[1:]))


def relaxed_node(node: Node, slope: Tensor, noise: Tensor) -> Node:
    return Node(Relaxed(table(slope), table(noise)), node.inputs, node.shape)


def row_radii(graph: Graph, start: int, rows: Rows) -> Tensor:
    """How far row·(node `start`) can be from its centre, [groups, rows]."""
    pending = {start: rows}
    total = rows.values.new_zeros(())
    while pending:
        index = max(pending)
        rows, (op, inputs, _) = pending.pop(index), graph.nodes[index]
        if isinstance(op, Source):
            (radius,) = rows.read(op.radius)
            if op.is_box:
                total = total + absolute_dot(rows.values, radius)
            else:
                total = total + torch.linalg.vector_norm((rows.values * radius).flatten(2), dim=2)
            continue
        if isinstance(op, Relaxed):
            slope, noise = rows.read(op.slope, op.noise)
            total = total + absolute_dot(rows.values, noise)
            rows = rows.masked_by(slope)
        else:
            rows = transpose(op, rows, graph.nodes[inputs[0]].shape)
        for parent in inputs:
            pending[parent] = pending[parent] + rows if parent in pending else rows
    return total


def given_row_radii(graph: Graph, rows: Tensor, budget: int) -> Tensor:
    """The radii [batch, rows] of rows [batch, rows, outputs] on the graph's output."""

    def compute(tile: Tile, tensors: Sequence[Tensor]) -> Tensor:
        *weights, rows = tensors
        chosen = Rows(
            rows[tile.sites[:, None], tile.channels], graph.output_shape, Sites(tile.sites)
        )
        return row_radii(graph.with_tensors(weights), len(graph.nodes) - 1, chosen)

    grid = rows.new_zeros(rows.shape[:2])
    return fill(grid, None, compute, [*graph.tensors(), rows], _capacity(graph, budget))


def neuron_radii(graph: Graph, estimate: Tensor, wanted: Tensor | None, budget: int) -> Tensor:
    """`estimate` [batch, *output shape], with the `wanted` (or all) radii computed from rows."""
    shape = graph.output_shape

    def as_grid(values: Tensor) -> Tensor:
        return stored(values, shape).reshape(-1, shape[0] if len(shape) == 3 else prod(shape))

    def compute(tile: Tile, tensors: Sequence[Tensor]) -> Tensor:
        current = graph.with_tensors(tensors)
        return row_radii(current, *_neuron_rows(current, tile))

    wanted = None if wanted is None else as_grid(wanted)
    grid = fill(as_grid(estimate), wanted, compute, graph.tensors(), _capacity(graph, budget))
    return natural(grid.view(stored(estimate, shape).shape), shape)


def _neuron_rows(graph: Graph, tile: Tile) -> tuple[int, Rows]:
    """The rows of a tile of output neurons, and the node that they are on."""
    op, inputs, shape = graph.nodes[-1]
    sites, window = Sites(tile.sites), None
    if len(shape) == 3:
        _, height, width = shape
        sites = Sites(
            tile.sites // (height * width), tile.sites // width % height, tile.sites % width
        )
        window = Window()

    # A weighted layer's own weights are its neurons' rows on its input.
    def picked(weight: Tensor) -> Tensor:
        return weight.index_select(0, tile.channels.flatten()).unflatten(0, tile.channels.shape)

    if isinstance(op, Linear) and len(shape) == 1:
        return inputs[0], Rows(picked(op.weight), graph.nodes[inputs[0]].shape, sites)
    if isinstance(op, Conv) and op.groups == 1 and op.dilation == (1, 1):
        values = picked(op.weight.movedim(1, 3).contiguous())
        window = Window().before(op.stride, op.padding)
        return inputs[0], Rows(values, graph.nodes[inputs[0]].shape, sites, window)

    extent = (1, 1, shape[0]) if window else shape
    ones = tile.channels[..., None] == torch.arange(prod(extent), device=tile.sites.device)
    dtype = next(node.op.radius.dtype for node in graph.nodes if isinstance(node.op, Source))
    return len(graph.nodes) - 1, Rows(ones.to(dtype).unflatten(2, extent), shape, sites, window)


def _capacity(graph: Graph, budget: int) -> int:
    """About how many of the output's rows fit in `budget` numbers on their way to the source."""
    patches = {len(graph.nodes) - 1: (1, 1)}
    numbers = 0
    while patches:
        index = max(patches)
        patch, (op, inputs, shape) = patches.pop(index), graph.nodes[index]
        if not isinstance(op, Shift):
            numbers += min(prod(shape), shape[0] * prod(patch)) if len(shape) == 3 else prod(shape)
        if isinstance(op, Conv):
            patch = op.footprint(patch)
        elif isinstance(op, Linear) or len(shape) != 3:
            patch = (budget, budget)  # the whole map
        for parent in inputs:
            patches[parent] = max(patch, patches.get(parent, patch))
    return max(1, budget // (_COPIES_PER_NODE * numbers))
