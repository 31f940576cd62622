"""The third step of a fit: build the Model, with its statistics, standard errors and warnings."""

import math
from dataclasses import replace

import numpy as np

from fastmle.absorbed.effects import Effects
from fastmle.diagnostics.aliasing import alias_checks
from fastmle.diagnostics.separation import involved
from fastmle.fitting.concerns import (
    bias_notes,
    limit_notes,
    overdispersion_notes,
    warn_of_blind_sandwich,
    warn_of_lost_digits,
    warn_of_mended_covariance,
    warn_of_no_overdispersion,
    warn_of_solution,
)
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.recording import new_model
from fastmle.fitting.solve import Solution
from fastmle.fitting.theta import theta_stderr
from fastmle.fitting.ties import break_ties
from fastmle.inference.covariance import classical_root, information
from fastmle.inference.sandwich import sandwich
from fastmle.inference.wald import Uncertainty
from fastmle.model import Model
from fastmle.objective.face import Face
from fastmle.objective.penalty import Penalty
from fastmle.solvers.protocol import Stop

# Rounding is 1e-16 times its square, which here reaches the errors' third digit.
_TOO_AMPLIFIED = 3e6


def _uncertainty(
    problem: FitProblem,
    solution: Solution,
    cov: str,
    df_resid: float,
    dispersion: float,
    n_nested: int,
) -> Uncertainty:
    repairs, weighting, clusters = solution.repairs, problem.data.weighting, problem.data.clusters
    objective, _, cholesky = at = information(repairs.objective, solution.outcome)
    if cholesky.amplification > _TOO_AMPLIFIED and solution.outcome.stop is Stop.CONVERGED:
        warn_of_lost_digits()
    if cov == "classical":
        root = classical_root(objective, cholesky, dispersion / problem.unit)
    elif df_resid <= 0:
        root = classical_root(objective, cholesky, math.nan)
    else:
        root, blind, is_mended = sandwich(
            at, solution.outcome, cov, weighting, df_resid + n_nested, clusters
        )
        if is_mended:
            warn_of_mended_covariance()
        if len(blind):
            places = involved(objective.coordinates, blind)
            warn_of_blind_sandwich(
                problem.names_at(np.flatnonzero(places).tolist()), bool(clusters)
            )
    undetermined, own = [*repairs.aliased, *repairs.separated], problem.objective.coordinates
    if face := solution.face:
        root, undetermined = root[:, face.leaders], [*undetermined, *face.held]
    if own.n_predictors > 1:  # The solve may have taken another class as its reference.
        root = own.against_reference(root)
        undetermined = [
            *own.free[np.isin(own.free % own.width, np.mod(repairs.aliased, own.width))],
            *repairs.separated,
        ]
    df = df_resid if objective.family.dispersion.is_estimated else None
    shift, kept, separating = own.shift, problem.places.ravel(), objective.separating
    if problem.thresholds:  # It has no interval for a row, so its root need not stay centred.
        root, undetermined = (
            problem.signed(own.uncentre(root)[:, kept]),
            np.argsort(kept)[undetermined].tolist(),
        )
        shift, kept, separating = np.zeros(len(shift)), np.arange(len(kept)), None
    return Uncertainty(
        kind=cov,
        root=root,
        shift=shift,
        kept=kept,
        undetermined=undetermined,
        separating=separating,
        df=clusters.n_present - 1 if clusters else df,
        n_clusters=clusters.n_present if clusters else None,
    )


def _half_deviance(problem: FitProblem, solution: Solution) -> float:
    """What is left of the objective without the penalty, in the caller's units of weight."""
    (repairs, outcome, params, *_), unit = solution, problem.unit
    objective = repairs.objective
    half = max(0.0, unit * (outcome.value - objective.penalty.value(params)))
    if objective.penalty and half < 1e-6 * unit * outcome.value:  # The subtraction lost digits.
        return unit * replace(objective, penalty=Penalty()).evaluate(outcome.params).value
    return half


def _count_estimated(problem: FitProblem, solution: Solution) -> int:
    coordinates = problem.objective.coordinates
    free = coordinates.free
    if problem.options.l1:  # The lasso's degrees of freedom (Zou, Hastie and Tibshirani 2007).
        is_counted = coordinates.by_predictor(solution.params) != 0
        is_counted[:, coordinates.intercepts] = True
        return int(np.count_nonzero(is_counted & coordinates.is_free))
    if problem.objective.limits:
        face = solution.face or Face.at(problem.objective, solution.outcome.params)
        free = face.restricted(problem.objective).coordinates.free
    return len(free) - len(solution.repairs.aliased)


def build_model(
    problem: FitProblem,
    plan: Plan,
    solution: Solution,
    null_value: float,
    concerns: list[Warning],
    effects: Effects | None = None,
) -> Model:
    """`concerns` are being collected. The model records them, with those that are found here."""
    solution = solution._replace(params=break_ties(problem, solution.params))
    (repairs, outcome, params, shape, _), family = solution, problem.objective.family
    weighting, response = problem.data.weighting, problem.data.response
    half_deviance = _half_deviance(problem, solution)
    df_resid = (
        weighting.n_obs - _count_estimated(problem, solution) - (effects.rank if effects else 0)
    )
    dispersion, sigma, sigma_unbiased = 1.0, None, None
    if family.dispersion.is_variance:
        sigma = math.sqrt(2 * half_deviance / weighting.n_obs)
        sigma_unbiased = math.sqrt(2 * half_deviance / df_resid) if df_resid > 0 else math.nan
        dispersion = sigma_unbiased**2
    elif family.dispersion.is_estimated:
        pearson = problem.unit * repairs.objective.pearson(outcome.params)
        dispersion = pearson / df_resid if df_resid > 0 else math.nan
    aliased, separated = map(problem.names_at, (repairs.aliased, repairs.separated))
    warn_of_solution(plan, outcome, problem.names_at(repairs.redundant), separated, family)
    theta_error = None
    if shape:
        response = replace(response, log_constant=weighting.unit * shape.saturated)
        if problem.options.family.options["theta"] is None:
            theta_error = theta_stderr(problem, shape, params, plan.cov)
            if family.options["theta"] == math.inf:
                warn_of_no_overdispersion()
    n_nested = effects.rank - effects.cluster_rank if effects and effects.cluster_rank else 0
    errors = (
        _uncertainty(problem, solution, plan.cov, df_resid, dispersion, n_nested)
        if plan.cov
        else None
    )
    notes = overdispersion_notes(problem, solution, df_resid) if plan.cov == "classical" else []
    # Absorbed effects take part in the aliases, so they hold the check themselves.
    rank = None if effects else repairs.rank
    if rank and solution.face:  # Pooled columns were one.
        rank = rank._replace(null=rank.null[:, solution.face.leaders])
    checks = alias_checks(problem.objective, rank) if rank else None
    return new_model(
        problem,
        plan,
        solution,
        concerns,
        notes + bias_notes(problem) + limit_notes(problem, solution),
        n_obs=weighting.n_obs,
        _df_resid=df_resid,
        _loglik=family.loglik(half_deviance + response.saturated_loss, response, weighting),
        deviance=2 * half_deviance,
        null_deviance=2 * problem.unit * null_value,
        _sigma=sigma,
        _sigma_unbiased=sigma_unbiased,
        _dispersion=dispersion,
        _theta_stderr=theta_error,
        converged=outcome.stop is Stop.CONVERGED and not separated,
        n_passes=plan.trace.passes(),
        history=tuple(plan.trace.rows),
        aliased=tuple(aliased),
        separated=tuple(separated),
        _uncertainty=errors,
        _alias_checks=checks,
        _effects=effects,
    )
