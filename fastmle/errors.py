"""What fastmle raises and warns."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class InputError(ValueError):
    """Data or options that cannot be used. The message has the cause, the place and the remedy."""


class FormulaError(InputError):
    """A mistake in a formula. Its last two lines show the formula, with a caret under the place."""


class RowError(InputError):
    """A mistake in one row. Its arguments are a text, a row's number and more text. Code that has
    filtered the rows may change that number."""

    @property
    def row(self) -> int:
        return int(self.args[1])

    @row.setter
    def row(self, row: int) -> None:
        self.args = self.args[0], row, self.args[2]

    def __str__(self) -> str:
        return "".join(map(str, self.args))


class ConvergenceWarning(UserWarning):
    """The solver stopped before it reached the promised accuracy."""


class SeparationWarning(UserWarning):
    """Some parameters have no finite estimate, because they predict some rows perfectly."""


class AliasedColumnWarning(UserWarning):
    """Some columns are determined by earlier ones, and were left out."""


class InputWarning(UserWarning):
    """The input was used as given, but probably does not mean what the caller thinks."""


class InferenceWarning(UserWarning):
    """The estimates stand, but some standard errors or intervals do not."""


@contextmanager
def numbered_among(numbers: Any) -> Iterator[None]:
    """Make a RowError about row k of some filtered rows name the original row, `numbers[k]`."""
    try:
        yield
    except RowError as error:
        if numbers is not None:
            error.row = int(numbers[error.row])
        raise


@contextmanager
def prefixed(text: str) -> Iterator[None]:
    """Put `text` at the start of any InputError that is raised within the block."""
    try:
        yield
    except InputError as error:
        error.args = (f"{text} {error.args[0]}", *error.args[1:])
        raise


_collected: ContextVar[list[Warning] | None] = ContextVar("concerns", default=None)


@contextmanager
def collecting() -> Iterator[list[Warning]]:
    """Hold back what is passed to `warn`, so that a model can record it. Each text is held once."""
    concerns: list[Warning] = []
    token = _collected.set(concerns)
    try:
        yield concerns
    finally:
        _collected.reset(token)


def warn(concern: Warning) -> None:
    """Issue a warning that points at the user's line, however deep in the package it arises."""
    if (concerns := _collected.get()) is not None:
        if str(concern) not in map(str, concerns):
            concerns.append(concern)
        return
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("fastmle.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(concern, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """List up to `most` names or labels for a message, quoted so that they stay text."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def printable(text: str) -> str:
    """Write control characters as escapes, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
