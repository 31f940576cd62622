"""Check derivatives against finite differences, in whatever units the parameters have.

No one step suits a column in nanometres and another in dollars. So each parameter is moved by a
ladder of steps, and the scatter between neighbouring rungs measures each estimate's error.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastmle.errors import InputError

Loss = Callable[[np.ndarray], Sequence[Any]]

_RESULTS = ("value", "gradient", "Hessian")
_EPSILON = float(np.finfo(np.float64).eps)
# Not a power of two, which would round alike on every rung and hide the noise.
_RATIO = 3.7
_LADDER = _RATIO ** np.arange(-40, 25)
# These steps are tried first. Most derivatives agree on them, which saves the rest of the ladder.
_USUAL = _RATIO ** np.arange(-8, -5)
# An estimate's error is itself only an estimate.
_MARGIN = 100
# Up to this relative error, a rung's agreement is no accident.
_QUIET = 1e-3


class _Estimates(NamedTuple):
    """Estimated slopes and their errors, with a row for each step, from the shortest up."""

    slopes: np.ndarray
    errors: np.ndarray


def _result(f: Loss, params: np.ndarray, order: int) -> np.ndarray:
    results = f(params.copy())
    if not isinstance(results, tuple | list) or len(results) <= order:
        raise InputError(f"f(params) must return the tuple ({', '.join(_RESULTS[: order + 1])}).")
    return np.array(results[order], np.float64)


def _moved(f: Loss, params: np.ndarray, order: int, j: int, to: float) -> np.ndarray:
    moved = params.copy()
    moved.flat[j] = to
    with suppress(ArithmeticError, ValueError):  # The step left f's domain.
        return _result(f, moved, order).ravel()
    return np.full(params.size**order, np.nan)


def _estimate(f: Loss, params: np.ndarray, order: int, j: int, steps: np.ndarray) -> _Estimates:
    """Central differences of f's result `order` in parameter j, with Richardson's correction."""
    centre, here = params.flat[j], _result(f, params, order).ravel()
    steps = steps[steps > 64 * _EPSILON * abs(centre)]
    above, below = (
        np.array([_moved(f, params, order, j, to) for to in ends])
        for ends in (centre + steps, centre - steps)
    )
    widths = ((centre + steps) - (centre - steps))[:, None]
    central = (above - below) / widths
    slopes = central[:-1] - np.diff(central, axis=0) / (_RATIO**2 - 1)
    rounding = _EPSILON * (np.abs(above) + np.abs(below))
    scatter = np.abs(np.diff(slopes, axis=0)) * widths[1:-1] + rounding[1:-1]
    # Noise does not shrink as the step grows, so a lucky rung keeps that of the shorter ones.
    errors = np.fmax.accumulate(scatter) / widths[1:-1]
    felt = (above != here) | (below != here)
    errors[~np.isfinite(scatter) | (~felt[:-2] & felt.any(axis=0))] = np.inf
    return _Estimates(slopes[1:], errors)


def _best(found: _Estimates) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes that have the least error, and those errors. A loss may be straight again
    far out, so a slope that the shorter steps refute is given a large error."""
    slopes, errors = found
    floor = np.fmax.accumulate(slopes - _MARGIN * errors)
    ceiling = np.fmin.accumulate(slopes + _MARGIN * errors)
    errors = np.fmax(errors, np.fmax(floor - slopes, slopes - ceiling))
    best = errors.argmin(axis=0), np.arange(slopes.shape[1])
    return slopes[best], errors[best]


@np.errstate(all="ignore")
def _check(f: Loss, params: Any, order: int, rtol: float) -> None:
    params, name = np.array(params, np.float64), _RESULTS[order]
    if not np.isfinite(params).all():
        raise InputError("params has NaN or infinity. Check the derivatives at a finite point.")
    claimed, lower = _result(f, params, order), _result(f, params, order - 1)
    shape = params.shape if order == 1 else (params.size, params.size)
    if claimed.shape != shape:
        raise AssertionError(f"The {name} has shape {claimed.shape}, and should have {shape}.")
    if order == 1 and (lower.size != 1 or not np.isfinite(lower).all()):
        raise AssertionError(f"The value is {lower}, and should be one finite number.")

    claimed = claimed.reshape(lower.size, params.size)
    slopes, errors, excess = np.zeros((3, *claimed.shape))
    for j, column in enumerate(claimed.T):
        for steps in _USUAL, _LADDER:
            found = _estimate(f, params, order - 1, j, steps * max(1.0, abs(params.flat[j])))
            is_near = np.abs(found.slopes - column) < rtol * np.abs(column)
            # A noisy rung may hit a wrong entry by chance.
            agrees = (is_near & (found.errors < max(rtol, _QUIET) * np.abs(column))).any(axis=0)
            if agrees.all():
                break
        slopes[:, j], errors[:, j] = _best(found)
        allowed = rtol * np.abs(slopes[:, j]) + _MARGIN * errors[:, j] + 1e-300
        excess[:, j] = np.where(agrees, 0.0, np.abs(slopes[:, j] - column) / allowed)

    excess = np.nan_to_num(excess, nan=np.inf)
    if n_wrong := np.count_nonzero(excess > 1):
        worst = excess.argmax()
        index = ", ".join(map(str, np.unravel_index(worst, shape)))
        raise AssertionError(
            f"The {name} is wrong in {n_wrong} of {excess.size} entries. The worst is "
            f"{name.lower()}[{index}]: f returns {claimed.flat[worst]:.9g}, but differences of its "
            f"{_RESULTS[order - 1]} give {slopes.flat[worst]:.9g} ± {errors.flat[worst]:.1g}."
        )


def check_gradient(f: Loss, params: Any, *, rtol: float = 1e-6) -> None:
    """Raise AssertionError, naming the worst entry, unless f's gradient is that of its value.

    `f(params)` returns (value, gradient, ...), in float64. An entry passes if it is within `rtol`
    of finite differences, or within their own error.
    """
    _check(f, params, 1, rtol)


def check_hessian(f: Loss, params: Any, *, rtol: float = 1e-6) -> None:
    """Check both derivatives of an `f(params)` that returns (value, gradient, Hessian)."""
    _check(f, params, 1, rtol)
    _check(f, params, 2, rtol)
