"""Check that a likelihood is a distribution, and that an estimate is its maximum."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmle.api.fit import fit
from fastmle.api.model import Model, changed, fitted_of
from fastmle.errors import InputError, collecting, listing
from fastmle.families import Family, usual_name
from fastmle.families.likelihood import Likelihood, graph_in
from fastmle.families.quantity import Quantity
from fastmle.testing.examples import N_CLASSES, example_of
from fastmle.testing.strategies import Problem
from fastmle.testing.supports import SUPPORTS, Masses, Support, support_of

_LEVELS = np.array([0.013, 0.21, 0.503, 0.78, 0.991])
_N_POINTS, _DISPERSION = 6, 0.7
# y's mean cannot be checked if it owes much to values beyond this.
_FAR_TAIL = 1e15


@dataclass(frozen=True)
class _Point:
    """One row's distribution."""

    family: Family
    eta: np.ndarray
    columns: Sequence[float]
    has_quantile: bool

    def __str__(self) -> str:
        names = self.family.predictors or ["eta"] * len(self.eta)
        return ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(names, self.eta, strict=True)
        )

    def _rows(self, count: int, *columns: float) -> np.ndarray:
        rows = np.tile(np.append(self.eta, columns), (count, 1))
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def log_density(self, y: np.ndarray) -> np.ndarray:
        if not len(y):
            return y
        family, eta = self.family, self._rows(len(y), *self.columns)
        is_outside = isinstance(family, Quantity) and family.is_outside(y)
        return np.where(is_outside, -np.inf, family.log_prob(eta, y, _DISPERSION))

    @property
    def quantiles(self) -> np.ndarray:
        if not (self.has_quantile and isinstance(self.family, Quantity)):
            return _LEVELS[:0]
        return self.family.quantile(self._rows(len(_LEVELS)), _LEVELS, _DISPERSION)

    def masses(self, support: Support) -> Masses:
        return support.masses(self.log_density, self.quantiles)

    def require_mean(self, masses: Masses, rtol: float) -> bool:
        """Raise if `mean` is wrong, and return whether the tails let it be checked. A very heavy
        tail bears out an infinite mean."""
        terms = np.where(masses.probability > 0, masses.y * masses.probability, 0.0)
        claimed, found, size = (
            float(self.family.mean(self._rows(1))[0]),
            terms.sum(),
            np.abs(terms).sum(),
        )
        far = _FAR_TAIL * (1 + np.nan_to_num(abs(claimed), posinf=0.0))
        is_checkable = np.abs(terms[np.abs(masses.y) > far]).sum() < rtol * size / 10
        if not abs(claimed - found) <= rtol * size and (is_checkable or math.isnan(claimed)):
            raise AssertionError(
                f"At {self}, `mean` is {claimed:.9g}, but log_prob's is {found:.9g}."
            )
        return bool(is_checkable) or math.isinf(claimed)

    def require_quantiles(self, masses: Masses, rtol: float) -> None:
        for level, value in zip(_LEVELS, self.quantiles, strict=False):
            below, within = (
                masses.probability[mask].sum() for mask in (masses.y < value, masses.y <= value)
            )
            if not (below - rtol <= level <= within + rtol):
                raise AssertionError(
                    f"At {self}, quantile({level}) is {value:.9g}, but by log_prob the chance of "
                    f"y up to there is {within:.9g}."
                )


def _predictors(family: Family, intercepts: list[float], at: Any) -> np.ndarray:
    count = N_CLASSES[family.name] if family.has_predictor_per_class else len(intercepts)
    if at is None:
        return np.asarray(intercepts + np.random.default_rng(0).uniform(-1, 1, (_N_POINTS, count)))
    if isinstance(at, Mapping) and not at.keys() - {*family.predictors}:
        pairs = zip(family.predictors, intercepts, strict=True)
        return np.column_stack(np.broadcast_arrays(*(np.ravel(at.get(*pair)) for pair in pairs)))
    raise InputError(f"`at` must map predictors to values. They are {listing(family.predictors)}.")


@np.errstate(all="ignore")
def check_likelihood(
    family: str | Likelihood,
    support: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    columns: Mapping[str, float] | None = None,
    rtol: float = 1e-6,
) -> None:
    """Raise AssertionError unless p(y | x) sums or integrates to 1, and any mean and quantiles fit.

    A mean cannot be checked where the tail is so heavy that it owes much to values beyond 1e15. It
    is an error if that is so at every point.

    Args:
        family: A `Likelihood`, or a built-in family's name.
        support: The values of y: "real", "positive", "unit", "counts", "positive counts", "binary"
            or "zero or positive"; an interval (low, high); or a list or range of them. By default
            each of the named ones is tried.
        at: Values of the predictors, by name, each a number or a list. By default there are a few
            within 1 of their starts.
        columns: The value of each keyword-only argument. By default 1.
        rtol: How far off a probability or, relatively, the mean may be.
    """
    found, intercepts = example_of(usual_name(family))
    if unknown := (columns := columns or {}).keys() - {*found.columns}:
        raise InputError(f"The likelihood reads no column {listing(unknown)}. Leave it out.")
    own = [float(columns.get(name, 1.0)) for name in found.columns]
    has_quantile = not isinstance(family, Likelihood) or graph_in(family, "quantile") is not None
    points = [_Point(found, eta, own, has_quantile) for eta in _predictors(found, intercepts, at)]
    support = range(N_CLASSES[found.name]) if support is None and found.has_labels else support
    supports = SUPPORTS if support is None else {str(support): support_of(support)}

    misses = []
    for name, support in supports.items():
        masses = [point.masses(support) for point in points]
        totals = np.array([each.probability.sum() for each in masses])
        if (errors := np.nan_to_num(np.abs(np.log(totals)), nan=np.inf)).max() <= rtol:
            break
        misses.append((errors.max(), name, totals[errors.argmax()], str(points[errors.argmax()])))
    else:
        _, name, total, where = min(misses)
        raise AssertionError(
            f"The likelihood does not sum or integrate to 1. At {where}, its total over the "
            f"support {name!r} is {total:.9g}. Look for a missing constant, or pass support=."
        )
    pairs = [*zip(points, masses, strict=True)]
    for point, each in pairs:
        point.require_quantiles(each, rtol)
    if found.has_mean and found.has_one_mean:
        are_checked = [point.require_mean(each, rtol) for point, each in pairs]
        if not any(are_checked):
            raise AssertionError(
                f"At {points[0]}, as at every point tried, y's tail is too heavy to check `mean`, "
                "and it may have none. Pass at= with a lighter tail, or leave `mean` out."
            )


def check_optimum(problem: Problem, params: Any, *, tolerance: float = 1e-3) -> None:
    """Raise AssertionError unless `params` maximise the problem's likelihood.

    They must be within `tolerance` standard errors of a maximum, as the likelihood itself measures
    that. So any of several equal optima passes, and where there are local ones, any of those.
    `params` are as a Model holds them, and the problem's weights are frequencies.
    """
    params = np.array(params.params if isinstance(params, Model) else params, np.float64)
    if params.shape != problem.params.shape or not np.isfinite(params).all():
        raise AssertionError(
            f"params is {params}, and should be finite, of shape {problem.params.shape}."
        )
    family, rows = example_of(problem.family)[0], (problem.X, problem.y)
    options: Any = {"weights": problem.weights, "weight_type": "frequency", "cov": None}
    options["start"] = params if family.predictors else None
    with collecting():  # An aliased or separated problem has a greatest likelihood too.
        best = fit(*rows, family=problem.family, **options)
        scores = [
            model.evaluate(*rows, metrics="deviance", weights=problem.weights, unseen="zero")
            for model in (changed(best, params=params), best)
        ]
    given, least = (score["deviance"] * score["n_obs"] for score in scores)
    dispersion = np.nan_to_num(fitted_of(best).frequency_dispersion)
    rounding = 1e-13 * np.nansum(np.abs([least, best.null_deviance]))
    if not given - least <= tolerance**2 * dispersion + rounding:
        j = int(np.abs((params - best.params) * problem.spreads).argmax())
        distance = math.sqrt((given - least) / dispersion) if dispersion else math.inf
        raise AssertionError(
            f"params is {distance:.3g} standard errors from the optimum, where the deviance is "
            f"{least:.12g} and not {given:.12g}. {best.names[j % len(best.names)]} is "
            f"{params.flat[j]:.9g}, and should be {best.params.flat[j]:.9g}."
        )
