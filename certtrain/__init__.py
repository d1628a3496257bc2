"""Train neural networks to be provably robust and to obey logical constraints, and certify them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from certtrain.errors import FormulaError, InputError, UnsupportedModelError

if TYPE_CHECKING:
    from certtrain.api.bounding import margins as margins
    from certtrain.api.bounding import robust_loss as robust_loss
    from certtrain.api.certifying import certify as certify
    from certtrain.api.certifying import certify_onnx as certify_onnx
    from certtrain.api.formulas import constraint_loss as constraint_loss
    from certtrain.api.formulas import holds as holds
    from certtrain.api.loading import load as load
    from certtrain.attack import PGD as PGD
    from certtrain.rules import Rules as Rules

_HOMES = {
    "margins": "api.bounding",
    "robust_loss": "api.bounding",
    "certify": "api.certifying",
    "certify_onnx": "api.certifying",
    "constraint_loss": "api.formulas",
    "holds": "api.formulas",
    "load": "api.loading",
    "PGD": "attack",
    "Rules": "rules",
}
__version__ = "0.3.0"
__all__ = ["FormulaError", "InputError", "UnsupportedModelError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on first use: `--help` needs no torch, and `margins` no solver."""
    if name not in _HOMES:
        raise AttributeError(f"module 'certtrain' has no attribute '{name}'")
    globals()[name] = value = getattr(import_module(f"certtrain.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
