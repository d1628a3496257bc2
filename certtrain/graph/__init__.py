"""A network as a few kinds of op, and the tracer that turns any module into them."""

from certtrain.graph.graph import Graph, Node
from certtrain.graph.module import GraphModule
from certtrain.graph.trace import checked_trace, evaluating, record, trace

__all__ = ["Graph", "GraphModule", "Node", "checked_trace", "evaluating", "record", "trace"]
