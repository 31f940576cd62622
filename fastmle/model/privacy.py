"""A model that is shipped must hold no cell of its data. A fit's centres are such cells."""

from collections.abc import Sequence
from dataclasses import replace
from operator import sub

import numpy as np

from fastmle.data.terms.spans import blurred
from fastmle.inference.wald import Uncertainty


def off_the_data(errors: Uncertainty, widths: Sequence[float]) -> Uncertainty:
    """Move the covariance to a rounded shift, which hides the data. `widths` are column ranges."""
    old = errors.shift.tolist()
    new = [*map(blurred, old, widths)]
    if new == old:
        return errors
    move = np.array([1.0, *map(sub, new, old)])

    def moved(multipliers: np.ndarray) -> np.ndarray:
        """Move the intercepts, as a + b (x - old) is (a + b (new - old)) + b (x - new)."""
        by_class = multipliers.reshape(-1, len(move)).copy()
        by_class[:, 0] = by_class.dot(move)
        return by_class.reshape(multipliers.shape)

    separating, unmeasured = errors.separating, errors.unmeasured
    return replace(
        errors,
        shift=np.array(new),
        root=moved(errors.root),
        separating=None if separating is None else moved(separating),
        unmeasured=None if unmeasured is None else moved(unmeasured),
    )
