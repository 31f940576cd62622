"""A ridge's effective degrees of freedom: the trace of (H + S)^-1 H, for the penalty's Hessian S.

With a lasso or limits it is over the parameters that those leave free (Zou and Hastie 2005;
Tibshirani and Taylor 2012, "Degrees of freedom in lasso problems").
"""

import math

import numpy as np

from fastmle.inference.covariance import factorised
from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature
from fastmle.solvers.protocol import Outcome

# Where the solver left no Hessian, that of a sample serves. It has this many rows for each
# parameter, and each column must be well away from 0 in about half as many.
_ROWS_A_PARAMETER, _LEAST_SAMPLED = 100, 5000


def _curvature(objective: Objective, params: np.ndarray) -> tuple[Objective, Curvature | None]:
    """The curvature of all the rows or of a sample, and the objective whose penalty is in it."""
    n_wanted = max(_LEAST_SAMPLED, _ROWS_A_PARAMETER * objective.size) / objective.information
    if 2 * n_wanted < objective.n_rows and n_wanted <= objective.most_sampled:
        sample = objective.sample(int(n_wanted), np.random.default_rng(0))
        sums = sample.sums(params, hessian=True)
        squares, extent = (sample.restrict(v) for v in (sums.gram.diagonal(), sums.extent))
        usual = sums.gram[0, 0] / sample.n_rows  # A row's curvature.
        if (squares > extent**2 * usual * _ROWS_A_PARAMETER / 2).all():
            return sample, sample.point(params, sample.coordinates.centred(params), sums).curvature
    return objective, objective.evaluate(params, hessian=True).curvature


def _trace(objective: Objective, root: np.ndarray) -> float:
    """Give the trace of (H + S)^-1 H, as size - tr((H + S)^-1 S). root' root is (H + S)^-1."""
    rows = objective.coordinates.centred(root)
    return len(root) - float(np.vdot(rows, objective.penalty.pull(rows))) if len(root) else 0.0


def _in_use(objective: Objective, is_used: np.ndarray) -> tuple[Objective, np.ndarray]:
    """Give the objective without its unused columns, and the parameters that are left."""
    if objective.coordinates.whitening is not None or is_used.all():
        return objective, np.arange(objective.size)
    return objective.select(np.flatnonzero(objective.largest_by_column(is_used)))


def effective_count(
    objective: Objective, outcome: Outcome, leaders: np.ndarray, may_take_hessian: bool
) -> float:
    """Count the effective parameters. `leaders` has, for each parameter, the one that it moves
    with, or -1 if it is held."""
    params, cholesky, places = outcome.params, outcome.cholesky, np.arange(objective.size)
    if cholesky and (leaders == places).all():
        return _trace(objective, cholesky.root)
    if cholesky and cholesky.hessian is not None:
        hessian = cholesky.hessian
    elif outcome.path_hessian:
        places, hessian = outcome.path_hessian
        if len(places) < objective.size:
            is_in_play = np.zeros(objective.size, bool)
            is_in_play[places] = True
            objective = _in_use(objective, is_in_play)[0]
    elif may_take_hessian:
        objective, places = _in_use(objective, (leaders >= 0) | (params != 0))
        objective, curvature = _curvature(objective, params[places])
        assert curvature is not None
        hessian = curvature.values
    else:
        return math.nan
    if np.array_equal(leaders := leaders[places], places):
        return _trace(objective, factorised(hessian).root)
    # Parameters that move together are one, whose column is the sum of theirs.
    free = np.flatnonzero(leaders >= 0)
    groups, pools = np.unique(leaders[free], return_inverse=True)
    hessian = hessian[free][:, free]
    if len(groups) < len(free):
        members = np.equal.outer(np.arange(len(groups)), pools).astype(np.float64)
        hessian = members @ hessian @ members.T
    else:
        pools = np.arange(len(free))
    root = np.zeros((len(groups), len(leaders)))
    root[:, free] = factorised(hessian).root[:, pools]
    return _trace(objective, root)
