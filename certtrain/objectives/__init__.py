"""An objective is a mapping of named loss terms, each with a weight that may be scheduled."""

from certtrain.objectives.objective import Objective
from certtrain.objectives.schedules import Ramp
from certtrain.objectives.step import Step
from certtrain.objectives.terms import Certified, Counterexample, CrossEntropy, LossTerm

__all__ = ["Certified", "Counterexample", "CrossEntropy", "LossTerm", "Objective", "Ramp", "Step"]
