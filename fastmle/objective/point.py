"""The objective and its derivatives at one vector of parameters."""

from typing import NamedTuple

import numpy as np

from fastmle.objective.limits import Limits

# The relative error of a Gram matrix that is summed in float64, generously.
FLOAT64_GRAM_ERROR = 1e-13
# The same with float32 products. It is usually 2e-8, and most where values repeat and round alike.
FLOAT32_GRAM_ERROR = 4e-7


class Curvature(NamedTuple):
    """Second derivatives, with how precise they are and how far from here they hold."""

    values: np.ndarray  # The Hessian or, from a function that gives only that, its diagonal.
    extent: np.ndarray  # Each column's largest magnitude.
    # Moving every linear predictor by at most d changes the values by a factor of at most
    # exp(rate * d). See `Family.curvature_rate`.
    rate: float
    error: float = FLOAT64_GRAM_ERROR  # Each entry's error, relative to the diagonal.
    column_sums: np.ndarray | None = None  # Given only with a diagonal. See `Sums`.
    # Rows R, such that the Hessian is values + R'R. They are too large to be added without loss.
    stiff: np.ndarray | None = None


class Point(NamedTuple):
    """The objective at `params`. An L1 penalty is in the value, but not in the derivatives."""

    params: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: Curvature | None = None
    lasso: np.ndarray | None = None  # The L1 penalty on each parameter.
    limits: Limits | None = None  # With limits there is always a `lasso`, if only of zeros.

    def slope(self, step: np.ndarray) -> float:
        """The objective's slope along a step that arrives at this point."""
        if self.lasso is None:
            return float(self.gradient.dot(step))
        signs = np.sign(np.where(self.params == 0, -step, self.params))
        return float((self.gradient + self.lasso * signs).dot(step))

    def descent(self, step: np.ndarray) -> float:
        """The change that a step from here would make, if the objective had no curvature."""
        if self.lasso is None:
            return float(self.gradient.dot(step))
        growth = np.abs(self.params + step) - np.abs(self.params)
        return float((self.gradient * step + self.lasso * growth).sum())

    @property
    def is_cornered(self) -> np.ndarray:
        """Which parameters are at a bound, or at the corner of their penalty."""
        params, limits = self.params, self.limits
        at_zero = np.asarray((params == 0) & (self.lasso != 0))
        return at_zero | (params <= limits.lower) | (params >= limits.upper) if limits else at_zero

    def one_sided(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope as each parameter rises, and as it falls. Into a bound it is infinite."""
        assert self.lasso is not None
        params, lasso = self.params, self.lasso
        rising = self.gradient + np.where(params >= 0, lasso, -lasso)
        falling = np.where(params > 0, -lasso, lasso) - self.gradient
        if self.limits:
            rising[params >= self.limits.upper] = falling[params <= self.limits.lower] = np.inf
        return rising, falling

    def steepest(self) -> np.ndarray:
        """The least subgradient, which is 0 at the optimum.

        In a run of equal parameters in a chain, only the last few can rise, or the first few fall.
        The parameters in the steepest such move share its slope.
        """
        if self.lasso is None:
            return self.gradient
        point = self._replace(params=self.limits.project(self.params)) if self.limits else self
        rising, falling = point.one_sided()
        slopes = np.minimum(rising, 0.0) - np.minimum(falling, 0.0)
        for chain, start, stop in self.limits.runs(point.params) if self.limits else ():
            run = chain[start:stop]
            ups, downs = rising[run[::-1]].cumsum(), falling[run].cumsum()
            count, slopes[run] = 1 + min(ups, downs, key=np.min).argmin(), 0.0
            if ups.min() <= downs.min():
                slopes[run[-count:]] = min(0.0, ups.min()) / count
            else:
                slopes[run[:count]] = -min(0.0, downs.min()) / count
        return np.asarray(slopes)
