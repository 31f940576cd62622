"""The words in which a fit says what is wrong with it, each time with a remedy."""

import numpy as np

from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InferenceWarning,
    SeparationWarning,
    listing,
    warn,
)
from fastmle.families import Family
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.solve import Solution
from fastmle.solvers.protocol import Outcome, Stop

_REMEDIES = {
    Stop.MAX_ITER: "Raise max_iter",
    Stop.STALLED: "Rounding hides further progress: look for extreme values in X or the offset",
    Stop.UNBOUNDED: "Some parameters seem infinite, by separation: pass a penalty, such as l2=1e-4",
    Stop.UNPROVEN: (
        "Some columns are too nearly dependent for that estimate to be trusted: centre them, drop "
        "one, or pass a larger l2"
    ),
    Stop.UNABSORBED: (
        "That leaves out the absorbed effects, which did not settle: drop a factor that nearly "
        "repeats another, or look for extreme weights"
    ),
}
# Pearson's χ² is taken from a sample of about this many rows.
_SAMPLED_ROWS = 20_000
_OVERDISPERSED = 1.5
# With this many rows for each effect, a binary model's bias is down to about 2%.
_FEW_ROWS = 50


def warn_of_solution(
    plan: Plan, outcome: Outcome, aliased: list[str], separated: list[str], family: Family
) -> None:
    if aliased:
        warn(
            AliasedColumnWarning(
                f"Aliased, and left out with parameter 0: {listing(aliased)}. Each is constant or "
                "a combination of earlier columns. Drop them to silence this."
            )
        )
    if separated:
        firth = "firth=True, which keeps the intervals, or " * ("firth" in family.takes)
        warn(
            SeparationWarning(
                f"Separation: some rows are predicted perfectly, so no finite estimate exists for "
                f"{listing(separated)}. They are given large values of the right sign, and any "
                f"others their finite limits. For finite estimates pass {firth}a penalty, such as "
                "l2=1e-4, or drop or merge those columns."
            )
        )
    if outcome.may_hide_aliases:
        warn(
            InferenceWarning(
                "Some columns seem to be determined by others, and there are too many to find "
                "which. Their parameters are one solution of many, and df_resid, AIC and BIC may "
                "not count those aliases. Drop such columns, or pass a penalty, such as l2=1e-4."
            )
        )
    if outcome.stop is not Stop.CONVERGED:
        n_iter, remedy = len(plan.trace.rows), _REMEDIES[outcome.stop]
        if outcome.stop is Stop.MAX_ITER and plan.name == "sgd":
            remedy += ', or use solver="auto"'
        warn(
            ConvergenceWarning(
                f"The fit did not converge in {n_iter} iteration{'s' * (n_iter != 1)}. The "
                f"objective is an estimated {outcome.gap:.1e} above its optimum, relatively. "
                f"{remedy}."
            )
        )


def warn_of_blind_sandwich(names: list[str], is_clustered: bool) -> None:
    unit = "cluster" if is_clustered else "row"
    warn(
        InferenceWarning(
            f"The robust errors of {listing(names)} are too small. Each rests on one {unit}, or on "
            "rows that are fitted exactly, so its residuals are 0 and show no noise. Do not test "
            "those parameters, or merge their levels with others."
        )
    )


def warn_of_mended_covariance() -> None:
    warn(
        InferenceWarning(
            "The covariance clustered in several ways had negative eigenvalues, which were set to "
            "0. That happens with few clusters, and its errors and tests are then rough. Cluster "
            "only by variables with many levels."
        )
    )


def warn_of_no_overdispersion() -> None:
    warn(
        InferenceWarning(
            "y shows no overdispersion, so theta is infinite and has no standard error. This is "
            "the "
            'Poisson fit. Use family="poisson" to silence this.'
        )
    )


def warn_of_lost_digits() -> None:
    warn(
        InferenceWarning(
            "Rounding has cost the standard errors most of their digits: some columns are nearly "
            "dependent, or have far-out values. Centre those columns, or drop such rows."
        )
    )


def overdispersion_notes(problem: FitProblem, solution: Solution, df_resid: float) -> list[str]:
    """For classical errors that assume a dispersion of 1, where y can tell otherwise."""
    objective, weighting = solution.repairs.objective, problem.data.weighting
    if not problem.data.response.shows_dispersion or objective.family.dispersion.is_estimated:
        return []
    sample = objective
    if objective.n_rows > 2 * _SAMPLED_ROWS:
        sample = objective.sample(_SAMPLED_ROWS, np.random.default_rng(0))
    share = sample.n_rows / objective.n_rows
    if df_resid <= 0:
        return []
    dispersion = weighting.unit * sample.pearson(solution.outcome.params) / (share * df_resid)
    # Without overdispersion, it is 1 with a standard error of about sqrt(2 / df).
    if not dispersion > max(_OVERDISPERSED, 1 + 4 * (2 / (share * df_resid)) ** 0.5):
        return []
    counts = ', or with family="negative-binomial"' * (objective.family.name == "poisson")
    return [
        f"y is overdispersed: Pearson's dispersion is {'about ' * (share < 1)}{dispersion:.3g}, "
        f"and these errors assume 1. So they are about {dispersion**0.5:.1f} times too small. Fit "
        f'with dispersion="pearson" or cov="hc1"{counts}.'
    ]


def bias_notes(problem: FitProblem) -> list[str]:
    """The incidental parameter problem (Neyman and Scott 1948; Greene 2004)."""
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
        "do not shrink that bias. A linear or Poisson model has none."
    ]


def limit_notes(problem: FitProblem, solution: Solution) -> list[str]:
    if not solution.face or not (names := problem.names_at(solution.face.held)):
        return []
    return [
        f"At a bound, or pooled with a neighbour, and so with no standard error: {listing(names)}. "
        "The other errors take those limits as known."
    ]
