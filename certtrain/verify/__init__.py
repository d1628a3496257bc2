"""Settles each sample with the cheapest method that can, and reports the verdicts."""

from certtrain.verify.ladder import DEFAULT_ATTACK, Verifier
from certtrain.verify.report import Report, Verdict

__all__ = ["DEFAULT_ATTACK", "Report", "Verdict", "Verifier"]
