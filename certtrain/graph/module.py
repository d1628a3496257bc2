"""A graph as an ordinary module, for networks whose Python class is not at hand."""

from torch import Tensor, nn

from certtrain.graph.graph import Graph
from certtrain.graph.ops import Weighted


class GraphModule(nn.Module):
    """Dense and convolution weights are parameters; scales and shifts are buffers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.structure = graph.map(lambda tensor: tensor.detach().to("meta"))
        self.names: list[str] = []
        for index, node in enumerate(graph.nodes):
            for field, tensor in node.op.tensors().items():
                name = f"{type(node.op).__name__.lower()}{index}_{field}"
                self.names.append(name)
                copy = tensor.detach().clone()
                if isinstance(node.op, Weighted):
                    self.register_parameter(name, nn.Parameter(copy, tensor.requires_grad))
                else:
                    self.register_buffer(name, copy)

    def forward(self, x: Tensor) -> Tensor:
        return self.structure.with_tensors(getattr(self, name) for name in self.names)(x)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({index}): {type(op).__name__}{list(inputs)} -> {shape}"
            for index, (op, inputs, shape) in enumerate(self.structure.nodes)
        )
