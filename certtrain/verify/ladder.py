"""Which methods run, in which order, and for how long."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from certtrain.attack import PGD
from certtrain.bounds import BOUNDERS
from certtrain.errors import InputError, did_you_mean
from certtrain.solvers import SOLVERS
from certtrain.verify.stages import Attack, Probe, Proof, Stage

AUTO = "auto"
QUICK_BOUNDS = ("ibp", "dual")
# Each solver of `auto`, with the share of a sample's remaining time that it may take.
# Branch and bound is by far the cheapest on every network in docs/methods.md.
_AUTO_SOLVERS = (("bab", 0.9), ("sdp", 0.7), ("milp", 1.0))
_BRIEF_STEPS = 5

Rungs = tuple[tuple[str, float], ...]


class Ladder(NamedTuple):
    stages: list[Stage]  # on whole batches
    rungs: Rungs  # on one sample at a time
    attacks: bool
    is_auto: bool


def method_names(method: str | Sequence[str]) -> tuple[str, ...]:
    """One name or several, from cheap to dear."""
    names = tuple(method) if isinstance(method, list | tuple) else (method,)
    known = (*BOUNDERS, *SOLVERS)
    if names == (AUTO,):
        return (AUTO,)
    if not names or any(name not in known for name in names):
        choices, hint = ", ".join((AUTO, *known)), did_you_mean(method, known)
        raise InputError(f"Unknown method '{method}'; choose from {choices}.{hint}")
    return tuple(name for name in known if name in names)


def ladder(names: tuple[str, ...], attack: PGD | None, memory_budget: float | None) -> Ladder:
    """A brief attack spares the dual bound on weak samples; cheap proofs spare the full attack."""
    solvers = [name for name in names if name in SOLVERS]
    rungs = tuple((name, 1 / (len(solvers) - done)) for done, name in enumerate(solvers))
    if is_auto := names == (AUTO,):
        names, rungs = tuple(BOUNDERS), _AUTO_SOLVERS
    elif solvers:  # no solver is looser than these
        names = (*QUICK_BOUNDS, *names)
    # Verdicts are read by the host anyway, so screening pays on a GPU too.
    proofs = {
        name: Proof(name, bounder(memory_budget, rigorous=True, screen=True))
        for name, bounder in BOUNDERS.items()
        if name in names
    }
    first: list[Stage] = [proofs.pop("ibp")] if "ibp" in proofs else []
    last: list[Stage] = [proofs.pop("alpha_crown")] if "alpha_crown" in proofs else []
    if attack is None:
        return Ladder([Probe(), *first, *proofs.values(), *last], rungs, False, is_auto)
    brief = replace(attack, steps=min(attack.steps, _BRIEF_STEPS), restarts=1)
    middle: list[Stage] = [Attack(brief), *proofs.values()] if proofs else []
    return Ladder([Probe(), *first, *middle, Attack(attack), *last], rungs, True, is_auto)
