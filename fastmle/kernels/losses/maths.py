"""exp and log on vectors. Calls to the C library would run one value at a time."""

import math
import struct
from collections.abc import Sequence

from fastmle.kernels.jit.emitting import Bits, Value, muladd, where
from fastmle.kernels.jit.llvm import DOUBLE, I64

# ln 2 in two parts. The first ends in zeros, so that k times it is exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LN2, _LOG2_E, _ROOT_TWO = math.log(2), 1 / math.log(2), math.sqrt(2)
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Below this, 1 + exp(a) is 1.
_NEGLIGIBLE = -40.0
_EXP_TAIL = [1 / math.factorial(n) for n in range(2, 14)]
_ATANH_TAIL = [2 / n for n in range(3, 23, 2)]


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate a polynomial by Horner's rule. The coefficients go from the constant up."""
    value = x.body.of(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = muladd(value, x, coefficient)
    return value


def _power_of_two(rounded: Value) -> Value:
    """2**k from k + _ROUNDER."""
    return (rounded.seen_as(I64).plus_bits(Bits(1023)) << Bits(52)).seen_as(DOUBLE)


def _exponent(x: Value) -> Value:
    """floor(log2(x)), for a positive, normal x."""
    (rounder,) = struct.unpack("q", struct.pack("d", _ROUNDER - 1023))
    return (x.seen_as(I64) >> Bits(52)).plus_bits(Bits(rounder)).seen_as(DOUBLE) - _ROUNDER


def _exp_parts(x: Value) -> tuple[Value, Value, Value]:
    """k, r and (exp(r) - 1 - r) / r², where x = k ln 2 + r."""
    clipped = where(x < -746.0, -746.0, x)
    clipped = where(clipped > 710.0, 710.0, clipped)
    k = muladd(clipped, _LOG2_E, _ROUNDER) - _ROUNDER
    r = muladd(k, -_LN2_LOW, muladd(k, -_LN2_HIGH, clipped))
    return k, r, polynomial(_EXP_TAIL, r)


def exp(x: Value) -> Value:
    """exp(x), within one unit in the last place. Overflow, subnormals and NaN are as in C."""
    k, r, tail = _exp_parts(x)
    # 2**k itself may be out of range, so it is applied in halves.
    half = muladd(k, 0.5, _ROUNDER)
    value = (1.0 + muladd(r * r, tail, r)) * _power_of_two(half)
    return value * _power_of_two(k - (half - _ROUNDER) + _ROUNDER)


def exp_excess(x: Value) -> Value:
    """exp(x) - 1 - x, without its cancellation near 0."""
    k, r, tail = _exp_parts(x)
    return where(k == 0.0, r * r * tail, exp(x) - 1.0 - x)


def expm1(x: Value) -> Value:
    k, r, tail = _exp_parts(x)
    return where(k == 0.0, muladd(r * r, tail, r), exp(x) - 1.0)


def tanh(x: Value) -> Value:
    fall = expm1(-2.0 * abs(x))
    return where(x < 0.0, fall, -fall) / (2.0 + fall)


def log1p_unit(x: Value) -> Value:
    """log(1 + x) for x in [0, 1], as 2 atanh(s) with |s| < 0.172."""
    halve = x > 0.4142135623730951
    twice_s = where(halve, x - 1.0, x) / muladd(x, 0.5, where(halve, 1.5, 1.0))
    s = 0.5 * twice_s
    return muladd(s * s * s, polynomial(_ATANH_TAIL, s * s), twice_s) + where(halve, _LN2, 0.0)


def _log_parts(x: Value, excess: Value) -> tuple[Value, Value, Value]:
    """k, f and f - log(1 + f), where x = 2^k (1 + f)."""
    k = _exponent(x * _ROOT_TWO)
    fraction = where(k == 0.0, excess, muladd(x, _power_of_two(_ROUNDER - k), -1.0))
    s = fraction / (2.0 + fraction)
    # log(1 + f) = 2s + s^3 tail, and f - 2s = f s.
    return k, fraction, fraction * s - s * s * s * polynomial(_ATANH_TAIL, s * s)


def log_in_range(x: Value, excess: Value) -> Value:
    """log(x) for x within 1e-300 and 1e300. `excess` is x - 1, which may be known more exactly."""
    k, fraction, deficit = _log_parts(x, excess)
    return muladd(k, _LN2_HIGH, muladd(k, _LN2_LOW, fraction - deficit))


def log_deficit(x: Value, excess: Value) -> Value:
    """x - 1 - log(x), without its cancellation near 1. The arguments are as for `log_in_range`."""
    k, fraction, deficit = _log_parts(x, excess)
    return deficit + (excess - fraction - k * _LN2)


def _log_anywhere(x: Value, excess: Value) -> Value:
    is_tiny, is_huge = x < 1e-290, x > 1e290
    scaled = x * where(is_tiny, 2.0**200, where(is_huge, 2.0**-200, 1.0))
    shift = where(is_tiny, -200 * _LN2, where(is_huge, 200 * _LN2, 0.0))
    beyond = where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x))
    return where((x > 0.0) & (x < math.inf), log_in_range(scaled, excess) + shift, beyond)


def log(x: Value) -> Value:
    return _log_anywhere(x, x - 1.0)


def log1p(x: Value) -> Value:
    return _log_anywhere(1.0 + x, x)


def logaddexp(a: Value, b: Value) -> Value:
    """log(exp(a) + exp(b)). Equal arguments are a special case, as inf - inf is NaN."""
    odds = where(a == b, 1.0, exp(-abs(a - b)))
    return where(a > b, a, b) + log1p_unit(odds)


def expit(a: Value) -> Value:
    """1 / (1 + exp(-a)). Both tails share one division, and one exp that `logaddexp` shares too."""
    odds = exp(-abs(a))
    likely = 1.0 / (1.0 + odds)
    return where(a < 0.0, odds * likely, likely)


def monotone_expit(a: Value) -> Value:
    # Every step of 1 / (1 + exp(-a)) is monotone, but it would overflow in the far left tail.
    in_tail = a < _NEGLIGIBLE
    e = exp(where(in_tail, a, -a))
    return where(in_tail, e, 1.0 / (1.0 + e))
