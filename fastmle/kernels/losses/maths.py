"""exp and log on Vectors. Calls to the C library would run one value at a time."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from fastmle.kernels.jit.compile import inlined
from fastmle.kernels.jit.llvm import I64, call, operation
from fastmle.kernels.jit.simd import VECTOR, WIDTH, Vector, absolute, muladd, vector, where

# ln 2 in two parts. The first ends in zeros, so that k times it is exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LN2, _LOG2_E, _ROOT_TWO = math.log(2), 1 / math.log(2), math.sqrt(2)
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Below this, 1 + exp(a) is 1.
_NEGLIGIBLE = -40.0


def polynomial(coefficients: Sequence[float]) -> Any:
    """Horner's rule, for coefficients from the constant up."""

    @operation(vector)
    def evaluate(builder: Any, x: Any) -> Any:
        value, *rest = (VECTOR([c] * WIDTH) for c in reversed(coefficients))
        for coefficient in rest:
            value = call(builder, "fmuladd", value, x, coefficient)
        return value

    return evaluate


_exp_tail = polynomial([1 / math.factorial(n) for n in range(2, 14)])
_atanh_tail = polynomial([2 / n for n in range(3, 23, 2)])


@operation(vector)
def _power_of_two(builder: Any, rounded: Any) -> Any:
    """2**k from k + _ROUNDER."""
    bits = ir.VectorType(I64, WIDTH)
    exponent = builder.add(builder.bitcast(rounded, bits), bits([1023] * WIDTH))
    return builder.bitcast(builder.shl(exponent, bits([52] * WIDTH)), VECTOR)


@operation(vector)
def _exponent(builder: Any, x: Any) -> Any:
    """floor(log2(x)) + _ROUNDER, for a positive, normal x."""
    bits = ir.VectorType(I64, WIDTH)
    biased = builder.lshr(builder.bitcast(x, bits), bits([52] * WIDTH))
    rounder = builder.bitcast(VECTOR([_ROUNDER - 1023] * WIDTH), bits)
    return builder.bitcast(builder.add(biased, rounder), VECTOR)


@inlined
def exp_and_excess(x: Vector) -> tuple[Vector, Vector]:
    """exp(x), and exp(x) - 1 - x without its cancellation near 0."""
    clipped = where(x < -746.0, -746.0, x)
    clipped = where(clipped > 710.0, 710.0, clipped)
    k = muladd(clipped, _LOG2_E, _ROUNDER) - _ROUNDER
    r = muladd(k, -_LN2_LOW, muladd(k, -_LN2_HIGH, clipped))
    tail = _exp_tail(r)
    # 2**k itself may be out of range, so it is applied in halves.
    half = muladd(k, 0.5, _ROUNDER)
    value = (1.0 + muladd(r * r, tail, r)) * _power_of_two(half)
    value = value * _power_of_two(k - (half - _ROUNDER) + _ROUNDER)
    return value, where(k == 0.0, r * r * tail, value - 1.0 - x)


@inlined
def exp(x: Vector) -> Vector:
    """Within one unit in the last place, with overflow, subnormals and NaN as in C."""
    return exp_and_excess(x)[0]


@inlined
def log1p_unit(x: Vector) -> Vector:
    """log(1 + x) for x in [0, 1], as 2 atanh(s) with |s| < 0.172."""
    halve = x > 0.4142135623730951
    twice_s = where(halve, x - 1.0, x) / muladd(x, 0.5, where(halve, 1.5, 1.0))
    s = 0.5 * twice_s
    return muladd(s * s * s, _atanh_tail(s * s), twice_s) + where(halve, _LN2, 0.0)


@inlined
def log(x: Vector, excess: Vector) -> Vector:
    """log(x) for x within 1e-300 and 1e300. `excess` is x - 1, which may be known more exactly."""
    k = _exponent(x) - _ROUNDER
    fraction = where(k == 0.0, excess, muladd(x, _power_of_two(_ROUNDER - k), -1.0))
    return muladd(k, _LN2_HIGH, muladd(k, _LN2_LOW, log1p_unit(fraction)))


@inlined
def log_deficit(x: Vector, excess: Vector) -> Vector:
    """x - 1 - log(x), without its cancellation near 1. The arguments are as for `log`."""
    k = _exponent(x * _ROOT_TWO) - _ROUNDER
    fraction = where(k == 0.0, excess, muladd(x, _power_of_two(_ROUNDER - k), -1.0))
    s = fraction / (2.0 + fraction)
    # log(1 + f) = 2s + s^3 tail, and f - 2s = f s.
    near = fraction * s - s * s * s * _atanh_tail(s * s)
    return near + (excess - fraction - k * _LN2)


@inlined
def sigmoid(a: Vector) -> Vector:
    # Every step of 1 / (1 + exp(-a)) is monotone, but it would overflow in the far left tail.
    in_tail = a < _NEGLIGIBLE
    e = exp(where(in_tail, a, 0.0 - a))
    return where(in_tail, e, 1.0 / (1.0 + e))


@inlined
def log_sigmoid(a: Vector) -> Vector:
    return where(a < 0.0, a, 0.0) - log1p_unit(exp(0.0 - absolute(a)))
