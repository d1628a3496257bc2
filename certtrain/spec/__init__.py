"""Properties: a region of inputs, and a formula that must hold throughout it."""

from certtrain.spec.formula import Formula, compile_formula
from certtrain.spec.property import Claim, Property
from certtrain.spec.reading import is_classification, read_property
from certtrain.spec.region import Box, L2Ball, Region
from certtrain.spec.surroundings import Ball, FixedBox

__all__ = [
    "Ball",
    "Box",
    "Claim",
    "FixedBox",
    "Formula",
    "L2Ball",
    "Property",
    "Region",
    "compile_formula",
    "is_classification",
    "read_property",
]
