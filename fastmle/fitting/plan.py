"""Choose the solvers of a fit, the accuracy that they must reach, and the kind of covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmle.data.sources.weights import UNSTATED
from fastmle.errors import InputError
from fastmle.fitting.options import MOST_FOR_HESSIAN, WIDE, Options
from fastmle.fitting.prepare import count_parameters
from fastmle.fitting.problem import FitProblem, require_ordinary_scales
from fastmle.fitting.units import decrement_unit
from fastmle.objective.objective import MOST_CLASSES_FOR_HESSIAN, Objective
from fastmle.solvers.accuracy import Accuracy
from fastmle.solvers.cholesky import MOST_BLUR
from fastmle.solvers.diagonal_sgd import DiagonalSgd
from fastmle.solvers.firth import Firth
from fastmle.solvers.iterations import Trace
from fastmle.solvers.l1.orthant import OrthantNewton
from fastmle.solvers.l1.proximal import ProximalNewton
from fastmle.solvers.l1.step import lasso_step
from fastmle.solvers.l1.working_set import WorkingSet
from fastmle.solvers.lbfgs import StepRule, free_step
from fastmle.solvers.newton import Newton
from fastmle.solvers.newton_cg import NewtonCg
from fastmle.solvers.protocol import Solver
from fastmle.solvers.sgd import Sgd
from fastmle.support.checks import Seed
from fastmle.support.remedies import spelt, stock

# Up to this many rows Newton runs to rounding level, which costs next to nothing.
SMALL = 100_000
_NEWTON_TOL, _SGD_TOL = 1e-9, 2e-5
# With L1, a Hessian of all the columns costs less than choosing some of them: up to this many
# parameters, or with this many rows for each.
_NARROW, _TALL = 200, 100
# Only a Hessian finds every alias and separation, so Newton finishes Newton-CG's work if it can.
_MOST_FOR_NEWTONS_FINISH = WIDE
# `partial_fit` keeps a Hessian between batches up to this many parameters, and else its diagonal.
MOST_FOR_PAST_HESSIAN = 500
# The next batch will move the estimate by about a standard error, so a tenth of one is enough.
_BATCH_ACCURACY = Accuracy(1e-7, 0.1, 0.05, needs_hessian=True, needs_proof=False)


@dataclass(frozen=True)
class Plan:
    name: str  # The solver's name, as `fit` spells it.
    solvers: Sequence[Solver]  # Each starts where the one before it stopped.
    trace: Trace
    cov: str | None
    why_no_cov: str
    # The rule for Newton's steps on samples, if the start is to come from those.
    sample_rule: StepRule | None = None
    fallback: Solver | None = None  # For when the last solver cannot prove its result.
    diagnoses: bool = True  # Whether aliasing and separation are looked for.
    refines: bool = False  # Whether least squares is taken to its last digit.
    why_robust: str = ""  # Why the errors are robust, if y alone has made them so.
    is_in_path: bool = False  # Whether the fit shared its passes with others in a path.
    may_narrow: bool = False  # Whether the accuracy leaves room for Hessians in float32.


def plan(problem: FitProblem, seed: Seed = 0) -> Plan:
    objective, options, data = problem.objective, problem.options, problem.data
    size, source = objective.size, objective.source
    if options.is_online:
        accuracy = replace(_BATCH_ACCURACY, dispersion_rows=_dispersion_rows(objective))
        narrow, wide = (ProximalNewton, OrthantNewton) if options.l1 else (Newton, NewtonCg)
        trace = Trace(30)
        solver = (wide if objective.diagonal_only else narrow)(accuracy, trace)
        why = "It was learnt batch by batch. Use fit() on all the rows."
        return Plan("sgd", [solver], trace, None, why, diagnoses=False)

    name, n_parameters = options.solver, count_parameters(data.terms, data.response, options)
    name = "newton" if options.needs_newton else name
    options.require_size(n_parameters, n_classes := data.response.n_predictors)
    if not objective.allows_hessian:
        size = MOST_FOR_HESSIAN + 1  # So that no solver with a Hessian is chosen.
    if name == "auto":
        is_narrow = n_parameters <= WIDE and objective.allows_hessian
        name = "newton" if options.firth or options.names_a_cov or is_narrow else "newton-cg"
    if name == "newton-cg":
        require_ordinary_scales(objective.coordinates)
    cov, why_no_cov = _covariance(options, name, objective.size, n_classes)
    if why_robust := _why_no_variance(problem) if cov == "classical" else "":
        cov, why_no_cov = (None, no_robust_firth(why_robust)) if options.firth else ("hc1", "")
    accuracy, is_csr = accuracy_for(problem, cov), source.example.is_csr
    trace = Trace(
        options.max_iter or (50 if name == "sgd" else 100),
        data.weighting.n_present / objective.family.loss_unit,
        lambda: source.meter.rows_read / source.n_rows,
        options.callback,
    )
    using = partial(Plan, name, trace=trace, cov=cov, why_no_cov=why_no_cov, why_robust=why_robust)

    if options.has_random:  # This fit only starts the mixed one, and has no errors of its own.
        accuracy = replace(
            accuracy, gap=1e-7, decrement=0.1, eta_change=0.05, is_rounding_level=False
        )
        return using([Newton(accuracy, trace)], sample_rule=free_step)
    if options.family.predictors:  # `solve_locally` makes a solver for each start.
        return using([])
    if options.firth:
        firth = Firth(replace(accuracy, needs_hessian=True), trace, 1 / data.weighting.unit)
        return using([firth], sample_rule=free_step)
    if (objective.limits and objective.limits.chains) or (options.l1 and options.needs_newton):
        return using([ProximalNewton(accuracy, trace)], sample_rule=lasso_step)
    if options.l1 or objective.limits:
        is_tall = objective.n_rows >= _TALL * size and not is_csr
        if name == "newton" and (size <= _NARROW or (is_tall and size <= WIDE)):
            return using([ProximalNewton(accuracy, trace)], sample_rule=lasso_step)
        return using([WorkingSet(accuracy, trace)])
    newton = Newton(accuracy, trace, tries_safe_steps=not data.panel)
    fallback = newton if size <= MOST_FOR_HESSIAN else None
    if name == "sgd":
        # With CSR, a Hessian outweighs the non-zeros sooner.
        tol, rng = options.tol or _SGD_TOL, np.random.default_rng(seed)
        if size <= (WIDE // 4 if is_csr else WIDE):
            return using([Sgd(tol, trace, rng)])
        # SGD's estimate of the gap proves nothing, so Newton-CG has the last word.
        accuracy = replace(accuracy, gap=tol, decrement=math.inf, is_rounding_level=False)
        check = NewtonCg(accuracy, trace, can_hand_over=fallback is not None)
        return using([DiagonalSgd(tol, trace, rng), check], fallback=fallback)
    using = partial(using, refines=objective.has_constant_hessian)
    # HC3 divides by 1 - leverage, which would magnify a Hessian's error.
    is_loose = accuracy.eta_change >= 5 * MOST_BLUR and cov != "hc3"
    # With thousands of levels, a factorisation costs as much as hundreds of passes.
    if options.has_smooths or (
        name == "newton" and not (size > WIDE and source.example.is_mostly_sparse)
    ):
        return using([newton], sample_rule=free_step, may_narrow=is_loose and objective.may_narrow)
    if cov or name == "newton" or (size <= _MOST_FOR_NEWTONS_FINISH and not options.penalised):
        rough = replace(accuracy, needs_proof=False)
        return using([NewtonCg(rough, trace.first_half(), can_hand_over=True), newton])
    return using([NewtonCg(accuracy, trace, can_hand_over=fallback is not None)], fallback=fallback)


def _dispersion_rows(objective: Objective) -> int | None:
    return objective.n_rows if objective.family.dispersion.is_estimated else None


def accuracy_for(problem: FitProblem, cov: str | None) -> Accuracy:
    weighting, tol = problem.data.weighting, problem.options.tol or _NEWTON_TOL
    slack, rounding_level = math.sqrt(tol / _NEWTON_TOL), 1e-9
    # Standard errors are off by half the last step's eta change. A sandwich has the Hessian twice.
    eta_change = slack * (1.8e-3 if cov in (None, "classical") else 0.9e-3)
    barrier = problem.objective.barrier
    is_small = problem.options.tol is None and weighting.n_present <= SMALL
    return Accuracy(
        gap=max(tol, 1e-20),
        decrement=max(1e-3 * slack / math.sqrt(max(1.0, weighting.unit)), 1e-9),
        eta_change=rounding_level if is_small else min(max(eta_change, rounding_level), 0.1),
        needs_hessian=is_small or cov is not None,
        is_rounding_level=is_small,
        dispersion_rows=_dispersion_rows(problem.objective),
        # One standard error changes a gap between thresholds by about 1 / sqrt(its level's rows).
        steepness=2 / math.sqrt(barrier.weights.min()) if barrier else 0.0,
        unit=decrement_unit(problem),
    )


def _why_no_variance(problem: FitProblem) -> str:
    """For cov="auto", say why the family's variance cannot be y's, if y alone shows that."""
    response, weighting = problem.data.response, problem.data.weighting
    family = problem.objective.family
    # Precision weights are exposures or trials, which may turn y into counts.
    is_scaled = weighting.is_given and not weighting.replicated
    if problem.options.cov == "auto" and is_scaled and (family.has_spread or family.is_conditional):
        return "its likelihood counts a row of precision w as w rows"
    if problem.options.cov != "auto" or family.dispersion.is_estimated or is_scaled:
        return ""
    if family.has_labels and response.saturated_loss:
        return "y holds proportions with no numbers of trials"
    return "" if response.is_whole else "y is not whole, so it holds no counts"


def no_robust_firth(why_robust: str) -> str:
    return (
        f"Classical errors cannot hold, as {why_robust}, and Firth's fit has no robust ones. Fit "
        f"again without {spelt('firth')}, or with {spelt('cov', 'classical')}."
    )


def _covariance(
    options: Options, solver: str, n_parameters: int, n_classes: int
) -> tuple[str | None, str]:
    """Return the kind of covariance to compute or, if there is none, advice on how to get one."""
    robust = options.grouped_by or options.weight_type == "sampling"
    usual = {"time": "hac", "strata": "hc0"}.get(
        options.grouped_by, "hc1" if robust else "classical"
    )
    is_skipped = solver != "newton" or n_parameters > WIDE
    asking = usual if is_skipped else "auto"
    kind, reason = options.cov, ""
    if kind is None:
        reason = f"The fit had {spelt('cov', None)}. Fit again with {spelt('cov', asking)}."
    if kind == "auto":
        kind = usual
        if is_skipped:
            when = (
                f"past {WIDE:,} parameters"
                if n_parameters > WIDE
                else f"with {spelt('solver', solver)}"
            )
            kind, reason = (
                None,
                f"{spelt('cov', 'auto')} skips them {when}. Fit again with {spelt('cov', usual)}.",
            )
    if options.weight_type == UNSTATED:
        kind, reason = None, f"Errors depend on what the weights mean. {stock('choose_a_type')}"
    if options.penalised:
        kind, reason = (
            None,
            (
                "A penalty biases the estimates towards 0, so standard errors and p-values would "
                f"mislead. Fit again with {stock('no_penalty')}."
            ),
        )
        if options.names_a_cov:
            raise InputError(f"{spelt('cov', options.cov)} cannot go with a penalty. {reason}")
    if n_parameters > MOST_FOR_HESSIAN:
        reason = (
            f"They need at most {MOST_FOR_HESSIAN:,} parameters, and this model has "
            f"{n_parameters:,}. Use fewer columns or levels, or {spelt('absorb')} a large factor."
        )
    if n_classes > MOST_CLASSES_FOR_HESSIAN:
        reason = f"They need at most {MOST_CLASSES_FOR_HESSIAN} classes. Merge rare ones."

    if (given := options.grouped_by) and kind is None:
        raise InputError(
            f"{spelt(given)} changes only the standard errors, and there are none. {reason} "
            f"Or leave out {spelt(given)}."
        )
    if given and kind not in (kinds := ["hac"] if given == "time" else ["hc0", "hc1"]):
        choices = " or ".join(f'"{choice}"' for choice in kinds)
        raise InputError(f"{spelt('cov', kind)} cannot go with {spelt(given)}. Use {choices}.")
    if robust and kind == "classical":
        raise InputError(
            f"Sampling weights need robust errors. Use {spelt('cov', 'hc0')} or "
            f"{spelt('cov', 'hc1')}."
        )
    return kind, "" if kind else reason
