"""Bounds and their loss, for the user's own training loop."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from certtrain.bounds import BOUNDERS
from certtrain.bounds.last_layer import LastLayer
from certtrain.bounds.rows import looked_up
from certtrain.errors import InputError, did_you_mean
from certtrain.graph import Graph, record, trace
from certtrain.graph.inputs import as_batch, check_finite, check_outputs
from certtrain.spec import Ball, Region
from certtrain.spec.property import checked_labels

Clip = tuple[float, float] | None


def margins(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    method: str = "dual",
    clip: Clip = None,
    norm: str | int = "inf",
    *,
    memory_budget: float | None = None,
    training: bool = False,
    replay: bool = True,
) -> Tensor:
    """Lower bounds [batch, classes] on logit[y] - logit[j] over the ball; 0 in column y.

    Differentiable, and right to the rounding of the dtype; for a guarantee, use `certify`. The
    methods lp, lp_all, sdp and milp are solved to the end, in float64, and give no gradient.
    The bound is on the model in eval mode. With `training`, the model runs once in its own mode,
    so that BatchNorm uses this batch's statistics and updates its running ones.
    With `replay`, a GPU runs repeated calls as CUDA graphs.
    """
    ball, minimise = Ball.of(eps, norm, clip), _minimiser(method, memory_budget, replay)
    x, prototype = as_batch(model, x)
    x = x.to(prototype.device)
    if x.is_cpu:
        ball.check(x)
    own = x.to(prototype.dtype)
    graph = record(model, own).graph if training else trace(model, own)
    classes = check_outputs(graph, classifies=True)
    labels = checked_labels(y, len(x), classes, values=x.is_cpu).to(x.device)

    result = torch.promote_types(x.dtype, prototype.dtype)
    x = x.to(torch.promote_types(result, torch.float32 if method in BOUNDERS else torch.float64))
    # Only the other classes need a row.
    others = torch.arange(classes - 1, device=x.device).expand(len(x), -1)
    others = others + (others >= labels[:, None])
    if method in BOUNDERS and (last := LastLayer.of(graph, x.dtype)):
        rows = last.table[labels, None] - looked_up(last.table, others.flatten()).unflatten(
            0, others.shape
        )
        lower = minimise(last.body, ball.around(x), rows[..., :-1]) + rows[..., -1]
    else:
        identity = torch.eye(classes, dtype=x.dtype, device=x.device)
        lower = minimise(graph, ball.around(x), identity[labels, None] - identity[others])
    if not x.is_cpu:
        lower = lower.masked_fill(ball.excludes(x).flatten(1).any(1, keepdim=True), torch.nan)
    elif not lower.isfinite().all():
        check_finite(model)
        raise InputError("The bound overflowed; lower eps, or use float64.")
    return lower.new_zeros(len(x), classes).scatter(1, others, lower).to(result)


def robust_loss(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    method: str = "dual",
    clip: Clip = None,
    norm: str | int = "inf",
    *,
    memory_budget: float | None = None,
    reduction: str = "mean",
    replay: bool = True,
) -> Tensor:
    """The cross-entropy of -margins: an upper bound on the worst cross-entropy over the ball.

    Like the model's own forward pass, it follows `model.training`.
    """
    training = isinstance(model, nn.Module) and model.training
    lower = margins(
        model,
        x,
        y,
        eps,
        method,
        clip,
        norm,
        memory_budget=memory_budget,
        training=training,
        replay=replay,
    )
    labels = torch.as_tensor(y, device=lower.device).long()
    return F.cross_entropy(-lower, labels, reduction=reduction)


def _minimiser(
    method: str, budget: float | None, replay: bool
) -> Callable[[Graph, Region, Tensor], Tensor]:
    if method in BOUNDERS:
        bounder = BOUNDERS[method](budget, replays=replay)
        return lambda *problem: bounder(*problem).lower
    from certtrain.solvers import SOLVERS, row_minima  # slow to import

    known = [*BOUNDERS, *(name for name in SOLVERS if name != "bab")]  # it finds only the sign
    if method not in known:
        raise InputError(
            f"Unknown bound method '{method}'; choose from {', '.join(known)}."
            + did_you_mean(method, known)
        )
    return partial(row_minima, method)
