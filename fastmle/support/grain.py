"""Tell from a column's values how coarsely they were rounded before they became float64."""

import math

import numpy as np

MOST_GRAIN = 2e-5
_FLOAT32 = 2.0**-23
# A float32 is printed with this many significant digits. Shorter decimals are taken as exact.
_FEWEST_DIGITS, _MOST_DIGITS = 7, 9
# Values are also taken as exact if their rounding would be over this share of their spread.
_COARSEST = 4e-4
# Centring magnifies an error by the values' size over their spread. The factor is capped at this.
_MOST_MAGNIFIED = 200
_MOST_ROUNDED = 13  # A value with more digits than this may have a float64's full precision.
_MOST_VALUES = 24


def _count_digits(value: float) -> int:
    """Count significant digits, up to 15, which leaves out the error of a change of units."""
    return len(f"{abs(value):.14e}"[:16].rstrip("0")) - 1


def _is_float32(value: float, n_digits: int) -> bool:
    """Tell whether `value` equals a float32, to `n_digits` significant digits."""
    significand = math.frexp(value)[0] * 2**24
    return abs(round(significand) / significand - 1) <= 10.0 ** (1 - n_digits)


def grain_of(values: np.ndarray) -> float:
    """The rounding error of some finite values, as a share of their spread.

    It is 0 for whole numbers, short decimals and values with all their digits.
    """
    # Python's floats have less overhead than NumPy, and most columns show their kind at once.
    some = [float(value) for value in values[:: 1 + len(values) // _MOST_VALUES].tolist() if value]
    top = max(map(abs, some), default=0.0)
    if top < 2.0**53 and all(map(float.is_integer, some)):
        return 0.0
    if _count_digits(top) > _MOST_ROUNDED and not _is_float32(top, _MOST_ROUNDED + 1):
        return 0.0
    if (n_digits := max(map(_count_digits, some))) < _FEWEST_DIGITS:
        return 0.0
    is_float32 = n_digits <= _MOST_DIGITS or all(_is_float32(value, n_digits) for value in some)
    if not is_float32 and n_digits > _MOST_ROUNDED:
        return 0.0
    shares = np.array(some) / top
    size, spread = math.sqrt(shares @ shares / len(some)), float(shares.std())
    last_digit = 10 ** (1 - n_digits - math.log10(top) % 1)
    error = max(last_digit / 2, _FLOAT32 * size * is_float32)
    if error > _COARSEST * spread:
        return 0.0
    return min(error / max(spread, size / _MOST_MAGNIFIED), MOST_GRAIN)
