"""The work on one goal: what is proved so far, the time left, and where points are tried."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from math import inf
from time import monotonic

from torch import Tensor

from certtrain.deadline import Deadline, OutOfTime
from certtrain.solvers.folded import Folded
from certtrain.solvers.folding import fold
from certtrain.solvers.goal import Goal


class SolverFailure(Exception):
    """A solver stopped for a reason that says nothing of the property."""


class Unprovable(Exception):
    """The goal fails at a point where the formula, which asks for less, may not."""


class Search:
    """Solvers raise `bounds`, one for each clause, until they are above `target`.

    hunt: takes promising inputs [points, ...], and ends the search by raising if one will do.
    """

    def __init__(
        self,
        goal: Goal,
        deadline: float = inf,
        hunt: Callable[[Tensor], None] = lambda points: None,
        target: float = 0.0,
    ) -> None:
        self.goal, self.deadline, self.hunt, self.target = goal, deadline, hunt, target
        self.bounds = [-inf] * len(goal.clauses)
        self.refined = -1  # the splits with which the folded network's ranges were tightened

    @cached_property
    def folded(self) -> Folded:
        with Deadline(self.deadline):
            return fold(self.goal)

    @property
    def proved(self) -> bool:
        return all(bound > 0 for bound in self.bounds)

    @property
    def seconds_left(self) -> float:
        return self.deadline - monotonic()

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """Lets the work inside take only this share of the time left."""
        deadline, self.deadline = self.deadline, monotonic() + share * self.seconds_left
        try:
            yield
        finally:
            self.deadline = deadline

    def tick(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime

    def is_open(self, clause: int) -> bool:
        return self.bounds[clause] <= self.target

    def open_clauses(self) -> Iterator[int]:
        """The least promising first, since that is where a failure shows soonest."""
        return filter(self.is_open, sorted(range(len(self.bounds)), key=self.bounds.__getitem__))

    def raise_bound(self, clause: int, bound: float) -> None:
        if not bound < inf:
            raise SolverFailure("its bound is NaN or infinite")
        self.bounds[clause] = max(self.bounds[clause], bound)

    def narrow(self, minima: Callable[[Folded, Tensor], Tensor]) -> None:
        """Tightens the unstable neurons' ranges layer by layer, and drops those that turn stable.

        `minima` bounds the rows of `Folded.ends_of` below, on the layers before them.
        """
        for layer in self.folded.layers:
            net = self.folded
            neurons, ends = net.ends_of(layer)
            if ends[:, net.inputs : -1].any():  # a range on the inputs alone is exact already
                self.folded = net.narrowed(neurons, minima(net.before(layer), ends))
        self.folded = self.folded.compacted()

    def offer(self, points: Tensor) -> None:
        self.hunt(points)
        if not (goal := self.goal).exact:
            outputs = goal.graph(goal.region.project(points))
            if goal.margins(outputs, goal.members()).min() < 0:
                raise Unprovable

    def offer_folded(self, inputs: Tensor) -> None:
        """Offers points [points, inputs] given as the folded network's inputs."""
        centre, radius = self.goal.region.centre, self.goal.region.radius
        free, points = radius.flatten() > 0, centre.flatten().repeat(len(inputs), 1)
        points[:, free] += inputs.to(points) * radius.flatten()[free]
        self.offer(points.view(-1, *centre.shape[1:]))
