"""The record of a fit's iterations."""

from typing import NamedTuple


class Iteration(NamedTuple):
    """A row of `Model.history`: a Newton step on all the rows, or an epoch of SGD."""

    iteration: int
    objective: float
    gap: float  # The estimated distance above the optimum, relative to the objective.
    n_passes: float
