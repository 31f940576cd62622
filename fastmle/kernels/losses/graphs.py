"""Write a listed graph as vector instructions. `expression/listing.py` has the form."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from fastmle.expression.operations import COMPARISONS
from fastmle.kernels.jit.emitting import Body, Value, from_c, intrinsic, muladd, where
from fastmle.kernels.jit.llvm import LANES
from fastmle.kernels.jit.simd import WIDTH
from fastmle.kernels.losses import gammas, maths, normal

# A constant power up to this is computed by multiplying.
_MOST_FACTORS = 16
# A graph of up to this many lines is unrolled, to hide latency. A longer one has enough
# independent work of its own, and unrolling it would only take longer to compile.
_MOST_UNROLLED = 70


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return 1.0 / _whole_power(x, -exponent) if exponent < 0 else x if exponent else x.body.of(1)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _power(a: Value, b: Value) -> Value:
    size = where((b == 0.0) | (abs(a) == 1.0), 1.0, maths.exp(b * maths.log(abs(a))))
    is_whole, is_even = (intrinsic("floor", x) == x for x in (b, 0.5 * b))
    return where(a < 0.0, where(is_even, size, where(is_whole, -size, math.nan)), size)


_WRITERS: dict[str, Callable[..., Value]] = {
    "+": lambda *terms: reduce(operator.add, terms),
    **{"-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": _power},
    **{"negate": operator.neg, "abs": abs, "if": where, "muladd": muladd},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert},
    **{sign: getattr(operator, name) for sign, name in COMPARISONS.items()},
    "number": lambda truth: where(truth, 1.0, 0.0),
    "chain": lambda a, b: where((a == 0.0) | (b == 0.0), 0.0, a * b),
    "sign": lambda x: where(x > 0.0, 1.0, where(x < 0.0, -1.0, x)),
    "min": lambda a, b: where((b < a) | (b != b), b, a),
    "max": lambda a, b: where((b > a) | (b != b), b, a),
    **{op: partial(intrinsic, op.removesuffix("ing")) for op in ("sqrt", "floor", "ceiling")},
    **{op: partial(from_c, op) for op in ("sin", "cos", "atan", "asinh")},
    **{op: getattr(maths, op) for op in "exp expm1 log log1p logaddexp expit tanh".split()},
    **{op: getattr(normal, op) for op in "ndtr log_ndtr mills mills_excess".split()},
    **{op: getattr(gammas, op) for op in "gammaln digamma trigamma".split()},
    "cexpexp": lambda x: -maths.expm1(-maths.exp(x)),
    # Only the families that state their own derivatives use these.
    **{op: getattr(maths, op) for op in "exp_excess log1p_unit log_in_range log_deficit".split()},
    "hazard_excess": normal.hazard_excess,
    "monotone_expit": maths.monotone_expit,
}


def width_for(listing: Mapping[str, Any]) -> int:
    is_short = len(listing["lines"]) <= _MOST_UNROLLED
    return WIDTH if is_short else 2 * LANES


def _simpler(op: str, args: list[Value], constants: list[float | None]) -> Value | None:
    """Write a cheaper form of an operation if a constant argument allows one, or return None."""
    if op == "chain" and any(constant and math.isfinite(constant) for constant in constants):
        return args[0] * args[1]
    if op not in ("^", "/") or (last := constants[1]) is None:
        return None
    if op == "/":  # The reciprocal of a power of two is exact.
        return args[0] * (1 / last) if abs(last) in (2, 4, 8) else None
    if abs(last) <= _MOST_FACTORS and last % 1 == 0:
        return _whole_power(args[0], int(last))
    if abs(last) <= _MOST_FACTORS and last % 0.5 == 0:
        return _whole_power(intrinsic("sqrt", args[0]), int(2 * last))
    return None


def written(body: Body, listing: Mapping[str, Any], read: Callable[[str], Value]) -> list[Value]:
    """Write a graph, and return its roots. `read` loads a column. LLVM drops any unused values."""
    values, constants = list[Value](), dict[int, float]()
    for op, *rest in listing["lines"]:
        if op == "constant":
            constants[len(values)] = float(rest[0])
            value = body.of(float(rest[0]))
        elif op == "truth":
            value = body.of(float(rest[0]) == 1)
        elif op == "column":
            value = read(rest[0])
        elif op == "polynomial":
            value = maths.polynomial(rest[1], values[rest[0]])
        else:
            args = [values[k] for k in rest]
            value = _simpler(op, args, [*map(constants.get, rest)]) or _WRITERS[op](*args)
        values.append(value)
    return [values[root] for root in listing["roots"]]
