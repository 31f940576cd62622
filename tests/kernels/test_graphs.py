"""The vector functions that graphs are compiled to, and the cache of their code."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from fastmle.expression.column_types import NUMBER
from fastmle.expression.graph import column, node
from fastmle.families.links import applied
from fastmle.families.losses import as_json
from fastmle.kernels.jit import objects

X = column("x", NUMBER)
WIDE = np.concatenate([np.geomspace(1e-320, 1e308, 300), np.linspace(0.01, 12, 200)])
NEAR = np.concatenate([np.geomspace(1e-300, 37, 100), np.linspace(0, 37, 100)])
BOTH = np.append(-NEAR, NEAR)
SPECIAL = np.array([-np.inf, -1e300, -2, -1, -0.0, 0, 1, 1e299, np.inf, np.nan])


def found(op, values):
    return applied(as_json([node(op, X)]), values)[0]


def mills(x):
    return mpmath.npdf(x) / mpmath.ncdf(x)


@pytest.mark.parametrize(
    ("op", "exact", "values", "rtol", "atol"),
    [
        ("log", mpmath.log, np.r_[WIDE, 1 - NEAR[:99], 1 + NEAR], 4e-16, 0),
        ("log1p", mpmath.log1p, np.r_[WIDE[20:], -NEAR[:99]], 5e-16, 0),
        ("expm1", mpmath.expm1, BOTH, 1e-15, 0),
        ("tanh", mpmath.tanh, BOTH, 1e-15, 0),
        ("expit", mpmath.sigmoid, 19 * BOTH, 6e-16, 0),
        ("ndtr", mpmath.ncdf, BOTH, 2e-13, 0),
        ("log_ndtr", lambda x: mpmath.log(mpmath.ncdf(x)), np.r_[BOTH, -1e4, -1e9], 2e-13, 0),
        ("mills", mills, np.r_[BOTH, -1e9], 2e-13, 0),
        ("mills_excess", lambda x: x + mills(x), np.r_[BOTH, -1e9], 1e-14, 0),
        ("gammaln", mpmath.loggamma, WIDE[(WIDE > 1e-300) & (WIDE < 1e299)], 1e-15, 1e-14),
        ("digamma", mpmath.digamma, WIDE[(WIDE > 1e-300) & (WIDE < 1e299)], 1e-15, 2e-15),
        ("trigamma", lambda x: mpmath.psi(1, x), WIDE[(WIDE > 1e-150) & (WIDE < 1e150)], 5e-15, 0),
    ],
)
def test_it_keeps_its_digits(op, exact, values, rtol, atol):
    with mpmath.workdps(350 if op == "log_ndtr" else 60):
        expected = [float(exact(mpmath.mpf(value))) for value in values]
    assert_allclose(found(op, values), expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("op", "log log1p expm1 tanh sqrt sign expit ndtr log_ndtr".split())
@np.errstate(all="ignore")
def test_its_ends_are_numpys(op):
    expected = getattr(np, op, None) or getattr(special, op)
    assert_allclose(found(op, SPECIAL), expected(SPECIAL), rtol=1e-14)


@pytest.mark.parametrize(
    ("op", "function"), [("logaddexp", np.logaddexp), ("max", np.maximum), ("min", np.minimum)]
)
@np.errstate(all="ignore")
def test_so_are_those_of_two_arguments(op, function):
    roots = [node(op, X, other) for other in SPECIAL.tolist()]
    assert_allclose(
        applied(as_json(roots), SPECIAL), function(SPECIAL, SPECIAL[:, None]), rtol=1e-15
    )


def test_damaged_code_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "cache_folder", lambda: tmp_path)
    graph = as_json([X * float(np.random.default_rng().random())])
    first = applied(graph, NEAR)[0]
    (path,) = tmp_path.iterdir()
    assert objects._cached(path)
    path.write_bytes(path.read_bytes()[:-9] + bytes(9 * [255]))
    assert objects._cached(path) is None
    assert_array_equal(applied(graph, NEAR)[0], first)
