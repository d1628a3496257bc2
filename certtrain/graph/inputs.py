"""Checks on the model and the samples that users hand over."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from certtrain.errors import InputError
from certtrain.graph.graph import Graph


def as_batch(model: nn.Module, x: Any) -> tuple[Tensor, Tensor]:
    """`x` as a tensor, and an empty tensor of the dtype and on the device that the model takes."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    x = torch.as_tensor(x)
    if not x.is_floating_point():
        raise InputError(f"Inputs must be floats in the units of eps, not {x.dtype}; convert them.")
    if x.ndim < 2 or x.numel() == 0:
        raise InputError(f"Inputs must be a batch, [samples, ...], not of shape {tuple(x.shape)}.")
    tensors = chain(model.parameters(), model.buffers())
    return x, next((tensor for tensor in tensors if tensor.is_floating_point()), x).new_empty(0)


def check_outputs(graph: Graph, classifies: bool) -> int:
    """The number of outputs."""
    if len(graph.output_shape) != 1:
        raise InputError(
            f"The model must return [samples, outputs], but each sample's output has shape "
            f"{graph.output_shape}. Check the inputs' shape, or end the model with Flatten."
        )
    if classifies and graph.output_shape == (1,):
        raise InputError(
            "Classification needs an output for each class, and this model has one. For a single "
            "logit, state a property such as `y[0] > 0` for the samples of each class."
        )
    return graph.output_shape[0]


def check_finite(model: nn.Module) -> None:
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if not tensor.isfinite().all():
            raise InputError(
                f"The model's '{name}' holds NaN or infinity. If training diverged, lower the "
                "learning rate and go back to an earlier checkpoint."
            )
