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
        elif family == "probit":
            y[rows] = eta / 2 + rng.standard_normal(len(eta)) > 0
        elif family == "ordinal":
            y[rows] = np.searchsorted([-3, -1, 0.5, 2], eta + rng.logistic(size=len(eta)))
        elif family in ("gamma", "negative-binomial"):
            amounts = np.exp(eta / 4 + 1) * rng.gamma(2, 0.5, len(eta))
            y[rows] = amounts if family == "gamma" else rng.poisson(amounts)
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


def embeddings(n_rows: int = 100_000, n_columns: int = 768, n_classes: int = 40) -> Problem:
    """Unit rows around their class's centre, with variances that fall as 1 / rank."""
    rng, spectrum = np.random.default_rng(0), np.arange(1, n_columns + 1) ** -0.5
    mixing = spectrum[:, None] * np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0]
    y, centres = rng.integers(n_classes, size=n_rows), rng.normal(0, 0.12, (n_classes, n_columns))
    X = rng.standard_normal((n_rows, n_columns), np.float32) + centres.astype(np.float32)[y]
    X = X @ mixing.astype(np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Problem("multinomial", X, y, l2=1 / n_rows)


def tf_idf(n_rows: int, n_classes: int, C: float, is_lasso: bool = False) -> Problem:
    """Texts of 150 words from 20,000, whose frequencies fall as 1 / (rank + 10), and by class."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, n_words, length = np.random.default_rng(0), 20_000, 150
    y, words = rng.integers(n_classes, size=n_rows), np.zeros((n_rows, length), int)
    for k in range(n_classes):
        often = np.exp(rng.normal(0, 0.2 + n_classes / 80, n_words)) / (np.arange(n_words) + 10)
        words[y == k] = rng.choice(n_words, words[y == k].shape, p=often / often.sum())
    places = np.arange(n_rows).repeat(length), words.ravel()
    counts = scipy.sparse.csr_matrix((np.ones(words.size), places), (n_rows, n_words))
    family = "logistic" if n_classes == 2 else "multinomial"
    penalty = {"l1" if is_lasso else "l2": 1 / (C * n_rows)}
    return Problem(family, TfidfTransformer().fit_transform(counts), y, **penalty)


def policies(n_rows: int = 2_000_000) -> Problem:
    """Claims on 6 numbers and 7 factors, whose levels' shares fall as 1 / rank. 5% have one."""
    import pandas as pd

    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"x{j}": rng.standard_normal(n_rows) for j in range(6)})
    eta = X.to_numpy() @ rng.normal(0, 0.15, 6)
    for n_levels in 2, 4, 7, 12, 22, 45, 90:
        shares = 1 / np.arange(1, n_levels + 1)
        codes = rng.choice(n_levels, n_rows, p=shares / shares.sum())
        X[f"of{n_levels}"] = pd.Categorical(codes)
        eta += rng.normal(0, 0.2, n_levels)[codes]
    return Problem("poisson", X, rng.poisson(0.052 * np.exp(eta) / np.exp(eta).mean()))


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


def panel(family: str, moving: float, ring: bool = False, n_rows: int = 2_000_000) -> Any:
    """Workers in ten years, shuffled. Each year a share move: anywhere, or to a near firm."""
    import pandas as pd

    rng, n_workers, n_firms = np.random.default_rng(0), n_rows // 10, n_rows // 230
    shape = n_workers, 10
    jumps = rng.choice(np.r_[-5:0, 1:6], shape) if ring else rng.integers(n_firms, size=shape)
    firms = rng.integers(n_firms, size=(n_workers, 1)) + (
        jumps * (rng.random(shape) < moving)
    ).cumsum(axis=1)
    order = rng.permutation(n_rows)
    table = pd.DataFrame(
        {"worker": order // 10, "firm": firms.ravel()[order] % n_firms, "year": order % 10}
    )
    effects = sum(rng.normal(0, 0.4, codes.max() + 1)[codes] for codes in table.to_numpy().T)
    eta = effects.copy()
    for j, slope in enumerate([0.3, -0.2, 0.1, 0.05, -0.1]):
        table[f"x{j}"] = x = effects / 2 + rng.standard_normal(n_rows)
        eta += slope * x
    if family == "poisson":
        return table.assign(y=rng.poisson(np.exp(eta)).astype(float))
    if family == "logistic":
        return table.assign(y=1.0 * (eta + rng.logistic(size=n_rows) > 0))
    return table.assign(y=eta + rng.standard_normal(n_rows))


def four_splines() -> Problem:
    """Its y is a formula, which makes 19 columns."""
    rng, n_rows = np.random.default_rng(0), 1_000_000
    (a, b), (c, d) = rng.standard_normal((2, n_rows)), rng.gamma(2, size=(2, n_rows))
    y = np.sin(2 * a) + b**2 / 4 - np.sqrt(c) + np.cos(d) > rng.logistic(size=n_rows)
    formula = "y ~ ns(a, df=4) + ns(b, df=5) + bs(c, df=5) + bs(d, df=5)"
    return Problem("logistic", {"a": a, "b": b, "c": c, "d": d, "y": y}, formula)


def grouped(family: str, is_crossed: bool, n_rows: int = 1_000_000) -> Any:
    """Five columns, and factors of 50,000 and 2,000 levels whose counts are log-normal."""
    import pandas as pd

    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 5))
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(5)])
    eta = X @ np.array([0.3, -0.2, 0.1, 0.05, -0.1]) - 0.5
    for name, count, sd in [("g", n_rows // 20, 0.7), ("h", 2000, 0.4)][: 1 + is_crossed]:
        shares = rng.lognormal(size=count)
        table[name] = codes = rng.choice(count, n_rows, p=shares / shares.sum())
        eta += rng.normal(0, sd, count)[codes]
    if family == "logistic":
        return table.assign(y=1.0 * (eta + rng.logistic(size=n_rows) > 0))
    return table.assign(y=eta + rng.standard_normal(n_rows))


def four_curves(n_rows: int = 1_000_000) -> Any:
    """For a logistic model: a wave, a bend, a bump and a straight line."""
    import pandas as pd

    X = (rng := np.random.default_rng(0)).random((n_rows, 4))
    eta = (
        np.sin(6 * X[:, 0]) + np.exp(2 * X[:, 1]) / 3 + np.exp(-50 * (X[:, 2] - 0.3) ** 2) - X[:, 3]
    )
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(4)])
    return table.assign(y=1.0 * (eta - 1 + rng.logistic(size=n_rows) > 0))
