"""On a GPU, a replayed step must do what the CPU's plain step does."""

import random
from itertools import count
from math import inf

import pytest
import torch
from torch import nn
from torch.optim import SGD, AdamW

from certtrain.objectives import Certified, CrossEntropy, Objective
from certtrain.spec import read_property
from certtrain.training import update as updating
from certtrain.training.loss import Loss, Moment
from certtrain.training.update import Update
from tests.networks import Lambda
from tests.training.steps import small_loss


def moments(objective, one_kind):
    """Each kind is rehearsed, captured and replayed. The numbers are exact in float32."""
    for step in range(5, 20) if one_kind else range(32):
        progress = min(1, max(0, (step - 4) / 16))
        is_logged = step % 3 > 0 and not one_kind
        yield Moment(0.25 + 0.75 * progress, progress, objective.scheduled(step / 4), is_logged)


@pytest.mark.parametrize(
    ("names", "optimizer", "compile_after"),
    [
        *((name, SGD, inf) for name in ("wong_kolter", "pgd", "godel", "certified_logic", "sabr")),
        *((name, AdamW, inf) for name in ("combined", "lukasiewicz", "crown_ibp", "mtl_ibp,l1")),
        ("mtl_ibp", SGD, 0),
        ("wong_kolter", SGD, 0),
    ],
)
def test_replayed_training_follows_the_cpu(gpu, replays, capsys, names, optimizer, compile_after):
    loss, on_gpu = small_loss(names), small_loss(names)
    plain, replayed = loss.model, on_gpu.model.to(gpu)
    replayed.load_state_dict(plain.state_dict())
    settings = {"momentum": 0.5} if optimizer is SGD else {"eps": 1e-3}
    optimizers = [optimizer(each.parameters(), **settings) for each in (plain, replayed)]
    update = Update(on_gpu, optimizers[1], compile_after=compile_after)
    for step, moment in enumerate(moments(loss.objective, one_kind=compile_after == 0)):
        x, labels = torch.rand(8, 1, 8, 8).double(), torch.randint(4, (8,))
        for each in optimizers:
            each.param_groups[0]["lr"] = 2.0 ** (-8 - step % 3)
        optimizers[0].zero_grad()
        value, expected = loss(x, labels, moment)
        value.backward()
        optimizers[0].step()
        logs = update(x.to(gpu), labels.to(gpu), moment)
        assert logs.keys() == expected.keys()
        expected.pop("train/unstable_relus", None)  # screening rounds otherwise
        for name, value in expected.items():
            assert float(logs[name]) == pytest.approx(float(value), rel=1e-4, abs=1e-6), name
    assert capsys.readouterr().out == ""
    assert replays.call_count >= 10
    assert optimizers[1].param_groups[0] | {"params": 0} == optimizers[0].param_groups[0] | {
        "params": 0
    }
    torch.testing.assert_close(
        replayed.cpu().state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("factor", "reason"),
    [
        (lambda m: random.random(), "random numbers"),
        (lambda m: m.one.item(), "waits for the GPU"),
        (lambda m: setattr(m, "one", m.one + 1) or 1, "changes an attribute"),
    ],
)
def test_a_step_that_depends_on_the_host_is_not_replayed(gpu, factor, reason):
    calls = []

    def forward(module, x):
        calls.append(x)
        return module.dense(x) * factor(module)

    model = Lambda(forward, dense=nn.Linear(3, 2), one=torch.ones(())).to(gpu)
    objective = Objective({"a": CrossEntropy(), "b": Certified()})
    loss = Loss(model, read_property("classification", eps=0.1), objective)
    update = Update(loss, torch.optim.Adam(model.parameters()))
    for _ in range(7):
        update(
            torch.rand(4, 3).to(gpu), torch.zeros(4).long().to(gpu), Moment(1, 1, {"a": 1, "b": 1})
        )
    assert reason in update.obstacle
    assert len(calls) == 7


def losses(gpu, steps, **settings):
    torch.manual_seed(0)
    loss = small_loss("ibp")
    update = Update(loss, SGD(loss.model.to(gpu).parameters(), 0.01), **settings)
    moment = Moment(1.0, 1.0, loss.objective.scheduled(0))
    batches = torch.rand(steps, 8, 1, 8, 8).double().to(gpu), torch.randint(4, (steps, 8)).to(gpu)
    return [float(update(*batch, moment)["train/loss"]) for batch in zip(*batches, strict=True)]


def test_compiling_in_the_middle_of_a_run_changes_no_step(gpu, replays, monkeypatch, capsys):
    expected = losses(gpu, 12)
    monkeypatch.setattr(updating, "perf_counter", count().__next__)  # a second a step
    assert losses(gpu, 12, compile_after=6) == pytest.approx(expected, rel=1e-6)
    assert replays.call_count == 10 + 8  # the compiled step is rehearsed anew
    assert capsys.readouterr().out == ""


def test_a_step_that_fills_the_memory_runs_as_it_is(gpu, replays, monkeypatch, capsys):
    expected = losses(gpu, 5)
    replays.reset_mock()
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 2**50)
    assert losses(gpu, 5) == pytest.approx(expected, rel=1e-6)
    assert not replays.called
    assert "too much of the GPU's memory" in capsys.readouterr().out
