"""The special functions of links and densities.

Differentiation alone would lose their digits in the tails, so each states a stable slope.
SciPy is imported when one is first called, as most fits need none of it.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from fastmle.expression.graph import Expr, choose, logical, node
from fastmle.expression.operations import define, define_numeric
from fastmle.expression.sql import means as sql_means

ROOT_TWO_PI = math.sqrt(2 * math.pi)
# From this x on, Stirling's series with Bernoulli's numbers B_2, B_4, ... is exact to rounding.
STIRLING_FROM = 8
BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798
# log Γ(x) = (x - 1/2) log x - x + log √(2π) + this polynomial of 1 / x², divided by x.
STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1))
# Γ(x + 8) / Γ(x) = x (x + 1) ... (x + 7), from the lowest power up.
RISING = tuple(np.poly(-np.arange(float(STIRLING_FROM)))[::-1].tolist())
# SciPy's functions that only NumPy's writer has, each with its number of arguments.
FOR_QUANTILES = {"ndtri": 1, "erfinv": 1, "stdtrit": 2, "gammaincinv": 2, "betaincinv": 3}


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _define(name: str, array: Callable[..., Any], *sql: Any, **traits: Any) -> None:
    """Define an operation whose scalar function just calls its NumPy function."""

    @np.errstate(all="ignore")
    def scalar(*args: float) -> float:
        return float(array(*map(np.float64, args)))

    define(name, array, scalar, *sql, **traits)


def _horner(coef: tuple[float, ...], x: Any) -> Any:
    found = 0.0
    for value in reversed(coef):
        found = found * x + value
    return found


def polynomial(coef: Any, x: Expr) -> Expr:
    """Make a polynomial in x. The coefficients go from the lowest power up."""
    return node("polynomial", x, value=tuple(coef))


define(
    "polynomial",
    _horner,
    _horner,
    lambda writer, expr: writer.horner("{0}", expr.value),
    partials=lambda expr, x: [polynomial([k * c for k, c in enumerate(expr.value)][1:] or [0], x)],
    is_finite=True,
)

# Inverse links.


def _expit(x: float) -> float:
    odds = math.exp(-abs(x))
    return (odds if x < 0 else 1.0) / (1 + odds)


define(
    "expit",
    _scipy("expit"),
    _expit,
    sql_means.expit,
    partials=lambda expr, x: [expr * node("expit", -x)],
    is_finite=True,
)
define(
    "ndtr",
    _scipy("ndtr"),
    lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    sql_means.ndtr,
    partials=lambda expr, x: [node("exp", -0.5 * x * x) * (1 / ROOT_TWO_PI)],
    is_finite=True,
)
# 1 - exp(-exp(x)).
define(
    "cexpexp",
    lambda x: -np.expm1(-np.exp(x)),
    lambda x: -math.expm1(-math.exp(min(x, 700.0))),
    sql_means.cexpexp,
    partials=lambda expr, x: [node("exp", x - node("exp", x))],
    is_finite=True,
)

# Forms that keep their digits.


def _expm1_by_tanh(expr: Expr) -> Expr:
    half = node("tanh", (x := expr.args[0]) / 2)
    return choose(logical("<", node("abs", x), 1), 2 * half / (1 - half), node("exp", x) - 1)


def _logaddexp_by_gap(expr: Expr) -> Expr:
    a, b = expr.args
    return node("max", a, b) + node("log1p", node("exp", -node("abs", a - b)))


define_numeric(
    "expm1",
    np.expm1,
    math.expm1,
    partials=lambda expr, x: [node("exp", x)],
    expand_for_sql=_expm1_by_tanh,
)
define(
    "tanh",
    np.tanh,
    math.tanh,
    "TANH({0})",
    partials=lambda expr, x: [4 * node("expit", 2 * x) * node("expit", -(2 * x))],
    is_finite=True,
)
define(
    "atan",
    np.arctan,
    math.atan,
    "ATAN({0})",
    partials=lambda expr, x: [1 / (1 + x * x)],
    is_finite=True,
)
_define(
    "logaddexp",
    np.logaddexp,
    partials=lambda expr, a, b: (node("expit", a - b), node("expit", -(a - b))),
    expand_for_sql=_logaddexp_by_gap,
)

# log Φ(x), its slope φ(x) / Φ(x), and x plus that slope, which would cancel far below 0.


def _mills(x: Any) -> Any:
    return 2 / ROOT_TWO_PI / _scipy("erfcx")(-x / math.sqrt(2))


_define(
    "log_ndtr",
    _scipy("log_ndtr"),
    partials=lambda expr, x: [node("mills", x)],
    expand_for_sql=lambda expr: node("log", node("ndtr", *expr.args)),
)
_define("mills", _mills, partials=lambda expr, x: [-node("chain", expr, node("mills_excess", x))])
_define("mills_excess", lambda x: x + _mills(x))

# log Γ(x) and its two derivatives. Below 0 it has a value only at its poles.


def _gammaln_by_series(expr: Expr) -> Expr:
    z = (x := expr.args[0]) + STIRLING_FROM
    main = (z - 0.5) * node("log", z) - z + math.log(ROOT_TWO_PI)
    return main + polynomial(STIRLING, node("^", z, -2)) / z - node("log", polynomial(RISING, x))


_define(
    "gammaln",
    lambda x: np.where((x < 0) & (np.floor(x) < x), np.nan, _scipy("gammaln")(x)),
    partials=lambda expr, x: [node("digamma", x)],
    expand_for_sql=_gammaln_by_series,
)
_define("digamma", _scipy("digamma"), partials=lambda expr, x: [node("trigamma", x)])
_define("trigamma", lambda x: _scipy("zeta")(2, x))

for _name in FOR_QUANTILES:
    _define(_name, _scipy(_name))
