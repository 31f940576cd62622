"""Test whether counts vary as much as their family says, which classical errors rest on.

A row's count has the residual r and the variance v = mean + c mean^2, with the slope k in the mean.
U = r^2 - k r - v then has a mean of 0 and a variance of 2 (1 + c) v^2 (Morris 1982, "Natural
exponential families with quadratic variance functions"). The dispersion is estimated as

    1 + sum(U / (1 + v)) / sum(v / (1 + v)).

For large counts that is Pearson's estimate. But one event in a row with a tiny mean, which would
make Pearson's huge, adds next to nothing.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.source import Source
from fastmle.data.sources.weights import Weighting
from fastmle.families import Family
from fastmle.inference.rowwise import weights_of
from fastmle.kernels.kinds import Kind
from fastmle.objective.objective import Objective
from fastmle.passes.request import Request
from fastmle.passes.run import each_row

# Under this much excess, classical errors are within a tenth of the truth.
_TOLERATED = 0.2
# The chance that a model that holds is taken for one that does not.
_FALSE_ALARM = 1e-4
# No row adds more than this to the sum, so that a sample can stand for all the rows.
_MOST_OF_A_ROW = 50.0
_SAMPLED_ROWS = 8000
# Where the model holds, a row's deviance has a mean of at most 2 log 2, which is for a fair coin.
_MOST_DEVIANCE = 1.4


class _Counts(NamedTuple):
    copies: np.ndarray
    y: np.ndarray
    counts: np.ndarray  # y times any precision weight, which is its exposure or trials.
    residuals: np.ndarray
    variances: np.ndarray
    slopes: np.ndarray  # k
    curvatures: np.ndarray | float  # c


class _Reader(NamedTuple):
    family: Family
    request: Request
    replicated: bool

    def __call__(self, source: LocalSource) -> Iterator[_Counts]:
        curvature = -1.0 if self.family.has_labels else 1 / getattr(self.family, "theta", math.inf)
        for block in source.chunks(8):
            copies, y = weights_of(block), block.y
            means = self.family.mean(each_row(block, self.request))
            sizes: np.ndarray | float = 1.0
            if block.weights is not None:
                copies, y, means = (values[block.weights > 0] for values in (copies, y, means))
                if not self.replicated:
                    copies, sizes = np.ones(len(y)), copies
            variances, slopes = sizes * means * (1 + curvature * means), 1 + 2 * curvature * means
            residuals = sizes * (y - means)
            yield _Counts(copies, y, sizes * y, residuals, variances, slopes, curvature / sizes)


def _terms(residuals: Any, slopes: Any, variances: Any) -> tuple[np.ndarray, ...]:
    """Give U / (1 + v) with its cap, v / (1 + v), and U / (1 + v) without its cap."""
    shares = 1 / (1 + variances)
    terms = (residuals * (residuals - slopes) - variances) * shares
    return np.minimum(terms, _MOST_OF_A_ROW), variances * shares, terms


def _excess(rows: _Counts) -> list[float]:
    terms = _terms(rows.residuals, rows.slopes, rows.variances)
    return [*(rows.copies @ term for term in terms), rows.copies.sum()]


def _is_deviant(deviance: Any, n_obs: Any) -> Any:
    """Whether the deviance is too large. It shows a few huge counts, which the cap would hide."""
    return deviance > _MOST_DEVIANCE * n_obs * np.maximum(1.1, 1 + 4 * np.sqrt(2 / n_obs))


def may_be_overdispersed(
    y: np.ndarray,
    means: np.ndarray,
    total: Callable[[np.ndarray], np.ndarray],
    deviance: np.ndarray,
    n_obs: np.ndarray,
    n_parameters: int,
) -> np.ndarray:
    """Screen Poisson fits that `total` sums over. Where it is false, `wrong_dispersion` is None."""
    excess, expected = map(total, _terms(y - means, 1.0, means)[:2])
    inflation, squares = n_obs / (n_obs - n_parameters), total((means / (1 + means)) ** 2)
    excess = (1 + excess / expected) * inflation - 1
    # No right tail is thinner than the normal's, which passes the false alarms' chance at 3.7.
    is_likely = excess * expected / np.sqrt(2 * squares * inflation) < 3.6
    return np.asarray(_is_deviant(deviance, n_obs) | ~((excess < 0.99 * _TOLERATED) | is_likely))


def _evidence(rows: _Counts) -> list[float]:
    """The second and third cumulants of the sum, and how many counts are over 1, and not whole."""
    copies, y, counts, _, v, k, c = rows
    is_split = np.abs(counts - np.rint(counts)) > 1e-6 * counts
    c = np.where(is_split, np.maximum(c, 0.0), np.maximum(c, -1.0))
    second = 2 * (1 + c) * (v / (1 + v)) ** 2
    third = second * (2 * k**2 + 4 * v * (1 + 2 * c)) / (1 + v)
    return [copies @ second, copies @ third, np.sum((counts > 1.5) & (y != 1)), is_split.sum()]


@np.errstate(all="ignore")
def _sum(terms: Callable[[_Counts], list[float]], read: _Reader, source: LocalSource) -> np.ndarray:
    return np.sum([terms(rows) for rows in read(source)], axis=0)


def _is_unlikely(z: float, skewness: float) -> bool:
    """Whether a gamma variable of that skewness is rarely z deviations from its mean."""
    from scipy.special import gammainc, gammaincc

    shape = 4 / max(skewness, 1e-3) ** 2
    tail = gammaincc if z > 0 else gammainc
    return bool(tail(shape, max(0.0, shape + z * math.sqrt(shape))) < _FALSE_ALARM)


def wrong_dispersion(
    objective: Objective, params: np.ndarray, weighting: Weighting, deviance: float, df_resid: float
) -> float | None:
    """The dispersion, if it is clearly over 1. It may be under 1 if weights * y is no count.

    `params` are in the caller's units.
    """
    coordinates, n_obs = objective.coordinates, weighting.n_obs
    request = Request(Kind.EACH_ETA, None, coordinates.centre(params), coordinates.shift)
    read, source = _Reader(objective.family, request, weighting.replicated), objective.source
    inflation = n_obs / df_resid  # Fitting shrinks the residuals.

    def total(terms: Callable[[_Counts], list[float]], rows: Source) -> list[float]:
        return [*rows.total(partial(_sum, terms, read), np.add)]

    is_deviant = _is_deviant(deviance, n_obs)
    n_wanted = int(_SAMPLED_ROWS / max(objective.information, 1e-9))
    if 2 * n_wanted < source.n_rows and not is_deviant:
        sample = source.sample(n_wanted, np.random.default_rng(0))
        excess, expected, _, n_sampled = total(_excess, sample)
        is_typical = abs(n_sampled * source.n_rows / (sample.n_rows * n_obs) - 1) < 0.1
        if is_typical and abs((1 + excess / expected) * inflation - 1) < _TOLERATED / 2:
            return None

    excess, expected, uncapped, _ = total(_excess, source)
    excess = (1 + excess / expected) * inflation - 1
    may_be_under = weighting.is_given and not weighting.replicated
    if not (is_deviant or excess > _TOLERATED or (may_be_under and excess < -_TOLERATED)):
        return None
    second, third, n_multiple, n_split = total(_evidence, source)
    # Events that happen at most once say nothing of dispersion, whatever their exposures.
    if not ((n_multiple or objective.family.has_labels) if excess > 0 else n_split):
        return None
    z = excess * expected / np.sqrt(second * inflation)
    if is_deviant or _is_unlikely(z, third / second**1.5 * math.sqrt(inflation)):
        return float((1 + uncapped / expected) * inflation)
    return None
