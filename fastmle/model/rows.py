"""New rows beside a model, and the one way to run a function over them, here or on Dask."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

from fastmle.data.formula.syntax import quoted
from fastmle.data.readers.arrays import require_finite, unusable
from fastmle.data.readers.opening import open_table
from fastmle.data.readers.table import Coded, find_name, is_absent
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.weights import sum_weights
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.new_data import Matcher, NewRows
from fastmle.data.terms.roles import Key
from fastmle.errors import InferenceWarning, InputError, InputWarning, listing, numbered_among, warn
from fastmle.kernels.kinds import Kind
from fastmle.model.record import full_params, settings_of
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import require_choice

if TYPE_CHECKING:
    from fastmle.model.model import Model


class RowOptions(TypedDict, total=False):
    """The options of every method that takes X."""

    offset: Any
    exposure: Any
    missing: str
    unseen: str


def predictors(model: "Model", block: Block) -> np.ndarray:
    design, columns = block.design.in_use() or (block.design, None)
    request = Request(Kind.EACH_ETA, None, full_params(model, columns), np.zeros(design.n_columns))
    return each_row(block if columns is None else Block(design, block.vectors), request)


@dataclass(frozen=True)
class NewData:
    """X and the vectors that go with it, which are read a chunk at a time."""

    model: "Model"
    X: Any
    y: Any = None
    where: Any = None
    weights: Any = None
    offset: Any = None
    missing: str = "raise"
    unseen: str = "raise"
    keep: Sequence[str] = ()  # Columns of files that are to be passed through.
    partition: int | None = None  # On Dask, a number that no other task of the same call has.
    exposure: Any = None
    by: Any = None  # Names of columns, or a label for each row.

    @property
    def by_keys(self) -> dict[Key, Any]:
        given = [self.by] if isinstance(self.by, str) else self.by
        if are_names(given):
            return {Key(quoted(name)): name for name in given}
        return {} if given is None else {Key("group"): given}

    def _for_its_columns(self) -> "NewData":
        """A lasso needs no column whose coefficients are all 0."""
        model = self.model
        if not (model._record.l1 and model._terms.named):
            return self
        table = open_table(self.X, model._pruned._terms.columns)
        if table is None or {*model._terms.columns} <= {*table.names}:
            return replace(self, X=table or self.X)
        return replace(self, model=model._pruned, X=table)

    def scored(self, may_prune: bool = True) -> Iterator[tuple[NewRows, np.ndarray]]:
        """Each chunk, with its linear predictors."""
        model, X = (data := self._for_its_columns() if may_prune else self).model, data.X
        family, terms, record = settings_of(model)
        absorbed = {key: key.given for key in model._effects.keys} if model._effects else {}
        if self.offset is not None and not np.array_equal(self.offset, 0):
            family.refuse("offset")
        if self.exposure is not None and not np.array_equal(self.exposure, 1):
            family.refuse("exposure")
        matcher = Matcher(
            terms,
            record.has_offset,
            family.has_labels,
            self.unseen,
            self.keep,
            self.missing == "nan",
            record.has_exposure,
            absorbed | self.by_keys,
        )
        has_warned = False
        for rows in matcher.rows(X, self.y, self.offset, self.where, self.weights, self.exposure):
            eta = predictors(model, rows.block)
            if not np.isfinite(eta).all():
                rows.require_finite(allow_nan=self.missing == "nan")
            if model._effects and (chunk := rows.chunk):
                eta += model._effects.of_rows(
                    chunk.columns, chunk.place, self.unseen, self.missing == "nan"
                )
            if not has_warned and (has_warned := bool(self.breaks_aliasing(rows).any())):
                warn(
                    InferenceWarning(
                        f"In the fit, other columns determined {listing(model.aliased)}, but in "
                        "some of these rows they do not. The data cannot tell what to predict "
                        "there: those results depend on the order of the columns, and have no "
                        "interval. Fit on rows like these too, or drop the aliased columns."
                    )
                )
            yield rows, eta

    def breaks_aliasing(self, rows: NewRows) -> np.ndarray:
        """A mask of the rows, which is empty if the model has no aliases."""
        if (checks := self.model._alias_checks) is None:
            return np.zeros(0, bool)
        request = Request(Kind.EACH_ETA, None, checks.ravel(), np.zeros(checks.shape[1] - 1))
        return np.asarray((np.abs(each_row(Block(rows.block.design), request)) > 1).any(axis=1))

    def eta(self) -> np.ndarray:
        """Of all the rows."""
        pieces = [eta for _, eta in self.scored()]
        return joined(pieces) if pieces else np.zeros((0, *self.model.params.shape[:-1]))

    def _with_outcome(self) -> "NewData":
        """y is by default the fit's own, and so are the trials of cbind()."""
        terms = self.model._terms
        formula, data = terms.recipe.parsed, self
        if formula and formula.outcome.op != "column":
            if self.y is None:
                weights = formula.trials if self.weights is None else self.weights
                return replace(self, y=formula.outcome, weights=weights)
            if isinstance(self.y, str) and find_name(self.y, formula.outcome.columns):
                warn(
                    InputWarning(
                        f"The model's outcome is {formula.outcome.text!r}, but it is being "
                        f"compared "
                        f"with plain {self.y!r}. Leave y out to use the formula's."
                    )
                )
        elif self.y is None:
            data = replace(self, y=terms.target)
        if data.y is None:
            raise InputError("y is None. Pass the outcomes, or the name of their column.")
        return data

    def weights_of(self, rows: NewRows, eta: np.ndarray) -> np.ndarray | None:
        """Once they are checked. A row that lacks one gets a missing eta."""
        if (weights := rows.weights) is None:
            return None
        if self.missing == "nan":
            eta[np.isnan(weights)] = np.nan
            weights = np.where(np.isnan(weights), 0.0, weights)
        sum_weights(weights, "frequency", len(weights))
        return weights.astype(np.float64)

    def warn_of_no_weights(self) -> None:
        formula = self.model._terms.recipe.parsed
        has_trials = formula and formula.trials and self.y is None
        if self.weights is None and self.model._record.weight_type and not has_trials:
            warn(
                InputWarning(
                    "The model was fitted with weights, but here every row counts once. Pass "
                    "`weights`, or weights=1 if that is what you mean."
                )
            )

    def outcomes(self) -> Iterator["Outcomes"]:
        """By chunk."""
        encode = partial(self.model._family.encode, classes=self.model.classes)
        for rows, eta in self._with_outcome().scored():
            given, coded = rows.y, np.zeros(len(eta))
            may_lack = isinstance(given, Coded) or given.dtype.kind in "fO"
            unknown = is_absent(as_column(given)) if may_lack else np.zeros(len(eta), bool)
            with numbered_among(rows.numbers):
                if not unknown.any():
                    coded = encode(given)
                elif self.missing == "nan":
                    with numbered_among(known := np.flatnonzero(~unknown)):
                        coded[known], eta[unknown] = encode(given[known]), np.nan
                else:
                    raise unusable(f"y at row {unknown.argmax()}", None)
                require_finite(coded, "y")
                weights = self.weights_of(rows, eta)
            yield Outcomes(eta, coded, weights, rows)


class Outcomes(NamedTuple):
    eta: np.ndarray  # NaN in an incomplete row.
    y: np.ndarray  # As kernels read it.
    weights: np.ndarray | None
    rows: NewRows


def counted_rows(eta: np.ndarray, weights: np.ndarray | None) -> Any:
    """An index of those that are complete and have weight."""
    mask = ~unknown_rows(eta) & (True if weights is None else weights > 0)
    return slice(None) if mask.all() else np.flatnonzero(mask)


def are_names(by: Any) -> bool:
    """A few different words are taken for names of columns, and not for the rows' labels."""
    is_short = isinstance(by, list | tuple) and 0 < len(by) <= 8
    return is_short and all(isinstance(name, str) for name in by) and len({*by}) == len(by)


def new_data(
    model: "Model",
    X: Any,
    y: Any = None,
    where: Any = None,
    weights: Any = None,
    /,
    *,
    offset: Any = None,
    exposure: Any = None,
    missing: str = "raise",
    unseen: str = "raise",
) -> NewData:
    require_choice("missing", missing, ("raise", "nan"))
    require_choice("unseen", unseen, ("raise", "nan", "zero"))
    return NewData(model, X, y, where, weights, offset, missing, unseen, exposure=exposure)


def _on_partition(
    function: Callable[[NewData], Any], blank: NewData, X: Any, **vectors: Any
) -> Any:
    return function(replace(blank, X=X, **vectors))


def reduce_rows(
    data: NewData, function: Callable[[NewData], Any], plus: Callable[[Any, Any], Any] | None = None
) -> Any:
    """`function` of all the rows. On Dask it runs on each partition, so it must be picklable.

    The partitions' results are added with `plus`. Without one, they have a value for each row,
    and become the chunks of a lazy array.
    """
    if not is_dask(data.X):
        return function(data)
    from fastmle.data.sources.dask.predict import lazily, total

    names = "y", "where", "weights", "offset", "exposure", *["by"] * (not are_names(data.by))
    vectors = {name: getattr(data, name) for name in names}
    blank = replace(data, X=None, **dict.fromkeys(names))  # type: ignore[arg-type]
    tasks = (partial(_on_partition, function, replace(blank, partition=k)) for k in count())
    if plus:
        return total(tasks, data.X, vectors, plus)
    return lazily(tasks, data.X, vectors, has_nan="nan" in (data.missing, data.unseen))


def joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.zeros(0)])


def unknown_rows(eta: np.ndarray) -> np.ndarray:
    return np.isnan(eta) if eta.ndim == 1 else np.asarray(np.isnan(eta).any(axis=1))
