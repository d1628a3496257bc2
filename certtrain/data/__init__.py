"""Data sets as tensors of samples, in the units that eps is measured in."""

from certtrain.data.samples import Samples, Split
from certtrain.data.sources import load_split

__all__ = ["Samples", "Split", "load_split"]
