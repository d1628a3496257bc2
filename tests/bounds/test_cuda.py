"""The GPU against the CPU."""

import copy

import pytest
import torch

import certtrain
from certtrain.bounds import BOUNDERS, replayed
from certtrain.models import conv_small
from tests.networks import random_network

pytestmark = pytest.mark.cuda


@pytest.fixture
def careless():
    """The caller has switched TF32 and autocast on."""
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "tf32"
    with torch.autocast("cuda"):
        yield
    for switch, precision in zip(switches, before, strict=True):
        switch.fp32_precision = precision


def bound_and_gradients(model, x, *arguments):
    x = x.clone().requires_grad_()
    lower = certtrain.margins(model, x, *arguments)
    leaves = [x, *model.parameters()]
    gradients = torch.autograd.grad(lower.sum(), leaves, materialize_grads=True)
    return [each.cpu() for each in (lower, *gradients)]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("method", [name for name in BOUNDERS if name != "alpha_crown"])
def test_bounds_and_gradients_agree_before_and_after_capture(careless, method, seed):
    model, x, labels, eps = random_network(seed)
    on_gpu, norm = copy.deepcopy(model).cuda(), "inf" if seed % 3 else 2
    for call in range(4):
        x, labels, settings = x.roll(1, -1), labels.roll(1), (eps / (1 + call), method, None, norm)
        for each in (model, on_gpu):
            list(each.parameters())[-2].data.mul_(1.1)
        torch.testing.assert_close(
            bound_and_gradients(on_gpu, x.cuda(), labels.cuda(), *settings),
            bound_and_gradients(model, x, labels, *settings),
            rtol=1e-6,
            atol=1e-6,
        )
    assert isinstance(next(reversed(replayed._known.values())), replayed._Graphs)


def test_replayed_calls_may_overlap_and_accumulate():
    model = conv_small((1, 8, 8), 3).double()
    on_gpu, batches = copy.deepcopy(model).cuda(), torch.rand(3, 5, 1, 8, 8).double()
    for each in (model, on_gpu):
        device = next(each.parameters()).device
        labels = torch.zeros(5, dtype=torch.long, device=device)
        for _ in range(3):
            losses = [certtrain.robust_loss(each, x.to(device), labels, 0.1) for x in batches]
            sum(losses).backward(retain_graph=True)
            losses[0].backward()
    found, expected = ([p.grad.cpu() for p in each.parameters()] for each in (on_gpu, model))
    torch.testing.assert_close(found, expected)


def test_a_caller_may_capture_the_bound_in_a_graph_of_their_own():
    model = conv_small((1, 28, 28), 10).double().cuda()
    x, labels = torch.rand(8, 1, 28, 28).double().cuda(), torch.randint(10, (8,)).cuda()

    def step():
        loss = certtrain.robust_loss(model, x, labels, 0.1)
        return loss.detach(), torch.autograd.grad(loss, list(model.parameters()))

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        captured = step()
    x.uniform_()
    graph.replay()
    torch.testing.assert_close(captured, step())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", ["ibp", "dual", "crown", "alpha_crown", "lp", "bab"])
def test_certificates_agree(careless, method, seed):
    model, x, labels, _ = random_network(seed, batch=6, ops="piecewise")
    model, x = model.float(), x.float()
    labels = model(x).argmax(1)
    on_cpu, on_gpu = (
        certtrain.certify(each, x, labels, 0.003, method, timeout=2, attack=None, workers=0)
        for each in (model, copy.deepcopy(model).cuda())
    )
    for expected, found in zip(on_cpu.verdicts, on_gpu.verdicts, strict=True):
        assert {expected.answer, found.answer} <= {expected.answer, "MAYBE"}
        if expected.answer == found.answer == "YES" and method in ("ibp", "dual", "crown"):
            assert found.margin == pytest.approx(expected.margin, abs=1e-9)


def test_counterexamples_are_found_and_hold_on_the_cpu(careless):
    model, x = conv_small((1, 12, 12), 4), torch.rand(40, 1, 12, 12)
    labels = model(x).argmax(1)
    report = certtrain.certify(copy.deepcopy(model).cuda(), x, labels, 0.5, timeout=1)
    broken = [verdict for verdict in report.verdicts if verdict.answer == "NO"]
    assert broken
    for verdict in broken:
        assert (verdict.witness - x[verdict.index]).abs().max() <= 0.5
        outputs = model(verdict.witness[None])[0]
        assert outputs[verdict.label] < outputs.max() + 1e-6
