"""Searches each sample's region for the point at which a claim is closest to failing."""

from math import inf, prod

import torch
from torch import Tensor

from certtrain.attack.pgd import PGD, Score
from certtrain.graph import Graph
from certtrain.logic import Logic, signed_margin
from certtrain.spec import Claim

_CPU_ACTIVATIONS = 2**21  # restarts run side by side while one layer stays about this large


def _score(graph: Graph, claim: Claim, logic: Logic | None) -> Score:
    formula = claim.formula(logic.implication if logic else "material")
    if logic:
        return lambda x: (
            -logic.loss(formula, claim.margins(formula, x, graph(x)), claim.label, torch.float64)
        )
    if formula.all_vary:
        return lambda x: signed_margin(formula, claim.margins(formula, x, graph(x)), claim.label)
    # No move changes an atom about the data point, so it must not hide the ones that can change.
    fixed = torch.where(formula.atom_truths(claim.margins(formula, claim.x0, claim.y0)), inf, -inf)
    return lambda x: signed_margin(
        formula, claim.margins(formula, x, graph(x)).where(formula.varies, fixed), claim.label
    )


def search(
    graph: Graph,
    claim: Claim,
    attack: PGD,
    logic: Logic | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The worst point [batch, ...] seen in any restart, or the data point if that is worse.

    It descends the signed margin, or climbs the loss of `logic`: those losses are flat wherever
    the formula holds, so they find less.
    """
    graph, claim, batch = graph.to(claim.x0.dtype).detach(), claim.detach(), len(claim)
    samples = torch.arange(batch, device=claim.x0.device)
    widest = max(prod(node.shape) for node in graph.nodes)
    together = max(1, _CPU_ACTIVATIONS * (1 if samples.is_cpu else 64) // (batch * widest))
    origin = claim.region.project(claim.x0)
    with torch.no_grad():
        points, scores = [origin], [_score(graph, claim, logic)(origin)]
    for done in range(0, attack.restarts, together):
        copies = claim[samples.repeat(min(together, attack.restarts - done))]
        start = copies.region.sample(generator)
        if done == 0 and not attack.random_start:
            start[:batch] = origin
        found, score = attack.descend(_score(graph, copies, logic), copies.region, start)
        points.append(found)
        scores.append(score)
    worst = torch.cat(scores).view(-1, batch).argmin(0)
    return torch.cat(points)[worst * batch + samples]
