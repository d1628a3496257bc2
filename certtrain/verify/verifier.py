"""The settings of a certification, and its course from a model to a report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from certtrain.attack import PGD
from certtrain.errors import InputError
from certtrain.graph import evaluating
from certtrain.ranks import ALONE, Ranks
from certtrain.settings import count, flag, number
from certtrain.solvers import SOLVERS, obstacle
from certtrain.spec import Ball, Property
from certtrain.verify.files import write_report
from certtrain.verify.journal import Journal, fingerprint, open_journal
from certtrain.verify.ladder import AUTO, ladder, method_names
from certtrain.verify.precision import certifying
from certtrain.verify.radius import AUTO_BOUNDS, with_radii
from certtrain.verify.report import Report
from certtrain.verify.settling import Settler
from certtrain.verify.subject import Subject
from certtrain.verify.workers import cores

DEFAULT_ATTACK = PGD(steps=40, restarts=3)


@dataclass(frozen=True)
class Verifier:
    """method: `auto`, a method's name, or several names.
    timeout: seconds for each sample.
    workers: processes for the solvers; by default one for each core, and with 0 none.
    radius: also find each sample's largest certified eps.
    """

    method: str | Sequence[str] = AUTO
    attack: PGD | None = DEFAULT_ATTACK
    timeout: float | None = None
    batch_size: int = 500
    memory_budget: float | None = None
    seed: int = 0
    workers: int | None = None
    radius: bool = False

    def __post_init__(self) -> None:
        count(self.batch_size, "batch_size")
        count(self.seed, "seed", least=0)
        count(self.workers or 0, "workers", least=0)
        if self.timeout is not None:
            object.__setattr__(self, "timeout", number(self.timeout, "timeout", least=0))
        flag(self.radius, "radius")
        ladder(self.methods, self.attack, self.memory_budget)

    @property
    def methods(self) -> tuple[str, ...]:
        return method_names(self.method)

    def processes(self, ranks: Ranks) -> int:
        own = ceil(cores() / ranks.on_this_machine)
        return own if self.workers is None or not own else self.workers

    def decisive_settings(self) -> dict[str, Any]:
        """Those that a resumed run must keep."""
        return asdict(replace(self, batch_size=1, memory_budget=None, workers=None))

    def prepare(self, model: nn.Module, x: Any, labels: Any, property: Property) -> Subject:
        """Raises whatever is wrong with the input, before any work."""
        with certifying():
            subject = Subject.of(model, x, labels, property)
        region = property.surroundings.around(subject.x[:1].double())
        for method in SOLVERS.keys() & self.methods:
            if reason := obstacle(method, subject.graph, region):
                raise InputError(reason)
        ball = property.surroundings
        if self.radius and not (isinstance(ball, Ball) and ball.eps > 0):
            raise InputError("radius=true needs a ball round each sample, with an eps above 0.")
        return subject

    def __call__(self, model: nn.Module, x: Any, labels: Any, property: Property) -> Report:
        """Certifies the model as it is in eval mode, and leaves it untouched."""
        return self.run(self.prepare(model, x, labels, property))

    def run(
        self,
        subject: Subject,
        progress: bool = False,
        folder: Path | None = None,
        notes: Mapping[str, Any] | None = None,
        ranks: Ranks = ALONE,
    ) -> Report:
        """With a folder, saves verdicts as they come and resumes. `notes` join the settings.

        Ranks take the batches in turn, and each returns the whole report.
        """
        stated, progress = subject.property.settings(), progress and ranks.is_first
        job = (stated, self.decisive_settings(), subject.outline()), subject.tensors()
        with open_journal(folder, fingerprint(*job) if folder else "", ranks) as journal:
            with certifying(), evaluating(subject.model):
                self._fill(journal, subject, progress)
                if self.radius:
                    self._add_radii(journal, subject, progress)
                scores = subject.scores(self.batch_size)
            settings = {**stated.pop("region"), "property": stated, **asdict(self), **(notes or {})}
            report = Report(journal.in_order(), settings, scores)
            if folder and ranks.is_first:
                write_report(report, folder)
        return report

    def _batches(self, samples: list[int], ranks: Ranks) -> list[Tensor]:
        """This rank's."""
        starts = range(0, len(samples), self.batch_size)[ranks.rank :: ranks.size]
        return [torch.tensor(samples[start : start + self.batch_size]) for start in starts]

    def _settler(self, subject: Subject, ranks: Ranks) -> Settler:
        steps = ladder(self.methods, self.attack, self.memory_budget)
        return Settler(subject, steps, self.timeout, self.seed, self.processes(ranks))

    def _fill(self, journal: Journal, subject: Subject, progress: bool) -> None:
        samples = [index for index in range(len(subject.x)) if index not in journal.verdicts]
        batches = self._batches(samples, journal.ranks)
        with tqdm(total=sum(map(len, batches)), unit="sample", disable=not progress) as bar:
            for verdicts in self._settler(subject, journal.ranks)(batches):
                journal.add(verdicts)
                bar.update(len(verdicts))
        journal.join_ranks()

    def _add_radii(self, journal: Journal, subject: Subject, progress: bool) -> None:
        """`auto` bisects with its one-pass bounds; its solvers count only at the property's eps."""
        method = AUTO_BOUNDS if self.methods == (AUTO,) else self.methods
        attack = self.attack if SOLVERS.keys() & method else None
        settler = replace(self, method=method, attack=attack)._settler(subject, journal.ranks)
        waiting = [verdict.index for verdict in journal.in_order() if verdict.radius is None]
        for samples in tqdm(self._batches(waiting, journal.ranks), "radii", disable=not progress):
            journal.add(
                with_radii(settler, [journal.verdicts[index] for index in samples.tolist()])
            )
        journal.join_ranks()
