"""Give each row of X its fold, before anything is learnt from the rows."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.frames import ArrayTable, open_vector
from fastmle.data.readers.opening import matrix_design, open_table
from fastmle.data.readers.table import require_numbers
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.opened import require_fit_for_matrix
from fastmle.data.sources.weights import sum_weights
from fastmle.data.terms.chunks import read_chunks
from fastmle.data.terms.keys import number
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.options import DataOptions, as_list
from fastmle.data.terms.recipe import Recipe
from fastmle.data.terms.roles import Beside, Role, RowVector
from fastmle.data.terms.timeline import no_order_in_time, places_in_time, require_one_time_each
from fastmle.data.terms.where import matrix_rows
from fastmle.errors import InputError
from fastmle.expression.conversion import as_category
from fastmle.expression.levels import read_decimal
from fastmle.expression.syntax import Node
from fastmle.expression.values import RANKED, Coded, is_absent
from fastmle.many.paths.dealing import Dealer, deal_groups, require_fold_labels
from fastmle.support.remedies import spelt

_MOST_CLASSES = 250


class Piece(NamedTuple):
    """The rows of a run that `where` keeps, and their vectors."""

    n_rows: int
    picks: np.ndarray
    columns: dict[str, Any]
    place: Any  # A function that names one of those rows, for a message.


def pieces_of(meaning: DataOptions, X: Any, by_row: bool, **given: Any) -> Iterator[Piece]:
    """Read the `given` vectors, keyed by their roles' names. `by_row` is as for `read_chunks`."""
    given = {name: values for name, values in given.items() if values is not None}
    table = open_table(X, meaning.landmarks)
    if table is None and not any(isinstance(values, str | Node) for values in given.values()):
        picks = np.arange(n_rows := matrix_design(X).n_rows)
        if (where := given.pop("where", None)) is not None:
            picks = picks[matrix_rows(where, n_rows, meaning.drop)[0]]
        some: Any = slice(None) if where is None else picks
        found = {name: open_vector(values, name, n_rows)[some] for name, values in given.items()}
        yield Piece(n_rows, picks, found, lambda row: f"Row {picks[row]}")
        return
    if table is None:
        require_fit_for_matrix(X, meaning)
        table = ArrayTable(X)
    vectors: dict[Beside, RowVector] = {
        Role(name): RowVector.beside(table, values, Role(name), True)
        for name, values in given.items()
    }
    recipe = Recipe(categories=tuple(map(str, as_list(meaning.categorical))))
    for chunk in read_chunks(table, {}, (), vectors, meaning.drop, recipe, by_row=by_row):
        picks = np.arange(chunk.n_rows) if chunk.picks is None else chunk.picks
        columns = {role.value: column for role, column in chunk.columns.items()}
        yield Piece(chunk.batch.n_rows, picks, columns, chunk.place)


def _listed(meaning: DataOptions, X: Any, **given: Any) -> list[list[Piece]]:
    return [[piece._replace(place=None) for piece in pieces_of(meaning, X, True, **given)]]


class Rows(NamedTuple):
    """All the rows of X, holding only the vectors that settle their folds."""

    pieces: Sequence[Piece]
    starts: Sequence[int]  # The first row of each Dask partition, and then the number of rows.
    kept: np.ndarray  # The numbers of the rows that `where` keeps.

    @classmethod
    def read(cls, X: Any, meaning: DataOptions, given: dict[str, Any]) -> "Rows":
        named = {role: given for role, given in meaning.vectors.items() if isinstance(given, str)}
        function = partial(_listed, replace(meaning, vectors=named))
        if is_dask(X):
            from fastmle.data.sources.dask.predict import total

            nodes = {name: given.pop(name) for name in [*given] if isinstance(given[name], Node)}
            parts = total(repeat(partial(function, **nodes)), X, given, operator.add)
        else:
            parts = function(X, **given)
        pieces = [piece for part in parts for piece in part]
        firsts = np.cumsum([0, *(piece.n_rows for piece in pieces)])
        kept = [first + piece.picks for first, piece in zip(firsts, pieces, strict=False)]
        starts = np.cumsum([0, *(sum(piece.n_rows for piece in part) for part in parts)])
        return cls(pieces, starts.tolist(), np.concatenate([np.zeros(0, int), *kept]))

    def _column(self, name: str) -> list[Any]:
        return [piece.columns[name] for piece in self.pieces if len(piece.picks)]

    def weights(self) -> np.ndarray:
        """Give the kept rows' weights. A missing one is 0, and is left to the fit to judge."""
        pieces = [require_numbers(column, "weights", None) for column in self._column("weights")]
        weights = np.concatenate(pieces, dtype=np.float64)
        sum_weights(known := np.where(np.isnan(weights), 0.0, weights), "frequency", len(weights))
        return known

    def labels(self, name: str, needs_order: bool) -> tuple[np.ndarray, list[Any]]:
        """Return each kept row's rank among the distinct labels, or -1, and those labels."""
        columns = [*map(as_column, self._column(name))]
        if not any(isinstance(column, Coded) for column in columns):
            is_known = ~is_absent(values := np.concatenate(columns))
            codes, some = (
                np.full(len(values), -1, np.int32),
                slice(None) if is_known.all() else is_known,
            )
            distinct, codes[some] = _ranked(values[some])
            return codes, distinct.tolist()
        known, found = dict[Any, int](), []
        for column in map(as_category, columns):
            levels = [*map(read_decimal, column.levels)] if column.is_text else column.levels
            require_one_time_each(spelt(name), column.levels, levels)
            own = [-1 if level is None else known.setdefault(level, len(known)) for level in levels]
            found.append(column.lookup(own, -1, np.int64))
        codes, levels = np.concatenate(found), [*known]
        order = np.flatnonzero(np.bincount(codes + 1, minlength=len(known) + 1)[1:]).tolist()
        if not all(getattr(column, "declared", 0) == RANKED for column in columns):
            places = _sort_keys(name, [levels[k] for k in order], needs_order)
            order = [k for _, k in sorted(zip(places, order, strict=True))]
        ranks = np.full(len(known) + 1, -1)
        ranks[order] = np.arange(len(order))
        return ranks[codes], [levels[k] for k in order]


def _ranked(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values and each value's rank. Whole numbers need no sort."""
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64, copy=False)
    if len(values) and (whole == values).all():
        codes, distinct = number(whole)
        return distinct.astype(values.dtype), codes
    return np.unique(values, return_inverse=True)


def _sort_keys(name: str, levels: list[Any], needs_order: bool) -> list[Any]:
    if (places := places_in_time(levels)) is None and needs_order:
        what = f"With {spelt('forward', True)}, {spelt(name)}"
        raise no_order_in_time(what, levels, "Pass numbers, dates or an ordered category")
    return [(isinstance(place, str), place) for place in places or levels]


def _in_blocks(codes: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Each label's fold. The folds are consecutive, and as equal in weight as they can be."""
    sizes = np.bincount(codes, weights)
    middles, steps = (sizes.cumsum() - sizes / 2) / sizes.sum(), np.arange(1, count)
    firsts = middles.searchsorted(steps / count) - steps
    firsts = steps + np.maximum.accumulate(firsts).clip(0, len(sizes) - count)  # None is empty.
    return np.asarray(firsts.searchsorted(np.arange(len(sizes)), "right"))


class Folds(NamedTuple):
    numbers: np.ndarray  # Each row's fold, or -1 if it is left out.
    labels: Sequence[Any]
    weights: np.ndarray | None = None  # Frequencies, whose copies are shared among the folds.
    seed: int = 0

    def shares(self) -> Iterator[np.ndarray]:
        """Each fold's part of each row's weight. The last copy, or part of one, is in the row's
        own fold, and each other copy falls anywhere."""
        assert self.weights is not None
        rng, waiting = np.random.default_rng(self.seed), (np.ceil(self.weights) - 1).clip(0)
        last, waiting = self.weights - waiting, waiting.astype(np.int64)
        for k in range(len(self.labels)):
            waiting = waiting - (drawn := rng.binomial(waiting, 1 / (len(self.labels) - k)))
            yield drawn + last * (self.numbers == k)


def _require_enough(count: int, n_units: int, what: str) -> None:
    if n_units < count:
        raise InputError(f"{count} folds need as many {what}, and there are {n_units}. Use fewer.")


def deal(
    rows: Rows, count: int | None, forward: bool, drops: bool, are_copies: bool, seed: int
) -> Folds:
    """Deal the rows into `count` folds. `count` is None if the rows have their folds' labels."""
    if not len(rows.kept):
        raise InputError(f"There are no rows to deal. Check X, and any {spelt('where')}.")
    names = next(piece.columns for piece in rows.pieces if len(piece.picks))
    weights = rows.weights() if "weights" in names else np.ones(len(rows.kept))
    kept, labels, is_in = rows.kept, list[Any](range(1, (count or 0) + 1)), weights > 0
    sizes = weights if are_copies else 1.0 * is_in
    name = next((name for name in ("cv", "groups") if name in names), None)
    folds = Folds(np.full(rows.starts[-1], -1, np.int16), labels)
    if name is None and not forward:
        assert count is not None
        classes = rows.labels("y", False)[0] + 1 if "y" in names else np.zeros(len(kept), np.int8)
        # So many values are proportions, and not classes.
        classes = classes * (classes.max() <= _MOST_CLASSES)
        _require_enough(count, int(np.ceil(sizes).sum()), "rows")
        some: Any = slice(None) if is_in.all() else is_in
        totals = np.bincount(classes := classes[some])
        folds.numbers[kept[some]] = Dealer(count, seed, totals, 0 * totals).deal(classes)
        if are_copies and "weights" in names:
            folds = folds._replace(
                weights=np.bincount(kept, weights, len(folds.numbers)), seed=seed
            )
        return folds
    codes, levels = rows.labels(name, forward) if name else (np.arange(len(kept)), [])
    if (is_lacking := is_in & (codes < 0)).any() and not drops:
        raise InputError(
            f"Row {kept[is_lacking.argmax()]:,} has no label in {spelt(name or '')}. Give it "
            f"one, or pass {spelt('missing', 'drop')}."
        )
    if not (is_in := is_in & (codes >= 0)).any():
        raise InputError(f"No row has both weight and a label in {spelt(name or '')}. Check it.")
    codes, used = number(codes[is_in])
    if count is None:
        require_fold_labels(len(used))
        table, folds = np.arange(len(used)), folds._replace(labels=[levels[k] for k in used])
    else:
        _require_enough(count, len(used), "groups" if name else "rows")
        sizes = sizes[is_in]
        table = (
            _in_blocks(codes, sizes, count)
            if forward
            else deal_groups(np.bincount(codes, sizes), count, seed)
        )
    folds.numbers[kept[is_in]] = table[codes]
    return folds
