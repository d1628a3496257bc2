"""The triangle relaxation of each unstable ReLU, as a linear program (Salman et al. 2019)."""

from math import inf

from torch import Tensor

from certtrain.solvers.folded import Folded
from certtrain.solvers.program import Program
from certtrain.solvers.search import Search


def lp(search: Search) -> None:
    """On the neurons' ranges as they stand. It stops at the first clause that it cannot prove."""
    net = search.folded
    program = Program(net)
    for clause in search.open_clauses():
        atoms = net.atoms(search.goal.clauses[clause])
        search.raise_bound(clause, program.minimum(atoms, search.seconds_left))
        if search.bounds[clause] <= search.target < inf:
            search.offer_folded(program.inputs())
            return


def lp_all(search: Search) -> None:
    """Each unstable neuron's range comes from the LP of the layers before it, too."""
    search.narrow(lambda net, ends: _minima(search, net, ends))
    lp(search)


def _minima(search: Search, net: Folded, ends: Tensor) -> Tensor:
    """Lower ends in turn and then upper ends; one above zero makes the other needless."""
    program, bounds = Program(net), ends.new_full((len(ends),), -inf)
    for place, end in enumerate(ends):
        if bounds[place - len(ends) // 2] < 0:
            bounds[place] = program.minimum(end[None], search.seconds_left)
    return bounds
