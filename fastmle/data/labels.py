"""Find the labels in y without sorting it: np.unique would cost more than the fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmle.data.arrays import chunks
from fastmle.errors import InputError, listing


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or value in (np.inf, -np.inf)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True


def reject_missing(values: np.ndarray, name: str, first_row: int = 0) -> None:
    if values.dtype.kind in "fOTmM":
        for row, value in enumerate(values, first_row):
            if is_missing(value):
                shown = "NaN" if str(value) == "nan" else value
                raise InputError(
                    f"{name} at row {row} is missing or infinite ({shown}). "
                    "Drop that row or fill it in."
                )


def find_labels(
    y: np.ndarray, weights: np.ndarray | None, most: int
) -> tuple[list[Any], list[int], np.ndarray]:
    """The labels in order of appearance, each one's first row, and every row's label number.

    The search stops at the first label past `most`. A label met only in rows of weight 0 is absent.
    """
    labels: list[Any] = []
    first_rows: list[int] = []
    codes = np.zeros(len(y), np.uint8)
    for rows in chunks(len(y)):
        part, number = y[rows], 0
        settled = np.zeros(len(part), bool) if weights is None else weights[rows] == 0
        if weights is not None and part.dtype.kind == "f" and not np.isfinite(part).all():
            reject_missing(part, "y", rows.start)
        while not settled.all():
            if number == len(labels):
                row = int(settled.argmin())
                reject_missing(part[row : row + 1], "y", rows.start + row)
                labels.append(part[row])
                first_rows.append(rows.start + row)
                if len(labels) > most:
                    return labels, first_rows, codes
            try:
                matches = part == labels[number]
            except TypeError:
                reject_missing(part, "y", rows.start)
                raise
            settled |= matches
            if number:
                codes[rows] += matches.view(np.uint8) * np.uint8(number)
            number += 1
    return labels, first_rows, codes


def caseless(label: Any) -> Any:
    return label.lower() if isinstance(label, str | bytes) else label


def sort_labels(labels: Sequence[Any]) -> list[Any]:
    try:
        return sorted(labels, key=lambda label: (caseless(label), label))
    except TypeError:
        raise InputError(
            f"y mixes kinds of label ({listing(labels)}). Make them all text or all numbers."
        ) from None


def match_label(label: Any, classes: Sequence[Any]) -> int | None:
    """Which class a label means: the same one, or else the same but for case."""
    for key in (lambda value: value), caseless:
        for number, known in enumerate(classes):
            if key(label) == key(known):
                return number
    return None


def number_clusters(cluster: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Each row's cluster number, and how many clusters have any weight."""
    if cluster.dtype.kind == "O":
        numbers: dict[Any, int] = {}
        codes = np.fromiter((numbers.setdefault(c, len(numbers)) for c in cluster), np.int64)
        incomplete = any(map(is_missing, numbers))
    elif cluster.dtype.kind in "iu" and 0 <= cluster.min() <= cluster.max() < len(cluster) // 16:
        codes, incomplete = cluster, False  # Already usable, which saves a sort.
    else:
        ids = np.unique(cluster)
        codes = np.empty(len(cluster), np.int32 if len(ids) < 2**31 else np.int64)
        for rows in chunks(len(cluster)):
            codes[rows] = np.searchsorted(ids, cluster[rows])
        incomplete = is_missing(ids[0]) or is_missing(ids[-1])
    if incomplete:
        reject_missing(cluster, "cluster")

    present = np.zeros(int(codes.max()) + 1, bool)
    for rows in chunks(len(codes)):
        present[codes[rows] if weights is None else codes[rows][weights[rows] > 0]] = True
    return codes, int(present.sum())
