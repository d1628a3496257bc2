"""Searches each sample's region for the point at which a claim is closest to failing."""

from math import prod

import torch
from torch import Tensor

from certtrain.attack.network import Network
from certtrain.attack.pgd import PGD, Score
from certtrain.attack.scores import loss_score, margin_score
from certtrain.graph import Graph
from certtrain.logic import Logic
from certtrain.spec import Claim

_CPU_ACTIVATIONS = 2**21  # restarts run side by side while one layer stays about this large


@torch.no_grad()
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
    network, claim, batch = Network(graph, claim.x0), claim.detach(), len(claim)

    def score_of(claim: Claim) -> Score:
        return loss_score(network, claim, logic) if logic else margin_score(network, claim)

    samples = torch.arange(batch, device=claim.x0.device)
    widest = max(prod(node.shape) for node in graph.nodes)
    together = max(1, _CPU_ACTIVATIONS * (1 if samples.is_cpu else 64) // (batch * widest))
    origin = claim.region.project(claim.x0)
    points, scores = [origin], [score_of(claim)(origin)[0]]
    for done in range(0, attack.restarts, together):
        copies = claim[samples.repeat(min(together, attack.restarts - done))]
        start = copies.region.sample(generator)
        if done == 0 and not attack.random_start:
            start[:batch] = origin
        found, score = attack.descend(score_of(copies), copies.region, start)
        points.append(found)
        scores.append(score)
    worst = torch.cat(scores).view(-1, batch).argmin(0)
    return torch.cat(points)[worst * batch + samples]
