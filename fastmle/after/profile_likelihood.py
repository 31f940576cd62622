"""Intervals from the profile likelihood (Venzon and Moolgavkar 1988).

The search is in coordinates where the model's covariance is the identity. There the loss is close
to |z|^2 / 2, so BFGS needs few passes, and no Hessian.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.after.grouped import column_sums
from fastmle.after.hypotheses import require_classical, require_likelihood
from fastmle.after.naming import names_meant
from fastmle.after.reread import information_at_fit, reread
from fastmle.data.terms.options import as_list
from fastmle.errors import ConvergenceWarning, InputError, listing, warn
from fastmle.kernels.kinds import Kind
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, predictors
from fastmle.objective.objective import Objective
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.solvers.firth import WithPrior
from fastmle.support.remedies import spelt

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
# A Newton step from within `_CLOSE` standard errors leaves an error of about its square.
_MOST_STEPS, _CLOSE = 40, 1e-3


def _ordinal_sums(model: Fitted, block: Block) -> np.ndarray:
    family, count, levels = model.family, model.n_intercepts, block.y.astype(np.intp)
    eta, weights = predictors(model, block), 1.0 if block.weights is None else block.weights
    upper, lower = (weights * slopes for slopes in family.threshold_slopes(eta, levels))  # type: ignore[attr-defined]
    own = np.bincount(levels, upper, count + 1)[:-1] + np.bincount(levels, lower, count + 1)[1:]
    loss = np.sum(weights * family.losses(eta, levels))
    return np.r_[loss, own, column_sums(block.design, -upper - lower)[0, 1:]]


def _loss(model: Fitted, objective: Objective, params: np.ndarray) -> tuple[float, np.ndarray]:
    """Half the deviance, less a constant, and its gradient in the flat parameters."""
    source: Any = objective.source
    model, coordinates = (
        replace(model, params=params.reshape(model.params.shape)),
        objective.coordinates,
    )
    if model.thresholds is not None:
        sums = source.total(partial(_ordinal_sums, model))
        return sums[0], sums[1:]
    centred = coordinates.centre(model.full_params())
    if model.record.firth:
        point = WithPrior(objective, 1.0).evaluate(coordinates.from_centred(centred), trial=True)
        # This undoes any whitening of the gradient.
        gradient = coordinates.from_centred(np.eye(coordinates.size)) @ point.gradient
        value = point.value
    else:
        value, gradient, *_ = source.sums(
            Request(
                Kind.GRADIENT,
                model.family.loss,
                centred,
                coordinates.shift,
                edges=coordinates.edges,
            )
        )
    rows = coordinates.by_predictor(gradient).copy()
    rows[:, 1:] += rows[:, :1] * coordinates.shift
    return value, rows.ravel()[model.full_places]


def _limit(loss: Loss, least: float, along: np.ndarray, across: np.ndarray, wanted: float) -> float:
    """Find the t where the profile deviance's square root is `wanted`, by Newton in a bracket."""
    from scipy.optimize import minimize

    def at(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(t * along + u @ across)
        if not math.isfinite(value):
            return 1e10 * (1 + u @ u), 2e10 * u
        slopes[u.tobytes()] = float(gradient @ along)
        return value - least, across @ gradient

    t, low, high, u = wanted, 0.0, math.inf, np.zeros(len(across))
    for _ in range(_MOST_STEPS):
        slopes: dict[bytes, float] = {}
        if len(u):
            found = minimize(
                at, u, jac=True, method="BFGS", options={"gtol": 1e-5 + 1e-7 * abs(least) ** 0.5}
            )
            u, rise = found.x, found.fun
        else:
            rise = at(u)[0]
        root, slope = math.sqrt(2 * max(rise, 0.0)), slopes.get(u.tobytes(), 0.0)
        low, high = (t, high) if root < wanted else (low, t)
        new = t + (wanted - root) * root / slope if slope > 0 else math.inf
        if abs(wanted - root) < _CLOSE and math.isfinite(new):
            return new
        new = new if low < new < min(high, 4 * t) else min((low + high) / 2, 2 * t)
        t, u = new, u * new / t
    return math.nan


def profile_int(data: NewData, names: Any, level: float) -> np.ndarray:
    model, errors = data.model, data.model.errors
    require_likelihood(model, "profile_int")
    require_classical(model, "profile_int", "conf_int")
    model.refuse_absorbed("profile_int")
    model.refuse_random("profile_int", "Use conf_int")
    if model.separated:
        remedy = f"Fit with {spelt('firth', True)}" if "firth" in model.family.takes else "Drop it"
        raise InputError(
            f"{listing(model.separated)} has no finite estimate, and profile_int needs a maximum. "
            f"{'Fit the simpler model' if model.is_at_limit else remedy}, or use conf_int."
        )
    chosen = (
        model.names
        if names is None
        else [parameter for name in as_list(names) for parameter in names_meant(model, name)]
    )
    # As in R, only a linear model's limits are from t.
    quantile = replace(errors, df=model.df_resid if model.family.dispersion.is_variance else None)
    wanted = float(quantile.around(np.zeros(()), np.ones(()), level)[1])
    params, root = model.params.ravel(), np.nan_to_num(errors.own_root())
    free = np.flatnonzero(root.any(axis=0))
    root = np.linalg.qr(root[:, free], "r") @ np.eye(len(params))[free]
    places = np.arange(len(params)).reshape(model.params.shape)[
        ..., [*map(model.names.index, chosen)]
    ]
    limits = np.repeat((0 * model.stderr).ravel()[places][..., None], 2, axis=-1)
    with reread(data, "profile_int") as objective, np.errstate(all="ignore"):
        if model.record.firth:  # Its penalty is the log of a Hessian's determinant.
            objective = information_at_fit(objective, data).objective

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = _loss(model, objective, params + change)
            return value / model.dispersion, gradient / model.dispersion

        least = loss(0 * params)[0]
        for index, j in np.ndenumerate(places):
            if j in free:
                basis = np.linalg.qr(root[:, [j]], "complete")[0].T @ root
                along, across = (
                    basis[0] * np.sign(basis[0, j]),
                    basis[1:] * (np.arange(len(params)) != j),
                )
                ends = [
                    side * _limit(loss, least, side * along, across, wanted) for side in (-1, 1)
                ]
                limits[index] = params[j] + along[j] * np.array(ends)
                if np.isnan(ends).any():
                    name = model.names[j % len(model.names)]
                    warn(
                        ConvergenceWarning(
                            f"A limit of {name!r} was not found, and is NaN. Use conf_int."
                        )
                    )
    return limits
