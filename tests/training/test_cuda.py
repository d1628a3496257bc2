"""On a GPU, a replayed step must do what the CPU's plain step does."""

import copy
import random

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from torch import nn

from certtrain.models import cnn
from certtrain.objectives import Certified, CrossEntropy, Objective
from certtrain.settings import CONFIG_DIR
from certtrain.spec import read_property
from certtrain.training.update import Loss, Moment, Update
from tests.networks import Lambda

pytestmark = pytest.mark.cuda


def objective_named(names):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        choices = [f"objective=[{names}]", "attack.steps=2", "attack.random_start=false"]
        return Objective(instantiate(compose("train", choices).objective, _convert_="all"))


def moments(objective, steps=24):
    """Each part of the ramp is long enough to be rehearsed, captured and replayed."""
    for step in range(steps):
        progress = min(1, max(0, (step - 4) / 12))
        yield Moment(0.2 + 0.8 * progress, progress, objective.scheduled(step / 4), step % 3 > 0)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize(
    "names",
    [
        *("wong_kolter", "pgd", "dl2", "godel", "lukasiewicz", "product", "certified_logic"),
        *("ibp,l1", "crown_ibp", "sabr", "mtl_ibp"),
    ],
)
def test_replayed_training_follows_the_cpu(names, optimizer):
    plain = cnn((1, 8, 8), 4, [(3, 3, 1), (4, 4, 2)], [12], batch_norm=True).double()
    replayed = copy.deepcopy(plain).cuda()
    stated = read_property("classification", eps=[0.05] * 64, clip=(0, 1))
    loss = Loss(plain, stated, objective_named(names))
    settings = {"momentum": 0.5} if optimizer is torch.optim.SGD else {"eps": 1e-3}
    optimizers = [optimizer(each.parameters(), **settings) for each in (plain, replayed)]
    on_gpu = Loss(replayed, stated, objective_named(names).cuda())
    update = Update(on_gpu, optimizers[1])
    for step, moment in enumerate(moments(loss.objective)):
        x, labels = torch.rand(8, 1, 8, 8).double(), torch.randint(4, (8,))
        for each in optimizers:
            each.param_groups[0]["lr"] = 2.0 ** (-8 - step % 3)
        optimizers[0].zero_grad()
        value, expected = loss(x, labels, moment)
        value.backward()
        optimizers[0].step()
        logs = update(x.cuda(), labels.cuda(), moment)
        assert logs.keys() == expected.keys()
        for name, value in expected.items():
            assert float(logs[name]) == pytest.approx(float(value), rel=1e-4, abs=1e-6), name
    assert update.obstacle is None
    assert optimizers[1].param_groups[0] | {"params": 0} == optimizers[0].param_groups[0] | {
        "params": 0
    }
    torch.testing.assert_close(
        replayed.cpu().state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("factor", "reason"),
    [(lambda m: random.random(), "random numbers"), (lambda m: m.one.item(), "waits for the GPU")],
)
def test_a_step_that_depends_on_the_host_is_not_replayed(factor, reason):
    calls = []

    def forward(module, x):
        calls.append(x)
        return module.dense(x) * factor(module)

    model = Lambda(forward, dense=nn.Linear(3, 2), one=torch.ones(())).cuda()
    objective = Objective({"a": CrossEntropy(), "b": Certified()})
    loss = Loss(model, read_property("classification", eps=0.1), objective)
    update = Update(loss, torch.optim.Adam(model.parameters()))
    for _ in range(7):
        update(
            torch.rand(4, 3).cuda(), torch.zeros(4).long().cuda(), Moment(1, 1, {"a": 1, "b": 1})
        )
    assert reason in update.obstacle
    assert len(calls) == 7
