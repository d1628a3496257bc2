"""What `torch.save` wrote before it wrote zip files, as many published networks are.

Torch 2.16 opens these only by letting them run code. A file is five pickles (a magic number,
a version, the system, the contents, the storages' keys), then each storage's length and bytes.
"""

import os
import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, ClassVar

import torch
from torch import Tensor

MAGIC_NUMBER = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_HEADERS, _LENGTH_BYTES = 3, 8


def _tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    if any(rest[2:]):  # after requires_grad and the hooks come flags that change the values
        raise pickle.UnpicklingError("a negated view")
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


# All that a file can name.
_NAMES = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Reader(pickle._Unpickler):  # the one in C allocates as much as a damaged index asks for
    # The attributes that a pickle would set are dropped.
    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: lambda reader: reader.stack.pop(),
    }

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self.room = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        if (path := f"{module}.{name}") not in _NAMES:
            raise pickle.UnpicklingError(path)
        return _NAMES[path]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, length, view = saved
        if key not in self.storages:
            self.room -= length * dtype.itemsize
            if self.room < 0:
                raise EOFError("its tensors are larger than the file")
            self.storages[key] = torch.zeros(length, dtype=dtype, device="cpu")
        return self.storages[key][view[1] if view else 0 :]


def load(file: BinaryIO) -> Any:
    """The contents, on the CPU. Anything but tensors and plain data is an `UnpicklingError`."""
    for _ in range(_HEADERS):
        _Reader(file).load()
    reader = _Reader(file)
    contents, keys = reader.load(), _Reader(file).load()
    if sorted(keys) != sorted(reader.storages):
        raise ValueError("its storages do not match their keys")
    for key in keys:
        _fill(reader.storages[key], file)
    return contents


def _fill(storage: Tensor, file: BinaryIO) -> None:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    data = file.read(storage.nbytes)
    if length != len(storage) or len(data) != storage.nbytes:
        raise EOFError("a tensor is incomplete")
    storage.view(torch.uint8).numpy().data[:] = data
