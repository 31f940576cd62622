"""What fastmle raises and warns."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Data or options that cannot be used. The message has the cause, the place and the remedy."""


class ConvergenceWarning(UserWarning):
    """The solver stopped before it reached the promised accuracy."""


class SeparationWarning(UserWarning):
    """Some parameters have no finite estimate, because they predict some rows perfectly."""


class AliasedColumnWarning(UserWarning):
    """Some columns are determined by earlier ones, and were left out."""


@contextmanager
def numbered_among(numbers: Any) -> Iterator[None]:
    """For checks on filtered rows: an error about their row k is made to name row `numbers[k]`."""
    try:
        yield
    except InputError as error:
        if numbers is None:
            raise
        text = re.sub(
            r"(?:(?<=at row )|(?<=^Row ))\d+",
            lambda k: str(numbers[int(k[0])]),
            str(error),
            count=1,
        )
        raise InputError(text) from None


def listing(items: Iterable[object], most: int = 8) -> str:
    """Names or labels for a message: quoted, so that they stay text, and not too many."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
