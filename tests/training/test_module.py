from functools import partial

import pytest
import torch
from lightning import Trainer

from certtrain.data import Samples
from certtrain.objectives import Counterexample, Objective
from certtrain.spec import read_property
from certtrain.training import Plan, RobustModule, TensorData
from tests.networks import linear


def test_the_attack_works_in_fit_validate_and_test():
    """Even under Lightning's default of inference mode."""
    samples = Samples(torch.zeros(8, 2), torch.zeros(8).long())
    data = TensorData(samples, batch_size=4, validation=4, test=samples)
    module = RobustModule(
        linear([[1, -2], [0, 0]], [0.29, 0]),
        read_property("classification", eps=0.1),
        Objective({"dl2": Counterexample("dl2")}),
        Plan(data.steps_per_epoch, partial(torch.optim.SGD, lr=0)),
        samples.x,
    )
    trainer = Trainer(max_epochs=1, log_every_n_steps=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, datamodule=data)
    assert trainer.progress_bar_metrics["train/loss"] == pytest.approx(0.01 + 1e-3, abs=1e-6)
    module.reports.clear()
    trainer.validate(module, datamodule=data)
    trainer.test(module, datamodule=data)
    for split in ("val", "test"):
        margins = [verdict.margin for verdict in module.reports[split].verdicts]
        assert margins == pytest.approx([0.29 - 0.3] * len(margins), abs=1e-6)


def test_validation_is_taken_out_of_the_training_data():
    data = TensorData(Samples(torch.arange(50.0)[:, None], torch.zeros(50)), 5, validation=0.2)
    assert len(data.validation) == 10
    assert torch.cat([data.train.x, data.validation.x]).flatten().sort().values.tolist() == [
        *range(50)
    ]
