"""The radii of many rows, a tile at a time: of given rows, or of a layer's own neurons."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from certtrain.bounds import second_layer
from certtrain.bounds.backward import Relaxed, Source, row_radii, whole_row_radii
from certtrain.bounds.budget import Budget
from certtrain.bounds.kernels import absolute_dot
from certtrain.bounds.rows import Rows, Sites, Window, looked_up, natural, stored
from certtrain.bounds.tiles import Capacity, Tile, fill
from certtrain.graph import Graph
from certtrain.graph.ops import Conv, Linear, Shift

_COPIES_PER_NODE = 2  # a row, and its absolute value or gradient
# Beyond this share of wanted rows, computing them all from shared coefficients is cheaper.
_DENSE_SHARE, _SECOND_LAYER_DENSE_SHARE = 0.6, 0.3


def given_row_radii(graph: Graph, rows: Tensor, budget: Budget) -> Tensor:
    """The radii [batch, rows] of rows [batch, rows, outputs] on the graph's output."""
    capacity = _capacity(graph, budget)
    if prod(rows.shape[:2]) <= capacity.shared:
        return whole_row_radii(graph, rows)

    def compute(tile: Tile, tensors: Sequence[Tensor]) -> Tensor:
        *weights, rows = tensors
        chosen = Rows(
            rows[tile.sites[:, None], tile.channels], graph.output_shape, Sites(tile.sites)
        )
        return row_radii(graph.with_tensors(weights), len(graph.nodes) - 1, chosen)

    grid = rows.new_zeros(rows.shape[:2])
    return fill(grid, None, compute, [*graph.tensors(), rows], capacity)


def neuron_radii(
    graph: Graph, estimate: Tensor, wanted: Tensor | None, budget: Budget, signs: Tensor | None
) -> Tensor:
    """`estimate` [batch, *output shape], with the `wanted` (or all) radii from rows of `signs`."""
    shape, capacity = graph.output_shape, _capacity(graph, budget)
    if patch := signs is None and _second_layer_patch(graph, budget.chunk):
        shared = max(capacity.shared, budget.chunk // (_COPIES_PER_NODE * patch))
        capacity = capacity._replace(shared=shared, dense_share=_SECOND_LAYER_DENSE_SHARE)

    def as_grid(values: Tensor) -> Tensor:
        return stored(values, shape).reshape(-1, shape[0] if len(shape) == 3 else prod(shape))

    def compute(tile: Tile, tensors: Sequence[Tensor]) -> Tensor:
        current = graph.with_tensors(tensors)
        start, rows = _neuron_rows(current, tile)
        if signs is not None:
            picked = signs[tile.sites[:, None], tile.channels]
            picked = picked.view(*picked.shape, *[1] * (rows.values.ndim - 2))
            rows = replace(rows, values=rows.values * picked)
        if patch and len(rows.values) == 1:
            return _second_layer_radii(current, start, rows)
        return row_radii(current, start, rows)

    wanted, signs = (None if each is None else as_grid(each) for each in (wanted, signs))
    grid = fill(as_grid(estimate), wanted, compute, graph.tensors(), capacity)
    return natural(grid.view(stored(estimate, shape).shape), shape)


def _second_layer_patch(graph: Graph, room: int) -> int | None:
    """The size of the output's rows on the source, if `second_layer` can take them there."""
    node, ops = graph.nodes[-1], []
    while len(node.inputs) == 1:
        ops.append(node.op)
        node = graph.nodes[node.inputs[0]]
    match [*ops, node.op]:
        case [Conv() as second, between, Conv() as first, Source()] if type(between) is Relaxed:
            return second_layer.patch_size(first, second, room)
    return None


def _second_layer_radii(graph: Graph, between: int, filters: Rows) -> Tensor:
    relaxed, (first,), _ = graph.nodes[between]
    conv, (before,), _ = graph.nodes[first]
    source, _, shape = graph.nodes[before]
    assert isinstance(relaxed, Relaxed) and isinstance(conv, Conv) and isinstance(source, Source)
    slope, noise = filters.read(relaxed.slope, relaxed.noise)
    at_source = second_layer.source_radii(filters, slope, conv, source, shape)
    return absolute_dot(filters.values, noise) + at_source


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
        return looked_up(weight, tile.channels.flatten()).unflatten(0, tile.channels.shape)

    if isinstance(op, Linear) and len(shape) == 1:
        return inputs[0], Rows(picked(op.weight), graph.nodes[inputs[0]].shape, sites)
    if isinstance(op, Conv) and op.is_plain:
        values = picked(op.weight.movedim(1, 3).contiguous())
        window = Window().before(op.stride, op.padding)
        return inputs[0], Rows(values, graph.nodes[inputs[0]].shape, sites, window)

    extent = (1, 1, shape[0]) if window else shape
    ones = tile.channels[..., None] == torch.arange(prod(extent), device=tile.sites.device)
    dtype = next(node.op.radius.dtype for node in graph.nodes if isinstance(node.op, Source))
    return len(graph.nodes) - 1, Rows(ones.to(dtype).unflatten(2, extent), shape, sites, window)


def _capacity(graph: Graph, budget: Budget) -> Capacity:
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
            patch = (budget.chunk, budget.chunk)  # the whole map
        for parent in inputs:
            patches[parent] = max(patch, patches.get(parent, patch))
    rows = max(1, budget.chunk // (_COPIES_PER_NODE * numbers))
    return Capacity(rows, rows, _DENSE_SHARE, budget.kept // budget.chunk)
