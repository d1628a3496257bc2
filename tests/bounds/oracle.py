"""The dual bound the slow way: dense generators pushed forward, one sample at a time."""

import torch

from certtrain.graph.ops import Relu


def _relu(centre, generators, radius):
    lower, upper = centre - radius, centre + radius
    unstable = (lower < 0) & (upper > 0)
    slope = torch.where(unstable, upper / torch.where(unstable, upper - lower, 1), upper > 0)
    slack = torch.where(unstable, -slope * lower / 2, 0)
    fresh = torch.diag(slack.flatten())[unstable.flatten()].view(-1, *centre.shape[1:])
    return slope * centre + slack, slope * generators, fresh


def zonotope_margins(graph, centre, radius, label, order):
    """`order` is that of the dual norm on the input: 1 for a box, 2 for a ball."""
    inputs = centre.numel()
    nodes = [(centre[None], torch.diag(radius.flatten()).view(-1, *centre.shape))]
    count = inputs

    def padded(generators):
        missing = generators.new_zeros(count - len(generators), *generators.shape[1:])
        return torch.cat([generators, missing])

    def extent(generators):
        own = torch.linalg.vector_norm(generators[:inputs], order, dim=0)
        return own + generators[inputs:].abs().sum(0)

    for op, parents, _ in graph.nodes[1:]:
        centres = [nodes[parent][0] for parent in parents]
        generators = [padded(nodes[parent][1]) for parent in parents]
        if isinstance(op, Relu):
            middle, kept, fresh = _relu(centres[0], generators[0], extent(generators[0]))
            nodes.append((middle, torch.cat([kept, fresh])))
            count += len(fresh)
        else:
            bias = op(*map(torch.zeros_like, centres))
            nodes.append((op(*centres), op(*generators) - bias))
    middle, generators = nodes[-1]
    return middle[0, label] - middle[0] - extent(generators[:, label, None] - generators)
