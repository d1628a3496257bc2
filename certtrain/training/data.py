"""Batches cut from tensors that live on the training device."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from certtrain.data import Samples
from certtrain.errors import InputError
from certtrain.settings import count, number

Batch = tuple[Tensor, Tensor]


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class _Shuffled:
    """A batch depends on the seed and the step alone, so a resumed run sees the same ones."""

    def __init__(self, data: "TensorData", step: Callable[[], int]) -> None:
        self.samples, self.batch_size, self.seed = data.train, data.batch_size, data.seed
        self.length, self.step = data.steps_per_epoch, step

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        shuffled, order = -1, torch.empty(0)
        for _ in range(len(self)):
            epoch, place = divmod(self.step(), len(self))
            if epoch != shuffled:
                generator = torch.Generator().manual_seed(derived_seed(self.seed, 0, epoch))
                order = torch.randperm(len(self.samples), generator=generator)
                shuffled, order = epoch, order.to(self.samples.x.device)
            batch = self.samples[order[place * self.batch_size : (place + 1) * self.batch_size]]
            yield batch.x, batch.labels


class _Whole:
    """A split as one batch: the verifier cuts it up itself."""

    def __init__(self, samples: Samples | None) -> None:
        self.batches = [(samples.x, samples.labels)] if samples else []

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)


class TensorData(LightningDataModule):
    """validation: a number of samples, or a share below 1, held out of `train`.

    batch_limit: as Lightning's `limit_train_batches`, a number of batches or a float share.
    """

    def __init__(
        self,
        train: Samples,
        batch_size: int,
        validation: float = 0,
        test: Samples | None = None,
        seed: int = 0,
        batch_limit: float | None = None,
    ) -> None:
        super().__init__()
        share = number(validation, "data.validation", least=0)
        held = ceil(share * len(train)) if share < 1 else int(share)
        if held >= len(train):
            raise InputError(f"data.validation={validation} leaves none of {len(train)} samples.")
        self.train, self.validation = train.hold_out(held)
        self.test, self.batch_size, self.seed = test, count(batch_size, "batch_size"), seed
        # Batches are all of one size; the few samples left over differ from epoch to epoch.
        steps = len(self.train) // batch_size
        if batch_limit is not None:
            limit = number(batch_limit, "trainer.limit_train_batches", least=0)
            steps = min(steps, int(limit * steps if isinstance(batch_limit, float) else limit))
        self.steps_per_epoch = max(1, steps)

    def train_dataloader(self) -> _Shuffled:
        trainer = self.trainer
        assert trainer is not None
        self.train = self.train.to(trainer.strategy.root_device)
        return _Shuffled(self, lambda: trainer.global_step)

    def val_dataloader(self) -> _Whole:
        return _Whole(self.validation)

    def test_dataloader(self) -> _Whole:
        return _Whole(self.test)
