"""A frozen network with a fast gradient in its input: a row passed backward, without autograd."""

from collections.abc import Callable

from torch import Tensor

from certtrain.bounds.backward import pass_back
from certtrain.bounds.rows import Rows, Sites, natural, stored
from certtrain.graph import Graph
from certtrain.graph.fusing import channels_last
from certtrain.graph.ops import Monotone


class Network:
    def __init__(self, graph: Graph, like: Tensor) -> None:
        self.graph = channels_last(graph.detach().to(like.dtype))

    def __call__(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The outputs, and the map from a gradient in them to the gradient in `x`."""
        values = self.graph.activations(x)
        return values[-1], lambda gradient: self._pull_back(values, gradient)

    def _pull_back(self, values: list[Tensor], gradient: Tensor) -> Tensor:
        nodes, found = self.graph.nodes, []

        def cross(index: int, rows: Rows) -> Rows | None:
            op, inputs, shape = nodes[index]
            on_output = natural(rows.values[:, 0], shape)
            if not isinstance(op, Monotone):
                found.append(on_output)
                return None
            before = nodes[inputs[0]].shape
            on_input = op.pull_back(on_output, values[inputs[0]], values[index])
            return Rows(stored(on_input, before)[:, None], before, rows.sites)

        start = gradient.to(values[-1].dtype)[:, None]
        rows = Rows(start, nodes[-1].shape, Sites())
        pass_back(self.graph, len(nodes) - 1, rows, cross)
        return found[0]
