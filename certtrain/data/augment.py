"""Random crops and flips of a batch of images, on its own device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from certtrain.settings import count, flag


@dataclass(frozen=True)
class Augment:
    """crop: the most pixels by which an image moves; its edge is repeated, so values stay in range.
    flip: mirror half of the images.
    """

    crop: int = 0
    flip: bool = False

    def __post_init__(self) -> None:
        count(self.crop, "augment.crop", least=0)
        flag(self.flip, "augment.flip")

    def __bool__(self) -> bool:
        return bool(self.crop or self.flip)

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        def draw(low: int, high: int) -> Tensor:
            return torch.randint(low, high + 1, (len(x), 1), generator=generator, device=x.device)

        rows, columns = (
            (torch.arange(size, device=x.device) + draw(-self.crop, self.crop)).clamp(0, size - 1)
            for size in x.shape[2:]
        )
        columns = torch.where(draw(0, self.flip) == 1, columns.flip(1), columns)
        cells = (rows[:, :, None] * x.shape[3] + columns[:, None]).view(len(x), 1, -1)
        return x.flatten(2).gather(2, cells.expand(-1, x.shape[1], -1)).view_as(x)
