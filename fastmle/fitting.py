"""`fit`: check the options, open the data, solve, and build the Model."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.blas import single_threaded_blas
from fastmle.data.arrays import as_array, as_numbers
from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InputError,
    SeparationWarning,
    listing,
)
from fastmle.inference.covariance import classical_root, robust_root
from fastmle.inference.uncertainty import Uncertainty
from fastmle.kernels.parallel import thread_limit
from fastmle.model import Details, Model
from fastmle.options import Options, generator
from fastmle.problem import Problem, pose
from fastmle.solvers.metric import Metric
from fastmle.solvers.trace import Iteration, Outcome, Stop
from fastmle.solving import null_deviance, solve


def fit(
    X: Any,
    y: Any,
    *,
    family: str,
    positive: Any = None,
    weights: Any = None,
    weight_type: str = "frequency",
    offset: Any = None,
    fit_intercept: bool = True,
    l2: float = 0.0,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    start: Any = None,
    random_state: Any = 0,
    cov: str | None = "auto",
    cluster: Any = None,
    n_threads: int | None = None,
    callback: Callable[[Iteration], object] | None = None,
) -> Model:
    """Fit p(y | x) by maximum likelihood. X is read in place and never modified.

    The objective is deviance / (2 * sum of weights) + l2 / 2 * |coef|^2.

    Args:
        X: An array or memmap of shape (rows, columns).
        y: Numbers for a linear model. Any two labels, or proportions, for a logistic one.
        family: "logistic" or "linear".
        positive: The label whose probability is modelled. By default the later in sort order.
        weights: One for each row. A row of weight 0 is absent.
        weight_type: "frequency" (copies of the row), "precision" (as in R) or "sampling".
        offset: Added to each row's linear predictor.
        fit_intercept: Whether there is an intercept. It is never penalised.
        l2: The strength of a ridge penalty.
        solver: "newton", which "auto" chooses, or "sgd".
        tol: How far above its optimum the objective may stay, relatively.
        max_iter: The most Newton steps on all the rows, or epochs of SGD.
        start: A vector like `params`, or a Model, whose parameters are matched by name.
        random_state: Seeds the subsamples and the batches.
        cov: "classical", "hc0", "hc1", "hc3", "auto", or None to skip standard errors.
        cluster: A label for each row, for clustered standard errors.
        n_threads: The most threads to use. It never changes the result.
        callback: Called once an iteration with that row of `history`.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    options = Options(
        family, weight_type, fit_intercept, l2, solver, tol, max_iter, cov,
        cluster is not None, n_threads, callback,
    )  # fmt: skip
    rng = generator(random_state)
    # Non-finite sums are tested for, and traced to their cause.
    with thread_limit(n_threads), single_threaded_blas(), np.errstate(all="ignore"):
        problem = pose(X, y, weights, offset, cluster, positive, options)
        model, concerns = _fit(problem, options, _read_start(start, problem), rng)
    for concern in concerns:
        warnings.warn(concern, stacklevel=2)
    return model


def _read_start(start: Any, problem: Problem) -> np.ndarray | None:
    if start is None:
        return None
    names, coordinates = problem.names, problem.objective.coordinates
    if isinstance(start, Model):
        # An infinite estimate would hide this fit's own separation, or the lack of it.
        known = {} if start.separated else dict(zip(start.names, start.params, strict=True))
        start = [known.get(name, 0.0) for name in names]
    params = as_numbers(as_array(start, "start"), "start").astype(np.float64)
    if params.shape != (len(names),) or not np.isfinite(params).all():
        raise InputError(
            f"start has shape {params.shape}, and must be {len(names)} finite numbers: "
            f"one for each of {listing(names, 3)}."
        )
    return coordinates.from_centred(coordinates.centre(coordinates.padded(params)))


def _concerns(
    options: Options, outcome: Outcome, n_iter: int, aliased: list[str], separated: list[str]
) -> list[Warning]:
    concerns: list[Warning] = []
    if aliased:
        concerns.append(
            AliasedColumnWarning(
                f"Aliased, and left out with parameter 0: {listing(aliased)}. Each is constant or "
                "a combination of earlier columns. Drop them to silence this."
            )
        )
    if separated:
        concerns.append(
            SeparationWarning(
                f"Separation: some rows are predicted perfectly, so no finite estimate exists for "
                f"{listing(separated)}. They are given large values of the right sign, and any "
                "others their finite limits. For finite estimates pass a penalty, such as "
                "l2=1/N, or drop or merge those columns."
            )
        )
    if outcome.stop is not Stop.CONVERGED:
        remedy = "Rounding hides further progress: look for extreme values in X or the offset"
        if outcome.stop is Stop.MAX_ITER:
            remedy = "Raise max_iter" + (
                ', or use solver="newton"' if options.solver == "sgd" else ""
            )
        concerns.append(
            ConvergenceWarning(
                f"The fit did not converge in {n_iter} iteration{'s' * (n_iter != 1)}. The "
                f"objective is an estimated {outcome.gap:.1e} above its optimum, relatively. "
                f"{remedy}."
            )
        )
    return concerns


def _fit(
    problem: Problem, options: Options, start: np.ndarray | None, rng: np.random.Generator
) -> tuple[Model, list[Warning]]:
    cov, why_no_cov = options.covariance(len(problem.names))
    estimation, outcome, params = solve(problem, options, cov, start, rng)
    objective, weighting, response = estimation.objective, problem.weighting, problem.response
    family, kept = objective.family, problem.objective.coordinates.free

    # What is left of the objective without the penalty, in the caller's units of weight.
    half_deviance = max(0.0, weighting.unit * (outcome.value - objective.penalty(params)))
    if objective.ridge and half_deviance < 1e-6 * weighting.unit * outcome.value:
        unpenalised = replace(objective, ridge=0.0)
        half_deviance = weighting.unit * unpenalised.evaluate(outcome.params).value
    df_resid = weighting.n_obs - (len(kept) - len(estimation.aliased))
    sigma = sigma_unbiased = None
    if family.quadratic:
        sigma = math.sqrt(2 * half_deviance / weighting.n_obs)
        sigma_unbiased = math.sqrt(2 * half_deviance / df_resid) if df_resid > 0 else math.nan

    uncertainty = None
    if cov is not None:
        metric = outcome.metric or Metric(objective.evaluate(outcome.params, hessian=True))
        if cov == "classical":
            variance = 1.0 if sigma_unbiased is None else sigma_unbiased**2
            root = classical_root(objective, metric, variance / weighting.unit)
        elif df_resid <= 0:
            root = classical_root(objective, metric, math.nan)
        else:
            root = robust_root(
                objective, outcome.params, metric, cov, weighting, df_resid, problem.n_clusters
            )
        df = (
            problem.n_clusters - 1 if problem.n_clusters else df_resid if family.quadratic else None
        )
        undetermined = [*estimation.aliased, *estimation.separated]
        shift = objective.coordinates.shift
        uncertainty = Uncertainty(
            cov, root, shift, kept, undetermined, objective.limits, df, problem.n_clusters
        )

    every_name = dict(zip(kept.tolist(), problem.names, strict=True))
    aliased = [every_name[j] for j in estimation.aliased]
    separated = [every_name[j] for j in estimation.separated]
    history = tuple(estimation.trace.rows)
    concerns = _concerns(options, outcome, len(history), aliased, separated)
    model = Model(
        family=family.name,
        names=problem.names,
        params=params[kept],
        classes=response.classes,
        n_obs=weighting.n_obs,
        df_resid=df_resid,
        loglik=family.loglik(half_deviance + response.saturated_loss, response, weighting),
        deviance=2 * half_deviance,
        null_deviance=null_deviance(problem),
        sigma=sigma,
        sigma_unbiased=sigma_unbiased,
        converged=outcome.stop is Stop.CONVERGED and not separated,
        n_passes=estimation.trace.passes(),
        history=history,
        aliased=tuple(aliased),
        separated=tuple(separated),
        _details=Details(
            fit_intercept=bool(options.fit_intercept),
            named=problem.named,
            has_offset=problem.has_offset,
            weight_type=weighting.kind if objective.source.block.weights is not None else None,
            l2=float(options.l2),
            solver="sgd" if options.solver == "sgd" else "newton",
            warnings=tuple(map(str, concerns)),
            why_no_cov=why_no_cov,
        ),
        _uncertainty=uncertainty,
    )
    return model, concerns
