"""Fit the groups that need no repair in the compiled loop, and make their models when asked.

A group is plain if it is small, its optimum is proved, its columns are clearly independent and its
errors are classical. Whatever is in doubt is left to the general solver, which decides.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.source import PILOT
from fastmle.data.sources.weights import UNSTATED, Weighting
from fastmle.data.terms.labels import Seen
from fastmle.families import Family
from fastmle.families.binary import Binary
from fastmle.families.linear import Linear
from fastmle.families.poisson import Poisson
from fastmle.families.stirling import log_peak
from fastmle.families.traced import Custom
from fastmle.fitting.plan import Plan
from fastmle.fitting.problem import FitProblem
from fastmle.fitting.recording import outcome_sums
from fastmle.inference.overdispersion import may_be_overdispersed
from fastmle.kernels.kinds import Kind
from fastmle.many.groups.products import row_products
from fastmle.model.fingerprints import fingerprints_of_groups
from fastmle.model.fitted import Fitted
from fastmle.model.privacy import off_the_data
from fastmle.passes.block import Block
from fastmle.passes.small_fits import SmallFits, fit_runs
from fastmle.solvers.cholesky import NEARLY_DEPENDENT
from fastmle.solvers.iterations import relative_gap
from fastmle.support.history import Iteration

# Past these, the general solver's samples and threads outweigh its overhead.
MOST_ROWS, _MOST_PARAMETERS = 50_000, 100
# A Hessian keeps ten digits up to this amplification.
_MOST_AMPLIFIED = 10 * NEARLY_DEPENDENT
Sums = dict[str, np.ndarray]


def may_be_plain(problem: FitProblem, plan: Plan) -> bool:
    """Whether the loop can do all that these options ask."""
    options, response, family = problem.options, problem.data.response, problem.options.family
    is_special = options.firth or options.absorbs or options.max_iter or options.callback
    is_special = is_special or options.has_smooths or options.has_instruments
    if is_special or options.penalised or problem.objective.limits or plan.name != "newton":
        return False
    if plan.cov not in (None, "classical") or not 0 < problem.objective.size <= _MOST_PARAMETERS:
        return False
    if isinstance(family, Linear | Custom):
        return options.weight_type != "sampling"
    are_counts = response.is_whole and not response.saturated_loss
    return (
        isinstance(family, Binary | Poisson)
        and (family.is_canonical or not plan.cov)
        and not family.dispersion.is_estimated
        and are_counts
        and options.weight_type in ("frequency", UNSTATED)
    )


def _totals(starts: np.ndarray, weights: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    terms = values if weights is None else weights * values
    return np.add.reduceat(terms, starts[:-1], dtype=np.float64)


def _tallies(family: Family, y: np.ndarray, total: Callable[[np.ndarray], np.ndarray]) -> Sums:
    """What `family.tally` would sum over each group."""
    sums = {"total": total(y)}
    if isinstance(family, Poisson):
        is_small = y.max() < len(y) / 8
        peaks = log_peak(np.arange(y.max() + 1.0))[y.astype(int)] if is_small else log_peak(y * 1.0)
        return sums | {"positive": total(y > 0), "constant": total(peaks), "split": 0 * total(y)}
    if isinstance(family, Custom):
        return sums | {"positive": total(y > 0), "size": total(np.abs(y))}
    return sums | {"zeros": total(y == 0)} if isinstance(family, Binary) else sums


def _intercepts(problem: FitProblem, sums: Sums, offset: Any, total: Any) -> np.ndarray:
    """The intercepts of the null model, or a guess at them. It is not finite if y never varies."""
    family, weight = problem.options.family, sums["weight"]
    if isinstance(family, Custom):
        return np.tile(family.starts(np.zeros(1), problem.data.response)[0], (len(weight), 1))
    if isinstance(family, Poisson):
        return np.log(sums["total"] / (weight if offset is None else total(np.exp(offset))))[
            :, None
        ]
    found = sums["total"] / weight
    if isinstance(family, Binary):
        found = family.link.from_logit(np.log(sums["total"] / sums["zeros"]))
    return np.asarray(found if offset is None else found - total(offset) / weight)[:, None]


class Batch(NamedTuple):
    """The figures of some groups, with a row for each. It holds none of their rows."""

    is_plain: np.ndarray
    fits: SmallFits
    shifts: np.ndarray
    sums: Sums
    fingerprints: np.ndarray
    params: np.ndarray  # In the caller's units.
    stderr: np.ndarray
    n_obs: np.ndarray


def _are_independent(problem: FitProblem, fits: SmallFits, shifts: np.ndarray, sums: Sums) -> Any:
    """Test each group's columns for independence, more strictly than `aliasing.is_doubtful`, which
    gives the reasons."""
    coordinates, sizes = problem.objective.coordinates, np.abs(fits.roots)
    predictors, columns = np.divmod(coordinates.free, coordinates.width)
    # Where a column is centred, the first parameter of its predictor is the intercept.
    uncentred = (
        fits.norms + np.abs(shifts[:, columns]) * fits.norms[:, predictors.searchsorted(predictors)]
    )
    rounding = np.append(0.0, np.broadcast_to(problem.objective.rounding, coordinates.width - 1))
    amplification, blur = (
        np.einsum("gab,gb->ga", sizes, errors).max(axis=1)
        for errors in (fits.norms, rounding[columns] * uncentred)
    )
    is_in_range = ((fits.norms > 1e-100) & (fits.norms < 1e100)).all(axis=1)
    return (amplification < _MOST_AMPLIFIED) & (blur < 1e-3) & is_in_range


@np.errstate(all="ignore")
def fit_batch(problem: FitProblem, plan: Plan, block: Block, starts: np.ndarray) -> Batch:
    """Fit a batch of groups in the compiled loop. `problem` is the problem of all the rows, and
    group k is the block's rows starts[k]:starts[k + 1]."""
    objective, design, sizes = problem.objective, block.design, np.diff(starts)
    family, coordinates, free = objective.family, objective.coordinates, objective.coordinates.free
    weights = None if block.weights is None else block.weights.astype(np.float64)
    total, weighting = partial(_totals, starts, weights), problem.data.weighting
    sums = _tallies(family, block.y, total) | {"rows": sizes, "weight": sizes * 1.0}
    if weights is not None:
        sums["weight"] = _totals(starts, None, weights)
    if weights is not None and weighting.kind == "precision":
        sums["logs"] = _totals(starts, None, np.log(weights))

    # A group's first row is its centre. If that is an outlier, the conditioning shows it.
    predictors, columns = np.divmod(free, coordinates.width)
    is_centred = np.isin(predictors, predictors[columns == 0]) & (columns > 0)
    shifts = np.zeros((len(sizes), coordinates.width))
    if len(design.places):
        shifts[:, 1 + design.places] = design.dense_rows(starts[:-1])
    shifts *= np.isin(np.arange(coordinates.width), columns[is_centred])
    request = objective.request(Kind.HESSIAN, np.zeros(len(free)))._replace(whitening=None)
    intercepts = _intercepts(problem, sums, block.offset, total)
    units = 0.0 if family.dispersion.is_variance else sums["weight"] / sizes
    rate = 0.0 if family.predictors else family.curvature_rate
    fits = fit_runs(block, request, free, rate, starts, shifts[:, 1:], intercepts, units)

    n_obs = sums["weight"] if weighting.replicated else sums["rows"]
    is_plain = (fits.n_steps > 0) & (np.minimum(n_obs, sizes) > len(free))
    is_plain &= _are_independent(problem, fits, shifts, sums)
    own = np.concatenate([fits.params[:, None], fits.roots], axis=1)
    for place in np.flatnonzero(columns == 0):
        moves = shifts[:, columns] * (predictors == predictors[place])
        own[..., place] -= np.einsum("gab,gb->ga", own, moves)
    params, stderr = own[:, 0].copy(), np.sqrt(np.einsum("gab,gab->gb", own[:, 1:], own[:, 1:]))
    if family.dispersion.is_variance:
        stderr *= np.sqrt(2 * fits.values / (n_obs - len(free)))[:, None]
        is_plain &= fits.values > 1e-10 * fits.null_values  # Else only exact sums have its digits.
    if plan.cov and problem.data.response.shows_dispersion:
        full = np.zeros((len(sizes), 1, coordinates.width))
        full[:, 0, free] = params
        means = family.mean(row_products(block, full, np.arange(len(sizes)).repeat(sizes))[:, 0])
        is_plain &= ~may_be_overdispersed(block.y, means, total, 2 * fits.values, n_obs, len(free))
    pilots = starts[:-1] + (PILOT[:, None] * sizes).astype(np.int64)
    fingerprints = fingerprints_of_groups(block, pilots, problem.data.terms)
    return Batch(is_plain, fits, shifts[:, 1:], sums, fingerprints, params, stderr, n_obs)


@dataclass(frozen=True)
class PlainModels:
    """Makes the plain groups' models from `example`, which the general solver made for one of them.
    The rest differ only in their figures."""

    example: Fitted
    weighting: Weighting  # The weighting of all the rows.

    def __call__(self, batch: Batch, k: int) -> Fitted:
        example, fits, family = self.example, batch.fits, self.example.family
        sums = {name: float(values[k]) for name, values in batch.sums.items()}
        weighting = replace(
            self.weighting,
            total=sums["weight"],
            n_present=int(sums["rows"]),
            log_total=sums.get("logs", 0.0),
        )
        labels = {0: Seen(0, sums.get("zeros", 0.0)), 1: Seen(0, sums["total"])}
        response = family.describe(OutcomeSummary(sums, labels=labels), weighting, None)
        half, df_resid = float(fits.values[k]), weighting.n_obs - len(example.names)
        dispersion = 2 * half / df_resid if family.dispersion.is_variance else 1.0
        if errors := example.uncertainty:
            root = np.zeros((len(errors.kept), errors.root.shape[1]))
            root[:, errors.kept] = fits.roots[k] * math.sqrt(dispersion)
            widths = np.zeros(len(errors.shift) + 1)
            widths[errors.kept % len(widths)] = fits.extents[k]
            errors = replace(errors, root=root, shift=batch.shifts[k], df=errors.df and df_resid)
            errors = off_the_data(errors, widths[1:].tolist())
        steps, history = fits.steps[k, : int(fits.n_steps[k])].tolist(), []
        for number, (value, squared, n_passes) in enumerate(steps, 1):
            gap = relative_gap(squared**0.5, weighting.total if family.predictors else value)
            history.append(Iteration(number, value / weighting.total, gap, n_passes))
        record = replace(
            example.record,
            sample=example.record.sample._replace(n_rows=weighting.n_present),
            outcome_sums=outcome_sums(weighting, response),
            fingerprints=batch.fingerprints[k].tolist(),
        )
        has_sigma = family.dispersion.is_variance
        return replace(
            example,
            params=batch.params[k].copy(),
            n_obs=weighting.n_obs,
            _df_resid=df_resid,
            _loglik=family.loglik(half, response, weighting),
            deviance=2 * half,
            null_deviance=2 * float(fits.null_values[k]),
            _sigma=math.sqrt(2 * half / weighting.n_obs) if has_sigma else None,
            _sigma_unbiased=math.sqrt(dispersion) if has_sigma else None,
            _dispersion=dispersion,
            n_passes=float(fits.n_passes[k]),
            history=tuple(history),
            record=record,
            uncertainty=errors,
        )
