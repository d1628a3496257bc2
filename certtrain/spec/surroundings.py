"""How a property picks its region for each sample: a ball round it, or one box for all."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from certtrain.errors import InputError
from certtrain.settings import number
from certtrain.spec.region import Box, L2Ball, Region

_NORMS = {"inf": "inf", "linf": "inf", "2": "2", "2.0": "2", "l2": "2"}


def _first(flags: Tensor) -> int:
    """The first sample with a raised flag."""
    return int(flags.flatten(1).any(1).nonzero()[0])


def _check_finite(x: Tensor) -> None:
    if not x.isfinite().all():
        raise InputError(f"Sample {_first(~x.isfinite())} holds NaN or infinity; mend or drop it.")


class _Resident:
    """A tensor that travels to each device once: a step replayed on a GPU can copy nothing."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.copies = tensor, dict[Any, Tensor]()

    def like(self, x: Tensor) -> Tensor:
        if (kind := (x.dtype, x.device)) not in self.copies:
            self.copies[kind] = self.tensor.to(x)
        return self.copies[kind]


@dataclass(frozen=True)
class Ball:
    """Everything within `eps` of the sample, and inside `clip` if that is given.

    With `each`, every input has an eps of its own, and `eps` is the largest.
    """

    eps: float
    norm: str = "inf"
    clip: tuple[float, float] | None = None
    each: tuple[float, ...] | None = None

    @classmethod
    def of(cls, eps: Any, norm: Any = "inf", clip: Any = None) -> "Ball":
        """A ball from settings as users write them."""
        if str(norm).lower() not in _NORMS:
            raise InputError(f"norm must be inf or 2, not {norm!r}.")
        if clip is not None:
            if isinstance(clip, str) or np.shape(np.array(clip, object)) != (2,):
                raise InputError(f"clip must be [lowest, highest], such as [0,1], not {clip!r}.")
            clip = number(clip[0], "clip's lower end"), number(clip[1], "clip's upper end")
            if clip[0] > clip[1]:
                raise InputError(f"clip's lower end is above its upper end in {list(clip)}.")
        norm, eps = _NORMS[str(norm).lower()], eps.tolist() if hasattr(eps, "tolist") else eps
        if not isinstance(eps, list | tuple):
            return cls(number(eps, "eps", least=0), norm, clip)
        if norm != "inf" or not eps:
            raise InputError("A list of eps needs norm=inf, and one number for each input.")
        each = tuple(number(value, "Each eps", least=0) for value in eps)
        return cls(max(each), norm, clip, each)

    def excludes(self, x: Tensor) -> Tensor:
        """Which entries are NaN or outside `clip`."""
        return x != (x if self.clip is None else x.clamp(*self.clip))

    def check(self, x: Tensor) -> None:
        _check_finite(x)
        if self.clip is not None and (outside := self.excludes(x)).any():
            raise InputError(
                f"Sample {_first(outside)} lies outside clip={list(self.clip)}: the data spans "
                f"[{x.min():g}, {x.max():g}]. Rescale it, or set clip to its range or to null."
            )

    def around(self, x: Tensor, share: float | Tensor = 1.0) -> Region:
        """The region of each sample, at `share` of its full size."""
        if self.each and len(self.each) != x[0].numel():
            raise InputError(f"eps lists {len(self.each)} numbers, for {x[0].numel()} inputs.")
        eps = (self._each.like(x).view(x.shape[1:]) if self.each else self.eps) * share
        lower, upper = x - eps, x + eps
        if self.clip is not None:
            # A sample may sit on an end of the range that its dtype has rounded outward.
            lower = lower.clamp_min(self.clip[0]).minimum(x)
            upper = upper.clamp_max(self.clip[1]).maximum(x)
        if self.norm == "inf":
            return Box(lower, upper)
        radius = x.new_ones(len(x), *[1] * (x.ndim - 1)) * eps
        return L2Ball(x, radius, self.clip and Box(lower, upper))

    @cached_property
    def _each(self) -> _Resident:
        return _Resident(torch.tensor(self.each, dtype=torch.float64))

    def settings(self) -> dict[str, Any]:
        return {
            "eps": list(self.each) if self.each else self.eps,
            "norm": self.norm,
            "clip": self.clip and list(self.clip),
        }


@dataclass(frozen=True, eq=False)
class FixedBox:
    """The same box for every sample. Each end is a number, or one number for each input."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def of(cls, lower: Any, upper: Any) -> "FixedBox":
        try:
            ends = np.broadcast_arrays(np.array(lower, float), np.array(upper, float))
        except (TypeError, ValueError, OverflowError):
            raise InputError("A box's lower and upper must be numbers, in one shape.") from None
        if not np.isfinite(ends).all():
            raise InputError("A box's lower and upper must be finite.")
        if (crossed := np.flatnonzero(ends[0] > ends[1])).size:
            raise InputError(f"The box's lower end is above its upper end at input {crossed[0]}.")
        return cls(torch.tensor(ends[0].copy()), torch.tensor(ends[1].copy()))

    def check(self, x: Tensor) -> None:
        _check_finite(x)
        if self.lower.numel() not in (1, x[0].numel()):
            raise InputError(
                f"The box has {self.lower.numel()} inputs, but a sample has {x[0].numel()}."
            )

    def around(self, x: Tensor, share: float | Tensor = 1.0) -> Region:
        lower, upper = (
            end.flatten().expand(len(x), x[0].numel()).reshape(x.shape)
            for end in self._ends.like(x)
        )
        inset = (upper - lower) * (1 - share) / 2
        return Box(lower + inset, upper - inset)

    @cached_property
    def _ends(self) -> _Resident:
        return _Resident(torch.stack([self.lower, self.upper]))

    def settings(self) -> dict[str, Any]:
        return {"lower": self.lower.tolist(), "upper": self.upper.tolist()}
