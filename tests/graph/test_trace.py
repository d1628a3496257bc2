import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from torch import nn

from certtrain import InputError, UnsupportedModelError
from certtrain.graph import GraphModule, checked_trace, record, trace
from tests.networks import Lambda, batch_norm, random_network, seeds


@given(seeds)
def test_graph_computes_what_the_module_does(seed):
    model, x, _, _ = random_network(seed)
    graph = checked_trace(model, x)
    torch.testing.assert_close(graph(x), model(x))
    torch.testing.assert_close(checked_trace(GraphModule(graph), x)(x), model(x))


def _aliased_add(m, x):
    skip = x
    x += m.conv(x)
    return x + skip


def _shape_logic(m, x):
    batch, channels, _, _ = x.shape
    assert x.dim() == 4
    return x.mean((2, 3)).view(batch, channels) if len(x) else x


@pytest.mark.parametrize(
    "function",
    [
        _aliased_add,
        _shape_logic,
        lambda m, x: F.relu(F.conv2d(x, m.conv.weight * 2, None, 2, 1), inplace=True),
        lambda m, x: torch.relu(x).flatten(1) @ m.matrix,
        lambda m, x: F.linear(x.view(x.size(0), -1), m.matrix.t()).relu_(),
        lambda m, x: (2 - x) / m.matrix[:2, 0].view(1, 2, 1, 1) - (-x) * 3,
        lambda m, x: torch.add(x, m.conv(x), alpha=-2).sub(1).mul_(0.5),
        lambda m, x: F.adaptive_avg_pool2d(x, (2, 1)).squeeze(3).unsqueeze(1).contiguous(),
        lambda m, x: F.avg_pool2d(F.pad(x, (1, 0)), 2, divisor_override=3).mean(2, keepdim=True),
        lambda m, x: F.dropout(x.float(), 0.5, m.training).clone(),
        lambda m, x: (x - m.matrix[0, 0].to(x)) * x.new_tensor([2.0]),
        lambda m, x: x,
    ],
)
def test_functional_forms(function):
    model = Lambda(function, conv=nn.Conv2d(2, 2, 3, padding=1), matrix=torch.randn(32, 3))
    x = torch.randn(5, 2, 4, 4)
    before = x.clone()
    graph = checked_trace(model, x)
    assert torch.equal(x, before)
    torch.testing.assert_close(graph(x), model.eval()(before))


def _changed_through_view(m, x):
    x.view(len(x), -1).mul_(2)
    return x


def _assigned(m, x):
    x[:, 0] = 0
    return x


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.GELU(), r"`gelu` is not supported, in layer '1' \(GELU\)"),
        (nn.Softmax(1), "`softmax`"),
        (nn.BatchNorm1d(4, track_running_stats=False), "track_running_stats"),
        (Lambda(lambda m, x: x * x), r"`mul` of two tensors.*networks\.py:\d+"),
        (Lambda(lambda m, x: x if x.sum() > 0 else -x), "__bool__"),
        (Lambda(lambda m, x: torch.from_numpy(x.detach().numpy())), "numpy"),
        (Lambda(lambda m, x: x.view(-1, 2)), "batch axis"),
        (Lambda(lambda m, x: F.dropout(x)), "stays on in eval mode"),
        (Lambda(lambda m, x: x.half().float()), "half"),
        (Lambda(lambda m, x: x.div(2, rounding_mode="floor")), "these arguments"),
        (Lambda(lambda m, x: x + torch.randn(4)), "one fixed function"),
        (Lambda(lambda m, x: x / len(x)), "one fixed function"),
        (Lambda(lambda m, x: (x, x)), "one tensor"),
        (Lambda(_changed_through_view), "in place"),
        (Lambda(_assigned), "__setitem__"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(layer, message):
    with pytest.raises(UnsupportedModelError, match=message):
        checked_trace(nn.Sequential(nn.Linear(4, 4), layer), torch.randn(3, 4))


def test_hooks_count_only_if_they_change_the_output():
    model, x, seen = nn.Sequential(nn.Linear(4, 4)), torch.randn(3, 4), []
    model[0].register_forward_hook(lambda module, inputs, output: seen.append(output.std()))
    assert len(trace(model, x).nodes) == 2
    model[0].register_forward_hook(lambda module, inputs, output: output.clamp_max(1e6))
    with pytest.raises(UnsupportedModelError, match="clamp_max"):
        trace(model, x)


def test_parametrised_weights_receive_gradients():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))
    x = torch.randn(3, 4)
    through_graph = torch.autograd.grad(trace(layer, x)(x).sum(), list(layer.parameters()))
    torch.testing.assert_close(
        through_graph, torch.autograd.grad(layer(x).sum(), list(layer.parameters()))
    )


def test_training_graph_has_the_batch_statistics():
    model = nn.Sequential(nn.Conv2d(1, 3, 3), batch_norm(nn.BatchNorm2d, 3))
    x = torch.randn(6, 1, 5, 5)
    graph, outputs, _ = record(model, x)
    torch.testing.assert_close(graph(x[:2]), outputs[:2])
    assert model[1].num_batches_tracked == 1


def test_wrong_shape_is_named():
    with pytest.raises(InputError, match=r"shape \(5,\)"):
        trace(nn.Linear(4, 2), torch.zeros(3, 5))
