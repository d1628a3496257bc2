"""Max pooling as ReLUs, max(a, b) = a + relu(b - a), first down the map and then across it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.graph import Graph, Node
from certtrain.graph.ops import Add, Conv, MaxPool, Monotone, Op, Pad, Relu, Scale, Shape
from certtrain.replay import constant


@dataclass(frozen=True, eq=False)
class Pooled(Monotone):
    """The identity on what `pool` makes of node `before`, whose interval is the tighter one."""

    pool: MaxPool
    before: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0]


def without_max_pools(graph: Graph, like: Tensor, marked: bool = False) -> Graph:
    """The same function. With `marked`, a `Pooled` node follows each former pool."""
    if not any(isinstance(node.op, MaxPool) for node in graph.nodes):
        return graph
    rewriter, moved = _Rewriter(like), list[int]()
    for op, old_inputs, shape in graph.nodes:
        inputs = [moved[index] for index in old_inputs]
        if not isinstance(op, MaxPool):
            moved.append(rewriter.add(op, shape, *inputs))
            continue
        last = rewriter.maximum(op, rewriter.maximum(op, inputs[0], 0, shape[1]), 1, shape[2])
        moved.append(rewriter.add(Pooled(op, inputs[0]), shape, last) if marked else last)
    return Graph(tuple(rewriter.nodes))


class _Rewriter:
    def __init__(self, like: Tensor) -> None:
        self.like, self.nodes = like, list[Node]()

    def add(self, op: Op, shape: Shape, *inputs: int) -> int:
        self.nodes.append(Node(op, inputs, shape))
        return len(self.nodes) - 1

    def _constant(self, values: float | tuple[float, ...]) -> Tensor:
        return constant(values, self.like.dtype, self.like.device)

    def maximum(self, pool: MaxPool, node: int, axis: int, size: int) -> int:
        """The pool along one axis. A tap that falls on padding takes no part."""
        length, taps = self.nodes[node].shape[1 + axis], range(pool.kernel[axis])
        starts = [cell * pool.stride[axis] - pool.padding[axis] for cell in range(size)]
        cells = [[start + tap * pool.dilation[axis] for start in starts] for tap in taps]
        inside = [[0 <= cell < length for cell in row] for row in cells]
        node = self._padded(node, axis, pool.padding[axis], max(0, cells[-1][-1] + 1 - length))

        def tap_where(tap: int, used: list[bool], minus: int | None = None) -> int:
            value = self._tap(pool, node, axis, tap, size)
            shape = self.nodes[value].shape
            if minus is not None:
                negated = self.add(Scale(self._constant(-1)), shape, minus)
                value = self.add(Add(), shape, value, negated)
            mask = self._constant(tuple(used)).view((-1, 1) if axis == 0 else (1, -1))
            return value if all(used) else self.add(Scale(mask), shape, value)

        order = sorted(taps, key=lambda tap: -sum(inside[tap]))
        covered, best = inside[order[0]], tap_where(order[0], inside[order[0]])
        shape = self.nodes[best].shape
        for tap in order[1:]:
            rivals = [a and b for a, b in zip(inside[tap], covered, strict=True)]
            firsts = [a and not b for a, b in zip(inside[tap], covered, strict=True)]
            best = self.add(
                Add(), shape, best, self.add(Relu(), shape, tap_where(tap, rivals, best))
            )
            if any(firsts):
                best = self.add(Add(), shape, best, tap_where(tap, firsts))
                covered = [a or b for a, b in zip(inside[tap], covered, strict=True)]
        return best

    def _padded(self, node: int, axis: int, before: int, after: int) -> int:
        if not (before or after):
            return node
        shape = list(self.nodes[node].shape)
        shape[1 + axis] += before + after
        pad = Pad(0, 0, before, after) if axis == 0 else Pad(before, after, 0, 0)
        return self.add(pad, tuple(shape), node)

    def _tap(self, pool: MaxPool, node: int, axis: int, tap: int, size: int) -> int:
        """One cell of each window, as a convolution of each channel."""
        channels, height, width = self.nodes[node].shape
        picks = torch.eye(pool.kernel[axis], dtype=self.like.dtype, device=self.like.device)[tap]
        weight = picks.view((-1, 1) if axis == 0 else (1, -1)).repeat(channels, 1, 1, 1)
        step, gap = pool.stride[axis], pool.dilation[axis]
        stride, dilation = ((step, 1), (gap, 1)) if axis == 0 else ((1, step), (1, gap))
        shape = (channels, size, width) if axis == 0 else (channels, height, size)
        return self.add(Conv(weight, None, stride, (0, 0), dilation, channels), shape, node)
