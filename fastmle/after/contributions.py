"""What each term adds to each row's linear predictor."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.matrices import Parts
from fastmle.after.naming import short_names
from fastmle.data.sources.dask import is_dask
from fastmle.data.terms.new_data import NewRows
from fastmle.data.terms.parts import Term
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError, prefixed
from fastmle.model.fitted import Fitted
from fastmle.model.reading import given_rows, with_weights
from fastmle.model.rows import NewData, counted_rows, joined, reduce_rows, unknown_rows
from fastmle.support.checks import require_distinct
from fastmle.support.table import RowTable

BASE = "base"


class Predictor(NamedTuple):
    """One linear predictor. Its contributions are its terms', any factors' and then its base."""

    prefix: str
    terms: Terms
    first_column: int
    params: np.ndarray  # The multipliers of (1, x).
    has_offset: bool  # The predictor with the offset also has any absorbed or random effects.

    @property
    def by_label(self) -> list[tuple[str, Term]]:
        return [*self.terms.by_label()]


def predictors_of(model: Fitted) -> list[Predictor]:
    rows, terms = model.full_params().reshape(model.n_predictors, -1), model.terms
    if terms.later:
        prefixes = ["", *(f"{predictor.name}~" for predictor in terms.later)]
        parts = zip(prefixes, terms.split(), terms.edges, rows, strict=False)
        return [Predictor(*part, not part[0]) for part in parts]
    prefixes = [f"{k}: " for k in np.asarray(model.classes).tolist()] if len(rows) > 1 else [""]
    return [
        Predictor(prefix, terms, 0, row, True) for prefix, row in zip(prefixes, rows, strict=True)
    ]


def factors_of(model: Fitted, predictor: Predictor) -> list[Any]:
    return [*model.by_level.factors] if model.by_level and predictor.has_offset else []


def _names(model: Fitted) -> Iterator[tuple[str, str]]:
    """Yield the full and the short name of each column of `contributions`."""
    for predictor in predictors_of(model):
        short = short_names(model, predictor.terms.variables)
        own = [
            (label, ":".join(map(short.__getitem__, t.variables)))
            for label, t in predictor.by_label
        ]
        taken = {name for pair in own for name in pair}
        for factor in factors_of(model, predictor):
            name = f"(1 | {factor.name})" if model.random else factor.name
            own.append((f"| {name}" if name in taken else name,) * 2)
        yield from ((predictor.prefix + a, predictor.prefix + b) for a, b in [*own, (BASE, BASE)])


def _of_predictor(
    data: NewData, predictor: Predictor, rows: NewRows, centres: Iterator[float]
) -> list[np.ndarray]:
    design, params = rows.block.design, predictor.params
    edges = [*accumulate((t.width for _, t in predictor.by_label), initial=predictor.first_column)]
    factors = factors_of(data.model, predictor)
    means = np.fromiter(centres, float, len(edges) + len(factors))
    found = [
        line
        for lines in Parts(edges, params[1:], -means[: len(edges) - 1]).of(design)
        for line in lines
    ]
    for factor, mean in zip(factors, means[len(edges) - 1 :], strict=False):
        assert rows.chunk is not None
        found.append(np.append(factor.values, 0.0)[factor.levels_of(rows.chunk.columns)[0]] - mean)
    base, offset = params[0] + means[:-1].sum(), rows.block.offset if predictor.has_offset else None
    return [*found, np.full(design.n_rows, base) if offset is None else base + offset.astype(float)]


def _of_chunks(
    data: NewData, centres: list[float]
) -> Iterator[tuple[NewRows, np.ndarray, list[np.ndarray]]]:
    predictors = predictors_of(data.model)
    for rows, eta in data.scored(may_prune=False):
        each = iter(centres)
        lines = [line for lines in predictors for line in _of_predictor(data, lines, rows, each)]
        if (is_unknown := unknown_rows(eta)).any():
            lines = [np.where(is_unknown, np.nan, line) for line in lines]
        yield rows, eta, lines


def _columns(centres: list[float], data: NewData) -> list[np.ndarray]:
    chunks = [lines for _, _, lines in _of_chunks(data, centres)]
    return [joined([lines[k] for lines in chunks]) for k in range(len(centres))]


def _matrix(centres: list[float], data: NewData) -> np.ndarray:
    return np.transpose(_columns(centres, data))


def _sums(count: int, data: NewData) -> np.ndarray:
    """Return the weighted total of each column of contributions, and then the total weight."""
    sums = np.zeros(count + 1)
    for rows, eta, lines in _of_chunks(data, [0.0] * count):
        some = counted_rows(eta, weights := data.weights_of(rows, eta))
        weights = (np.ones(len(eta)) if weights is None else weights)[some]
        sums += [*(weights @ line[some] for line in lines), weights.sum()]
    return sums


def term_means(model: Fitted, X: Any, weights: Any, options: Mapping[str, Any]) -> list[float]:
    """Return the mean of each column of `contributions` in the baseline X, or 0 if X is None."""
    count = sum(1 for _ in _names(model))
    if X is None and weights is not None:
        raise InputError("`weights` are those of the baseline's rows. Pass it, or leave them out.")
    if X is None:
        return [0.0] * count
    with prefixed("The baseline cannot be read."):
        data = given_rows(model, X, None, **{**options, "offset": 0, "exposure": 1})
        sums = reduce_rows(with_weights(data, weights), partial(_sums, count), np.add)
    if not sums[-1]:
        raise InputError("The baseline has no complete row with weight. Check it.")
    return list((sums[:-1] / sums[-1]).tolist())


def contributions(data: NewData, centres: list[float]) -> RowTable:
    names, short = zip(*_names(data.model), strict=True)
    require_distinct(names, "Fit again with it in a call, as in I(base).")
    if is_dask(data.X):
        matrix = reduce_rows(data, partial(_matrix, centres))
        columns = [matrix[:, k] for k in range(len(names))]
    else:
        columns = reduce_rows(data, partial(_columns, centres))
    title = "Contributions to the linear predictor" + ", from the baseline" * any(centres)
    return RowTable.of(dict(zip(names, columns, strict=True)), short, title)
