"""Turn a plain NumPy function into a graph, by calling it once on symbols.

NumPy and SciPy hand each call that has a symbol to `__array_ufunc__` or `__array_function__`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fastmle.errors import InputError
from fastmle.expression.column_types import BOOLEAN, NUMBER
from fastmle.expression.graph import NULL, Expr, choose, column, constant, logical, node
from fastmle.expression.special import FOR_QUANTILES, ROOT_TWO_PI


def _as_expr(value: Any) -> Expr:
    if isinstance(value, Symbol):
        return value.expr
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "biuf":
        raise InputError(
            f"It uses {type(value).__name__} where one number is needed. A value for each row "
            "must be a column of the data: name it as a keyword-only argument, as in "
            "(y, eta, *, trials)."
        )
    return constant(bool(array) if array.dtype == bool else float(array))


def _number(value: Any) -> Expr:
    expr = _as_expr(value)
    return node("number", expr) if expr.type == BOOLEAN else expr


def _truth(value: Any) -> Expr:
    expr = _as_expr(value)
    return expr if expr.type == BOOLEAN else logical("!=", expr, 0)


def _plain(op: str) -> Callable[..., Expr]:
    return partial(node, op)


def _log_expit(x: Expr) -> Expr:
    return -node("logaddexp", 0, -x)


def _gamma(x: Expr) -> Expr:
    return choose(logical(">=", x, 0), node("exp", node("gammaln", x)), NULL)


def _erf(x: Expr) -> Expr:
    """Build erf from ndtr. That would cancel near 0, so there two terms of the series take over."""
    series = math.sqrt(8) / ROOT_TWO_PI * (x - x * x * x / 3)
    far = 2 * node("ndtr", math.sqrt(2) * x) - 1
    return choose(logical("<", node("abs", x), 1e-3), series, far)


_OF_NUMBERS: dict[str, Callable[..., Expr]] = {
    **{op: _plain(op) for op in "exp expm1 log log1p sqrt sign floor sin cos tanh".split()},
    **{op: _plain(op) for op in "logaddexp expit ndtr log_ndtr gammaln".split()},
    **{op: _plain(op) for op in FOR_QUANTILES},
    **{"add": _plain("+"), "subtract": _plain("-"), "multiply": _plain("*")},
    **{"divide": _plain("/"), "negative": _plain("negate"), "positive": lambda x: x},
    **{"power": _plain("^"), "float_power": _plain("^"), "ceil": _plain("ceiling")},
    **{"absolute": _plain("abs"), "fabs": _plain("abs"), "loggamma": _plain("gammaln")},
    **{"maximum": _plain("max"), "minimum": _plain("min")},
    **{"arctan": _plain("atan"), "arcsinh": _plain("asinh")},
    "equal": partial(logical, "=="),
    "not_equal": partial(logical, "!="),
    "less": partial(logical, "<"),
    "less_equal": partial(logical, "<="),
    "greater": partial(logical, ">"),
    "greater_equal": partial(logical, ">="),
    "square": lambda x: node("^", x, 2),
    "reciprocal": lambda x: 1 / x,
    "hypot": lambda a, b: node("sqrt", a * a + b * b),
    "exp2": lambda x: node("exp", x * math.log(2)),
    "log2": lambda x: node("log", x) / math.log(2),
    "log10": lambda x: node("log", x) / math.log(10),
    "tan": lambda x: node("sin", x) / node("cos", x),
    "sinh": lambda x: (node("expm1", x) - node("expm1", -x)) / 2,
    "cosh": lambda x: (node("exp", x) + node("exp", -x)) / 2,
    "arctanh": lambda x: (node("log1p", x) - node("log1p", -x)) / 2,
    "logit": lambda p: node("log", p) - node("log1p", -p),
    "log_expit": _log_expit,
    "xlogy": lambda x, y: node("chain", x, node("log", y)),
    "xlog1py": lambda x, y: node("chain", x, node("log1p", y)),
    "gamma": _gamma,
    "betaln": lambda a, b: node("gammaln", a) + node("gammaln", b) - node("gammaln", a + b),
    "erf": _erf,
    "erfc": lambda x: 2 * node("ndtr", -math.sqrt(2) * x),
}
_OF_TRUTHS = {"logical_and": "and", "logical_or": "or", "logical_not": "not"}
# The logical operation that each ufunc becomes when every argument is true or false.
_ON_TRUTHS = {"bitwise_and": "and", "bitwise_or": "or", "invert": "not", "add": "or"}
_ON_TRUTHS |= {"multiply": "and"}


def _where(condition: Any, x: Any, y: Any) -> "Symbol":
    return Symbol(choose(_truth(condition), _number(x), _number(y)))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": _where,
    "select": _select,
    "clip": _clip,
    "zeros_like": lambda a, dtype=None: Symbol(constant(0)),
    "ones_like": lambda a, dtype=None: Symbol(constant(1)),
    "full_like": lambda a, fill_value, dtype=None: Symbol(_number(fill_value)),
}


def _unsupported(name: str) -> InputError:
    known = sorted({*_OF_NUMBERS, *_OF_TRUTHS, *_FUNCTIONS} - {*FOR_QUANTILES})
    return InputError(
        f"It calls {name}, which fastmle cannot trace. Each row must be worked out alone, with "
        "np.where for a choice and np.logaddexp for the log of a sum. The functions of NumPy and "
        f"scipy.special that it knows are {', '.join(known)}."
    )


class Symbol(NDArrayOperatorsMixin):
    """A stand-in for an array with a value for each row. It records operations as a graph."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @classmethod
    def named(cls, name: str) -> "Symbol":
        return cls(column(name, NUMBER))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        name, (out,) = ufunc.__name__, options.pop("out", [None])
        if method != "__call__" or options or not isinstance(out, Symbol | None):
            raise _unsupported(
                f"{name}.{method}" if method != "__call__" else f"{name} with options"
            )
        if name in _ON_TRUTHS and all(_as_expr(arg).type == BOOLEAN for arg in args):
            expr = logical(_ON_TRUTHS[name], *map(_truth, args))
        elif name in _OF_TRUTHS:
            expr = logical(_OF_TRUTHS[name], *map(_truth, args))
        elif name in _OF_NUMBERS:
            expr = _OF_NUMBERS[name](*map(_number, args))
        else:
            raise _unsupported(name)
        if out is None:
            return Symbol(expr)
        out.expr = expr  # As in `total += term`.
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise _unsupported(function.__name__)
        return _FUNCTIONS[function.__name__](*args, **options)

    clip = _clip

    def copy(self) -> "Symbol":
        return Symbol(self.expr)

    def astype(self, dtype: Any) -> "Symbol":
        kind = np.dtype(dtype).kind
        if kind == "b":
            return Symbol(_truth(self))
        if kind != "f" and self.expr.type != BOOLEAN:
            raise _unsupported(f"astype({np.dtype(dtype)})")
        return Symbol(_number(self))

    def __bool__(self) -> NoReturn:
        raise InputError(
            "It uses a Python `if`, `and`, `or`, `min` or `max` on a value that differs from row "
            "to row. Write np.where(condition, a, b), & and |, or np.minimum and np.maximum."
        )

    def __float__(self) -> NoReturn:
        raise InputError(
            "It turns a column into one number, as the `math` module does. Use the function of "
            "NumPy or scipy.special, such as np.log or gammaln."
        )

    __index__ = __int__ = __float__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise InputError(
            "It makes an array of a column, as np.asarray, scipy.stats and logsumexp do, which "
            "fastmle cannot trace. Write the density out with NumPy and scipy.special, with "
            "np.where for a choice and np.logaddexp for the log of a sum."
        )

    def __getitem__(self, *arguments: Any) -> NoReturn:
        raise InputError(
            "It indexes, counts or loops over the rows, but each row must be worked out alone. "
            "Write np.where(condition, a, b)."
        )

    __setitem__ = __len__ = __iter__ = __getitem__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise _unsupported(f".{name}")


def primitive(op: str) -> Callable[..., Any]:
    """An operation that NumPy lacks, as a function of symbols."""
    return lambda *args, value=None: Symbol(node(op, *map(_number, args), value=value))


def graph_of(result: Any) -> Expr:
    """The graph of what a traced function returned."""
    if not isinstance(result, Symbol | float | int | np.number):
        raise InputError(
            f"It returns {type(result).__name__}, and must return one number for each row."
        )
    return _number(result)
