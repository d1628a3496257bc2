"""CUDA graphs as a CPU would have them, so that the code that replays runs without a GPU.

As on a GPU, a capture changes no tensor and cannot read one, and a replay repeats the same
operations on the same memory with no Python in between. Streams and kernels are not modelled.
"""

import random
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from certtrain import replay
from certtrain.bounds import Bounder
from certtrain.training import update
from certtrain.training.compiling import compiled

_aliases = partial(tree_map_only, torch.Tensor, lambda each: each.data)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _waits(op):
    return torch.Tag.data_dependent_output in op.tags or op is torch.ops.aten.nonzero.default


def _only_views(op, given, result):
    """Such an operation launches no kernel, and so is not part of a graph."""
    if not op.is_view:
        return torch.Tag.inplace_view in op.tags
    storages = {each.untyped_storage().data_ptr() for each in _tensors((given[0][0], result))}
    return len(storages) == 1


class _Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, op, _, arguments=(), named=None):
        assert not _waits(op), f"{op} reads a tensor during a capture"
        given = _aliases((arguments, named or {}))
        if op._schema.is_mutable or op is torch.ops.aten.native_batch_norm.default:
            for storage in (each.untyped_storage() for each in _tensors(given)):
                self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = op(*arguments, **(named or {}))
        if not _only_views(op, given, result):
            self.calls.append((op, *given, _aliases(_tensors(result))))
        return result

    @contextmanager
    def capture(self, *_):
        with self, torch.random.fork_rng([]):
            yield
        for storage, contents in self.before.values():
            storage.copy_(contents)

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, arguments, named, results in self.calls:
                for kept, new in zip(results, _tensors(op(*arguments, **named)), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


class _Watch(TorchDispatchMode):
    def __torch_dispatch__(self, op, _, arguments=(), named=None):
        if _waits(op):
            warnings.warn(replay._WAITS, stacklevel=1)
        return op(*arguments, **(named or {}))


def install(monkeypatch):
    stand_ins = {
        "CUDAGraph": _Graph,
        "graph": _Graph.capture,
        "device": nullcontext,
        "mem_get_info": lambda _: (100, 100),
        **dict.fromkeys(["memory_reserved", "max_memory_allocated"], lambda _: 10),
        **dict.fromkeys(["graph_pool_handle", "reset_peak_memory_stats"], lambda *_: None),
        **dict.fromkeys(["get_sync_debug_mode", "set_sync_debug_mode"], lambda *_: 0),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(replay, "_own_stream", lambda _: None)
    monkeypatch.setattr(replay, "aside", lambda _: _Watch())
    monkeypatch.setattr(replay, "_host_randomness", random.getstate)  # torch's plays the GPU's
    monkeypatch.setattr(replay, "has_graphs", lambda _: True)
    monkeypatch.setattr(update, "compiled", partial(compiled, compiler=lambda graph: graph))
    monkeypatch.setattr(Bounder, "screens", lambda bounder, _: bool(bounder.screen))
