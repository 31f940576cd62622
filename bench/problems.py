"""The data sets that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse


@dataclass(frozen=True)
class Problem:
    family: str
    X: Any
    y: np.ndarray
    l2: float = 0.0
    l1: float = 0.0

    @property
    def kind(self) -> str:
        """Which peers can fit it."""
        return "lasso" if self.l1 else self.family

    def head(self, n_rows: int) -> "Problem":
        return replace(self, X=self.X[:n_rows], y=self.y[:n_rows])


def synthetic(
    n_rows: int,
    n_columns: int,
    family: str = "logistic",
    dtype: type = np.float64,
    fortran: bool = False,
    raw_scales: bool = False,
) -> Problem:
    """Gaussian columns with correlation 0.7^|i-j|, and a linear predictor with SD 2."""
    rng = np.random.default_rng(0)
    index = np.arange(n_columns)
    correlation = 0.7 ** np.abs(index[:, None] - index)
    mixing = np.linalg.cholesky(correlation).T
    coef = rng.standard_normal(n_columns)
    coef *= 2 / np.sqrt(coef @ correlation @ coef)
    scale = np.geomspace(0.01, 1000, n_columns) if raw_scales else 1.0
    mean = rng.uniform(1, 5, n_columns) if raw_scales else 0.0

    X = np.empty((n_rows, n_columns), dtype, order="F" if fortran else "C")
    y = np.empty(n_rows, dtype)
    for start in range(0, n_rows, 50_000):
        rows = slice(start, start + 50_000)
        standard = rng.standard_normal(X[rows].shape) @ mixing
        X[rows] = (standard + mean) * scale
        eta = standard @ coef - 0.5
        if family == "logistic":
            y[rows] = eta + rng.logistic(size=len(eta)) > 0
        elif family == "poisson":  # An SD of 2 would give means up to 20,000.
            y[rows] = rng.poisson(np.exp(eta / 4))
        elif family == "multinomial":
            etas = standard @ np.column_stack([np.roll(coef, 5 * k) for k in range(5)]) / 2
            y[rows] = (etas + rng.gumbel(size=etas.shape)).argmax(axis=1)
        else:
            y[rows] = eta + rng.standard_normal(len(eta))
    return Problem(family, X, y)


def lasso(problem: Problem, share: float = 0.1) -> Problem:
    """At a share of the smallest l1 that zeroes every coefficient."""
    critical = np.abs((problem.y - problem.y.mean()) @ problem.X).max() / len(problem.y)
    return replace(problem, l1=share * float(critical), l2=0.0)


def flights() -> Problem:
    from examples.flights import complete_flights, design  # The tracked cases need no pandas.

    table = complete_flights()
    late = (table["arr_delay"] > 15).to_numpy(float)
    return Problem("logistic", np.ascontiguousarray(design(table)), late)


def sparse_words(n_rows: int = 500_000, n_columns: int = 100_000, per_row: int = 30) -> Problem:
    """Counts of words whose frequencies fall as 1 / (rank + 10)."""
    rng, frequency = np.random.default_rng(0), 1 / (np.arange(n_columns) + 10)
    words = rng.choice(n_columns, n_rows * per_row, p=frequency / frequency.sum())
    starts = per_row * np.arange(n_rows + 1)
    X = scipy.sparse.csr_matrix((np.ones(len(words)), words, starts), (n_rows, n_columns))
    X.sum_duplicates()
    eta = X @ rng.standard_normal(n_columns)
    y = 2 * (eta - eta.mean()) / eta.std() + rng.logistic(size=n_rows) > 0
    return Problem("logistic", X, y.astype(float), l2=1 / n_rows)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "logistic 4M × 32": partial(synthetic, 4_000_000, 32),
    "logistic 4M × 32, Fortran order": partial(synthetic, 4_000_000, 32, fortran=True),
    "logistic 2M × 32, raw scales": partial(synthetic, 2_000_000, 32, raw_scales=True),
    "logistic 8M × 28, float32": partial(synthetic, 8_000_000, 28, dtype=np.float32),
    "logistic 200k × 500": partial(synthetic, 200_000, 500),
    "flights 327k × 122": flights,
    "linear 4M × 32": partial(synthetic, 4_000_000, 32, family="linear"),
    "multinomial 1M × 32, 5 classes": partial(synthetic, 1_000_000, 32, family="multinomial"),
    "Poisson 4M × 32": partial(synthetic, 4_000_000, 32, family="poisson"),
    "L1 logistic 1M × 100": lambda: lasso(synthetic(1_000_000, 100)),
    "logistic 1,000 × 10": partial(synthetic, 1_000, 10),
}
