"""Rounds of hunting for failures, fine-tuning them away, and asking the verifier."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from math import prod
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Tensor

from certtrain.errors import InputError
from certtrain.formats.instances import Instance
from certtrain.formats.onnx_in import read_onnx
from certtrain.formats.onnx_out import write_onnx
from certtrain.formats.vnnlib_in import read_vnnlib
from certtrain.graph import Graph, trace
from certtrain.repair.demand import Demand
from certtrain.repair.settings import RepairSettings
from certtrain.repair.teacher import Teacher
from certtrain.verify import Verdict, Verifier
from certtrain.verify.instances import flattened, read_instance, settle

REPAIRED, UNPROVED = "repaired.onnx", "unproved.onnx"
_COVER_ROUNDS = 2  # further rounds after a proof has run out of time
_PATIENCE = 12  # rounds spent only on agreement
_IMITATED = 768  # inputs in each step
_PROOF_SECONDS = 8  # for each file at first; it grows whenever it runs out
_STEPS_PER_BOUND = 4  # bounds cost more than all the rest of a step

Log = Callable[[dict[str, float]], None]


class Outcome(NamedTuple):
    file: Path
    summary: dict[str, Any]  # with `proved`, the answer for each property, and the agreement


class Repair:
    """Only the file that was written is ever proved, so no rounding comes between."""

    def __init__(self, settings: RepairSettings, onnx: Path, vnnlibs: Sequence[Path]) -> None:
        self.settings, self.network, self.vnnlibs = settings, read_onnx(onnx).float(), list(vnnlibs)
        shapes = self.network.structure
        inputs, (outputs,) = prod(shapes.input_shape), shapes.output_shape
        stated = {path: read_vnnlib(path, inputs, outputs) for path in self.vnnlibs}
        if not list(self.network.parameters()):
            raise InputError(f"{onnx} has no weights to change.")
        self.graph = trace(flattened(self.network), torch.zeros(1, inputs))
        domain = settings.domain([each for found in stated.values() for each in found], inputs)
        self.teacher = Teacher(self.graph, domain, 1 if settings.decision == "argmax" else -1)
        self.demands_of = {
            path: [Demand(each, self.graph, self.teacher.unit) for each in found]
            for path, found in stated.items()
        }
        self.demands = [demand for found in self.demands_of.values() for demand in found]
        self.optimizer = torch.optim.Adam(self.network.parameters(), settings.learning_rate)
        self.weight, self.proof_seconds, self.patience = 1.0, float(_PROOF_SECONDS), _PATIENCE
        self.owed_rounds = 0

    def run(self, folder: Path, log: Log = lambda metrics: None) -> Outcome:
        began, rounds, answers = monotonic(), 0, dict[Path, str]()
        end, file = began + self.settings.timeout, folder / UNPROVED
        while True:
            least = [demand.hunt(self.graph) for demand in self.demands]
            log({"round": rounds, "least_margin": min(least) * self.teacher.unit})
            write_onnx(self._own_graph(), file)  # every round, for a run that is stopped
            if self._is_ready(least, rounds) or monotonic() > end:
                answers = self._answers(file, end)
                if (proved := set(answers.values()) == {"YES"}) or monotonic() > end:
                    break
            self._fine_tune(end)
            rounds += 1
        summary = {
            "proved": proved,
            "answers": {str(path): answers.get(path, "MAYBE") for path in self.vnnlibs},
            "rounds": rounds,
            "seconds": monotonic() - began,
            **self.teacher.agreement(self.graph),
        }
        return Outcome(file.replace(folder / REPAIRED) if proved else file, summary)

    def _is_ready(self, least: list[float], rounds: int) -> bool:
        """Whether to ask the verifier. If not, it shifts the weight to what is lacking."""
        if self.owed_rounds:
            self.owed_rounds -= 1
            return False
        pairs = zip(self.demands, least, strict=True)
        # A narrow property may leave less room than is asked for, so every few rounds none is.
        share = 0.25 if rounds % 3 else 0
        if any(margin <= share * demand.room for demand, margin in pairs):
            self.weight = min(1.5 * self.weight, 1e4)
            return False
        agreement = self.teacher.agreement(self.graph, 0.05).get("agreement", 1)
        if agreement >= self.settings.agreement or not self.patience:
            return True
        self.weight, self.patience = self.weight / 2, self.patience - 1
        return False

    def _own_graph(self) -> Graph:
        return trace(self.network, torch.zeros(1, *self.network.structure.input_shape))

    def _answers(self, file: Path, end: float) -> dict[Path, str]:
        """Up to the first that is not YES. The properties that failed most go first."""
        answers, demands = dict[Path, str](), self.demands_of
        for path in sorted(demands, key=lambda path: -sum(len(d.spots) for d in demands[path])):
            seconds = min(self.proof_seconds, max(1, end - monotonic()))
            verdict = settle(Verifier(), read_instance(Instance(file, path, None)), seconds)
            answers[path] = verdict.answer
            if verdict.answer != "YES":
                self._learn_from(verdict, demands[path])
                break
        return answers

    def _learn_from(self, verdict: Verdict, demands: Sequence[Demand]) -> None:
        if verdict.answer == "ERROR":
            raise InputError(f"The repair cannot go on: {verdict.reason}.")
        for demand in demands:
            if verdict.witness is None:
                demand.cover_weight = max(1, 3 * demand.cover_weight)
            elif demand.contains(x := verdict.witness[None].float()):
                demand.remember(x.repeat(32, 1))
                demand.room *= 1.3
        if verdict.witness is None:
            self.proof_seconds, self.owed_rounds = 1.5 * self.proof_seconds, _COVER_ROUNDS

    def _fine_tune(self, end: float) -> None:
        """The rate falls to nothing within each round."""
        steps = self.settings.steps
        for step in takewhile(lambda _: monotonic() < end, range(steps)):
            rate = self.settings.learning_rate * min(1, (step + 1) / 10, 2 * (1 - step / steps))
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.zero_grad()
            self._loss(with_bounds=step % _STEPS_PER_BOUND == 0).backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self.optimizer.step()

    def _loss(self, with_bounds: bool) -> Tensor:
        parts = [self.teacher.lesson(_IMITATED), *(demand.points() for demand in self.demands)]
        (x, *points), (y, *outputs) = parts, self.graph(torch.cat(parts)).split([*map(len, parts)])
        original, allowed = self.teacher.graph(x), torch.ones(len(x), dtype=torch.bool)
        loss = shortfall = y.new_zeros(())
        for demand, own, output in zip(self.demands, points, outputs, strict=True):
            if (inside := demand.contains(x)).any():
                allowed &= ~inside | (demand.margins(x, original) > 0)
            shortfall = shortfall + demand.shortfall(demand.margins(own, output))
            if with_bounds:
                shortfall = shortfall + demand.shortfall(demand.bounds(self.graph))
            if demand.cover_weight:
                loss = loss + demand.cover_loss(self.graph)
        return loss + (self.teacher.losses(y, original) * allowed).mean() + self.weight * shortfall
