"""Derive the linear model of one y from the model of another y on the same rows and columns."""

import math
from dataclasses import replace

import numpy as np

from fastmle.model.fitted import Fitted


def rescaled(first: Fitted, params: np.ndarray, ratio: float, null: float, gain: float) -> Fitted:
    """Return the model of another y. Its deviance, null deviance and objective are those of `first`
    times `ratio`, `null` and `gain`."""
    assert first._sigma is not None
    assert first._sigma_unbiased is not None
    errors, root, last = first.uncertainty, math.sqrt(ratio), first.history[-1:]
    return replace(
        first,
        params=params,
        _loglik=first._loglik - first.n_obs * math.log(root),
        deviance=first.deviance * ratio,
        null_deviance=first.null_deviance * null,
        _sigma=first._sigma * root,
        _sigma_unbiased=first._sigma_unbiased * root,
        _dispersion=first._dispersion * ratio,
        history=tuple(row._replace(objective=row.objective * gain) for row in last),
        uncertainty=errors and replace(errors, root=errors.root * root),
    )
