"""Fill the cache of kernels ahead of time, by making small fits of every common kind."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastmle.api.fit import fit
from fastmle.errors import collecting
from fastmle.families import FAMILIES
from fastmle.families.binary import Binary
from fastmle.losses import sigmoid

# The data is large enough for fits to use threads, samples and float32 Hessians.
_N_ROWS, _N_COLUMNS = 60_000, 16


def _layouts(X: np.ndarray, groups: np.ndarray) -> Iterator[tuple[Any, dict[str, Any]]]:
    yield X, {}
    yield np.asfortranarray(X), {}
    table = {"x": X[:, 0], "g": groups, "y": X[:, 1]}
    yield table, {"columns": ["x", "g"], "categorical": "g"}
    for dtype in np.float64, np.float32:
        yield scipy.sparse.csr_array((X * (X > 1)).astype(dtype)), {}


def precompile() -> None:
    rng = np.random.default_rng(0)
    X, groups = rng.standard_normal((_N_ROWS, _N_COLUMNS)), rng.integers(5, size=_N_ROWS)
    y, few = X[:, 0] + rng.logistic(size=_N_ROWS) > 0, np.arange(_N_ROWS) < 2000
    choices: list[dict[str, Any]] = [
        {},
        {"cov": "hc3"},
        {"cluster": np.arange(_N_ROWS) % 50},
        {"l1": 1e-3},
        {"l1": 1e-3, "solver": "newton-cg"},
        {"l2": 1e-3, "solver": "newton-cg"},
        {"solver": "sgd"},
    ]
    with collecting():  # The data means nothing, so nor would a warning.
        for data, meaning in _layouts(X, groups):
            for options in choices:
                fit(data, y, family="logistic", **meaning, **options).predict_proba(data)
            for options in choices[0], choices[-2]:
                fit(data, groups, family="multinomial", **meaning, **options).predict(data)
            fit(data, y, family="linear", where=few, **meaning).interval(data)
        for family in FAMILIES:
            outcome: Any = (y if isinstance(FAMILIES[family], Binary) else 1 + groups**2)[few]
            outcome = outcome / 20 if family == "beta" else outcome
            fit(X[few], outcome, family=family).evaluate(X[few], outcome)
        for data, meaning in _layouts(X, groups):
            for options in {}, {"cov": "hc1"}, choices[2]:
                fit(data, X[:, 1], family="normal", **meaning, **options).interval(data)
        fit(X, y, family="logistic", firth=True)
        formula, table = "y ~ bs(x, df=5) + C(g):x", {"x": X[:, 0], "g": groups, "y": y}
        for options in choices[:3]:
            fit(table, formula, family="logistic", **options).predict(table)
        fit(table, "Surv(x, y) ~ g", family="cox", cov="hc1")
        fit(table | {"set": np.arange(_N_ROWS) // 4}, "y ~ x | set", family="conditional-logistic")
    sigmoid(0.0)
