"""Robust covariances, from one more pass: bread @ meat @ bread, where the bread is H^-1.

HC0 is White's (1980) sandwich, and HC1 and HC3 are from MacKinnon and White (1985). Clusters follow
Liang and Zeger (1986). The factors for small samples are those of R's sandwich package.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpstrf

from fastmle.data.sources.clusters import Clusters
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError
from fastmle.inference.covariance import Information, information
from fastmle.inference.meat import cluster_meat, row_meat
from fastmle.kernels.kinds import Kind
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.protocol import Outcome, Stop

# Scores whose squares are this small, beside what the model expects, are zero but for rounding.
_VANISHED = 1e-9
# The relative error in HC3 at which more Newton steps are taken first, and the most of those.
_HC3_ERROR, _MOST_STEPS = 1e-4, 4
# Where variances differ by more than this, rounding in the largest swamps the smallest.
_WIDEST_RANGE = 1e10


class Sandwich(NamedTuple):
    root: np.ndarray  # R, such that R'R is the covariance of the centred parameters.
    blind: np.ndarray  # Rows of centred directions in which every score is 0.
    is_mended: bool  # Whether it had negative eigenvalues, which were set to 0.


def _factorise(meat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R, such that R'R is the meat, and the rows of its null space, by pivoted Cholesky."""
    size, norms = len(meat), np.sqrt(meat.diagonal())
    scale = np.where(norms > 0, norms, 1.0)
    meat /= scale
    meat /= scale[:, None]
    upper, pivots, rank, _ = (
        dpstrf(meat.T, overwrite_a=True) if size else (meat, np.zeros(0, int), 0, 0)
    )
    upper, back = np.triu(upper[:rank]), np.argsort(pivots)
    rank = int(np.count_nonzero(upper.diagonal() ** 2 > _VANISHED / 1e3))
    null = np.eye(size - rank, size, rank)
    if 0 < rank < size:
        null[:, :rank] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    null[np.abs(null) < 1e-4] = 0.0
    return upper[:, back] * scale, null[:, back] / scale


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
    at: Information, replicated: bool, has_converged: bool
) -> tuple[Information, np.ndarray, bool]:
    """A row of leverage h magnifies what is left of the solver's error by h / (1 - h)."""
    for attempt in range(_MOST_STEPS + 1):
        meat, leverage, is_whitened = _jackknife(at, replicated)
        objective, params, cholesky = at
        if not has_converged or objective.has_constant_hessian or attempt == _MOST_STEPS:
            break
        step = params - cholesky.params
        distance = math.hypot(*solve_triangular(cholesky.root, step, lower=True, trans="T"))
        if objective.expected and not attempt:  # Its information is at the optimum already.
            distance = 1e-3
        if distance * leverage <= _HC3_ERROR * max(1 - leverage, 1e-9):
            break
        solved = replace(objective, expected=False)
        point = solved.evaluate(params, hessian=True)
        newer = Cholesky(point)
        params = params - newer.solve(point.gradient)
        at = information(solved, Outcome(Stop.CONVERGED, params, point.value, 0.0, newer))
    if np.isnan(meat).any():
        raise InputError(
            'cov="hc3" is undefined here: a row has leverage 1, as when it is alone in its '
            'level. Use cov="hc1", or drop that row.'
        )
    return at, meat, is_whitened


def _of_several_ways(at: Information, meat: np.ndarray) -> tuple[np.ndarray, bool]:
    """A root in the solver's coordinates, and whether negative eigenvalues had to be set to 0.

    They are those of the covariance in the caller's units (Cameron, Gelbach and Miller 2011), or
    else those relative to the classical covariance, which are free of units.
    """
    (objective, _, cholesky), coordinates = at, at.objective.coordinates
    values, vectors = np.linalg.eigh(cholesky.root @ meat @ cholesky.root.T)
    root = (vectors * np.sqrt(np.abs(values))).T @ cholesky.root
    if values.min(initial=0.0) >= -_VANISHED * values.max(initial=0.0):
        return root[values > 0], False
    own = objective.in_callers_units(root)[:, coordinates.free]
    if (sizes := (own**2).sum(axis=0)).max() > _WIDEST_RANGE * sizes.min():
        return root[values > 0], True
    values, vectors = np.linalg.eigh(own.T * np.sign(values) @ own)
    own = (vectors * np.sqrt(np.abs(values))).T[values > 0]
    return coordinates.from_centred(coordinates.centre(coordinates.padded(own))), True


def sandwich(
    at: Information,
    outcome: Outcome,
    kind: str,
    weighting: Weighting,
    df_resid: float,
    clusters: Clusters | None,
) -> Sandwich:
    objective, params, _ = at
    source, factor, is_whitened = objective.source, 1.0, False
    if clusters is not None:
        meats = [cluster_meat(objective, params, way) for way in clusters.ways]
        meat = meats[0] if len(meats) == 1 else sum(meats[: len(clusters.counts)], 0 * meats[0])
        factor = clusters.n_present / (clusters.n_present - 1)
    elif kind == "hc3":
        at, meat, is_whitened = _hc3(at, weighting.replicated, outcome.stop is Stop.CONVERGED)
    else:
        meat = row_meat(objective, params, weighting.replicated)
    if not np.isfinite(meat).all():
        source.explain_non_finite()
    if kind == "hc1":
        factor *= (weighting.n_obs - (clusters is not None)) / df_resid

    (objective, _, cholesky), squares = at, meat.diagonal().copy()
    root, null = _factorise(meat)
    scale = objective.weight_scale  # The meat is of the weights as the kernels see them.
    is_mended = False
    if clusters and len(clusters.ways) > 1:
        signed = sum(way.sign * its for way, its in zip(clusters.ways, meats, strict=True))
        root, is_mended = _of_several_ways(at, scale**2 * factor * np.asarray(signed))
    elif root.size:
        if not is_whitened:
            root = dtrmm(math.sqrt(scale), cholesky.root, root.T, lower=True, overwrite_b=True).T
        root = dtrmm(math.sqrt(scale * factor), cholesky.root, root.T, lower=True, trans_a=True).T

    # The mean deviance stands in for the dispersion. HC3 refuses the rows that these would find.
    expected = cholesky.norms**2 * 2 * outcome.value / weighting.n_present
    squares *= scale if weighting.replicated and not clusters else scale**2
    vanished = np.flatnonzero(squares < _VANISHED * expected).tolist()
    # Scores sum to 0 over the clusters, so a few clusters always leave a null space.
    is_forced = clusters is not None and clusters.n_present <= len(squares)
    blind = np.vstack(
        [np.eye(1, len(squares), j) for j in vanished] + [null[: 0 if is_forced else None]]
    )
    centred = objective.coordinates.centred
    return Sandwich(centred(root), centred(blind[: 0 if kind == "hc3" else None]), is_mended)
