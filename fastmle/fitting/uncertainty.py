"""Find a solved fit's standard errors: which kind can hold, and which of them the data measures."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastmle.diagnostics.aliasing import NEGLIGIBLE
from fastmle.fitting.concerns import (
    describe_dispersion,
    dispersion_note,
    undersmoothing_note,
    warn_of_lost_digits,
    warn_of_mended_covariance,
    warn_of_unmeasured,
)
from fastmle.fitting.plan import SMALL, Plan, no_robust_firth
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.smooths import has_free_dispersion
from fastmle.fitting.solve import Solution
from fastmle.inference.covariance import Information, classical_root, information, whitened
from fastmle.inference.joint import with_effects_following, with_plain_intercept
from fastmle.inference.overdispersion import wrong_dispersion
from fastmle.inference.rowwise import Demean
from fastmle.inference.sandwich import Sandwich, sandwich
from fastmle.inference.wald import Uncertainty, least_freedom
from fastmle.objective.objective import Objective
from fastmle.solvers.cholesky import NEARLY_DEPENDENT
from fastmle.solvers.protocol import Stop

# Rounding is 1e-16 times the amplification squared, which here reaches the errors' third digit.
_TOO_AMPLIFIED = 3e6


def check_dispersion(
    problem: FitProblem, plan: Plan, solution: Solution, deviance: float, df_resid: float
) -> tuple[Plan, Solution, list[str]]:
    """Classical errors that take the dispersion to be 1 give way to HC1 where it clearly is not.

    If they were asked for, they get a note instead.
    """
    objective, data, outcome = problem.objective, problem.data, solution.outcome
    if solution.marginal:
        return plan, solution, solution.marginal.notes
    is_assumed = plan.cov == "classical" and not objective.family.dispersion.is_estimated
    is_testable = data.response.shows_dispersion and df_resid > 0 and outcome.stop is Stop.CONVERGED
    if not (is_assumed and is_testable):
        return plan, solution, []
    dispersion = wrong_dispersion(objective, solution.params, data.weighting, deviance, df_resid)
    if dispersion is None:
        return plan, solution, []
    if problem.options.cov != "auto":
        return plan, solution, [dispersion_note(dispersion)]
    why = describe_dispersion(dispersion)
    notes = [undersmoothing_note()] * bool(objective.roughness)
    if problem.options.firth:
        return replace(plan, cov=None, why_no_cov=no_robust_firth(why)), solution, []
    if data.weighting.n_present > SMALL:  # The solver's Hessian is too rough to be used twice.
        solution = solution._replace(outcome=outcome._replace(cholesky=None))
    return replace(plan, cov="hc1", why_robust=why), solution, notes


def _apart_from_effects(objective: Objective) -> tuple[Objective, Demean]:
    from fastmle.profiles.profile import Absorbed
    from fastmle.profiles.projection import demean_under

    assert isinstance(objective, Absorbed)
    return objective.plain, partial(demean_under, objective.state.demeaner)


def _theta_curvature(problem: FitProblem, solution: Solution) -> float | None:
    """Give the objective's curvature in theta, if theta was estimated at an ordinary optimum."""
    if solution.shape is None or problem.options.family.options["theta"] is not None:
        return None
    is_finite = problem.objective.family.options["theta"] < math.inf
    return -solution.shape.curvature if is_finite and solution.shape.curvature < 0 else None


def _robust(
    problem: FitProblem, solution: Solution, kind: str, df_resid: float
) -> tuple[Information, Sandwich]:
    objective, outcome, data = solution.repairs.objective, solution.outcome, problem.data
    theta, demean = _theta_curvature(problem, solution) and objective.family.options["theta"], None
    if data.panel:
        if outcome.cholesky is None:  # Evaluating it demeans the columns at the optimum.
            objective.evaluate(outcome.params)
        objective, demean = _apart_from_effects(objective)
    demean = getattr(objective, "demean", demean)  # A conditional objective has its own `demean`.
    if demean and theta:
        objective = with_effects_following(objective, outcome.params, theta, demean)

    # A density's logarithm says nothing of the size of the scores. Whitened, they are about 1.
    value = data.weighting.n_present / 2 if objective.family.predictors else outcome.value

    def found_at(at: Information) -> tuple[Information, Sandwich]:
        at = with_plain_intercept(at) if theta else at
        return at, sandwich(at, value, kind, data.weighting, df_resid, data.rule, theta, demean)

    at, found = found_at(information(objective, outcome, expected=False))
    # The meat's rounding grows by amplification^2, which swamps a variance that is nearly 0.
    if found.is_quiet and NEARLY_DEPENDENT < at.cholesky.amplification < math.inf:
        return found_at(whitened(at, NEARLY_DEPENDENT))
    return at, found


def _smoothing_bias(at: Information, variance: float) -> np.ndarray:
    """Give a root of V S V, which the Bayesian covariance has beyond the sampling one. V is the
    penalised Hessian's inverse. Without this, robust bands would be too narrow about a bend."""
    coordinates, root = at.objective.coordinates, at.cholesky.root
    rows = [
        term.rows(coordinates) * np.sqrt(variance * term.strength * term.sizes)[:, None]
        for term in at.objective.roughness
    ]
    return coordinates.centred(np.vstack(rows) @ root.T @ root)


def _lost_directions(at: Information, root: np.ndarray) -> np.ndarray:
    """Find the directions in which rounding has spoilt the Hessian, in the form of
    `Uncertainty.unmeasured`."""
    objective, _, cholesky = at
    if cholesky.amplification <= _TOO_AMPLIFIED:
        return root[:0]
    amplifications = cholesky.amplifications
    is_lost = amplifications >= min(_TOO_AMPLIFIED, amplifications.max() / 10)
    whole = objective.coordinates.centred(cholesky.root)
    return np.asarray(whole[is_lost] * (np.linalg.norm(root) / np.linalg.norm(whole)))


def _as_reported(problem: FitProblem, solution: Solution, root: np.ndarray) -> np.ndarray:
    """Convert rows over the solve's centred parameters to rows over those of `Uncertainty`."""
    own = problem.objective.coordinates
    if solution.face:
        root = root[:, solution.face.leaders]
    if own.has_classes:  # The solve may have taken another class as its reference.
        root = own.against_reference(root)
    if problem.thresholds:  # An ordinal row has no interval, so the root need not stay centred.
        root = problem.signed(own.uncentre(root)[:, problem.places.ravel()])
    return root


def _undetermined(problem: FitProblem, solution: Solution) -> list[int]:
    repairs, own = solution.repairs, problem.objective.coordinates
    aliased = repairs.aliased
    if own.has_classes:
        aliased = own.free[np.isin(own.free % own.width, np.mod(aliased, own.width))].tolist()
    places = [*aliased, *repairs.separated, *(solution.face.held if solution.face else ())]
    return np.argsort(problem.places.ravel())[places].tolist() if problem.thresholds else places


def _aliases(problem: FitProblem, solution: Solution) -> np.ndarray | None:
    rank, own = solution.repairs.rank, problem.objective.coordinates
    if rank is None or not rank.null.any() or solution.face:
        return None
    null = rank.null.reshape(-1, own.width)
    # Every class has the same aliases.
    null = null[null.any(axis=1)][: len({*np.mod(rank.aliased, own.width).tolist()})]
    norms = rank.norms[: own.width]
    sizes = np.abs(null) * norms
    is_in = (sizes >= NEGLIGIBLE * sizes.max(axis=1, keepdims=True)) | (norms == 0)
    return np.asarray((null * is_in)[:, 1 : own.width - own.n_steps])


def _names_lacking(problem: FitProblem, errors: Uncertainty, unmeasured: np.ndarray) -> list[str]:
    """The names of the parameters that lose their errors to some unmeasured directions."""
    before, after = (replace(errors, unmeasured=u).stderr() for u in (None, unmeasured))
    is_lost = (np.isnan(after) & ~np.isnan(before)).reshape(-1, len(problem.names)).any(axis=0)
    return [problem.names[j] for j in np.flatnonzero(is_lost)]


def find_errors(
    problem: FitProblem,
    plan: Plan,
    solution: Solution,
    df_resid: float,
    dispersion: float,
    n_nested: int,
) -> tuple[Uncertainty, float]:
    """The covariance, and theta's standard error. `n_nested` counts the absorbed effects that lie
    in clusters."""
    assert plan.cov is not None
    objective, outcome = solution.repairs.objective, solution.outcome
    own, clusters, theta_stderr = problem.objective.coordinates, problem.data.clusters, math.nan
    blind = lost = np.zeros((0, own.size))
    doubts = None
    if outcome.stop is not Stop.CONVERGED or (plan.cov != "classical" and df_resid <= 0):
        root = np.full((1, own.size), np.nan)
    elif marginal := solution.marginal:
        root = marginal.root * math.sqrt(dispersion / problem.unit)
        theta_stderr, doubts = marginal.theta_stderr, marginal.doubts
    elif plan.cov == "classical":
        at = information(objective, outcome, expected=True)
        root = classical_root(at.objective, at.cholesky, dispersion / problem.unit)
        lost = _lost_directions(at, root)
        if curvature := _theta_curvature(problem, solution):  # At fixed coefficients, as glm.nb's.
            theta_stderr = 1 / math.sqrt(curvature * problem.data.weighting.unit)
    else:
        at, found = _robust(problem, solution, plan.cov, df_resid + n_nested)
        root, blind, is_mended, theta_stderr, _ = found
        if objective.roughness:
            if has_free_dispersion(problem) and not objective.family.dispersion.is_estimated:
                dispersion = problem.unit * at.objective.pearson(at.params) / df_resid
            root = np.vstack([root, _smoothing_bias(at, dispersion / problem.unit)])
        lost = _lost_directions(at, root)
        if is_mended:
            warn_of_mended_covariance()

    shift, kept, separating = own.shift, problem.places.ravel(), objective.separating
    if problem.thresholds:
        shift, kept, separating = np.zeros(len(shift)), np.arange(len(kept)), None
    df = df_resid if objective.family.dispersion.is_estimated else None
    df = df if doubts is None else least_freedom(doubts)
    errors = Uncertainty(
        kind=plan.cov,
        root=_as_reported(problem, solution, root),
        shift=shift,
        kept=kept,
        undetermined=_undetermined(problem, solution),
        separating=separating,
        df=problem.data.rule.df or df,
        doubts=doubts,
        n_clusters=clusters.n_present if clusters else None,
        aliases=_aliases(problem, solution),
        reason=plan.why_robust,
    )
    if len(blind) or len(lost):
        blind, lost = (_as_reported(problem, solution, rows) for rows in (blind, lost))
        if len(blind) and (names := _names_lacking(problem, errors, blind)):
            warn_of_unmeasured(names, problem.options.grouped_by, bool(clusters))
        if len(lost) and (names := _names_lacking(problem, errors, lost)):
            warn_of_lost_digits(names)
        errors = replace(errors, unmeasured=np.vstack([blind, lost]))
    return errors, theta_stderr
