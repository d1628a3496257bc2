"""A formula's truth and loss on the user's own tensors."""

from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from certtrain import logic as logics
from certtrain.errors import InputError
from certtrain.spec import Formula, compile_formula
from certtrain.spec.parser import Implication
from certtrain.spec.property import checked_labels
from certtrain.spec.reading import PropertyLike, formula_and_constants


def holds(formula: PropertyLike, **values: Any) -> Tensor:
    """Whether the formula is true, [batch].

    Give those of `x`, `y`, `x0`, `y0` and `label` that it uses; other keywords are constants.
    """
    compiled, atoms, label, _ = _evaluated(formula, "material", values)
    return logics.holds(compiled, atoms, label)


def constraint_loss(
    formula: PropertyLike, logic: str | logics.Logic = "dl2", **values: Any
) -> Tensor:
    """The formula's loss [batch] in a logic. Keywords are as for `holds`."""
    chosen = logics.logic_named(logic)
    return chosen.loss(*_evaluated(formula, chosen.implication, values))


def _evaluated(
    formula: PropertyLike, implication: Implication, values: dict[str, Any]
) -> tuple[Formula, Tensor, Tensor | None, torch.dtype]:
    given = {name: values.pop(name, None) for name in ("y", "y0", "x", "x0", "label")}
    tensors = {name: torch.as_tensor(value) for name, value in given.items() if value is not None}
    sizes = {tensor.shape[:1] for tensor in tensors.values()}
    if len(sizes) != 1 or any(t.ndim < 2 for name, t in tensors.items() if name != "label"):
        raise InputError("Give y, y0, x or x0 as [batch, ...], all with the same batch size.")
    first = next(iter(tensors.values()))
    shapes = tuple((name, tuple(tensor.shape[1:])) for name, tensor in tensors.items())
    text, constants = formula_and_constants(formula, values)
    compiled = compile_formula(text, shapes, constants, implication, first.device)

    label = tensors.pop("label", None)
    if label is not None:
        picked = [name for name, block in compiled.blocks.items() if block.at_label is not None]
        classes = tensors[picked[0].replace("p", "y")].shape[1:].numel() if picked else None
        label = checked_labels(label, len(first), classes, label.is_cpu).to(first.device)
    floats = [tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()]
    dtype = reduce(torch.promote_types, floats or [torch.get_default_dtype()])
    # As in torch's own comparisons, 0.1 means the 0.1 of the tensors' dtype.
    rounded = compiled.constant.to(dtype).double()
    compiled = replace(compiled, constant=rounded.where(rounded.isfinite(), compiled.constant))
    return compiled, compiled.margins(tensors, label, len(first)), label, dtype
