"""What a GPU replays, checked without one."""

import copy

import pytest
import torch

from certtrain.bounds import Bounder
from certtrain.training.compiling import compiled
from certtrain.training.loss import Moment
from tests.training.steps import small_loss

SHAPED_BY_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def batch(moment):
    return torch.rand(6, 1, 8, 8).double(), torch.randint(4, (6,)), torch.tensor(moment.numbers())


@pytest.mark.parametrize(
    "choices", [("combined", "objective.dl2.weight=balanced"), ("crown_ibp,sabr,l1",)]
)
def test_the_step_is_one_graph_that_reads_nothing_back(monkeypatch, choices):
    monkeypatch.setattr(Bounder, "screens", lambda *_: False)
    loss = small_loss(*choices)
    twin, names = copy.deepcopy(loss), loss.objective.scheduled(0)
    traced, other = (Moment(v, v, dict.fromkeys(names, v), True) for v in (0.25, 0.75))
    graphs = []
    run = compiled(loss, traced, batch(traced), lambda graph: graphs.append(graph) or graph)

    (graph,) = graphs
    for node in graph.graph.nodes:
        if SHAPED_BY_DATA & set(getattr(node.target, "tags", ())):  # as is indexing by a mask
            assert node.target is torch.ops.aten.index.Tensor
            assert all(i is None or i.meta["val"].dtype == torch.long for i in node.args[1])
    for each in (loss, twin):
        each.learnt()[0].data.mul_(1.5)
    tensors = batch(other)
    torch.testing.assert_close(run(*tensors), twin.gradients(other, *tensors))
    torch.testing.assert_close(loss.buffers(), twin.buffers())
