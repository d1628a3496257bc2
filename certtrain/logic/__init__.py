"""The value of a formula: its truth, its signed margin, and its loss in each logic."""

from certtrain.errors import InputError
from certtrain.logic.fold import holds, signed_margin
from certtrain.logic.logics import DL2, Godel, Logic, Lukasiewicz, Product, Smooth

LOGICS: dict[str, type[Logic]] = {
    "dl2": DL2,
    "godel": Godel,
    "lukasiewicz": Lukasiewicz,
    "product": Product,
    "smooth": Smooth,
}


def logic_named(logic: str | Logic) -> Logic:
    if isinstance(logic, Logic):
        return logic
    name = str(logic).lower().replace("ö", "o").replace("ł", "l")
    if name not in LOGICS:
        raise InputError(f"Unknown logic '{logic}'; choose from {', '.join(LOGICS)}.")
    return LOGICS[name]()


__all__ = [
    "DL2",
    "LOGICS",
    "Godel",
    "Logic",
    "Lukasiewicz",
    "Product",
    "Smooth",
    "holds",
    "logic_named",
    "signed_margin",
]
