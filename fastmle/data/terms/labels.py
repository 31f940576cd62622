"""Find the labels in y without sorting it: np.unique would cost more than the fit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.table import Column, from_levels
from fastmle.errors import InputError, RowError, listing
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import is_missing, plain_level
from fastmle.expression.values import Coded, Times
from fastmle.kernels.columns import readable

# Up to this many labels, comparing y with each is faster than sorting it.
_FEW = 64


def is_unusable(value: Any) -> bool:
    return is_missing(value) or value in (np.inf, -np.inf)


def reject_missing(values: np.ndarray, name: str, first_row: int = 0) -> None:
    if values.dtype.kind in "fOTmM":
        for row, value in enumerate(values, first_row):
            if is_unusable(value):
                shown = "NaN" if str(value) == "nan" else value
                raise RowError(
                    f"{name} at row ",
                    row,
                    f" is missing or infinite ({shown}). Drop that row or fill it in.",
                )


def reject_missing_codes(column: Coded, name: str) -> None:
    for rows in chunks(len(column)):
        if (codes := column.codes[rows]).min() < 0:
            reject_missing(np.array([None]), name, rows.start + int(codes.argmin()))


class Seen(NamedTuple):
    first_row: int
    weight: float


def merge_labels(found: Iterable[tuple[Any, Seen]]) -> dict[Any, Seen]:
    """Add up the labels that are listed more than once."""
    labels: dict[Any, Seen] = {}
    for label, seen in found:
        row, weight = labels.get(label, (seen.first_row, 0.0))
        labels[label] = Seen(row, weight + seen.weight)
    return labels


def _distinct(part: np.ndarray) -> tuple[Sequence[Any], np.ndarray]:
    """The distinct values, and each row's place among them."""
    if part.dtype.kind != "O":
        values, places = np.unique(part, return_inverse=True)
        return [*values], places
    ids: dict[Any, int] = {}
    places = np.array([ids.setdefault(value, len(ids)) for value in part.tolist()], np.intp)
    return [*ids], places


def _count_many(y: Any, weights: Any, most: int, skip_absent: bool) -> dict[Any, Seen]:
    labels: dict[Any, Seen] = {}
    for rows in chunks(len(y)):
        part, weight = y[rows], None if weights is None else weights[rows].astype(np.float64)
        if part.dtype.kind == "f" and not np.isfinite(part).all():
            reject_missing(part, "y", rows.start)
        live = (
            np.flatnonzero(weight) if weight is not None and skip_absent else np.arange(len(part))
        )
        totals = np.bincount(places := _distinct(part)[1], weight)
        for row in np.sort(live[np.unique(places[live], return_index=True)[1]]).tolist():
            reject_missing(part[row : row + 1], "y", rows.start + row)
            first, before = labels.get(part[row], (rows.start + row, 0.0))
            labels[part[row]] = Seen(first, before + float(totals[places[row]]))
            if len(labels) > most:
                return labels
    return labels


def count_labels(y: Any, weights: Any, most: int, skip_absent: bool = True) -> dict[Any, Seen]:
    """Count the labels in order of appearance. The search stops at the first one past `most`.

    With `skip_absent`, a label that is met only in rows of weight 0 is left out.
    """
    if isinstance(y, Coded):
        reject_missing_codes(y, "y")
        found = count_labels(y.codes, weights, most, skip_absent)
        return merge_labels((y.levels[code], seen) for code, seen in found.items())
    labels: dict[Any, Seen] = {}
    for rows in chunks(len(y)):
        part, weight = y[rows], None if weights is None else weights[rows].astype(np.float64)
        if weight is not None and part.dtype.kind == "f" and not np.isfinite(part).all():
            reject_missing(part, "y", rows.start)
        settled = weight == 0 if weight is not None and skip_absent else np.zeros(len(part), bool)
        known = [*labels]
        while known or not settled.all():
            if not known:
                row = int(settled.argmin())
                reject_missing(part[row : row + 1], "y", rows.start + row)
                labels[part[row]], known = Seen(rows.start + row, 0.0), [part[row]]
                if len(labels) > most:
                    return labels
                if len(labels) > _FEW:
                    return _count_many(y, weights, most, skip_absent)
            label = known.pop()
            try:
                matches = part == label
            except TypeError:
                reject_missing(part, "y", rows.start)
                raise
            settled |= matches
            more = np.count_nonzero(matches) if weight is None else weight.dot(matches)
            labels[label] = Seen(labels[label].first_row, labels[label].weight + float(more))
    return labels


def number_labels(y: Any, numbers: Mapping[Any, int] | None) -> Any:
    """Each row's class number. It is y itself if there is no mapping, or none is needed."""
    if numbers is None:
        return y
    if isinstance(y, Coded):
        by_code = {code: numbers.get(level, 0) for code, level in enumerate(y.levels)}
        return number_labels(y.codes, by_code)
    if readable(y.dtype) and all(label == number for label, number in numbers.items()):
        return y
    codes: Any = np.zeros(len(y), np.uint8 if max(numbers.values(), default=0) < 256 else np.int16)
    for rows in chunks(len(y)):
        part = y[rows]
        if part.dtype.kind == "O" or len(numbers) > _FEW:
            values, places = _distinct(part)  # A row without weight may hold anything.
            codes[rows] = np.array([numbers.get(label, 0) for label in values])[places]
            continue
        for label, number in numbers.items():
            if number:
                codes[rows] += (part == label).view(np.uint8) * codes.dtype.type(number)
    return codes


def caseless(label: Any) -> Any:
    return label.lower() if isinstance(label, str | bytes) else label


def sort_labels(labels: Sequence[Any]) -> list[Any]:
    try:
        return sorted(labels, key=lambda label: (caseless(label), label))
    except TypeError:
        raise InputError(
            f"y mixes kinds of label ({listing(labels)}). Make them all text or all numbers."
        ) from None


def _as_text(label: Any) -> str:
    text = str(plain_level(label)).lower()
    return {"true": "1", "false": "0"}.get(text, text)


def match_label(label: Any, classes: Sequence[Any]) -> int | None:
    """Which class a label means: the same one, or else the same but for case or type."""
    for key in (lambda value: value), caseless, _as_text:
        for number, known in enumerate(classes):
            if key(label) == key(known):
                return number
    return None


def as_column(values: Any) -> Column:
    """Code any labels that are text or objects, so that they can be stored."""
    if isinstance(values, Coded) or values.dtype.kind in "biuf":
        return values
    if isinstance(values, Times):
        return as_category(values)
    ids: dict[Any, int] = {}
    codes = [-1 if is_unusable(v) else ids.setdefault(v, len(ids)) for v in values.tolist()]
    return from_levels(np.array(codes, np.int32), list(ids))
