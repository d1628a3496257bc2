"""How the proved share falls as eps grows: from a report's radii, or from a brief look."""

from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from certtrain.attack import PGD
from certtrain.deadline import Deadline, OutOfTime
from certtrain.spec import Ball
from certtrain.verify.ladder import AUTO, QUICK_BOUNDS, ladder, method_names
from certtrain.verify.radius import AUTO_BOUNDS
from certtrain.verify.report import UNBROKEN, Report
from certtrain.verify.settling import Settler
from certtrain.verify.subject import Subject

ATTACK = PGD(steps=20)
_SHARES = torch.arange(11, dtype=torch.float64) / 5  # of eps
_FIRST_BATCH, _LARGEST_BATCH, _MOST_SAMPLES = 10, 40, 500
_SECONDS, _TIME_SHARE = 3.0, 0.1  # a look may take this long, or this share of the report's time


class Profile(NamedTuple):
    method: str
    samples: int  # the first so many
    eps: list[float]
    proved: list[float]  # shares, at each eps
    unbroken: list[float] | None = None


def quick_bounds(methods: Sequence[str]) -> tuple[str, ...]:
    """Those among the methods, or else both."""
    return tuple(name for name in QUICK_BOUNDS if name in methods) or QUICK_BOUNDS


def profile_of(subject: Subject, report: Report) -> Profile | None:
    """None without an eps to vary, or where even the interval bound is too slow."""
    ball, methods = subject.property.surroundings, method_names(report.settings["method"])
    if not (isinstance(ball, Ball) and ball.eps):
        return None
    if report.radii:
        return _of_radii(np.array(report.radii), ball.eps, methods)
    seconds = max(_SECONDS, _TIME_SHARE * sum(verdict.seconds for verdict in report.verdicts))
    for bounds in dict.fromkeys([quick_bounds(methods), ("ibp",)]):
        if found := _look(subject, bounds, report.settings["memory_budget"], seconds):
            proved, unbroken = torch.cat(found, 2).double().mean(2).tolist()
            samples, eps = sum(each.shape[2] for each in found), (ball.eps * _SHARES).tolist()
            return Profile(" + ".join(bounds), samples, eps, proved, unbroken)
    return None


def _of_radii(radii: np.ndarray, eps: float, methods: Sequence[str]) -> Profile:
    end = 1.1 * max(eps, float(np.quantile(radii, 0.99)))
    corners = np.unique(np.r_[0, radii[radii < end], end])
    proved = [float(np.mean((radii >= each) & (radii > 0))) for each in corners]
    names = (*AUTO_BOUNDS, f"solvers at eps {eps:g}") if AUTO in methods else methods
    return Profile(" + ".join(names), len(radii), corners.tolist(), proved)


def _look(
    subject: Subject, bounds: tuple[str, ...], memory_budget: float | None, seconds: float
) -> list[Tensor]:
    """The `_outcomes` of growing batches, for as long as they finish in time."""
    settler = Settler(subject, ladder(bounds, ATTACK, memory_budget), None, seed=0, processes=0)
    waiting, found, size = torch.arange(min(len(subject.x), _MOST_SAMPLES)), [], _FIRST_BATCH
    with suppress(OutOfTime), Deadline(monotonic() + seconds):
        while len(waiting):
            found.append(_outcomes(settler, waiting[:size]))
            waiting, size = waiting[size:], min(2 * size, _LARGEST_BATCH)
    return found


def _outcomes(settler: Settler, samples: Tensor) -> Tensor:
    """Whether proved, and whether unbroken: [2, shares, samples]."""
    (verdicts,) = settler([samples.repeat(len(_SHARES))], _SHARES.repeat_interleave(len(samples)))
    flags = [[v.answer == "YES" for v in verdicts], [v.answer in UNBROKEN for v in verdicts]]
    proved, unbroken = torch.tensor(flags).view(2, len(_SHARES), -1)
    # A counterexample also lies in every larger ball.
    return torch.stack([proved, unbroken.cummin(0).values])
