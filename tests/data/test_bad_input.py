"""Every refusal names the place and the remedy."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest

from fastmle import InputError, fit
from tests.reference import simulate
from tests.strategies import ONE_PREDICTOR


@lru_cache(maxsize=2)
def healthy(family, n_rows):
    return simulate(family, n_rows, 5, np.random.default_rng(0))


@pytest.mark.parametrize("n_rows", [50, 130_000])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["X", "y", "weights", "offset"])
@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"l2": 0.1}])
@pytest.mark.parametrize("weight", [1, 0])
def test_one_bad_value_is_found(n_rows, bad, name, options, weight, family):
    X, y = map(np.copy, healthy(family, n_rows))
    data, row = {"X": X, "y": y, "weights": np.ones(n_rows), "offset": np.zeros(n_rows)}, n_rows - 3
    data["weights"][row] = weight
    if family not in ONE_PREDICTOR:
        name = "X" if name == "offset" else name
        del data["offset"]
    data[name][(row, 4) if name == "X" else row] = bad
    place = f"{name} at row {row}" + ", column 4" * (name == "X")
    with pytest.raises(InputError, match=f"{place} is .*Drop that row"):
        fit(**data, family=family, **options)


X = np.arange(12.0).reshape(6, 2) ** 2 % 7
Y = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[:5]}, "X has 6 rows but y has 5"),
        ({"weights": [1, 2]}, "X has 6 rows but weights has 2"),
        ({"offset": np.ones((6, 2))}, r"offset has shape \(6, 2\)"),
        ({"X": X[:0], "y": []}, "no rows"),
        ({"X": X[:, 0]}, r"reshape\(-1, 1\)"),
        ({"X": [[1, 2], [3]]}, "not rectangular"),
        ({"X": X.astype(complex)}, "real numbers"),
        ({"X": X.astype("datetime64[D]")}, "dates"),
        ({"X": np.where(X == 4, "four", X)}, "X at row 1, column 0 is 'four'"),
        ({"X": np.where(X == 4, None, X)}, "X at row 1, column 0 is NaN"),
        ({"X": np.ma.masked_equal(X, 4)}, "X at row 1, column 0 is masked"),
        ({"X": np.zeros((6, 10_001)), "solver": "newton"}, "limit is 10,000"),
        ({"X": X[:, :0], "fit_intercept": False}, "nothing to fit"),
        ({"y": np.ones(6)}, "only one class"),
        ({"weights": Y}, "only one class"),
        ({"y": [0, 1, 1, 0, 2, 0]}, "more than two labels: 0, 1 and, at row 4, 2"),
        ({"y": ["a", "b", "a", "c", "d", "a"]}, "at row 3, 'c'"),
        ({"y": [0, 1, 0.5, 0, 1.5, 0]}, "y at row 4 is 1.5"),
        ({"y": ["a", "b", None, "a", "b", "a"]}, "y at row 2 is missing"),
        ({"y": pd.array(["a", "b", None, "a", "b", "a"], "string")}, "y at row 2 is missing"),
        ({"y": np.array([0, "a", 0, "a", 0, 0], object)}, "mixes kinds"),
        ({"y": Y / 2 + 0.1, "weights": 3, "weight_type": "frequency"}, '"precision"'),
        ({"y": [*"ababab"], "family": "linear"}, "y at row 0 is 'a', which is not a number"),
        ({"y": Y * 1e200, "family": "linear"}, "overflow.*Rescale"),
        ({"positive": "yes"}, "Use one of 0, 1"),
        ({"positive": 1, "family": "linear"}, "no classes"),
        ({"weights": [1, 1, -2, 1, 1, 1]}, "weights at row 2 is negative"),
        ({"weights": np.zeros(6)}, "All weights are zero"),
        ({"family": "cauchit"}, "Use one of 'logistic', 'linear'"),
        ({"dispersion": "deviance"}, "Use one of None, 'pearson'"),
        ({"dispersion": "pearson", "family": "linear"}, "linear model cannot take `dispersion`"),
        ({"dispersion": "pearson", "family": "multinomial"}, "cannot take `dispersion`"),
        ({"solver": "lbfgs"}, "solver=.lbfgs. is not known"),
        ({"weight_type": "analytic"}, "weight_type"),
        ({"l2": -1}, "0 or more"),
        ({"l2": np.nan}, "0 or more"),
        ({"tol": 0}, "above 0"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_threads": 1.5}, "n_threads"),
        ({"random_state": -1}, "no seed"),
        ({"callback": 3}, "function"),
        ({"fit_intercept": "no"}, "True or False"),
        ({"start": [0, 0]}, "must be 3 finite numbers"),
        ({"start": [0, 0, np.nan]}, "must be 3 finite numbers"),
        ({"cov": "hc2"}, "cov=.hc2. is not known"),
        ({"cov": "classical", "l2": 1}, "penalty"),
        ({"cov": "classical", "weights": 2, "weight_type": "sampling"}, "robust"),
        ({"cluster": Y, "cov": "hc3"}, 'Use "hc0" or "hc1"'),
        ({"cluster": Y, "cov": "classical"}, 'Use "hc0" or "hc1"'),
        ({"cluster": Y, "cov": None}, "only the standard errors"),
        ({"cluster": np.zeros(6)}, "only one cluster"),
        ({"cluster": [0, 1, np.nan, 0, 1, 2]}, "cluster at row 2 is missing"),
        ({"cluster": ["a", None, "b", "a", "b", "a"]}, "cluster at row 1 is missing"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        fit(**{"X": X, "y": Y, "family": "logistic"} | changes)
