"""Runs the stages from cheap to dear, each on the samples that are still open."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from certtrain.attack import PGD
from certtrain.bounds import BOUNDERS, Dual
from certtrain.errors import InputError, first_line
from certtrain.graph import Graph, checked_trace, evaluating
from certtrain.graph.inputs import as_batch, check_outputs
from certtrain.settings import count, number
from certtrain.spec import Property, is_classification
from certtrain.spec.property import checked_labels
from certtrain.verify.precision import full_precision
from certtrain.verify.report import Report, Verdict
from certtrain.verify.stages import Attack, Finding, Probe, Problem, Proof, Stage

DEFAULT_ATTACK = PGD(steps=40, restarts=3)
_BRIEF_STEPS = 5


@dataclass(frozen=True)
class Verifier:
    """timeout: seconds of work on a sample after which no further stage starts on it."""

    method: str = "auto"
    attack: PGD | None = DEFAULT_ATTACK
    timeout: float | None = None
    batch_size: int = 500
    memory_budget: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in ("auto", *BOUNDERS):
            choices = ", ".join(("auto", *BOUNDERS))
            raise InputError(f"Unknown method '{self.method}'; choose from {choices}.")
        count(self.batch_size, "batch_size")
        count(self.seed, "seed", least=0)
        if self.timeout is not None:
            object.__setattr__(self, "timeout", number(self.timeout, "timeout", least=0))
        self.stages()

    def stages(self) -> list[Stage]:
        """A brief attack spares the dearest proof on weak samples, and proofs the full attack."""
        *cheap, dear = (self._proof(name) for name in self.methods)
        if self.attack is None:
            return [Probe(), *cheap, dear]
        brief = replace(self.attack, steps=min(self.attack.steps, _BRIEF_STEPS), restarts=1)
        first = [Attack(brief)] if isinstance(dear.bounder, Dual) else []
        return [Probe(), *cheap, *first, dear, Attack(self.attack)]

    @property
    def methods(self) -> list[str]:
        return list(BOUNDERS) if self.method == "auto" else [self.method]

    def _proof(self, name: str) -> Proof:
        bounder = BOUNDERS[name](self.memory_budget, rigorous=True)
        # Verdicts are read by the host anyway, so screening pays on a GPU too.
        return Proof(name, replace(bounder, screen=True) if isinstance(bounder, Dual) else bounder)

    def check(self, model: nn.Module, x: Any, labels: Any, property: Property) -> None:
        """Raises the error that certifying would, without doing the work."""
        _prepared(model, x, labels, property)

    def __call__(
        self, model: nn.Module, x: Any, labels: Any, property: Property, progress: bool = False
    ) -> Report:
        """Certifies the model as it is in eval mode, and leaves it untouched."""
        verdicts: list[Verdict] = []
        with torch.inference_mode(False), torch.no_grad(), full_precision():
            graph, x, labels, prototype = _prepared(model, x, labels, property)
            with evaluating(model), tqdm(total=len(x), unit="sample", disable=not progress) as bar:
                for batch in self._batches(model, graph, x, labels, property, prototype):
                    verdicts.extend(batch)
                    bar.update(len(batch))
        stated = property.settings()
        return Report(verdicts, {**stated.pop("region"), "property": stated, **asdict(self)})

    def _batches(
        self,
        model: nn.Module,
        graph: Graph,
        x: Tensor,
        labels: Tensor,
        property: Property,
        prototype: Tensor,
    ) -> Iterator[list[Verdict]]:
        device = prototype.device
        generator = torch.Generator(device).manual_seed(self.seed)
        for start in range(0, len(x), self.batch_size):
            points = x[start : start + self.batch_size].to(device, torch.float64, copy=True)
            label = labels[start : start + self.batch_size].to(device, copy=True)
            claim = property.claim(
                points, label, points.new_zeros(len(points), *graph.output_shape)
            )
            formula = claim.formula()
            lower = points.new_full((len(points), len(formula.constant)), -torch.inf)
            problem = Problem(model, graph, claim, prototype.dtype, generator, lower)
            verdicts = [
                Verdict(start + offset, each, vacuous=formula.has_implication)
                for offset, each in enumerate(label.tolist())
            ]
            for stage in self.stages():
                self._advance(stage, problem, verdicts)
            yield verdicts

    def _advance(self, stage: Stage, problem: Problem, verdicts: list[Verdict]) -> None:
        waiting = []
        for place, verdict in enumerate(verdicts):
            if verdict.answer != "MAYBE":
                continue
            if self.timeout is not None and verdict.seconds > self.timeout:
                verdicts[place] = replace(verdict, reason="time limit")
            else:
                waiting.append(place)
        if not waiting:
            return
        began = perf_counter()
        findings = _isolated(stage, problem, problem.claim.label.new_tensor(waiting))
        seconds = (perf_counter() - began) / len(waiting)
        for place, finding in zip(waiting, findings, strict=True):
            if "answer" in finding:
                finding["method"] = stage.name
            spent = verdicts[place].seconds + seconds
            verdicts[place] = replace(verdicts[place], seconds=spent, **finding)


def _isolated(stage: Stage, problem: Problem, samples: Tensor) -> list[Finding]:
    """Runs a stage. If it raises, halves the batch until the samples at fault stand alone."""
    try:
        return stage(problem, samples)
    except Exception as error:
        reason = f"{stage.name} failed with {type(error).__name__}: {first_line(error)}"
    if len(samples) == 1:
        return [{"answer": "ERROR", "reason": reason}]
    return [finding for half in samples.chunk(2) for finding in _isolated(stage, problem, half)]


def _prepared(
    model: nn.Module, x: Any, labels: Any, property: Property
) -> tuple[Graph, Tensor, Tensor, Tensor]:
    """The graph, the checked inputs and labels, and an empty tensor like the model's weights."""
    x, prototype = as_batch(model, x)
    property.surroundings.check(x)
    graph = checked_trace(model, x[:2].to(prototype))
    labels = checked_labels(labels, len(x), check_outputs(graph, is_classification(property)))
    property.claim(x[:1], labels[:1], x.new_zeros(1, *graph.output_shape)).formula()
    return graph, x, labels, prototype
