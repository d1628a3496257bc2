"""Turns a module into a graph by running it and recording the torch functions that it calls.

The graph holds the module's live tensors, so gradients reach its parameters. Recording costs one
small forward pass, and is repeated on every call rather than cached: a graph can never be stale.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from certtrain.errors import InputError, UnsupportedModelError, first_line
from certtrain.graph.batch_norm import with_batch_statistics
from certtrain.graph.builder import Builder, Refused, Unsupported
from certtrain.graph.graph import Graph
from certtrain.graph.inputs import check_finite
from certtrain.graph.lowering import RULES
from certtrain.graph.products import linear
from certtrain.ranks import ALONE, Ranks

_SUPPORTED = (
    "Build the model from Linear, Conv2d, ReLU, LeakyReLU, Sigmoid, Tanh, BatchNorm, pooling, zero "
    "padding, flatten/reshape/permute, dropout, constant scales and shifts, and residual adds."
)
# Questions about a tensor whose answers say nothing of its values.
_METADATA = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "__len__", "stride", "is_contiguous"),
    *("dtype", "is_floating_point", "device", "is_cuda", "is_nested", "layout"),
    *("requires_grad", "grad_fn", "register_hook", "retain_grad"),
    *("new_tensor", "new_zeros", "new_ones", "new_full"),
}


def _name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", str(function))
    return function.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]


def _flatten(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flatten(value)
        else:
            yield value


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, builder: Builder, ranks: Ranks) -> None:
        super().__init__()
        self.model, self.builder, self.ranks = model, builder, ranks

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        builder, kwargs = self.builder, kwargs or {}
        varying = [value for value in _flatten((*args, *kwargs.values())) if builder.varies(value)]
        name = _name(function)
        if not varying or name in _METADATA:
            return function(*args, **kwargs)
        if name in ("to", "type_as") and not builder.varies(args[0]):
            return builder.note_cast(args[0], function(*args, **kwargs))
        self.refuse_stale(*varying)
        normalises = function is F.batch_norm and builder.training
        if normalises and (batch := with_batch_statistics(self.ranks, *args, **kwargs)):
            (result, args), kwargs = batch, {}
        elif function is F.linear and builder.training and not kwargs and args[1].ndim == 2:
            result = linear(*args)
        else:
            result = function(*args, **kwargs)
        try:
            builder.bind(result, self._lower(function, result, args, kwargs))
        except Unsupported as detail:
            self._refuse(" ".join([f"`{name}`", *detail.args]), result, varying)
        return result

    def _lower(self, function: Any, result: Any, args: Any, kwargs: Any) -> int:
        if function not in RULES or not isinstance(result, Tensor):
            raise Unsupported
        try:
            return RULES[function](self.builder, result, *args, **kwargs)
        except TypeError as error:
            raise Unsupported("with these arguments") from error

    def _refuse(self, call: str, result: Any, inputs: list[Tensor]) -> None:
        """Marks the call's results as unusable. A hook may still compute them for its own use."""
        message = f"{call} is not supported, {self._place()}. {_SUPPORTED}"
        results = list(_flatten([result]))
        # A number could steer the Python code, and an alias could change a value unseen.
        if call == "`data`" or not all(isinstance(value, Tensor) for value in results):
            raise UnsupportedModelError(message) from None
        node = self.builder.add(Refused(message), *map(self.builder.node_of, inputs))
        for tensor in results:
            self.builder.bind(tensor, node)

    def refuse_stale(self, *tensors: Tensor) -> None:
        if any(map(self.builder.is_stale, tensors)):
            raise UnsupportedModelError(
                f"A tensor used {self._place()} was changed in place through a view of it. "
                "Write that step out of place, as `a = a + b` instead of `a += b`."
            )

    def _place(self) -> str:
        names = {id(module): name for name, module in self.model.named_modules()}
        frame = inspect.currentframe()
        while frame and id(frame.f_locals.get("self")) not in names:
            frame = frame.f_back
        if frame is None:
            return "at the model's output"
        module = frame.f_locals["self"]
        layer = f"layer '{names[id(module)]}'" if names[id(module)] else "the model"
        is_torch = frame.f_globals.get("__name__", "").startswith("torch.")
        line = "" if is_torch else f", {frame.f_code.co_filename}:{frame.f_lineno}"
        return f"in {layer} ({type(module).__name__}{line})"


class Recording(NamedTuple):
    graph: Graph
    output: Tensor
    dropped_out: bool  # whether dropout made `output` differ from the graph's


def record(model: nn.Module, x: Tensor, training: bool = True, ranks: Ranks = ALONE) -> Recording:
    """Runs `model(x)` as it is, and returns its graph and its output.

    A BatchNorm in training mode updates its running statistics as usual, and enters the graph as
    the scale and shift of this batch, taken over all `ranks`. Dropout enters as the identity.
    """
    with_gradients = torch.is_grad_enabled()
    # Tensors made in inference mode do not count their in-place changes.
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        x = x.clone()  # the model may overwrite its input
        builder = Builder(x, training)
        recorder = _Recorder(model, builder, ranks)
        try:
            with recorder:
                output = model(x)
        except (InputError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(
                f"The model cannot run on {x.dtype} samples of shape {tuple(x.shape[1:])}: "
                f"{first_line(error)}. Give a batch, [samples, ...], of what it expects."
            ) from error
    if not builder.varies(output):
        raise UnsupportedModelError(
            "The model must return one tensor computed from its input by torch functions; "
            "tuples, dictionaries and TorchScript modules cannot be traced."
        )
    recorder.refuse_stale(output)
    return Recording(builder.finish(builder.node_of(output)), output, builder.dropped_out)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Puts every layer in eval mode, and afterwards back in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def trace(model: nn.Module, x: Tensor) -> Graph:
    """The graph of `model` in eval mode, for samples like those of `x`. Nothing is changed."""
    # Two samples, so that a constant cannot pass for something with a batch axis.
    with evaluating(model):
        return record(model, x.new_zeros(2, *x.shape[1:]), training=False).graph


def checked_trace(model: nn.Module, x: Tensor) -> Graph:
    """`trace`, for a certificate: the weights are finite and the graph agrees with the module."""
    check_finite(model)
    graph = trace(model, x)
    noise = torch.randn(3, *x.shape[1:], generator=torch.Generator().manual_seed(0), device="cpu")
    probes = torch.cat([x[:2], noise.to(x)])
    with evaluating(model), torch.no_grad():
        expected, found = model(probes.clone()), graph(probes)
    if not expected.isfinite().all():
        raise InputError("The model's output holds NaN or infinity; check its constants.")
    tolerance = torch.finfo(x.dtype).eps ** 0.5 * (30 if x.is_cuda else 1)  # TF32 on CUDA
    if not (found - expected).abs().max() <= tolerance * (1 + expected.abs().max()):
        raise UnsupportedModelError(
            "The model does not compute one fixed function of each sample: its output is random, "
            "depends on the batch, or comes from code outside torch."
        )
    return graph
