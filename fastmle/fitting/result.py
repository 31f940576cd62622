"""The third step of a fit: build the Model, with its statistics, standard errors and warnings."""

import math
from dataclasses import replace

import numpy as np

from fastmle.diagnostics.aliasing import alias_checks
from fastmle.fitting.concerns import (
    bias_notes,
    curve_notes,
    limit_notes,
    warn_of_no_overdispersion,
    warn_of_solution,
)
from fastmle.fitting.options import WIDE
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.recording import new_model
from fastmle.fitting.smooths import curves_of
from fastmle.fitting.solve import Solution
from fastmle.fitting.ties import break_ties
from fastmle.fitting.uncertainty import check_dispersion, find_errors
from fastmle.inference.covariance import information
from fastmle.inference.effective import effective_count
from fastmle.model.fitted import Fitted
from fastmle.model.record import Curve
from fastmle.objective.face import Face
from fastmle.objective.penalty import Penalty
from fastmle.profiles.effects import Effects
from fastmle.solvers.protocol import Stop

# A path takes a Hessian for each penalty only up to this many products. More would slow it.
_SMALL_HESSIAN = 2 * 10**6


def _half_deviance(problem: FitProblem, solution: Solution) -> float:
    """Give the objective's value without the penalty, in the caller's units of weight."""
    (repairs, outcome, params, *_), unit = solution, problem.unit
    objective = repairs.objective
    centred = objective.coordinates.centred(outcome.params)
    added = objective.penalty.value(params) + sum(
        term.at(centred)[0] for term in objective.roughness
    )
    half = unit * (outcome.value - added)
    if objective.family.predictors:  # `half` is minus the log-likelihood, which has no bound.
        return math.nan if repairs.running and outcome.stop is not Stop.CONVERGED else half
    half = max(0.0, half)
    if objective.penalty and half < 1e-6 * unit * outcome.value:  # The subtraction lost digits.
        return unit * replace(objective, penalty=Penalty()).evaluate(outcome.params).value
    return half


def _count_estimated(problem: FitProblem, plan: Plan, solution: Solution) -> float:
    """The effective number of coefficients."""
    objective, options = problem.objective, problem.options
    coordinates, n_aliased = objective.coordinates, len(solution.repairs.aliased)
    if solution.outcome.may_hide_aliases and not options.l2:
        return math.nan
    if not (options.penalised or objective.limits):
        return len(coordinates.free) - n_aliased
    # Each place's leader is the place that it moves with, or -1 if it is held.
    leaders = np.arange(coordinates.size)
    if objective.limits:
        face = solution.face or Face.at(objective, solution.outcome.params)
        leaders = np.where(face.is_fixed, -1, face.leaders)
    if options.l1:  # The lasso's degrees of freedom (Zou, Hastie and Tibshirani 2007).
        is_zero = coordinates.by_predictor(solution.params) == 0
        is_zero[:, coordinates.intercepts] = False
        leaders[is_zero.ravel()] = -1
    if options.l2:
        objective = solution.repairs.objective
        leaders = leaders[objective.coordinates.free]
        # A lasso's solver has Hessians of the columns in use, however many there are in all.
        has_hessian = plan.name == "newton" or (options.l1 and options.solver == "auto")
        is_cheap = has_hessian and objective.allows_hessian and np.sum(leaders >= 0) <= WIDE
        if plan.is_in_path:
            is_cheap = is_cheap and objective.n_rows * objective.size**2 <= _SMALL_HESSIAN
        return effective_count(objective, solution.outcome, leaders, bool(is_cheap))
    is_counted = (leaders == np.arange(coordinates.size))[coordinates.free]
    return int(np.count_nonzero(is_counted)) - n_aliased * (not options.l1)


def _curves(solution: Solution) -> list[Curve]:
    repairs, outcome, objective = solution.repairs, solution.outcome, solution.repairs.objective
    if not objective.roughness:
        return []
    if solution.marginal:
        return curves_of(objective.roughness, solution.marginal.root, repairs.aliased)
    at = information(objective, outcome, expected=True)
    root = at.objective.coordinates.centred(at.cholesky.root)
    return curves_of(objective.roughness, root, repairs.aliased)


def build_model(
    problem: FitProblem,
    plan: Plan,
    solution: Solution,
    null_value: float,
    concerns: list[Warning],
    effects: Effects | None = None,
) -> Fitted:
    """Build the model. It records `concerns`, a list that also collects the warnings given here."""
    solution = solution._replace(params=break_ties(problem, solution.params))
    (repairs, outcome, _, shape, _, marginal), family = solution, problem.objective.family
    weighting, response = problem.data.weighting, problem.data.response
    half_deviance = _half_deviance(problem, solution)
    n_absorbed = effects.rank if effects else 0
    curves = _curves(solution)
    n_spent: float = sum(
        len({*term.places} - {*repairs.aliased}) for term in repairs.objective.roughness
    )
    n_spent -= sum(curve.edf for curve in curves)
    df_resid = weighting.n_obs - _count_estimated(problem, plan, solution) + n_spent - n_absorbed
    dispersion, sigma, sigma_unbiased = 1.0, None, None
    if marginal and family.dispersion.is_variance:
        sigma = sigma_unbiased = math.sqrt(dispersion := marginal.dispersion)
    elif family.dispersion.is_variance:
        sigma = math.sqrt(2 * half_deviance / weighting.n_obs)
        sigma_unbiased = math.sqrt(2 * half_deviance / df_resid) if df_resid > 0 else math.nan
        dispersion = sigma_unbiased**2
    elif family.dispersion.is_estimated:
        pearson = problem.unit * repairs.objective.pearson(outcome.params)
        # `log_prob` and `sample` need a dispersion. With no df_resid, use n_obs, as sigma does.
        divisor = weighting.n_obs if math.isnan(df_resid) else df_resid
        dispersion = pearson / divisor if divisor > 0 else math.nan
    aliased, separated = map(problem.names_at, (repairs.aliased, repairs.separated))
    warn_of_solution(problem, plan, outcome, problem.names_at(repairs.redundant), separated)
    estimates_theta = problem.options.family.options.get("theta", 0) is None
    if shape:
        response = replace(response, log_constant=weighting.unit * shape.saturated)
        if estimates_theta and family.options["theta"] == math.inf:
            warn_of_no_overdispersion()
    plan, solution, notes = check_dispersion(problem, plan, solution, 2 * half_deviance, df_resid)
    n_nested = effects.rank - effects.cluster_rank if effects and effects.cluster_rank else 0
    errors, theta_stderr = (
        find_errors(problem, plan, solution, df_resid, dispersion, n_nested)
        if plan.cov
        else (None, math.nan)
    )
    # Absorbed effects take part in the aliases, so they hold the check themselves.
    rank = None if effects else repairs.rank
    if rank and solution.face:  # Pooled columns were solved as one.
        rank = rank._replace(null=rank.null[:, solution.face.leaders])
    if rank and family.is_conditional:
        rank = rank._replace(null=problem.objective.constant_mixes(rank.null, rank.norms))  # type: ignore[attr-defined]
    checks = alias_checks(problem.objective, rank) if rank else None
    loglik = family.loglik(half_deviance + response.saturated_loss, response, weighting)
    return new_model(
        problem,
        plan,
        solution,
        concerns,
        notes + bias_notes(problem) + limit_notes(problem, solution) + curve_notes(curves),
        n_obs=weighting.n_obs,
        _df_resid=df_resid,
        _loglik=marginal.loglik if marginal else loglik,
        deviance=2 * half_deviance,
        null_deviance=2 * problem.unit * null_value,
        _sigma=sigma,
        _sigma_unbiased=sigma_unbiased,
        _dispersion=dispersion,
        _theta_stderr=theta_stderr if estimates_theta else None,
        converged=outcome.stop is Stop.CONVERGED and not separated,
        n_passes=plan.trace.passes(),
        history=tuple(plan.trace.rows),
        aliased=tuple(aliased),
        separated=tuple(separated),
        uncertainty=errors,
        alias_checks=checks,
        effects=effects,
        random=marginal and marginal.random,
        curves=tuple(curves),
    )
