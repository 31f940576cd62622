"""The objective and its derivatives at one vector of parameters."""

from typing import NamedTuple

import numpy as np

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
    error: float = FLOAT64_GRAM_ERROR  # Of each entry, relative to the diagonal.
    column_sums: np.ndarray | None = None  # Beside a diagonal. See `Sums`.


class Point(NamedTuple):
    """The objective at `params`. An L1 penalty is in the value, but not in the derivatives."""

    params: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: Curvature | None = None
    lasso: np.ndarray | None = None  # The L1 penalty on each parameter.

    def slope(self, step: np.ndarray) -> float:
        """Along a step that arrives here."""
        if self.lasso is None:
            return float(self.gradient.dot(step))
        signs = np.sign(np.where(self.params == 0, -step, self.params))
        return float((self.gradient + self.lasso * signs).dot(step))

    def descent(self, step: np.ndarray) -> float:
        """What a step from here would change, if the objective had no curvature."""
        if self.lasso is None:
            return float(self.gradient.dot(step))
        growth = np.abs(self.params + step) - np.abs(self.params)
        return float((self.gradient * step + self.lasso * growth).sum())

    def steepest(self) -> np.ndarray:
        """The least subgradient, which is 0 at the optimum."""
        if self.lasso is None:
            return self.gradient
        at_zero = self.gradient - self.gradient.clip(-self.lasso, self.lasso)
        return np.where(
            self.params == 0, at_zero, self.gradient + np.copysign(self.lasso, self.params)
        )
