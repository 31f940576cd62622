"""The covariance of the estimates: classical, or a sandwich from one more pass.

HC0 is White's (1980) sandwich, and HC1 and HC3 are from MacKinnon and White (1985). Clusters follow
Liang and Zeger (1986).
"""

from dataclasses import replace

import numpy as np

from fastmle.data.sources.clusters import Clusters
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.request import Groups
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky
from fastmle.solvers.protocol import Outcome

KINDS = ("classical", "hc0", "hc1", "hc3")
_MOST_WHITENINGS = 3


def information(objective: Objective, outcome: Outcome) -> tuple[Objective, np.ndarray, Cholesky]:
    """The expected information at the optimum, with the objective and parameters that it is for."""
    params = outcome.params
    if objective.family.is_canonical:
        return objective, params, outcome.cholesky or Cholesky(objective.evaluate(params, True))
    objective = replace(objective, expected=True)
    cholesky = Cholesky(objective.evaluate(params, hessian=True))
    # A badly predicted row has much observed information and little expected. So coordinates that
    # suited the solver may not suit this matrix.
    for _ in range(_MOST_WHITENINGS):
        if cholesky.amplification <= WELL_CONDITIONED:
            break
        coordinates = objective.coordinates.whitened(cholesky.root)
        params = coordinates.from_centred(objective.coordinates.centred(params))
        objective = replace(objective, coordinates=coordinates)
        cholesky = Cholesky(objective.evaluate(params, hessian=True))
    return objective, params, cholesky


def classical_root(objective: Objective, cholesky: Cholesky, variance: float) -> np.ndarray:
    """R, such that R'R is the covariance of the centred parameters."""
    return objective.coordinates.centred(cholesky.root) * np.sqrt(variance)


def robust_root(
    objective: Objective,
    params: np.ndarray,
    cholesky: Cholesky,
    kind: str,
    weighting: Weighting,
    df_resid: float,
    clusters: Clusters | None,
) -> np.ndarray:
    """The same for a sandwich. The factors for small samples are those of R's sandwich package."""
    coordinates, source, n = objective.coordinates, objective.source, weighting.n_obs
    # For the weights as the kernels see them.
    root = cholesky.root * np.sqrt(objective.weight_scale)
    if clusters is not None:
        request = objective.request(
            Kind.CLUSTER_SCORES, params, groups=Groups("cluster", clusters.n_codes)
        )
        scores, count = source.sums(request).gram, clusters.n_present
        meat = root @ objective.restrict(scores.T @ scores) @ root.T * (count / (count - 1))
        n -= 1
    elif kind == "hc3":
        # Rows whitened by the Hessian have their leverage as their squared norm.
        white = replace(objective, coordinates=coordinates.whitened(root))
        # 1 - leverage cancels, so the curvatures must be the very ones in that Hessian.
        at = params if objective.has_constant_hessian else cholesky.params
        start = white.coordinates.from_centred(coordinates.centred(at))
        request = white.request(Kind.JACKKNIFE, start, replicated=weighting.replicated)
        meat = objective.restrict(source.sums(request).gram)
        if np.isnan(meat).any():
            raise InputError(
                'cov="hc3" is undefined here: a row has leverage 1, as when it is alone in its '
                'level. Use cov="hc1", or drop that row.'
            )
    else:
        request = objective.request(Kind.SCORES, params, replicated=weighting.replicated)
        meat = root @ objective.restrict(source.sums(request).gram) @ root.T
    if not np.isfinite(meat).all():
        source.explain_non_finite()

    variances, axes = np.linalg.eigh(meat)
    factor = n / df_resid if kind == "hc1" else 1.0
    return coordinates.centred(np.sqrt(factor * variances.clip(0))[:, None] * axes.T @ root)
