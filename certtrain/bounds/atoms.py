"""Lower bounds on the margins of a formula's atoms, from any bound method."""

from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from certtrain.bounds.bounder import Bound, Bounder
from certtrain.bounds.interval import Interval
from certtrain.bounds.last_layer import LastLayer
from certtrain.graph import Graph, Node
from certtrain.graph.ops import Add, Linear, Reshape
from certtrain.spec import Box, Claim, Formula, Region


def atom_bounds(bounder: Bounder, graph: Graph, claim: Claim, formula: Formula) -> Bound:
    """Lower bounds [batch, atoms] over each sample's region, in float64. Differentiable."""
    lower, unstable = _part(bounder, graph, claim.region, formula, claim.label, "")
    if not bounder.rigorous:
        return Bound(lower + claim.fixed_part(formula), unstable)
    fixed = fixed_bounds(graph, claim, formula, bounder.memory_budget)
    return Bound(_rounded_down_sum(lower, fixed), unstable)


def fixed_bounds(
    graph: Graph, claim: Claim, formula: Formula, memory_budget: float | None = None
) -> Tensor:
    """Below the atoms' terms that no perturbation moves: y0 is subject to rounding too."""
    exact, point = Interval(memory_budget, rigorous=True), Box(claim.x0, claim.x0)
    lower = _part(exact, graph, point, formula, claim.label, "0").lower
    return _rounded_down_sum(lower, formula.constant)


def _rounded_down_sum(a: Tensor, b: Tensor) -> Tensor:
    return a + b - 4 * torch.finfo(a.dtype).eps * (a.abs() + b.abs())


def gap_rows(classes: int, like: Tensor) -> Tensor:
    """y[i] - y[j], at row i·classes + j."""
    identity = torch.eye(classes, dtype=like.dtype, device=like.device)
    return (identity[:, None] - identity).flatten(0, 1)


def _part(
    bounder: Bounder, graph: Graph, region: Region, formula: Formula, label: Tensor, suffix: str
) -> Bound:
    """Bounds the atoms' terms in x, y and p; or, with suffix "0", in x0, y0 and p0."""
    on_x, on_y, on_p = (formula.blocks.get(name + suffix) for name in "xyp")
    batch, atoms, classes = len(label), len(formula.constant), prod(graph.output_shape)
    dtype = region.centre.dtype
    lower = formula.constant.new_zeros(batch, atoms)
    if not (on_x or on_y or on_p):
        return Bound(lower, None)
    if on_y and not (on_x or on_p) and (last := LastLayer.of(graph, dtype)):
        features, constants = last.rows(on_y, label, bounder.rigorous)
        bounds, unstable = bounder(last.body, region, features)
        add = _rounded_down_sum if bounder.rigorous else torch.add
        return Bound(add(bounds.double(), constants.double()), unstable)

    rows = []
    if on_x or on_y:
        rows.append(on_y.rows(classes, label) if on_y else lower.new_zeros(batch, atoms, classes))
    if on_p:
        rows.append(gap_rows(classes, lower).expand(batch, -1, -1))
    stacked = (rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)).to(dtype)
    if on_x:
        inputs = on_x.rows(prod(graph.input_shape), label[:1])[0].to(dtype)
        graph = with_input_terms(graph, inputs)
        own_term = torch.eye(stacked.shape[1], atoms, dtype=dtype, device=label.device)
        stacked = torch.cat([stacked, own_term.expand(batch, -1, -1)], dim=2)

    bounds, unstable = bounder(graph, region, stacked)
    if on_x or on_y:
        lower = bounds[:, :atoms].double()
    if on_p:
        gaps = bounds[:, -(classes**2) :].double().unflatten(1, (classes, classes))
        difference = formula.difference & (suffix == "")
        lower = lower + softmax_terms(on_p.rows(classes, label), gaps, difference, bounder.rigorous)
    return Bound(lower, unstable)


def with_input_terms(graph: Graph, rows: Tensor) -> Graph:
    """A graph whose outputs are followed by rows·x, so that one pass bounds both together."""
    (atoms, inputs), classes, last = rows.shape, graph.output_shape[0], len(graph.nodes) - 1
    shape = (classes + atoms,)
    keep = torch.eye(classes + atoms, classes, dtype=rows.dtype, device=rows.device)
    return Graph(
        (
            *graph.nodes,
            Node(Linear(keep, None), (last,), shape),
            Node(Reshape((inputs,)), (0,), (inputs,)),
            Node(Linear(F.pad(rows, (0, 0, classes, 0)), None), (last + 2,), shape),
            Node(Add(), (last + 1, last + 3), shape),
        )
    )


def softmax_terms(rows: Tensor, gaps: Tensor, difference: Tensor, rigorous: bool) -> Tensor:
    """Lower bounds on rows·p, given gaps[i, j] <= y[i] - y[j]: p[i] = 1 / Σ exp(y[j] - y[i])."""
    least, most = (-(-gaps).logsumexp(2)).exp(), (-gaps.logsumexp(1)).exp()
    if rigorous:
        room = 2048 * gaps.shape[1] * torch.finfo(gaps.dtype).eps  # exponents reach 745
        least, most = least * (1 - room), most * (1 + room) + torch.finfo(gaps.dtype).tiny
    gains, losses = rows.relu(), (-rows).relu()
    gained = (gains @ least[:, :, None])[..., 0]
    lower = gained - (losses @ most[:, :, None])[..., 0]
    # p[i] - p[j] = p[i]·(1 - exp(y[j] - y[i])) is positive as soon as the logits' gap is.
    gap = ((gains.sign() @ gaps) * losses.sign()).sum(2)
    return torch.where(
        difference & (gap > 0), lower.maximum(gained * -(-gap.relu()).expm1()), lower
    )
