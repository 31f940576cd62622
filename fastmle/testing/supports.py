"""Sum or integrate a density over a set of values of y, wherever on that set its mass lies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from fastmle.errors import InputError, listing

LogDensity = Callable[[np.ndarray], np.ndarray]
_MOST_COUNTS, _MOST_SPLITS, _MOST_PANELS = 2**16, 45, 5000
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


class Masses(NamedTuple):
    """Points in rising order, each with the probability that it stands for."""

    y: np.ndarray
    probability: np.ndarray


class Interval(NamedTuple):
    """A map from the whole line, on which even a heavy tail or a sharp end falls off fast."""

    to_y: Callable[[np.ndarray], np.ndarray]
    from_y: Callable[[np.ndarray], np.ndarray]
    log_slope: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def between(cls, low: float, high: float) -> "Interval":
        if low == -np.inf and high == np.inf:
            return cls(np.sinh, np.arcsinh, lambda t: np.logaddexp(t, -t) - np.log(2))
        if high == np.inf:
            return cls(lambda t: low + np.exp(t), lambda y: np.log(y - low), lambda t: t)
        if low == -np.inf:
            return cls(lambda t: high - np.exp(-t), lambda y: -np.log(high - y), lambda t: -t)
        return cls(
            lambda t: low + (high - low) * expit(t),
            lambda y: logit((y - low) / (high - low)),
            lambda t: np.log(high - low) + log_expit(t) + log_expit(-t),
        )

    def masses(self, log_density: LogDensity, cuts: np.ndarray) -> Masses:
        """Integrate by Gauss's rule, on panels that are halved until that changes nothing.

        No panel spans one of the `cuts`, so the mass below each is exact.
        """

        def log_mass(t: np.ndarray) -> np.ndarray:
            found = log_density(self.to_y(t).ravel()).reshape(t.shape) + self.log_slope(t)
            return np.where(found < np.inf, found, -np.inf)

        def nodes(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            t = low[:, None] + (half := (high - low)[:, None] / 2) * (1 + _NODES)
            return t, half * _WEIGHTS * np.exp(log_mass(t))

        peak = 0.0
        for width in 64.0 * 32.0 ** -np.arange(7):
            grid = peak + np.linspace(-width, width, 257)
            peak = grid[log_mass(grid).argmax()]
        steps = 2.0 ** np.arange(-30, 9)
        edges = np.r_[peak - steps, peak, peak + steps, self.from_y(cuts)]
        edges = np.unique(edges[np.isfinite(edges)])
        (low, high), done = (edges[:-1], edges[1:]), []
        for split in range(_MOST_SPLITS):
            (t, whole), middle = nodes(low, high), (low + high) / 2
            halves = nodes(low, middle)[1] + nodes(middle, high)[1]
            is_rough = np.abs((whole - halves).sum(axis=1)) > 1e-12
            is_rough &= split < _MOST_SPLITS - 1 and len(low) < _MOST_PANELS
            done.append((t[~is_rough].ravel(), whole[~is_rough].ravel()))
            low, high = (
                np.r_[low[is_rough], middle[is_rough]],
                np.r_[middle[is_rough], high[is_rough]],
            )
            if not len(low):
                break
        t, probability = map(np.concatenate, zip(*done, strict=True))
        return Masses(self.to_y(np.sort(t)), probability[t.argsort()])


class Support(NamedTuple):
    """Values that each have a probability, and then perhaps an interval that has a density."""

    points: np.ndarray
    interval: Interval | None = None

    def masses(self, log_density: LogDensity, cuts: np.ndarray) -> Masses:
        found = Masses(self.points, np.nan_to_num(np.exp(log_density(self.points)), posinf=np.inf))
        if self.interval is None:
            return found
        return Masses(*map(np.append, found, self.interval.masses(log_density, cuts)))


_NONE, _COUNTS = np.zeros(0), np.arange(float(_MOST_COUNTS))
SUPPORTS = {
    "real": Support(_NONE, Interval.between(-np.inf, np.inf)),
    "positive": Support(_NONE, Interval.between(0, np.inf)),
    "unit": Support(_NONE, Interval.between(0, 1)),
    "counts": Support(_COUNTS),
    "positive counts": Support(_COUNTS[1:]),
    "binary": Support(_COUNTS[:2]),
    "zero or positive": Support(_COUNTS[:1], Interval.between(0, np.inf)),
}


def support_of(given: Any) -> Support:
    if isinstance(given, str) and given in SUPPORTS:
        return SUPPORTS[given]
    if isinstance(given, tuple) and len(given) == 2 and given[0] < given[1]:
        return Support(_NONE, Interval.between(*given))
    if isinstance(given, str | tuple) or not isinstance(given, Sequence | np.ndarray):
        raise InputError(
            f"support={given!r} must be a tuple (low, high), a list or range of values, or one of "
            f"{listing(SUPPORTS)}."
        )
    return Support(np.unique(np.asarray(given, np.float64)))
