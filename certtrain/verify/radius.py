"""Each sample's largest certified eps, by bisection."""

from dataclasses import replace
from math import inf

import torch

from certtrain.spec import Ball
from certtrain.verify.ladder import QUICK_BOUNDS
from certtrain.verify.report import Verdict
from certtrain.verify.settling import Settler

AUTO_BOUNDS = (*QUICK_BOUNDS, "crown")  # with which `auto` bisects
PRECISION = 0.01  # relative
_WIDEST = 1024  # the factor by which a radius may differ from the property's eps


def with_radii(settler: Settler, verdicts: list[Verdict]) -> list[Verdict]:
    """Only a proved eps is kept, so it is certified even where a bound does not loosen steadily."""
    ball, samples = settler.subject.property.surroundings, torch.tensor([v.index for v in verdicts])
    assert isinstance(ball, Ball)
    covers_all = (
        (ball.clip[1] - ball.clip[0]) / ball.eps
        if ball.clip and ball.norm == "inf" and not ball.each
        else inf
    )
    most = max(1, min(covers_all, _WIDEST))
    good = torch.tensor([verdict.answer == "YES" for verdict in verdicts]).double()
    bad = 1 / (1 - good)  # both are shares of eps
    while (going := (bad > good * (1 + PRECISION)) & (good < most) & (bad * _WIDEST > 1)).any():
        shares = ((good + bad) / 2).where(bad.isfinite(), (2 * good).clamp_max(most))
        held = going.index_put((going,), settler.proves(samples[going], shares[going]))
        good, bad = shares.where(held, good), shares.where(going & ~held, bad)
    radii = (ball.eps * good).tolist()
    return [replace(v, radius=radius) for v, radius in zip(verdicts, radii, strict=True)]
