"""What fastmle raises and warns."""

from collections.abc import Iterable

import numpy as np


class InputError(ValueError):
    """Data or options that cannot be used. The message has the cause, the place and the remedy."""


class ConvergenceWarning(UserWarning):
    """The solver stopped before it reached the promised accuracy."""


class SeparationWarning(UserWarning):
    """Some parameters have no finite estimate, because they predict some rows perfectly."""


class AliasedColumnWarning(UserWarning):
    """Some columns are determined by earlier ones, and were left out."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Names or labels for a message: quoted, so that they stay text, and not too many."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
