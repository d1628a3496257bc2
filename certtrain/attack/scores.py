"""What an attack descends: the signed margin, or the negated loss of a logic."""

from collections.abc import Callable
from math import inf, prod

import torch
from torch import Tensor

from certtrain.attack.network import Network
from certtrain.attack.pgd import Score
from certtrain.logic import Logic, signed_margin
from certtrain.spec import Claim


def margin_score(network: Network, claim: Claim) -> Score:
    """The signed margin is that of one atom, so its gradient is that atom's row."""
    formula, label = claim.formula(), claim.label
    fixed = claim.fixed_part(formula)
    # No move changes an atom about the data point, so it must not hide the ones that can change.
    fixed = fixed.where(formula.varies, torch.where(formula.atom_truths(fixed), inf, -inf))
    sizes = {"x": prod(claim.x0.shape[1:]), "y": claim.y0.shape[1], "p": claim.y0.shape[1]}
    blocks = {name: block for name, block in formula.blocks.items() if name in sizes}

    def score(x: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        y, pull_back = network(x)
        margins = formula.with_moving_part(fixed, {"x": x, "y": y}, label)
        signed = signed_margin(formula, margins, label)

        def gradient() -> Tensor:
            if not blocks:
                return torch.zeros_like(x)
            atom = (margins == signed[:, None]).max(1, keepdim=True).indices
            rows = {
                name: block.rows(sizes[name], label, atom)[:, 0] for name, block in blocks.items()
            }
            on_y = rows["y"] if "y" in rows else torch.zeros_like(y)
            if "p" in rows:
                p = y.double().softmax(1)
                on_y = on_y + p * (rows["p"] - (rows["p"] * p).sum(1, keepdim=True))
            return pull_back(on_y) + rows["x"].view_as(x).to(x) if "x" in rows else pull_back(on_y)

        return signed, gradient

    return score


def loss_score(network: Network, claim: Claim, logic: Logic) -> Score:
    formula = claim.formula(logic.implication)

    def score(x: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        y, pull_back = network(x)
        leaves = x.detach().requires_grad_(), y.detach().requires_grad_()
        with torch.enable_grad():
            loss = logic.loss(formula, claim.margins(formula, *leaves), claim.label, torch.float64)

        def gradient() -> Tensor:
            if not loss.requires_grad:
                return torch.zeros_like(x)
            on_x, on_y = torch.autograd.grad(
                loss, leaves, -torch.ones_like(loss), materialize_grads=True
            )
            return on_x + pull_back(on_y)

        return -loss.detach(), gradient

    return score
