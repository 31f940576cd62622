"""Average marginal effects and predictions, with errors by the delta method."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmle.data.formula.slopes import has_slope, slope
from fastmle.data.formula.syntax import parse_expression
from fastmle.data.formula.values import as_numbers
from fastmle.data.terms.new_data import NewRows
from fastmle.data.terms.roles import Role
from fastmle.errors import InferenceWarning, InputError, listing, numbered_among, warn
from fastmle.kernels.kinds import Kind
from fastmle.model.grouped import add_by_key, column_sums, groups_of, in_order
from fastmle.model.means import Means, means_of
from fastmle.model.record import full_params, refuse_absorbed
from fastmle.model.rows import NewData, counted_rows, predictors, reduce_rows
from fastmle.model.variables import Change, changes, constant_column, settings, smooth_variables
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.checks import require_distinct
from fastmle.support.table import Table, table_of

if TYPE_CHECKING:
    from fastmle.model.model import Model


@dataclass(frozen=True)
class _Rows:
    """A chunk, of which `some` rows count."""

    model: "Model"
    rows: NewRows
    eta: np.ndarray
    some: Any
    weights: np.ndarray | None
    codes: np.ndarray | None
    n_groups: int

    def _sums(self, design: Design, values: np.ndarray) -> np.ndarray:
        values = values if self.weights is None else values * self.weights
        return column_sums(design, values, self.codes, self.n_groups)

    def totals(self, values: np.ndarray) -> np.ndarray:
        return self._sums(Design(len(values), 0), values)

    def _kept(self, design: Design) -> Design:
        return design if isinstance(self.some, slice) else design.keep(self.some)

    def means(self) -> Means:
        summer = partial(self._sums, self._kept(self.rows.block.design))
        return means_of(self.model, self.eta[self.some], summer, self.totals)

    def at(self, given: Mapping[str, Any], are_columns: bool = True) -> "_Rows":
        """With some columns, or else variables, set to one value in every row."""
        if not given:
            return self
        terms, rows, n_rows = self.model._terms, self.rows, len(self.eta)
        columns = {
            name: constant_column(v, n_rows, name in terms.levels) for name, v in given.items()
        }
        design, offset, chunk = rows.block.design, rows.block.offset, rows.chunk
        if rows.maker and chunk:
            chunk = rows.maker.with_columns(chunk, columns) if are_columns else chunk
            design = rows.maker.design(chunk, None if are_columns else columns)
            offset = rows.maker.numbers(chunk)[0]
        elif design.sparse:
            raise InputError("A sparse X cannot have a column set to one value. Pass a dense one.")
        else:
            own = zip(terms.columns, design.dense_columns, strict=True)
            design = replace(design, dense=[columns.get(name, its) for name, its in own])
        block = Block(design, {} if offset is None else {"offset": offset})
        return replace(
            self, rows=replace(rows, block=block, chunk=chunk), eta=predictors(self.model, block)
        )

    def _offset_slope(self, column: str) -> Any:
        maker, chunk, total = self.rows.maker, self.rows.chunk, 0.0
        if not (maker and chunk):
            return total
        scope, name = maker.scope(chunk), maker.theirs.get(column, column)
        if offset := maker.vectors.get(Role.OFFSET):
            total += offset.name == name
            if offset.expression and has_slope(offset.expression, column):
                total += slope(scope, offset.expression, column)[self.some]
        if (exposure := maker.vectors.get(Role.EXPOSURE)) and exposure.name == name:
            total += 1 / as_numbers(scope.column(column))[self.some]
        return total

    def _slope(self, means: Means, column: str) -> np.ndarray:
        """The design is linear in each variable, so its derivative is the design of that variable's
        derivative, in the terms that have it."""
        model, terms, rows = self.model, self.model._terms, self.rows
        variables, move = smooth_variables(model, column), self._offset_slope(column)
        if variables == [column] and column not in terms.recipe.fills and not np.any(move):
            place, *others = terms.places[column]
            if not others and terms.names[place] == column:
                return means.own_slope(place)
        move, parts = np.zeros(means.eta.shape) + move, []
        for variable in variables:
            assert rows.maker is not None
            assert rows.chunk is not None
            values = slope(rows.maker.scope(rows.chunk), terms.recipe.node(variable), column)
            design = self._kept(rows.maker.design(rows.chunk, {variable: values}))
            mask = np.isin(np.arange(-1, design.n_columns), terms.places[variable])
            params = (full_params(model).reshape(-1, len(mask)) * mask).ravel()
            move += each_row(
                Block(design), Request(Kind.EACH_ETA, None, params, np.zeros(design.n_columns))
            )
            parts.append((design, mask))
        return means.slope(
            move, lambda values: sum(mask * self._sums(its, values) for its, mask in parts)
        )

    def effects(self, wanted: Sequence[Change | None]) -> Iterator[np.ndarray]:
        """None stands for the prediction itself."""
        means = self.means()
        for change in wanted:
            if change is None or not change.levels:
                yield means.level() if change is None else self._slope(means, change.name)
                continue
            sums = (
                self.at({change.name: k}, change.is_column).means().level() for k in change.levels
            )
            reference = next(sums)
            yield from (its - reference for its in sums)


def _sums(
    grid: Sequence[Mapping[str, Any]], wanted: Sequence[Change | None], data: NewData
) -> dict[Any, np.ndarray]:
    """For each group: its weight, and then every result's sum and gradient."""
    found: dict[Any, np.ndarray] = {}
    for rows, eta in data.scored(may_prune=False):
        with numbered_among(rows.numbers):
            weights = data.weights_of(rows, eta)
        if not (n_rows := len(eta[some := counted_rows(eta, weights)])):
            continue
        codes, labels = groups_of(data, rows, some)
        own = _Rows(
            data.model,
            rows,
            eta,
            some,
            None if weights is None else weights[some],
            codes,
            len(labels),
        )
        results = (its for at in map(own.at, grid) for its in at.effects(wanted))
        table = np.hstack(
            [own.totals(np.ones(n_rows)), *(its.reshape(len(labels), -1) for its in results)]
        )
        found = add_by_key(found, dict(zip(labels, table, strict=True)))
    return found


def _without_arbitrary(model: "Model", estimates: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """A result is determined only if its gradient keeps every aliasing among the columns."""
    checks = model._alias_checks
    if model._effects and model.aliased:
        is_arbitrary = gradients[:, np.isin(model.names, model.aliased)].any(axis=1)
    elif checks is None:
        return estimates
    else:
        rows, count = gradients.reshape(len(gradients), -1, len(model.names)), model._n_intercepts
        intercepts = rows[..., :count].sum(axis=-1, keepdims=True) * (
            1 if model.thresholds is None else -1
        )
        rows = np.concatenate([intercepts, rows[..., count:]], axis=-1)
        # A row that keeps the aliasing gives under 1, and such a gradient is a sum of those.
        allowed = (
            1e-6 * np.abs(rows) @ np.abs(checks.T)
            + 1e-9 * np.abs(rows).max(axis=-1, keepdims=True) * np.abs(checks).max()
        )
        is_arbitrary = (np.abs(rows @ checks.T) > allowed).any(axis=(1, 2))
    if is_arbitrary.any():
        warn(
            InferenceWarning(
                f"Some results are NaN, as they depend on {listing(model.aliased)}, which the data "
                "could not tell from other columns. Drop the aliased columns, or merge empty cells."
            )
        )
    return np.where(is_arbitrary, np.nan, estimates)


def _variables_of(model: "Model", change: Change) -> list[str]:
    terms = model._terms
    return [v for v in terms.variables if change.name in (v, *terms.recipe.node(v).columns)]


def _rest_on_limits(model: "Model", wanted: Sequence[Change | None]) -> np.ndarray:
    """For each result, whether limits hold all of its variable's parameters, or its level's."""
    if not (model._record.is_limited and model._uncertainty) or None in wanted:
        return np.zeros(1, bool)
    terms, is_held, found = (
        model._terms,
        np.isnan(model.stderr[model._n_intercepts :]),
        list[bool](),
    )
    for change in filter(None, wanted):
        own = is_held[[j for v in _variables_of(model, change) for j in terms.places[v]]]
        is_one_each = len(own) == len(change.contrasts)
        found += (
            own.tolist()
            if is_one_each
            else [len(own) > 0 and bool(own.all())] * len(change.contrasts)
        )
    return np.repeat(found, 1 if model._family.has_one_mean else np.size(model.classes))  # type: ignore[arg-type]


def _absorbed(model: "Model", wanted: Sequence[Change]) -> list[str]:
    """The columns of absorbed factors, and those that are only in interactions."""
    if not model._effects:
        return []
    keys = [key for factor in model._effects.factors for key in factor.keys]
    inside = {name for key in keys for name in parse_expression(key.text).columns}
    return [
        its.name
        for its in wanted
        if not any(v in model.terms for v in _variables_of(model, its))
        or any(inside & {*model._terms.recipe.node(v).columns} for v in _variables_of(model, its))
    ]


def _numbers(
    model: "Model", sums: np.ndarray, level: float, is_held: np.ndarray
) -> dict[str, list[float]]:
    estimates, errors = _without_arbitrary(model, sums[:, 0], sums[:, 1:]), model._uncertainty
    stderr = pvalues = lower = upper = np.nan * estimates
    if errors:
        stderr = np.where(is_held, np.nan, errors.stderr_of(sums[:, 1:]) + 0 * estimates)
        with np.errstate(divide="ignore", invalid="ignore"):
            pvalues, (lower, upper) = (
                errors.pvalues(estimates / stderr),
                errors.around(estimates, stderr, level).T,
            )
        if model.separated:
            warn(
                InferenceWarning(
                    f"These errors take the separated {listing(model.separated)} as known, so "
                    f"some are too small. Fit with firth=True, or merge those levels."
                )
            )
    found = np.array([estimates, stderr, pvalues, lower, upper]).tolist()
    return dict(zip(["estimate", "stderr", "pvalue", "lower", "upper"], found, strict=True))


def _table(
    data: NewData, at: Any, wanted: Sequence[Change | None], level: float, title: str
) -> Table:
    model, grid = data.model, settings(data.model, at)
    groups = in_order(data, found := reduce_rows(data, partial(_sums, grid, wanted), add_by_key))
    means = np.array([found[group][1:] / found[group][0] for group in groups])
    sums = means.reshape(-1, 1 + model.params.size)
    numbers = _numbers(model, sums, level, np.resize(_rest_on_limits(model, wanted), len(sums)))
    classes: Any = (
        [()] if model._family.has_one_mean else [(k,) for k in np.asarray(model.classes).tolist()]
    )
    whats: Any = (
        [()]
        if None in wanted
        else [(its.name, c) for its in filter(None, wanted) for c in its.contrasts]
    )
    shown = [
        [v.item() if isinstance(v, np.datetime64) else v for v in its.values()] for its in grid
    ]
    cells = [(*g, *s, *what, *k) for g in groups for s in shown for what in whats for k in classes]
    names = [
        *(key.name for key in data.by_keys),
        *grid[0],
        *["variable", "contrast"] * (None not in wanted),
    ]
    names += ["class"] * len(classes[0])
    require_distinct([*names, *numbers], "Name it in only one of `at` and `by`, or rename it.")
    labels = dict(zip(names, zip(*cells, strict=True), strict=True))
    footing = (
        f"Intervals are {100 * level:g}%, by the delta method."
        if model._uncertainty
        else "The model has no standard errors."
    )
    notes = ["They take any limits that hold as known."] * bool(
        model._record.is_limited and model._uncertainty
    )
    return table_of(labels, numbers, [title], [footing, *notes])


def _what(model: "Model") -> str:
    if model.classes is None:
        return "the mean"
    return (
        f"the probability of {listing(model.classes[1:])}"
        if model._family.has_one_mean
        else "each class's probability"
    )


def marginal_effects(data: NewData, variables: Any, at: Any, level: float) -> Table:
    model = data.model
    if not model._family.has_constant_hessian:
        refuse_absorbed(model, "marginal_effects of a non-linear model")
    wanted = [its for its in changes(model, variables) if its.contrasts]
    if lost := _absorbed(model, wanted):
        if variables is not None:
            raise InputError(
                f"The absorbed effects may hold part of the effect of {listing(lost)}. Give it a "
                "term of its own, and make any factor that it is in an ordinary term."
            )
        wanted = [its for its in wanted if its.name not in lost]
    if not wanted:
        raise InputError("There is no variable to take an effect of. Use average_prediction.")
    return _table(data, at, wanted, level, f"Average marginal effects on {_what(model)}")


def average_prediction(data: NewData, at: Any, level: float) -> Table:
    refuse_absorbed(data.model, "average_prediction")
    return _table(data, at, [None], level, f"Average predictions of {_what(data.model)}")
