"""The search for counterexamples."""

from certtrain.attack.pgd import PGD, Score
from certtrain.attack.search import search

__all__ = ["PGD", "Score", "search"]
