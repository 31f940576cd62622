"""What fastmle raises and warns."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class InputError(ValueError):
    """Data or options that cannot be used. The message has the cause, the place and the remedy."""


class FormulaError(InputError):
    """Its last two lines show the formula, with a caret under the place."""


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


_spelling: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


@contextmanager
def spelling(respell: Callable[[str], str]) -> Iterator[None]:
    """Remedies are written as arguments of `fit`. Within this, they name the caller's own."""
    token = _spelling.set(respell)
    try:
        yield
    except InputError as error:
        first, *rest = str(error).split("\n")  # The rest may be the caller's own formula.
        error.args = ("\n".join([respell(first), *rest]),)
        raise
    finally:
        _spelling.reset(token)


def respelt(text: str) -> str:
    return _spelling.get()(text)


def outside_quotes(pattern: str, replace: Callable[[re.Match[str]], str], text: str) -> str:
    """re.sub, but for the names and values that a message quotes from the caller's data."""
    either = rf"(?P<quoted>(?<!\w)'(?:[^'\\]|\\.)*'(?!\w))|{pattern}"
    return re.sub(either, lambda match: match["quoted"] or replace(match), text)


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
    """The warning points at the caller's own line, however deep in the package it arises."""
    concern.args = (respelt(str(concern)),)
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
    """Names or labels for a message: quoted, so that they stay text, and not too many."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
