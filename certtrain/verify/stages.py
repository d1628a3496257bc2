"""The rungs of the ladder. Each takes a batch, and says what it learnt of every sample."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from certtrain.attack import PGD, search
from certtrain.bounds import Bounder, atom_bounds
from certtrain.errors import first_line
from certtrain.graph import Graph
from certtrain.logic import holds, signed_margin
from certtrain.spec import Claim, Formula
from certtrain.verify.report import LOOSE

Finding = dict[str, Any]  # new values for fields of a Verdict


@dataclass(frozen=True, eq=False)
class Problem:
    """One batch to settle."""

    model: nn.Module  # counterexamples are replayed on this
    graph: Graph  # proofs are about this
    claim: Claim  # in float64; proofs do not read its y0, and `reachable` fills that in
    dtype: torch.dtype  # of the model
    generator: torch.Generator
    lower: Tensor  # [batch, atoms]: the best bounds so far, raised in place by each proof

    def only(self, place: int) -> "Problem":
        """One sample, in tensors of its own, so that the batch can be freed."""
        chosen = self.claim.label.new_tensor([place])
        return replace(self, claim=self.claim[chosen], lower=self.lower[chosen])

    def outputs(self, points: Tensor) -> Tensor:
        copy = points.to(self.dtype, copy=True, memory_format=torch.contiguous_format)
        return self.model(copy).reshape(len(points), -1)

    def reachable(self, samples: Tensor) -> Claim:
        """The claim on those inputs of the region that the model's dtype can hold."""
        claim = self.claim[samples]
        # Rounding depends on the batch, so y0 comes from the same batch as y will.
        x0, y0 = claim.x0.to(self.dtype), self.outputs(claim.x0)
        return replace(claim, region=claim.region.inside(self.dtype), x0=x0, y0=y0)

    def replay(self, samples: Tensor, reachable: Claim, points: Tensor) -> list[Finding]:
        """NO for each point that lies in its region and breaks the property on the model itself."""
        claim = replace(self.claim[samples], y0=reachable.y0)
        outputs = reachable.y0 if torch.equal(points, reachable.x0) else self.outputs(points)
        formula = claim.formula()
        margins = claim.margins(formula, points, outputs)
        met = holds(formula, margins + _softmax_rounding(formula), claim.label)
        vacuous = torch.zeros_like(met)
        if formula.has_implication:
            idle = claim.formula("vacuous")
            vacuous = holds(idle, claim.margins(idle, points, outputs), claim.label)
        # A side of the region may be too narrow for the dtype; its nearest number then counts.
        nearest = reachable.region.project(points) == points
        inside = claim.region.contains(points) | nearest.flatten(1).all(1)
        columns = (
            outputs.isfinite().all(1).tolist(),
            (~met & inside).tolist(),
            signed_margin(formula, margins, claim.label).tolist(),
            vacuous.tolist(),
            points.cpu(),
        )
        findings: list[Finding] = []
        for finite, broken, margin, idles, point in zip(*columns, strict=True):
            finding: Finding = {} if idles else {"vacuous": False}
            if not finite:
                finding |= {"answer": "ERROR", "reason": "the model's output is NaN or infinite"}
            elif broken:
                finding |= {"answer": "NO", "margin": margin, "witness": point.clone()}
            findings.append(finding)
        return findings


def _softmax_rounding(formula: Formula) -> Tensor:
    """How far each atom can be off through our own softmax, which rounds `p[0] < 1` to false."""
    weight = torch.zeros_like(formula.constant)
    for name, (_, matrix, at_label) in formula.blocks.items():
        if "p" in name:
            weight += matrix.abs().sum(1) + (0 if at_label is None else at_label.abs())
    is_tie_exact = formula.difference & (formula.constant == 0)
    return weight.masked_fill(is_tie_exact, 0) * 1e-14


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, problem: Problem, samples: Tensor) -> list[Finding]:
        """One finding for each of `samples`, which index the problem's batch."""


class Probe:
    """Tries the data point and a random point, and notes whether the sample is classified right."""

    name = "probe"

    def __call__(self, problem: Problem, samples: Tensor) -> list[Finding]:
        claim = problem.reachable(samples)
        own = claim.y0.gather(1, claim.label[:, None])
        correct = ((claim.y0 < own).sum(1) == claim.y0.shape[1] - 1).tolist()
        at_data = problem.replay(samples, claim, claim.region.project(claim.x0))
        at_random = problem.replay(samples, claim, claim.region.sample(problem.generator))
        return [
            {"correct": right, "holds_at_random_point": "answer" not in random}
            | _with_reason(random, "fails at a random point")
            | _with_reason(data, "fails at the data point")
            for right, data, random in zip(correct, at_data, at_random, strict=True)
        ]


@dataclass(frozen=True)
class Attack:
    attack: PGD
    name = "pgd"

    def __call__(self, problem: Problem, samples: Tensor) -> list[Finding]:
        claim = problem.reachable(samples)
        points = search(problem.graph, claim, self.attack, generator=problem.generator)
        findings = problem.replay(samples, claim, points)
        return [_with_reason(finding, "the attack found a counterexample") for finding in findings]


@dataclass(frozen=True)
class Proof:
    name: str
    bounder: Bounder

    def __call__(self, problem: Problem, samples: Tensor) -> list[Finding]:
        claim = problem.claim[samples]
        formula = claim.formula()
        lower = atom_bounds(self.bounder, problem.graph, claim, formula).lower
        sound = lower.isfinite().all(1).tolist()
        # No method wins on every atom, so each keeps the best bound that it has had.
        problem.lower[samples] = lower = lower.maximum(problem.lower[samples])
        proved = holds(formula, lower, claim.label).tolist()
        margins = signed_margin(formula, lower, claim.label).tolist()
        return [
            {"answer": "ERROR", "reason": f"the {self.name} bound is NaN or infinite"}
            if not finite
            else {"answer": "YES", "margin": margin, "reason": ""}
            if yes
            else {"method": self.name, "margin": margin, "reason": LOOSE}
            for finite, yes, margin in zip(sound, proved, margins, strict=True)
        ]


def failure(method: str, error: Exception) -> Finding:
    reason = f"{method} failed with {type(error).__name__}: {first_line(error)}"
    return {"answer": "ERROR", "method": method, "reason": reason}


def _with_reason(finding: Finding, reason: str) -> Finding:
    return finding | {"reason": reason} if finding.get("answer") == "NO" else finding
