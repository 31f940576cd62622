"""The traced families by SciPy's own distributions, and data drawn from those."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from fastmle.families import FAMILIES

INTERCEPTS = {"mean": 0.3, "rate": 1.2, "log_scale": -0.4, "log_df": 1.2, "log_precision": 2.5}
INTERCEPTS |= {"zero": -0.5, "positive": 0.5, "log_theta": 0.8}


class WithZeros:
    """A count's distribution, with its chance of 0 changed and the rest in proportion."""

    def __init__(self, counts, zero):
        self.counts, self.zero, self.share = counts, zero, (1 - zero) / counts.sf(0)

    def logpdf(self, y):
        return np.where(y == 0, np.log(self.zero), np.log(self.share) + self.counts.logpmf(y))

    def cdf(self, y):
        return 1 - self.share * self.counts.sf(y)

    def ppf(self, q):
        return np.where(q <= self.zero, 0, self.counts.isf(np.minimum((1 - q) / self.share, 1)))

    def mean(self):
        return self.share * self.counts.mean()


def distribution(family, eta):
    first, second, last = eta[:, 0], eta[:, 1], np.exp(eta[:, -1])
    if "rate" in FAMILIES[family].predictors:
        is_poisson, mean = "poisson" in family, np.exp(first)
        counts = stats.poisson(mean) if is_poisson else stats.nbinom(last, last / (last + mean))
        sure = expit(second) + expit(-second) * counts.pmf(0)
        return WithZeros(counts, expit(-second) if "hurdle" in family else sure)
    return {
        "normal": lambda: stats.norm(first, last),
        "lognormal": lambda: stats.lognorm(last, scale=np.exp(first)),
        "weibull": lambda: stats.weibull_min(1 / last, scale=np.exp(first)),
        "student-t": lambda: stats.t(last, first, np.exp(second)),
        "beta": lambda: stats.beta(expit(first) * last, expit(-first) * last),
    }[family]()


class Sample:
    """y ~ x + g in the first predictor, and ~ z + g in the second."""

    def __init__(self, family, n_rows, rng):
        self.family, names = family, FAMILIES[family].predictors
        x, z, g = *rng.normal(size=(2, n_rows)), rng.choice([*"abc"], n_rows)
        ones, dummies = np.ones((n_rows, 1)), g[:, None] == ["b", "c"]
        self.designs = [*(np.column_stack([ones, v, dummies]) for v in (x, z)), ones][: len(names)]
        slopes = [[0.4, 0.3, -0.3], [0.3, -0.2, 0.2], []]
        self.truth = np.concatenate(
            [[INTERCEPTS[n], *s] for n, s in zip(names, slopes, strict=False)]
        )
        y = self.at(self.truth).ppf(rng.random(n_rows))
        self.frame = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "site": np.arange(n_rows) % 40})
        self.options = {"family": family, "predictors": {names[1]: "~ z + g"}}

    def etas(self, params):
        pieces = np.split(np.asarray(params), [4, 8])
        return np.column_stack([X @ piece for X, piece in zip(self.designs, pieces, strict=False)])

    def at(self, params):
        return distribution(self.family, self.etas(params))

    def log_probs(self, params):
        return self.at(params).logpdf(self.frame["y"].to_numpy())


def slopes(function, params, step=1e-4):
    """Central differences, on a last axis."""
    moves = step * np.eye(len(params))
    return np.stack([(function(params + h) - function(params - h)) / (2 * step) for h in moves], -1)
