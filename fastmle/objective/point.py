"""The objective and its derivatives at one vector of parameters."""

from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    """The objective at `params`. An L1 penalty is in the value, but not in the derivatives."""

    params: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray | None = None
    extent: np.ndarray | None = None  # Each column's largest magnitude.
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
