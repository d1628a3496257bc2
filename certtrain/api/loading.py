"""Opening a stored network."""

from os import PathLike
from pathlib import Path

from torch import nn

from certtrain.formats import checkpoint
from certtrain.formats.onnx_in import read_onnx

File = str | PathLike[str]


def load(path: File) -> nn.Module:
    """The network in a checkpoint or an ONNX file, in eval mode on the CPU."""
    is_onnx = Path(path).name.lower().endswith((".onnx", ".onnx.gz"))
    return read_onnx(path) if is_onnx else checkpoint.read(path).model
