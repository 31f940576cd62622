"""The fused kernels as plain functions, for any optimiser."""

import math
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import as_array, as_numbers, as_numeric_vector, as_vector, chunks
from fastmle.data.readers.opening import matrix_design
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.weights import describe_weights
from fastmle.data.terms.labels import count_labels
from fastmle.errors import InputError, RowError, listing
from fastmle.expression.tracing import Symbol
from fastmle.families.linear import Linear
from fastmle.families.links import SIGMOID, applied
from fastmle.families.logistic import Logistic
from fastmle.families.losses import as_json, stated
from fastmle.kernels.kinds import Kind
from fastmle.passes.request import Loss, Request

_LOG_SIGMOID = as_json([(-np.logaddexp(0, -Symbol.named("a"))).expr])


def _elementwise(graph: str, a: Any) -> Any:
    return applied(graph, as_numbers(as_array(a, "a"), "a"))[0][()]


def sigmoid(a: Any) -> Any:
    """1 / (1 + exp(-a)), as float64: accurate in both tails, and monotone."""
    return _elementwise(SIGMOID, a)


def log_sigmoid(a: Any) -> Any:
    """log(sigmoid(a)), finite wherever `a` is."""
    return _elementwise(_LOG_SIGMOID, a)


def _checked_logistic(eta: Any, y: Any, negative: Any) -> tuple[Any, ...]:
    """The logistic row loss, which gives NaN for any label but 1 and `negative`.

    Checking the labels in a read of their own would add up to a third to the time.
    """
    is_negative = y == np.where(Symbol.named("weight") > 0, negative, 0)
    return Logistic.row_loss(eta, np.where(y == 1, y, np.where(is_negative, 0, math.nan)))


def _require_labels(y: np.ndarray, weights: np.ndarray | None) -> None:
    met = set()
    for label, seen in count_labels(y, weights, 2).items():
        met.add(label)
        if not (met <= {0, 1} or met <= {-1, 1}):
            raise RowError(
                "y at row ",
                seen.first_row,
                f" is {listing([label])}. log_loss needs labels that are "
                "all -1 or +1, or all 0 or 1. Recode y, or use fit().",
            )


def _negative_label(y: np.ndarray, weights: np.ndarray | None) -> float:
    """Return y's negative label, 0 or -1, judging by the first label that is not 1."""
    for rows in chunks(len(y), 4096):
        negative = y[rows] != 1 if weights is None else (y[rows] != 1) & (weights[rows] > 0)
        if negative.any():
            return -1.0 if y[rows][negative.argmax()] else 0.0
    return 0.0


@np.errstate(all="ignore")
def _mean_loss(
    has_labels: bool, params: Any, X: Any, y: Any, weights: Any, fit_intercept: bool, hessian: bool
) -> tuple[Any, ...]:
    design = matrix_design(X)
    n_rows, p, first = design.n_rows, design.n_columns, int(not fit_intercept)
    y = as_numbers(as_vector(y, "y", n_rows), "y")
    weights = as_numeric_vector(weights, "weights", n_rows)
    total = describe_weights(weights, "frequency", n_rows).total
    params = as_numbers(as_array(params, "params"), "params")
    if params.shape != (p + 1 - first,) or not np.isfinite(params).all():
        raise InputError(
            f"params has shape {params.shape}, and must be {p + 1 - first} finite numbers: "
            f"{'the intercept, then ' if fit_intercept else ''}one for each column of X."
        )

    loss = (
        Loss(stated(_checked_logistic), (_negative_label(y, weights),))
        if has_labels
        else Linear().loss
    )
    source = LocalSource.of(design, {"y": y} if weights is None else {"y": y, "weights": weights})
    kind = Kind.HESSIAN if hessian else Kind.GRADIENT
    sums = source.sums(Request(kind, loss, np.append(np.zeros(first), params), np.zeros(p)))
    if not math.isfinite(sums.loss):
        if has_labels:
            _require_labels(y, weights)
        source.require_finite()
        sums = sums._replace(loss=math.inf)  # An overflow, which an optimiser can back out of.
    scale = (1 if has_labels else 2) / total  # The kernel halves the squares.
    result = scale * sums.loss, scale * sums.gradient[first:]
    return (*result, scale * sums.gram[first:, first:]) if hessian else result


def log_loss(
    params: Any,
    X: Any,
    y: Any,
    weights: Any = None,
    fit_intercept: bool = True,
    hessian: bool = False,
) -> tuple[Any, ...]:
    """The mean of log(1 + exp(-y a)), its gradient and, if asked, its Hessian, from one pass.

    a = params[0] + X @ params[1:], or X @ params without an intercept. y is -1/+1 or 0/1.
    """
    return _mean_loss(True, params, X, y, weights, fit_intercept, hessian)


def squared_loss(
    params: Any,
    X: Any,
    y: Any,
    weights: Any = None,
    fit_intercept: bool = True,
    hessian: bool = False,
) -> tuple[Any, ...]:
    """The mean of (y - a)^2, with the same arguments and results as `log_loss`."""
    return _mean_loss(False, params, X, y, weights, fit_intercept, hessian)
