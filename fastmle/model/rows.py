"""New rows beside a model, and the one way to run a function over them, here or on Dask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.opening import open_table, with_options
from fastmle.data.readers.table import Table, find_name
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.weights import sum_weights
from fastmle.data.terms.new_data import Matcher, NewRows, column_names
from fastmle.data.terms.roles import Extra, Key
from fastmle.data.terms.screening import Screen
from fastmle.errors import FormulaError, InputError
from fastmle.expression.syntax import Node, parse_expression, quoted
from fastmle.kernels.kinds import Kind
from fastmle.model.fitted import Fitted
from fastmle.model.record import FILE_OPTIONS
from fastmle.model.sample import broken_aliasing, offsets_for
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import require_choice
from fastmle.support.remedies import after_the_fit, speaking, spelt, stock


def predictors(model: Fitted, block: Block) -> np.ndarray:
    design, columns = block.design.in_use() or (block.design, None)
    request = Request(Kind.EACH_ETA, None, model.full_params(columns), np.zeros(design.n_columns))
    return each_row(block if columns is None else Block(design, block.vectors), request)


def products(design: Design, multipliers: np.ndarray) -> np.ndarray:
    """Multiply each row's (1, x) by each row of `multipliers`."""
    request = Request(Kind.EACH_ETA, None, multipliers.ravel(), np.zeros(design.n_columns))
    return each_row(Block(design), request).reshape(design.n_rows, len(multipliers))


class Proviso(NamedTuple):
    """Faults that are forgiven only if X turns out to have as many rows as the fit had."""

    unknown: str | None = None  # Why the rows that the fit would keep cannot be told.
    # Whether to forgive a level that has no absorbed effect, as the fit removed some levels.
    skips_removed: bool = False

    def refuse_unknown(self, model: Fitted, n_rows: int) -> None:
        if self.unknown:
            fitted = model.record.sample.n_rows
            counts = "" if fitted is None else f" X has {n_rows:,}, and the fit had {fitted:,}."
            raise InputError(
                f"The rows that the fit would keep cannot be told, as {self.unknown}.{counts} "
                f"Pass {spelt('where')} to choose the rows, or {spelt('where', True)} for all of "
                "them."
            )


@dataclass(frozen=True)
class NewData:
    """X and the vectors that go with it, which are read a chunk at a time."""

    model: Fitted
    X: Any
    table: Table | None  # X as it was opened, unless it is a matrix or on Dask.
    names: Sequence[str]  # The names of X's columns.
    written_offset: Node | None  # The offset that is written in the formula.
    offset: Any
    exposure: Any
    missing: str
    unseen: str
    y: Any = None
    where: Any = None
    weights: Any = None
    extras: Mapping[Extra, Any] = field(default_factory=dict)  # What the family reads beside y.
    strata: Sequence[Key] = ()  # The strata's keys, if the model compares rows and they are needed.
    by: Any = None  # Names of columns, or a label for each row.
    screen: Screen | None = None
    proviso: Proviso | None = None
    watched: Sequence[Node] = ()  # More expressions that each chunk's scope can evaluate.
    keep: Sequence[str] = ()  # Columns of files that are to be passed through.
    by_row: bool = True  # Whether each row gets a result, and not only a share in a total.
    partition: int | None = None  # On Dask, a number that no other task of the same call has.

    def has_column(self, name: str) -> bool:
        return find_name(name, self.names) is not None

    def with_strata(self) -> "NewData":
        return replace(self, strata=self.model.strata.keys if self.model.strata else ())

    @property
    def by_keys(self) -> dict[Key, Any]:
        return keys_of(self.by, self.has_column)

    @cached_property
    def _for_columns_given(self) -> Fitted:
        """The model, pruned if X lacks columns: a lasso needs none whose coefficients are all 0."""
        model = self.model
        may_lack = model.record.l1 and model.terms.named and self.names
        return model.pruned if may_lack and {*model.terms.columns} - {*self.names} else model

    def _rows(self, model: Fitted) -> Iterator[NewRows]:
        absorbed = {key: key.given for key in model.by_level.keys} if model.by_level else {}
        absorbed |= {key: key.given for key in self.strata}
        matcher = Matcher(
            (model.with_new_gaps if self.unseen == "zero" else model).terms,
            model.family.has_labels,
            self.unseen,
            self.keep,
            self.missing == "nan",
            {**absorbed, **self.by_keys, **self.extras},
            self.written_offset,
            self.screen,
            self.watched,
            self.by_row,
        )
        X = self.X if self.table is None else self.table
        return matcher.rows(X, self.y, self.offset, self.where, self.weights, self.exposure)

    def level_effects(self, rows: NewRows, unseen: str) -> Any:
        if not (self.model.by_level and (chunk := rows.chunk)):
            return 0.0
        return self.model.by_level.of_rows(
            chunk.columns,
            lambda multipliers: products(rows.block.design, multipliers[None])[:, 0],
            rows.place,
            unseen,
            self.missing == "nan",
        )

    def added_variance(self, rows: NewRows) -> np.ndarray | None:
        """Return the variance that new levels' unknown random effects add to a linear model's y."""
        if not (self.model.random and self.model.sigma is not None and rows.chunk):
            return None
        return np.asarray(self.model.random.unknown_variance(rows.chunk.columns))

    def scored(self, may_prune: bool = True) -> Iterator[tuple[NewRows, np.ndarray]]:
        """Yield each chunk with its linear predictors."""
        model, proviso = self._for_columns_given if may_prune else self.model, self.proviso
        n_rows, withheld = 0, None
        for rows in self._rows(model):
            eta = predictors(model, rows.block)
            if not np.isfinite(eta).all():
                rows.require_finite(allow_nan=self.missing == "nan")
            if model.by_level:
                try:
                    eta += self.level_effects(rows, self.unseen)
                except InputError as error:
                    if not (proviso and proviso.skips_removed):
                        raise
                    eta, withheld = eta + self.level_effects(rows, "nan"), withheld or error
            if self.unseen != "zero" and (is_broken := self.breaks_aliasing(rows)).any():
                if self.unseen == "raise":
                    place = rows.place(int(is_broken.argmax()))
                    raise InputError(f"{place}: {broken_aliasing(model)}")
                eta[is_broken] = np.nan
            n_rows += _count_known(eta) if proviso else 0
            yield rows, eta
        if proviso and self.partition is None and n_rows != model.record.sample.n_rows:
            proviso.refuse_unknown(model, n_rows)
            if withheld:
                raise withheld

    def exposures(self, rows: NewRows) -> np.ndarray | None:
        """Return the rows' exposures. A model of rates that has none takes exp(offset) for them."""
        if rows.exposure is not None:
            return np.asarray(rows.exposure, float)
        is_of_rates = rows.offset is not None and "exposure" in self.model.family.takes
        return np.exp(rows.offset, dtype=float) if is_of_rates else None  # type: ignore[arg-type]

    def log_rates(self, rows: NewRows) -> np.ndarray:
        """Compute eta without `exposures`. Subtracting their logs would round equal rates apart."""
        rest = {} if rows.exposure is None or rows.offset is None else {"offset": rows.offset}
        eta = predictors(self._for_columns_given, Block(rows.block.design, rest))
        return np.asarray(eta + self.level_effects(rows, "zero"))

    def breaks_aliasing(self, rows: NewRows) -> np.ndarray:
        """Mask the rows that break the fit's aliasing. With no aliases, the mask is empty."""
        if (checks := self.model.alias_checks) is None:
            return np.zeros(0, bool)
        return np.asarray((np.abs(products(rows.block.design, checks)) > 1).any(axis=1))

    def eta(self) -> np.ndarray:
        """The linear predictors of all the rows."""
        pieces = [eta for _, eta in self.scored()]
        return joined(pieces) if pieces else self.no_eta

    @property
    def no_eta(self) -> np.ndarray:
        count = self.model.n_predictors
        return np.zeros((0, count) if count > 1 else 0)

    def weights_of(self, rows: NewRows, eta: np.ndarray) -> np.ndarray | None:
        """Check and return the rows' weights. A row whose weight is missing gets NaN in `eta`."""
        if (weights := rows.weights) is None:
            return None
        if self.missing == "nan":
            eta[np.isnan(weights)] = np.nan
            weights = np.where(np.isnan(weights), 0.0, weights)
        sum_weights(weights, "frequency", len(weights))
        return weights.astype(np.float64)


def counted_rows(eta: np.ndarray, weights: np.ndarray | None) -> Any:
    """Return an index of the rows that are complete and have weight."""
    mask = ~unknown_rows(eta) & (True if weights is None else weights > 0)
    return slice(None) if mask.all() else np.flatnonzero(mask)


def are_names(by: Any) -> bool:
    """Whether `by` names columns. A few distinct strings are taken as names, not rows' labels."""
    is_short = isinstance(by, list | tuple) and 0 < len(by) <= 8
    return is_short and all(isinstance(name, str) for name in by) and len({*by}) == len(by)


def _key_of(text: str, has_column: Callable[[str], bool]) -> Key:
    """Read the text as a column's name, or else as an expression of the columns."""
    with suppress(FormulaError):
        if not has_column(text) and (node := parse_expression(text)).args:
            return Key(node.text)
    return Key(quoted(text))


def keys_of(by: Any, has_column: Callable[[str], bool] = lambda name: True) -> dict[Key, Any]:
    given = [by] if isinstance(by, str) else by
    if are_names(given):
        return {key: key.given for key in (_key_of(text, has_column) for text in given)}
    return {} if given is None else {Key("group"): given}


def new_data(
    model: Fitted,
    X: Any,
    *,
    offset: Any = None,
    exposure: Any = None,
    missing: str | None = None,
    unseen: str = "raise",
) -> NewData:
    """Open every row of X, with the given offset and exposure, or else those that the fit used."""
    require_choice("missing", missing or "raise", ("raise", "nan"))
    require_choice("unseen", unseen, ("raise", "nan", "zero"))
    X = with_options(X, **{key: getattr(model.record.sample, key) for key in FILE_OPTIONS})
    terms, example = model.terms, X
    if is_dask(X):
        from fastmle.data.sources.dask.align import sample_of

        example = sample_of(X)
    table = open_table(example, [*filter(None, [terms.target]), *terms.columns])
    names = column_names(terms, example, table)
    offsets = offsets_for(model, lambda name: find_name(name, names) is not None, offset, exposure)
    table = table if example is X else None
    return NewData(model, X, table, names, *offsets, missing or "raise", unseen)


def _count_known(eta: np.ndarray) -> int:
    return len(eta) - int(np.count_nonzero(unknown_rows(eta)))


def _count_rows(data: NewData) -> int:
    return sum(_count_known(eta) for _, eta in data.scored())


def _on_partition(
    function: Callable[[NewData], Any], blank: NewData, X: Any, **vectors: Any
) -> Any:
    return function(replace(blank, X=X, **vectors))


def reduce_rows(
    data: NewData, function: Callable[[NewData], Any], plus: Callable[[Any, Any], Any] | None = None
) -> Any:
    """Apply `function` to all the rows. On Dask it runs on each partition, so it must pickle.

    The partitions' results are added with `plus`. Without one, they have a value for each row,
    and become the chunks of a lazy array.
    """
    remedy = stock("or_allow_missing")
    if data.model.record.sample.missing == "indicator" and data.unseen != "zero":
        remedy += f". For a predictor that had no gaps in the fit, pass {spelt('unseen', 'zero')}"
    with speaking(or_allow_missing=remedy), after_the_fit():
        if is_dask(data.X):
            return _reduce_partitions(data, function, plus)
        return function(replace(data, by_row=False) if plus else data)


def _reduce_partitions(
    data: NewData, function: Callable[[NewData], Any], plus: Callable[[Any, Any], Any] | None
) -> Any:
    from fastmle.data.sources.dask.predict import lazily, total

    if data.proviso and function is not _count_rows:  # The proviso needs the count of all rows.
        n_rows = reduce_rows(data, _count_rows, add)
        if n_rows != data.model.record.sample.n_rows:
            data.proviso.refuse_unknown(data.model, n_rows)
            data = replace(data, proviso=None)
    names = "y", "where", "weights", "offset", "exposure", *["by"] * (not are_names(data.by))
    vectors = {
        name: vector for name in names if not isinstance(vector := getattr(data, name), Node)
    }
    blank = replace(data, X=None, **dict.fromkeys(vectors))  # type: ignore[arg-type]
    tasks = (partial(_on_partition, function, replace(blank, partition=k)) for k in count())
    if plus:
        return total(tasks, data.X, vectors, plus)
    return lazily(tasks, data.X, vectors, has_nan="nan" in (data.missing, data.unseen))


def joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.zeros(0)])


def unknown_rows(eta: np.ndarray) -> np.ndarray:
    return np.isnan(eta) if eta.ndim == 1 else np.asarray(np.isnan(eta).any(axis=1))
