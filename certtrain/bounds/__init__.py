"""Lower bounds on linear functions of a network's output, over a region of inputs."""

from certtrain.bounds.atoms import atom_bounds
from certtrain.bounds.bounder import Bound, Bounder
from certtrain.bounds.dual import Dual
from certtrain.bounds.interval import Interval
from certtrain.errors import InputError

BOUNDERS: dict[str, type[Bounder]] = {"ibp": Interval, "dual": Dual}


def bounder_named(name: str) -> type[Bounder]:
    if name not in BOUNDERS:
        raise InputError(f"Unknown bound method '{name}'; choose from {', '.join(BOUNDERS)}.")
    return BOUNDERS[name]


__all__ = ["BOUNDERS", "Bound", "Bounder", "Dual", "Interval", "atom_bounds", "bounder_named"]
