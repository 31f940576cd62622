"""Least squares for many targets: after the first, one pass and one factorisation serve all."""

from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.terms.new_data import Matcher
from fastmle.fitting.options import WIDE
from fastmle.inference.covariance import factorised
from fastmle.kernels.kinds import Kind
from fastmle.model.fitted import Fitted
from fastmle.model.rescaling import rescaled
from fastmle.objective.coordinates import Coordinates
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.request import Request

# A Gram matrix's rounding grows by amplification^2, and by the total over the residual sum of
# squares. Up to this product, eleven digits are left.
_MOST_GROWTH = 1e5


def _is_plain(model: Fitted, n_targets: int) -> bool:
    record, errors = model.record, model.uncertainty
    is_simple = not (record.l1 or record.standardize or record.warnings or model.aliased)
    is_classical = errors is None or errors.kind == "classical"
    is_small = len(model.names) + n_targets <= WIDE and model.n_obs > model.edf
    return (
        model.family_name == "linear"
        and model.converged
        and is_simple
        and is_classical
        and is_small
    )


def _gram(model: Fitted, X: Any, Y: np.ndarray, weights: Any) -> tuple[np.ndarray, Coordinates]:
    """The Gram matrix of (1, X, Y), centred as the coordinates say."""
    family, terms, record = model.family, model.terms, model.record
    designs, edges = [], [0]
    # A level is unseen only if all its rows have no weight.
    for piece in Matcher(terms, False, "zero").rows(X, None):
        edges.append(edges[-1] + piece.block.n_rows)
        designs.append(piece.block.design.with_columns([*Y[edges[-2] : edges[-1]].T]))
    vectors = {"y": Y[:, 0]} | ({} if weights is None else {"weights": weights})
    source, width = LocalSource(designs.__getitem__, vectors, edges=edges), designs[0].n_columns + 1
    coordinates = Coordinates.choose(
        source.pilot().X, designs[0].places, width, record.fit_intercept, False
    )
    sums = source.sums(Request(Kind.HESSIAN, family.loss, np.zeros(width), coordinates.shift))
    return sums.gram, coordinates


@np.errstate(all="ignore")
def other_targets(first: Fitted, X: Any, Y: np.ndarray, weights: Any) -> dict[int, Fitted]:
    """Fit the later columns of Y, keyed by number. `first` is column 0's model, on X in memory.

    A target is left out if it needs a fit of its own: to keep its digits, or to explain bad values.
    """
    if Y.dtype.kind not in "fiu" or not _is_plain(first, Y.shape[1]):
        return {}
    record, width = first.record, first.coef.size + 1
    with single_threaded_blas():
        gram, coordinates = _gram(first, X, Y.astype(np.float64, copy=False), weights)
        if coordinates.scale is not None or not np.isfinite(gram).all():
            return {}
        free = slice(int(not record.fit_intercept), width)
        ridge = record.l2 * gram[0, 0] * (np.arange(width)[free] > 0)
        hessian, products = gram[free, free] + np.diag(ridge), gram[free, width:]
        cholesky, squares = factorised(hessian), gram.diagonal()[width:]
        centred = cholesky.root.T @ (cholesky.root @ products)
        objectives = squares - np.vecdot(centred.T, products.T)
        residual = objectives - ridge @ centred**2
    null = squares - record.fit_intercept * gram[0, width:] ** 2 / gram[0, 0]
    is_sound = (residual > 0) & (cholesky.amplification**2 * squares < _MOST_GROWTH * residual)
    params, shift = centred.T.copy(), coordinates.shift
    if record.fit_intercept:
        params[:, 0] += shift[width - 1 :] - params[:, 1:] @ shift[: width - 1]
    ratios = np.column_stack(
        [values / values[0] for values in (residual, null, objectives)]
    ).tolist()
    sound = np.flatnonzero(is_sound & is_sound[0]).tolist()
    return {k: rescaled(first, params[k], *ratios[k]) for k in sound[1:]}
