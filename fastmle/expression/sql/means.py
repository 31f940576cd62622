"""The inverse links in SQL. They keep their tails, and cannot overflow."""

from functools import cache
from typing import Any

from fastmle.expression.graph import Expr


def _exp(writer: Any, x: str) -> str:
    """Write EXP. PostgreSQL fails the whole query past e^709, so clip at 700, beyond which no
    probability changes."""
    if writer.dialect in ("sqlite", "duckdb"):
        return f"EXP({x})"
    return f"EXP(CASE WHEN ABS({x}) < 700 THEN {x} ELSE 700 * SIGN({x}) END)"


def expit(writer: Any, expr: Expr) -> str:
    return f"(1 / (1 + {_exp(writer, '(- {0})')}))"


def cexpexp(writer: Any, expr: Expr) -> str:
    """1 - exp(-r) is 2 / (1 + 1 / tanh(r / 2)), which does not cancel."""
    return f"(2 / (1 + 1 / TANH(1e-300 + {_exp(writer, '{0}')} / 2)))"


def softmax(writer: Any, expr: Expr) -> str:
    own = expr.value
    others = (k for k in range(len(expr.args)) if k != own)
    odds = [_exp(writer, f"({{{k}}} - {{{own}}})") for k in others]
    return f"(1 / {writer.joined(['1', *odds], '+')})"


@cache
def _normal_tail() -> list[float]:
    """Φ(-t) exp(t² / 2), in powers of (4 - t) / (4 + t)."""
    from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
    from scipy.special import erfcx

    return cheb2poly(
        chebinterpolate(lambda s: erfcx(4 * (1 - s) / (1 + s) / 2**0.5) / 2, 22)
    ).tolist()


def ndtr(writer: Any, expr: Expr) -> str:
    """Write the normal distribution function as a series, as no two databases share one."""
    x = writer.named(writer.write(expr.args[0]))
    series = writer.horner(f"((4 - ABS({x})) / (4 + ABS({x})))", _normal_tail())
    tail = f"CASE WHEN ABS({x}) > 37 THEN 0 ELSE EXP(-0.5e0 * {x} * {x}) * {series} END"
    return f"CASE WHEN {x} < 0 THEN {tail} ELSE 1 - {tail} END"
