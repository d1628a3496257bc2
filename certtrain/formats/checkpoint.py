"""Checkpoints: Lightning's training state, plus an entry that is all certifying needs.

That entry holds the graph, the property and the data settings as tensors and plain containers.
Reading a checkpoint never imports or runs anything that it names.
"""

import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from certtrain.errors import InputError, first_line
from certtrain.formats import pickled_tensors
from certtrain.formats.atomic import replacing
from certtrain.graph import Graph, GraphModule, Node, ops

FORMAT_VERSION = 1
ENTRY = "certtrain"
MAX_BYTES = 2**32  # unpacked
MAX_SETTINGS, MAX_DEPTH = 2_000_000, 32  # of the config
_ZIP = b"PK\x03\x04"
_PLAIN = (dict, list, tuple, str, int, float, type(None))
_OPS = {
    "input": ops.Input,
    "linear": ops.Linear,
    "conv": ops.Conv,
    "scale": ops.Scale,
    "shift": ops.Shift,
    "reshape": ops.Reshape,
    "pad": ops.Pad,
    "add": ops.Add,
    "relu": ops.Relu,
    "sigmoid": ops.Sigmoid,
    "tanh": ops.Tanh,
    "max_pool": ops.MaxPool,
    "permute": ops.Permute,
}
_NAMES = {op: name for name, op in _OPS.items()}


@dataclass(frozen=True)
class Checkpoint:
    model: nn.Module  # in eval mode, on the CPU
    config: dict[str, Any]  # of the run that wrote it


def entry(graph: Graph, config: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint holds under `ENTRY`."""
    graph = graph.map(lambda t: t.detach().to("cpu", copy=True).requires_grad_(t.requires_grad))
    nodes = [
        {"op": _NAMES[type(op)], "fields": dict(vars(op)), "inputs": inputs, "shape": shape}
        for op, inputs, shape in graph.nodes
    ]
    return {"format_version": FORMAT_VERSION, "graph": nodes, "config": dict(config)}


def write(contents: Mapping[str, Any], path: Path) -> None:
    # Through memory, so that a full disk is an OSError and not one of torch's zip errors.
    buffer = BytesIO()
    torch.save(contents, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def read_tensors(path: str | PathLike[str]) -> Any:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. A run's is RUN/checkpoints/last.ckpt.")
    try:
        return _load(path)
    except InputError:
        raise
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a file of tensors and plain data, so it was not opened. "
            "Save a model with torch.save(model.state_dict(), path)."
        ) from None
    except Exception as error:  # torch reports damage in many ways
        raise InputError(
            f"{path} is cut off or damaged ({first_line(error)[:80]}). Copy or save it again."
        ) from None


def _load(path: str | PathLike[str]) -> Any:
    with Path(path).open("rb") as file:
        start = file.peek()
        if pickled_tensors.MAGIC_NUMBER in start[:32]:
            return pickled_tensors.load(file)
    if not _ZIP.startswith(start[: len(_ZIP)]):
        raise pickle.UnpicklingError("not written by torch.save")
    _check_archive(path)
    return torch.load(path, map_location="cpu", weights_only=True)


def _check_archive(path: str | PathLike[str]) -> None:
    """torch reads its zip files without a look at their size or their checksums."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise InputError(f"{path} unpacks past the limit of {MAX_BYTES >> 30} GiB.")
        has_checksums = any(member.CRC for member in members)  # torch can be told to write none
        if has_checksums and (damaged := archive.testzip()):
            raise ValueError(f"the checksum of {damaged} is wrong")


def read(path: str | PathLike[str]) -> Checkpoint:
    contents = read_tensors(path)
    stored = contents.get(ENTRY) if isinstance(contents, dict) else None
    if not isinstance(stored, dict):
        raise InputError(
            f"{path} is not a certtrain checkpoint. For a state dict, give model=NAME weights=FILE."
        )
    if stored.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has checkpoint format {stored.get('format_version')}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade certtrain."
        )
    try:
        graph = _graph(stored["graph"], Path(path).stat().st_size)
        return Checkpoint(GraphModule(graph).eval(), _config(stored["config"]))
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{path} holds a damaged graph or config ({first_line(error)[:80]})."
        ) from None


def _graph(stored: Any, file_bytes: int) -> Graph:
    nodes = tuple(
        Node(_OPS[node["op"]](**node["fields"]), tuple(node["inputs"]), tuple(node["shape"]))
        for node in stored
    )
    graph = Graph(nodes)
    if sum(tensor.numel() for tensor in graph.tensors()) > file_bytes:  # views that repeat values
        raise ValueError("its tensors are larger than the file")
    # A batch of no samples shows that the ops fit together, at no cost.
    values = graph.to(torch.float32).activations(torch.zeros(0, *graph.input_shape, device="cpu"))
    if [value.shape[1:] for value in values] != [node.shape for node in nodes]:
        raise ValueError("its shapes do not fit its ops")
    return graph


def _config(stored: Any) -> dict[str, Any]:
    _check_plain(stored)
    data, stated = (stored.get(key) or {} for key in ("data", "property"))
    if not all(isinstance(each, dict) for each in (data, stated, stated.get("region", {}))):
        raise ValueError("its data or property is no mapping")
    return stored


def _check_plain(config: Any) -> None:
    """Like YAML's aliases, a pickle's references can unfold without end."""
    level, left = [config], MAX_SETTINGS
    for _ in range(MAX_DEPTH):
        if not all(isinstance(each, _PLAIN) for each in level):
            raise ValueError("a setting is not plain data")
        groups = [each for each in level if isinstance(each, dict | list | tuple)]
        if (left := left - sum(map(len, groups))) < 0:
            break
        level = [item for g in groups for item in (g.values() if isinstance(g, dict) else g)]
    if level:
        raise ValueError(f"it is past the limit of {MAX_SETTINGS:,} settings, {MAX_DEPTH} deep")


def load_weights(model: nn.Module, path: str | PathLike[str]) -> None:
    """Loads a plain state dict, which must fit the model exactly."""
    state = read_tensors(path)
    if isinstance(state, dict) and ENTRY in state:
        raise InputError(f"{path} is a certtrain checkpoint; give it as checkpoint={path}.")
    state = state.get("state_dict", state) if isinstance(state, dict) else state
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise InputError(f"{path} is not a state dict; save one with model.state_dict().")
    if any(tensor.dtype == torch.float64 for tensor in state.values()):
        model.double()  # rounding the weights would certify another network
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        problem = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"{path} does not fit this model; choose another. {problem}") from None
