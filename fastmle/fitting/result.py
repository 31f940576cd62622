"""Turn a Solution into a Model, with its statistics, standard errors and warnings."""

import math
from dataclasses import replace

import numpy as np

from fastmle.errors import AliasedColumnWarning, ConvergenceWarning, SeparationWarning, listing
from fastmle.fitting.options import Options
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Solution
from fastmle.inference.covariance import classical_root, robust_root
from fastmle.inference.wald import Uncertainty
from fastmle.model import Model
from fastmle.model.record import FitRecord
from fastmle.objective.penalty import Penalty
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.protocol import Outcome, Stop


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
        if outcome.stop is Stop.UNBOUNDED:
            remedy = "Some parameters seem infinite, by separation: pass a penalty, such as l2=1/N"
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


def _uncertainty(
    problem: FitProblem, solution: Solution, cov: str, df_resid: float, sigma: float | None
) -> Uncertainty:
    (repairs, outcome, _), weighting, clusters = solution, problem.weighting, problem.clusters
    objective, n_clusters = repairs.objective, clusters.n_present if clusters else None
    cholesky = outcome.cholesky or Cholesky(objective.evaluate(outcome.params, hessian=True))
    if cov == "classical":
        variance = 1.0 if sigma is None else sigma**2
        root = classical_root(objective, cholesky, variance / weighting.unit)
    elif df_resid <= 0:
        root = classical_root(objective, cholesky, math.nan)
    else:
        root = robust_root(objective, outcome.params, cholesky, cov, weighting, df_resid, clusters)
    df = n_clusters - 1 if n_clusters else df_resid if objective.family.quadratic else None
    undetermined, shift = [*repairs.aliased, *repairs.separated], objective.coordinates.shift
    return Uncertainty(
        cov, root, shift, problem.places.ravel(), undetermined, objective.separating, df, n_clusters
    )


def build_model(
    problem: FitProblem, solution: Solution, null_value: float, cov: str | None, why_no_cov: str
) -> tuple[Model, list[Warning]]:
    options, (repairs, outcome, params) = problem.options, solution
    objective, weighting, response = repairs.objective, problem.weighting, problem.response
    family, free = objective.family, problem.objective.coordinates.free

    # What is left of the objective without the penalty, in the caller's units of weight.
    half_deviance = max(0.0, weighting.unit * (outcome.value - objective.penalty.value(params)))
    if objective.penalty and half_deviance < 1e-6 * weighting.unit * outcome.value:
        unpenalised = replace(objective, penalty=Penalty())
        half_deviance = weighting.unit * unpenalised.evaluate(outcome.params).value
    n_estimated = len(free) - len(repairs.aliased)
    if options.l1:  # The lasso's degrees of freedom.
        n_estimated = int(
            np.count_nonzero((params[free] != 0) | (free % objective.coordinates.width == 0))
        )
    df_resid = weighting.n_obs - n_estimated
    sigma = sigma_unbiased = None
    if family.quadratic:
        sigma = math.sqrt(2 * half_deviance / weighting.n_obs)
        sigma_unbiased = math.sqrt(2 * half_deviance / df_resid) if df_resid > 0 else math.nan

    uncertainty = _uncertainty(problem, solution, cov, df_resid, sigma_unbiased) if cov else None
    aliased, separated = map(problem.names_at, (repairs.aliased, repairs.separated))
    history = tuple(repairs.trace.rows)
    concerns = _concerns(options, outcome, len(history), aliased, separated)
    model = Model(
        family=family.name,
        names=problem.names,
        params=problem.objective.coordinates.reported(
            params, problem.has_intercept, options.penalised
        ),
        classes=response.classes,
        n_obs=weighting.n_obs,
        df_resid=df_resid,
        loglik=family.loglik(half_deviance + response.saturated_loss, response, weighting),
        deviance=2 * half_deviance,
        null_deviance=2 * weighting.unit * null_value,
        sigma=sigma,
        sigma_unbiased=sigma_unbiased,
        converged=outcome.stop is Stop.CONVERGED and not separated,
        n_passes=repairs.trace.passes(),
        history=history,
        aliased=tuple(aliased),
        separated=tuple(separated),
        n_dropped=problem.n_dropped,
        _terms=problem.terms,
        _record=FitRecord(
            fit_intercept=bool(options.fit_intercept),
            has_offset=problem.has_offset,
            weight_type=weighting.kind if problem.has_weights else None,
            l1=float(options.l1),
            l2=float(options.l2),
            standardize=bool(options.standardize),
            solver=options.solver,
            warnings=tuple(map(str, concerns)),
            why_no_cov=why_no_cov,
        ),
        _uncertainty=uncertainty,
    )
    return model, concerns
