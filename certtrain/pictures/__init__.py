"""Pictures of a run, as PNG files. Importing this package imports matplotlib, which is slow."""

from certtrain.pictures.certificates import COUNTEREXAMPLES, draw_report
from certtrain.pictures.counterexamples import Names
from certtrain.pictures.curves import draw_curves

__all__ = ["COUNTEREXAMPLES", "Names", "draw_curves", "draw_report"]
