"""The distribution of a negative binomial count, which is Poisson's at an infinite theta."""

from typing import Any

import numpy as np

# Past this multiple of 1 + mean², theta changes no digit of a probability.
_POISSON = 1e16


@np.errstate(all="ignore")
def count_tail(y: np.ndarray, mean: np.ndarray, theta: Any, is_upper: bool = False) -> np.ndarray:
    """P(Y <= y) or P(Y > y), for any real y."""
    from scipy.special import betainc, betaincc, pdtr, pdtrc

    counts, theta = np.floor(np.maximum(y, 0.0)), np.broadcast_to(theta, mean.shape)
    is_poisson, found = theta > _POISSON * (1 + mean * mean), np.empty(mean.shape)
    found[is_poisson] = (pdtrc if is_upper else pdtr)(counts[is_poisson], mean[is_poisson])
    # The smaller of mean / (mean + theta) and its complement is the one that has all its digits.
    for is_small in True, False:
        rows = ~is_poisson & ((mean < theta) == is_small)
        total, function = mean[rows] + theta[rows], betainc if is_small == is_upper else betaincc
        if is_small:
            found[rows] = function(counts[rows] + 1, theta[rows], mean[rows] / total)
        else:
            found[rows] = function(theta[rows], counts[rows] + 1, theta[rows] / total)
    return np.where((y < 0) & ~np.isnan(found), float(is_upper), found)
