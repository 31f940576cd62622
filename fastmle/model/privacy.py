"""A model that is shipped must hold no cell of its data. A fit's centres are such cells."""

from dataclasses import replace

import numpy as np

from fastmle.data.terms.spans import blurred
from fastmle.inference.wald import Uncertainty


def off_the_data(errors: Uncertainty, ranges: np.ndarray) -> Uncertainty:
    """The same covariance about a rounded shift. `ranges` are those of the columns."""
    if not errors.shift.any():
        return errors
    shift = blurred(errors.shift, ranges, np.rint)

    def moved(multipliers: np.ndarray | None) -> np.ndarray | None:
        """a + b (x - old) is (a + b (new - old)) + b (x - new)."""
        if multipliers is None:
            return None
        by_class = multipliers.reshape(-1, len(shift) + 1).copy()
        by_class[:, 0] += by_class[:, 1:] @ (shift - errors.shift)
        return by_class.reshape(multipliers.shape)

    fields = {name: moved(getattr(errors, name)) for name in ("root", "separating", "unmeasured")}
    return replace(errors, shift=shift, **fields)  # type: ignore[arg-type]
