"""Checks on single arguments."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastmle.errors import InputError, listing
from fastmle.support.remedies import spelt

Seed = int | np.random.Generator


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        every = listing(choices, most=len(choices))
        raise InputError(f"{spelt(name, value)} is not known. Use one of {every}.")


def require_number(name: str, value: Any, valid: Callable[[Any], bool], wanted: str) -> None:
    if not isinstance(value, Real) or not valid(value):
        raise InputError(f"{spelt(name, value)} cannot be used. It must be {wanted}.")


def require_count(name: str, value: Any) -> None:
    if value is not None:
        require_number(name, value, lambda n: n >= 1 and isinstance(n, Integral), "1, 2, 3, ...")


def generator(random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state={random_state!r} is no seed. Pass 0, 1, 2, ..., a Generator or None."
        ) from None


def as_seed(random_state: Any) -> Seed:
    """Check a seed, but keep an integer: a small fit draws nothing, and a Generator costs it 3%."""
    is_number = isinstance(random_state, int) and random_state >= 0
    return random_state if is_number else generator(random_state)


def require_distinct(names: Iterable[str], remedy: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is called {listing(repeated)}. {remedy}")


def require_known_version(what: Any, version: Any, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{what} has format version {version}, which is newer than this fastmle's {newest}. "
            "Upgrade fastmle."
        )
