"""Robust covariances, from one more pass: bread @ meat @ bread, where the bread is H^-1.

HC0 is White's (1980) sandwich, and HC1 and HC3 are from MacKinnon and White (1985). A `Rule` says
how scores combine. H is the observed Hessian, because the expected one is right only if the model
is (White 1982).
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dpstrf

from fastmle.data.sources.clusters import Clusters
from fastmle.data.sources.weights import Weighting
from fastmle.inference.covariance import Information
from fastmle.inference.joint import with_theta
from fastmle.inference.rowwise import Demean, Leverages, reweighed, reweighed_gram
from fastmle.inference.rules import Rule
from fastmle.inference.unmeasured import FittedExactly, beside_effects, on_one_cluster, on_one_row
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.solvers.cholesky import Cholesky

# A direction whose scores have this share of the usual squares may rest on one row or cluster.
_QUIET = 1e-5
# An eigenvalue this small beside the largest is 0 but for rounding.
_VANISHED = 1e-9
# The relative error in HC3 at which more Newton steps are taken first, and the most of those.
_HC3_ERROR, _MOST_STEPS = 1e-4, 4


class Sandwich(NamedTuple):
    root: np.ndarray  # R, such that R'R is the covariance of the centred parameters.
    unmeasured: np.ndarray  # As in `Uncertainty`.
    is_mended: bool  # Whether the meat had negative eigenvalues.
    theta_stderr: float
    is_quiet: bool  # Whether the scores nearly vanish in some direction.


def _factorise(meat: np.ndarray) -> np.ndarray:
    """R, such that R'R is the meat, by pivoted Cholesky. It overwrites the meat."""
    if not meat.size:
        return meat
    norms = np.sqrt(meat.diagonal())
    scale = np.where(norms > 0, norms, 1.0)
    meat /= scale
    meat /= scale[:, None]
    upper, pivots, rank, _ = dpstrf(meat.T, overwrite_a=True)
    return np.asarray(np.triu(upper[:rank])[:, np.argsort(pivots)] * scale)


def _times(rows: np.ndarray, lower: np.ndarray, transposed: bool = False) -> np.ndarray:
    """rows @ lower, or rows @ lower', for a lower triangle."""
    if not rows.size:
        return rows
    return np.asarray(dtrmm(1.0, lower, rows.T, lower=True, trans_a=not transposed).T)


def _jackknife(at: Information, replicated: bool) -> tuple[np.ndarray, float, bool]:
    """HC3's meat, the largest leverage, and whether the meat is of rows whitened by the Hessian."""
    (objective, params, cholesky), kinds = at, (Kind.JACKKNIFE, Kind.SPARSE_JACKKNIFE)
    # 1 - leverage cancels, so the curvatures must be the very ones in that Hessian.
    params = params if objective.has_constant_hessian else cholesky.params
    sums, is_whitened = objective.with_leverages(
        kinds, params, cholesky.root, replicated=replicated
    )
    return objective.restrict(sums.gram), float(sums.extent[0]), is_whitened


def _hc3(
    at: Information, replicated: bool, usual: float
) -> tuple[Information, Information, np.ndarray, bool]:
    """Give the Information that was used in the end, the same for just the rows in the meat, HC3's
    meat, and whether that is whitened.

    A row of leverage h magnifies what is left of the solver's error by h / (1 - h). One of leverage
    1 would add 0 / 0, so it is left out.
    """
    for attempt in range(_MOST_STEPS + 1):
        (objective, params, cholesky), counted = at, at
        meat, leverage, is_whitened = _jackknife(at, replicated)
        if np.isnan(meat).any():
            alone = FittedExactly.at(at, usual, replicated, least_leverage=1 - 1e-8)
            counted = at._replace(objective=reweighed(objective, alone.others))
            meat, leverage, is_whitened = _jackknife(counted, replicated)
        if objective.has_constant_hessian or attempt == _MOST_STEPS:
            break
        step = params - cholesky.params
        distance = math.hypot(*solve_triangular(cholesky.root, step, lower=True, trans="T"))
        if not (objective.family.is_canonical or attempt):  # Its Hessian came after the last step.
            distance = 1e-3
        if distance * leverage <= _HC3_ERROR * max(1 - leverage, 1e-9):
            break
        newer = Cholesky(point := objective.evaluate(params, hessian=True))
        at = Information(objective, params - newer.solve(point.gradient), newer)
    return at, counted, meat, is_whitened


def _of_several_ways(
    meats: Sequence[np.ndarray], clusters: Clusters, unmeasured: np.ndarray
) -> tuple[np.ndarray, bool]:
    """A root of the whitened meats' signed sum, and whether that had negative eigenvalues.

    Along such an eigenvector it takes the largest variance that any one way gives. A 0 there, as in
    Cameron, Gelbach and Miller (2011), would claim that the estimate has no error. The meats are
    whitened, so the result does not depend on units or reference levels. Nor do the `unmeasured`
    directions, where the sum is always negative, disturb the others.
    """
    total = np.sum([way.sign * meat for way, meat in zip(clusters.ways, meats, strict=True)], 0)
    spans, sizes, _ = np.linalg.svd(unmeasured.T)
    measured = spans[:, np.count_nonzero(sizes > 1e-4) :]
    values, vectors = np.linalg.eigh(measured.T @ total @ measured)
    vectors = (measured @ vectors).T
    is_negative = values < -_VANISHED * values.max(initial=0.0)
    one_way = [np.vecdot(vectors @ meat, vectors) for meat in meats[: len(clusters.counts)]]
    values = np.where(is_negative, np.max(one_way, axis=0), values)
    return vectors[values > 0] * np.sqrt(values[values > 0, None]), bool(is_negative.any())


def _has_quiet_direction(white_root: np.ndarray, usual: float) -> bool:
    size = white_root.shape[1]
    if len(white_root) < size:
        return True
    return bool(dpotrf(white_root.T @ white_root - _QUIET * usual * np.eye(size))[1])


def _inflation(leverages: Leverages, block: Block) -> np.ndarray:
    """Give HC3's multiplier of each weight. The meat squares a weight, unless it counts copies."""
    rest = 1 - leverages(block)
    return np.asarray(np.where(rest > 0, rest, 1.0) ** (-2 if leverages.replicated else -1))


def sandwich(
    at: Information,
    value: float,
    kind: str,
    weighting: Weighting,
    df_resid: float,
    rule: Rule,
    theta: float | None,
    demean: Demean | None,
) -> Sandwich:
    """Estimate a robust covariance. `value` is the objective's, `theta` is given if it was
    estimated, and `demean` if effects are absorbed."""
    (objective, params, _), replicated = at, weighting.replicated
    # Meats are of the weights as they were given, and Hessians of weights with a mean of 1.
    scale, size, is_whitened, counted = objective.weight_scale, objective.size, False, at
    # The mean deviance stands in for a row's squared residual.
    usual = 2 * value / weighting.n_present / (1.0 if replicated else scale)
    clusters, ways, factor = rule.units, rule.ways, rule.factor(kind, weighting.n_obs, df_resid)
    if kind == "hc3":
        at, counted, meat, is_whitened = _hc3(at, replicated, usual)
    # With theta, the bread and the meat have one more parameter, after the coefficients.
    joint = with_theta(at, theta, bool(demean)) if theta else None
    (scored, params, _), bread = joint or at, (joint or at).cholesky.root
    if joint and kind == "hc3":
        leverages = Leverages.at(objective, at.cholesky.params, at.cholesky.root, replicated)
        request = scored.request(Kind.SCORES, params, replicated=replicated)
        gram = partial(reweighed_gram, partial(_inflation, leverages), request)
        meat, is_whitened = scored.restrict(counted.objective.source.total(gram, np.add)), False
    elif kind != "hc3":
        meats = rule.meats(*scored.of_scores(params), replicated)
        meat = meats[0] if len(meats) == 1 else np.sum(meats[: len(ways)], axis=0)
    if not np.isfinite(meat).all():
        objective.source.explain_non_finite()

    # In the whitened parameters the classical covariance is I, and the robust one is the meat.
    white = _factorise(meat) * math.sqrt(factor * scale ** (1 if is_whitened else 2))
    white = white if is_whitened else _times(white, bread, transposed=True)
    variance = float(np.vdot(white, white)) / max(1, white.shape[1])
    unmeasured, is_quiet = np.zeros((0, size)), False
    if size and demean:
        unmeasured = beside_effects(at, demean, ways, usual, replicated)
    elif size and clusters and clusters.n_present <= size:  # Scores sum to 0, so some are quiet.
        unmeasured = np.vstack([on_one_cluster(at, way) for way in ways])
    elif size:
        # With several ways, a direction may be quiet in just one of them.
        roots = [white]
        if len(ways) > 1:
            roots = [_times(_factorise(m.copy()) * scale, bread, True) for m in meats[: len(ways)]]
        for way, root in zip_longest(ways, roots):
            if _has_quiet_direction(root, max(variance, usual * scale)):
                found = on_one_cluster(at, way) if way else on_one_row(at, usual, replicated)
                unmeasured, is_quiet = np.vstack([unmeasured, found]), True

    is_mended = False
    if clusters and len(ways) > 1:
        meats = [factor * scale**2 * bread @ meat @ bread.T for meat in meats]
        padded = np.pad(unmeasured, [(0, 0), (0, len(bread) - size)])
        white, is_mended = _of_several_ways(meats, clusters, np.linalg.solve(bread.T, padded.T).T)
    root, centred = _times(white, bread), objective.coordinates.centred
    log_stderr = math.nan
    if joint:
        log_stderr = float(
            np.linalg.norm(scored.coordinates.centred(root)[:, objective.coordinates.width])
        )
    return Sandwich(
        centred(root[:, :size]),
        centred(unmeasured * math.sqrt(max(variance, usual * scale))),
        is_mended,
        theta * log_stderr if theta else math.nan,
        is_quiet,
    )
