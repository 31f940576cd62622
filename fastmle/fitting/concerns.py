"""The words in which a fit says what is wrong with it, each time with a remedy."""

from collections.abc import Sequence

from fastmle.data.terms.roles import name_of
from fastmle.data.terms.terms import INTERCEPT
from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InferenceWarning,
    SeparationWarning,
    listing,
    warn,
)
from fastmle.families import Family
from fastmle.families.traced import Custom
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Solution
from fastmle.model.record import Curve
from fastmle.solvers.protocol import Outcome, Stop
from fastmle.support.remedies import spelt, stock

# With this many rows for each effect, a binary model's bias is down to about 2%.
_FEW_ROWS = 50


def _remedy_for(stop: Stop) -> str:
    return {
        Stop.MAX_ITER: f"Raise {spelt('max_iter')}",
        Stop.STALLED: "Rounding hides further progress: look for extreme values in X or the offset",
        Stop.UNBOUNDED: (
            "Some parameters seem infinite, by separation: pass a penalty, such as "
            f"{stock('some_penalty')}"
        ),
        Stop.UNPROVEN: (
            "Some columns are too nearly dependent for that estimate to be trusted: centre them, "
            f"drop one, or pass {stock('more_penalty')}"
        ),
        Stop.UNABSORBED: (
            "That leaves out the absorbed effects, which did not settle: drop a factor that nearly "
            "repeats another, or look for extreme weights"
        ),
        Stop.UNSETTLED: (
            "That leaves out the smooths' strengths and random factors' variances, which did not "
            "settle. Usually a curve or a factor fits some rows perfectly: lower k, or simplify it"
        ),
    }[stop]


def _warn_of_running(names: list[str], outcome: Outcome, family: Family) -> None:
    if outcome.stop is not Stop.CONVERGED:
        text = (
            f"The fit did not converge: {listing(names)} ran off, and the likelihood kept rising. "
            "A scale collapses in this way when some rows are fitted exactly, as in a level that "
            "has one row or one value of y. The errors and the log-likelihood are NaN. Merge such "
            "levels, or give the scale fewer terms."
        )
        return warn(ConvergenceWarning(text))
    advice = [text for name, text in family.if_unbounded.items() if f"{name}~{INTERCEPT}" in names]
    simpler = [
        name for name, predictor in family.limits.items() if f"{predictor}~{INTERCEPT}" in names
    ]
    if simpler:
        advice.append(f"Then use {spelt('family', simpler[0])}.")
    if not all(name.rpartition("~")[2] == INTERCEPT for name in names):
        advice.append(
            "For finite coefficients, drop or merge those columns, or pass a penalty, such as "
            f"{stock('some_penalty')}."
        )
    if isinstance(family, Custom):
        advice.append("If a higher maximum may lie elsewhere, give the Likelihood a `start`.")
    warn(
        SeparationWarning(
            f"No finite estimate was found for {listing(names)}: the likelihood levels off as they "
            "run off, by separation or towards a simpler model, or it does not tell them apart. "
            "They are given values near that limit, with no errors, and any others their own "
            f"limits. {' '.join(advice)}".rstrip()
        )
    )


def warn_of_solution(
    problem: FitProblem, plan: Plan, outcome: Outcome, aliased: list[str], separated: list[str]
) -> None:
    family, options = problem.objective.family, problem.options
    if aliased:
        others, hint = "earlier columns", ""
        if options.absorbs or family.is_conditional:
            others += " and the factors after the bar"
        # AER's ivreg repeats the exogenous terms after a bar, beside the instruments.
        if family.has_constant_hessian and {*aliased} & {*map(name_of, problem.data.absorbed)}:
            hint = " What follows a bar is absorbed. An instrument is written y ~ x | price ~ z."
        warn(
            AliasedColumnWarning(
                f"Aliased, and left out with parameter 0: {listing(aliased)}. Each is constant or "
                f"a combination of {others}. Drop them to silence this.{hint}"
            )
        )
    if separated and family.predictors:
        _warn_of_running(separated, outcome, family)
    elif separated:
        remedy = "drop or merge those columns"
        if not (options.has_smooths or options.has_random):
            firth = f"{spelt('firth', True)}, which keeps the intervals, or "
            penalty = f"a penalty, such as {stock('some_penalty')}"
            remedy = f"pass {firth * ('firth' in family.takes)}{penalty}, or {remedy}"
        cause = "some rows are predicted perfectly"
        if family.is_conditional:
            cause = "the likelihood rises for ever, as when a level has no events"
        warn(
            SeparationWarning(
                f"Separation: {cause}, so no finite estimate exists for "
                f"{listing(separated)}. They are given large values of the right sign, and any "
                f"others their finite limits. For finite estimates {remedy}."
            )
        )
    if outcome.may_hide_aliases:
        warn(
            InferenceWarning(
                "Some columns seem to be determined by others, and there are too many to find "
                "which. Their parameters are one solution of many, and df_resid, AIC and BIC are "
                f"NaN. Drop such columns, or pass a penalty, such as {stock('some_penalty')}."
            )
        )
    if outcome.stop is not Stop.CONVERGED and not (separated and family.predictors):
        n_iter, remedy = len(plan.trace.rows), _remedy_for(outcome.stop)
        if outcome.stop is Stop.MAX_ITER and plan.name == "sgd":
            remedy += f", or use {spelt('solver', 'auto')}"
        if outcome.stop is Stop.STALLED and family.predictors:
            remedy += ", or for a corner in the likelihood, as abs() makes"
        warn(
            ConvergenceWarning(
                f"The fit did not converge in {n_iter} iteration{'s' * (n_iter != 1)}. The "
                f"objective is an estimated {outcome.gap:.1e} above its optimum, relatively"
                f"{', and the standard errors are NaN' * bool(plan.cov)}. {remedy}."
            )
        )


def warn_of_unmeasured(names: list[str], grouped_by: str, is_clustered: bool) -> None:
    unit = "time" if grouped_by == "time" else "cluster"
    cause = (
        f"one {unit}, whose noise the fit takes up. An effect needs several {unit}s on each "
        f"side. If they are only controls, {spelt('absorb')} them"
        if is_clustered or unit == "time"
        else "one row, or on a few with the same y, whose noise the fit takes up. Merge such "
        f"levels with others, or use {spelt('cov', 'classical')} if the model's variance "
        "holds"
    )
    warn(
        InferenceWarning(
            f"Nothing in the data measures the robust errors of {listing(names)}, so they are NaN. "
            f"Each rests on {cause}."
        )
    )


def warn_of_mended_covariance() -> None:
    warn(
        InferenceWarning(
            "The covariance clustered in several ways had negative eigenvalues, as happens with "
            "few clusters. In those directions it takes the largest variance that one way gives. "
            "Cluster only by variables with many levels."
        )
    )


def warn_of_no_overdispersion() -> None:
    warn(
        InferenceWarning(
            "y shows no overdispersion, so theta is infinite and has no standard error. This is "
            f"the Poisson fit. Use {spelt('family', 'poisson')} to silence this."
        )
    )


def warn_of_lost_digits(names: list[str]) -> None:
    warn(
        InferenceWarning(
            f"Rounding has cost the standard errors of {listing(names)} their digits, so they are "
            "NaN. Some columns are nearly dependent, or have far-out values. Centre those "
            "columns, or drop such rows."
        )
    )


def describe_dispersion(dispersion: float) -> str:
    side = "over" if dispersion > 1 else "under"
    return f"y is {side}dispersed, with about {dispersion:.3g} times the model's variance"


def dispersion_note(dispersion: float) -> str:
    """Say how far off the classical errors are, where the caller asked for them."""
    ratio, side = (dispersion**0.5, "small") if dispersion > 1 else (dispersion**-0.5, "large")
    return (
        f"{describe_dispersion(dispersion)}. So these classical errors are about {ratio:.1f} "
        f"times too {side}. Fit with {spelt('cov', 'auto')} for robust ones."
    )


def bias_notes(problem: FitProblem) -> list[str]:
    """Note any incidental parameter bias (Neyman and Scott 1948; Greene 2004)."""
    panel, family = problem.data.panel, problem.options.family
    if panel is None or not (family.has_labels or family.options.get("theta", 0) is None):
        return []
    data = problem.data.weighting
    if (
        n_rows := (data.n_obs if data.kind == "sampling" else data.total) / max(panel.sizes)
    ) > _FEW_ROWS:
        return []
    what = (
        "The estimates are biased away from 0" if family.has_labels else "Theta is biased upwards"
    )
    return [
        f"{what}, because each absorbed effect rests on only about {n_rows:.3g} rows. More groups "
        "do not shrink that bias. A linear, "
        f"Poisson{' or conditional-logistic' * family.has_labels} model has none."
    ]


def limit_notes(problem: FitProblem, solution: Solution) -> list[str]:
    if not solution.face or not (names := problem.names_at(solution.face.held)):
        return []
    return [
        f"At a bound, or pooled with a neighbour, and so with no standard error: {listing(names)}. "
        "The other errors take those limits as known."
    ]


def curve_notes(curves: Sequence[Curve]) -> list[str]:
    labels = {curve.label: curve.width + 1 for curve in curves if curve.is_cramped}
    return [
        f"{label} uses nearly all the freedom that k={k} allows, so k may be too small. Fit again "
        f"with k={2 * k}, and see whether the curve changes."
        for label, k in labels.items()
    ]


def undersmoothing_note() -> str:
    return (
        "The smooths' strengths take the family's variance to hold, so the curves may be too "
        f"rough. Fit again with {spelt('dispersion', 'pearson')}."
    )
