"""The order in time of labels: numbers, dates, or text such as 2021-03 and 2021Q1."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastmle.errors import InputError, listing
from fastmle.expression.levels import read_decimal
from fastmle.expression.times import is_iso, read_time
from fastmle.support.remedies import spelt


def places_in_time(labels: Sequence[Any]) -> Sequence[Any] | None:
    """Return values that sort as the labels do in time, or None for text with no such order."""
    if not (words := [label for label in labels if isinstance(label, str)]):
        return labels
    if all(map(is_iso, labels)):
        return [clock - (offset or 0) for clock, offset in map(read_time, labels)]
    shapes = {re.sub(r"\d", "0", word) for word in words}
    is_sortable = len(shapes) == 1 and len(words) == len(labels) and min(shapes).startswith("0000")
    return labels if is_sortable else None


def no_order_in_time(what: str, labels: Sequence[Any], remedy: str) -> InputError:
    word = next(label for label in labels if isinstance(label, str))
    return InputError(
        f"{what} needs an order in time, and holds text such as {listing([word])}. {remedy}. "
        f"For a file's dates in another form, pass {spelt('date_format', ...)}."
    )


def require_one_time_each(what: str, texts: Iterable[Any], numbers: Iterable[Any]) -> None:
    """Refuse two texts that are one number, as January may be 2000.1 and October 2000.10."""
    written: dict[Any, Any] = {}
    for text, number in zip(texts, numbers, strict=True):
        if isinstance(number, float) and written.setdefault(number, text) != text:
            raise InputError(
                f"{what} has {written[number]!r} and {text!r}, which are one number but may be two "
                "times. Write them alike or, for months, as 2000-01 and 2000-10."
            )


def ranks_in_time(labels: Sequence[Any], what: str) -> np.ndarray:
    """Rank the labels in time, from 0. Two ways to write one time get one rank."""
    if {*map(type, labels)} != {int}:
        texts, labels = labels, [*map(read_decimal, labels)]
        require_one_time_each(what, texts, labels)
    if (places := places_in_time(labels)) is None:
        raise no_order_in_time(what, labels, "Pass numbers, or dates such as 2021-03-31")
    return np.unique(places, return_inverse=True)[1]
