"""Score new rows under a model that compares them within sets."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.grouped import groups_of
from fastmle.after.matrices import dense
from fastmle.data.readers.table import require_usable
from fastmle.data.sources.dask import is_dask
from fastmle.data.terms.keys import Grouping, KeyFinder
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, numbered_among
from fastmle.families.conditional import Cox
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.rows import NewData, counted_rows, joined
from fastmle.profiles.arranging import Arranged, Rows, arrange


class Compared(NamedTuple):
    """The complete rows of some data, in their original order."""

    rows: Rows
    eta: np.ndarray
    X: np.ndarray  # The design. It has no columns unless `needs_columns` was set.
    groups: list[Any]  # For each chunk: its rows' codes in the groups of `by`, and their labels.
    chunks: list[
        tuple[NewRows, Any, int]
    ]  # Each chunk, an index of its complete rows, and the count of its other rows.


def read_compared(data: NewData, needs_columns: bool = False) -> Compared:
    model, strata = data.model, data.model.strata
    assert strata is not None
    if is_dask(data.X):
        raise InputError(
            f"The rows of {model.family.title} are compared on one machine. Pass the files or a "
            "data frame."
        )
    finders = {key: KeyFinder(f"Column {key.name!r}") for key in strata.keys}
    pieces, groups, chunks = [], [], []
    for eta, y, weights, rows in outcomes(data := data.with_strata(), may_prune=not needs_columns):
        eta, *columns = np.atleast_2d(eta.T)
        for key in finders:
            require_usable(rows.groups[key], f"column {key.name!r}", rows.place, False, True)
        if isinstance(family := model.family, Cox):
            with numbered_among(rows.numbers):
                family.require_times(y, columns, ~np.isnan(eta))
        some = counted_rows(eta, weights)
        keys = (finder.keys(rows.groups[key]).astype(np.int64) for key, finder in finders.items())
        X = dense(rows.block.design)[1:].T if needs_columns else np.zeros((len(y), 0))
        weights = np.ones(len(y)) if weights is None else weights
        pieces.append([column[some] for column in (eta, X, y, weights, *columns, *keys)])
        chunks.append((rows, some, len(y) - len(pieces[-1][0])))
        groups += [groups_of(data, rows, some)] if len(pieces[-1][0]) else []
    if not groups:
        return Compared(
            Rows(np.zeros(0), [], None, np.zeros(0)), np.zeros(0), np.zeros((0, 0)), [], chunks
        )
    eta, X, y, weights, *rest = (joined([*column]) for column in zip(*pieces, strict=True))
    count = len(model.family.columns)
    found = [
        finder.grouping(keys) for finder, keys in zip(finders.values(), rest[count:], strict=True)
    ]
    codes = reduce(Grouping.crossed, found).codes if found else None
    return Compared(Rows(y, rest[:count], codes, weights), eta, X, groups, chunks)


def arranged(model: Fitted, rows: Rows, *vectors: np.ndarray) -> tuple[Arranged, list[np.ndarray]]:
    """Sort the rows into their sets, and some vectors with them."""
    found = arrange(model.family, rows, model.record.weight_type or "frequency")
    copies: Any = 1 if found.copies is None else found.copies
    return found, [found.sorting.vector(vector).repeat(copies) for vector in vectors]


def comparison_scores(model: Fitted, rows: Rows, eta: np.ndarray) -> dict[str, float]:
    """Return the partial log-likelihood of these rows per observation, and their concordance."""
    assert rows.weights is not None
    total, is_counted = float(rows.weights.sum()), model.record.weight_type in (None, "frequency")
    n_obs = (int(total) if total.is_integer() else total) if is_counted else len(eta)
    scores = {"n_obs": n_obs, "log_prob": 0.0 if len(eta) else math.nan, "concordance": math.nan}
    if not len(eta) or not (rows.columns[-1] if rows.columns else rows.y).any():
        return scores
    if model.record.weight_type in ("sampling", "precision"):  # Their units must not matter.
        rows, total = rows._replace(weights=rows.weights * (len(eta) / total)), len(eta)
    (sets, *_), [eta] = arranged(model, rows, eta)
    loss = sets.sums(np.zeros((len(eta), 0)), eta).loss
    return scores | {"log_prob": -loss / total, "concordance": sets.concordance(eta)}


def scores_by_group(data: NewData) -> dict[Any, dict[str, float]]:
    """Score each group of `by`, comparing rows only within their group."""
    rows, eta, _, groups, chunks = read_compared(data)
    known, codes = dict[Any, int](), [np.zeros(0, np.int64)]
    sizes = (size for chunk, _, n_others in chunks if (size := chunk.block.n_rows - n_others))
    for (own, labels), size in zip(groups, sizes, strict=True):
        table = np.array([known.setdefault(label, len(known)) for label in labels])
        codes.append(table.repeat(size) if own is None else table[own])
    every, found = np.concatenate(codes), {}
    parts = np.split(np.argsort(every, kind="stable"), np.bincount(every).cumsum()[:-1])
    for label, some in zip(known, parts, strict=False):
        y, columns, strata, weights = rows
        assert weights is not None
        strata = None if strata is None else strata[some]
        part = Rows(y[some], [column[some] for column in columns], strata, weights[some])
        found[label] = comparison_scores(data.model, part, eta[some])
    return found
