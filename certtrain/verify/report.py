"""Verdicts, and the shares that sum them up."""

from collections import Counter
from dataclasses import dataclass, field
from math import nan
from statistics import fmean
from typing import Any, Literal

from torch import Tensor

Answer = Literal["YES", "NO", "MAYBE", "ERROR"]
LOOSE, TIME_LIMIT = "bound too loose", "time limit"  # reasons for a MAYBE
UNBROKEN = ("YES", "MAYBE")
_SHARE_TITLES = {
    "clean_accuracy": "clean accuracy",
    "holds_at_random_point": "holds at a random point",
    "attacked_accuracy": "holds under attack",
    "certified_accuracy": "certified",
    "holds_vacuously": "holds only vacuously",
}


@dataclass(frozen=True)
class Verdict:
    """margin: for NO, the signed margin at the witness; otherwise the best lower bound on it."""

    index: int
    label: int | None  # None where samples have no class
    answer: Answer = "MAYBE"
    method: str = ""
    margin: float = nan
    seconds: float = 0.0
    reason: str = ""
    witness: Tensor | None = field(default=None, repr=False)  # for NO: an input that breaks it
    correct: bool = False  # the label wins strictly at the data point
    holds_at_random_point: bool = False
    vacuous: bool = False  # no premise was met at any point tried
    radius: float | None = None  # the largest certified eps, if that was asked for
    outputs: list[float] | None = field(default=None, repr=False)  # at an instance's witness


@dataclass(frozen=True)
class Report:
    verdicts: list[Verdict] = field(repr=False)
    settings: dict[str, Any]
    scores: dict[str, float] | None = None  # such as F1, for a data set; None for instances

    def _share(self, flags: list[bool]) -> float:
        return sum(flags) / len(self.verdicts)

    @property
    def clean_accuracy(self) -> float:
        """NaN where samples have no class."""
        if self.verdicts[0].label is None:
            return nan
        return self._share([verdict.correct for verdict in self.verdicts])

    @property
    def attacked_accuracy(self) -> float:
        """The share for which no counterexample was found. Errors count against it."""
        return self._share([verdict.answer in UNBROKEN for verdict in self.verdicts])

    @property
    def certified_accuracy(self) -> float:
        """The share for which the property is proved."""
        return self._share([verdict.answer == "YES" for verdict in self.verdicts])

    @property
    def radii(self) -> list[float]:
        return [verdict.radius for verdict in self.verdicts if verdict.radius is not None]

    def shares(self) -> dict[str, float]:
        """Of a data set; instances have none."""
        verdicts = self.verdicts
        if self.scores is None:
            return {}
        return {
            **({} if verdicts[0].label is None else {"clean_accuracy": self.clean_accuracy}),
            "holds_at_random_point": self._share([v.holds_at_random_point for v in verdicts]),
            "attacked_accuracy": self.attacked_accuracy,
            "certified_accuracy": self.certified_accuracy,
            "holds_vacuously": self._share([v.vacuous for v in verdicts]),
        }

    def counts(self) -> dict[str, int]:
        answers = Counter(verdict.answer for verdict in self.verdicts)
        return {
            "samples": len(self.verdicts),
            "yes": answers["YES"],
            "no": answers["NO"],
            "maybe": answers["MAYBE"],
            "errors": answers["ERROR"],
        }

    def settled_by(self) -> dict[str, int]:
        return dict(Counter(v.method for v in self.verdicts if v.answer in ("YES", "NO")))

    def cautions(self) -> list[str]:
        """The ways in which a property can hold without the network being of any use."""
        labels = Counter(verdict.label for verdict in self.verdicts)
        chance = max(labels.values()) / len(self.verdicts)
        cautions = []
        if len(labels) > 1 and len(self.verdicts) >= 20 and self.clean_accuracy <= chance + 0.02:
            cautions.append(
                f"Accuracy is at chance level ({self.clean_accuracy:.1%}; always naming one class "
                f"gives {chance:.1%}). Lower the constraint's weight or eps, or train for longer."
            )
        if self.scores and (fit := next(iter(self.scores.items())))[1] <= 0.02:
            cautions.append(
                f"The predictions are of no use ({fit[0]} is {fit[1]:.2f}). Lower the constraint's "
                "weight or eps, or train for longer."
            )
        if self.shares() and all(verdict.vacuous for verdict in self.verdicts):
            cautions.append("The property holds only vacuously: its premise was never met.")
        return cautions

    def summary(self) -> dict[str, Any]:
        """The contents of report.json."""
        results: dict[str, Any] = {"settled_by": self.settled_by(), "cautions": self.cautions()}
        if self.radii:
            results["mean_radius"] = fmean(self.radii)
        return {**self.counts(), **self.shares(), **(self.scores or {}), **results, **self.settings}

    def __str__(self) -> str:
        counts, shares = self.counts(), self.shares()
        lines = [
            *((name.replace("_", " "), f"{v:.4g}") for name, v in (self.scores or {}).items()),
            *((_SHARE_TITLES[name], f"{share:.2%}") for name, share in shares.items()),
            *([("mean certified radius", f"{fmean(self.radii):.4g}")] if self.radii else []),
            *([("", "")] if shares else []),
            *((answer.upper(), f"{counts[answer]}") for answer in ("yes", "no", "maybe")),
            ("ERROR", f"{counts['errors']}"),
            ("", ""),
            *((f"settled by {name}", f"{n}") for name, n in self.settled_by().items()),
        ]
        table = [f"{name:<26}{value:>8}".rstrip() for name, value in lines]
        return "\n".join([*table, *(f"Caution: {caution}" for caution in self.cautions())])
