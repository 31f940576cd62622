"""The design and the scores, written out with a row for each row."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmle.errors import InputError
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.rows import NewData, joined, products, reduce_rows, unknown_rows
from fastmle.passes.design import Design

_MOST_VALUES = 2**31  # The most values in one chunk's result.
# The kernel multiplies each column by each result's coefficient, so it gets this many at a time.
_AT_A_TIME = 32


class Parts(NamedTuple):
    """Sums over runs of a design's columns. Part k runs from edges[k] to edges[k + 1]."""

    edges: Sequence[int]
    coef: np.ndarray  # For each column.
    constants: np.ndarray  # For each part.

    def of(self, design: Design) -> Iterator[np.ndarray]:
        """Yield the sums of a few parts at a time, indexed by part and then by row."""
        require_room(design.n_rows, len(self.constants))
        for first in range(0, len(self.constants), _AT_A_TIME):
            edges = self.edges[first : first + _AT_A_TIME + 1]
            multipliers = np.zeros((len(edges) - 1, 1 + edges[-1] - edges[0]))
            multipliers[:, 0] = self.constants[first : first + _AT_A_TIME]
            for row, (start, stop) in zip(multipliers, pairwise(edges), strict=True):
                row[1 + start - edges[0] : 1 + stop - edges[0]] = self.coef[start:stop]
            is_whole = edges[-1] - edges[0] == design.n_columns
            yield products(
                design if is_whole else design.select(np.arange(edges[0], edges[-1])), multipliers
            ).T


def require_room(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > _MOST_VALUES:
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns would take {8e-9 * n_rows * n_columns:,.0f} "
            "GB. Pass fewer rows at a time, or a Dask X."
        )


def dense(design: Design) -> np.ndarray:
    """Return (1, x) as a dense array, indexed by column and then by row."""
    count = design.n_columns
    columns = Parts(range(count + 1), np.ones(count), np.zeros(count)).of(design)
    return np.vstack([np.ones(design.n_rows), *columns])


def by_parameter(model: Fitted, design: Design) -> np.ndarray:
    """Return the design with a column for each name in the model. A threshold's column is 0."""
    columns = dense(design)
    if model.thresholds is not None:
        return np.vstack([np.zeros((model.n_intercepts, design.n_rows)), columns[1:]]).T
    return np.asarray(columns[model.full_places[: len(model.names)] % len(columns)].T)


def _design(data: NewData) -> np.ndarray:
    pieces = []
    for rows, eta in data.scored(may_prune=False):
        pieces.append(piece := by_parameter(data.model, rows.block.design))
        piece[unknown_rows(eta)] = np.nan
    return joined(pieces or [np.zeros((0, len(data.model.names)))])


def design(data: NewData) -> np.ndarray:
    return reduce_rows(data, _design)


@np.errstate(invalid="ignore")
def _scores(variance: float, data: NewData) -> np.ndarray:
    model, pieces = data.model, []
    for eta, y, weights, rows in outcomes(data, may_prune=False):
        require_room(len(y), model.params.size)
        is_unknown = unknown_rows(eta)
        slopes = -model.family.loss_slopes(np.nan_to_num(eta), y).T / variance
        slopes, columns = slopes if weights is None else slopes * weights, dense(rows.block.design)
        if model.thresholds is not None:
            piece = np.vstack([slopes[1:], slopes[0] * columns[1:]])
        else:
            predictors, places = np.divmod(model.full_places, len(columns))
            piece = slopes[predictors] * columns[places]
        piece[:, is_unknown] = np.nan
        pieces.append(piece.T)
    return joined(pieces or [np.zeros((0, model.params.size))])


def scores(data: NewData) -> np.ndarray:
    """Return each row's gradient of the log-likelihood, at the dispersion that `log_prob` uses."""
    model = data.model
    model.refuse_random("scores", "Its likelihood is no sum over rows, so use residuals")
    model.refuse_instruments("scores", "Use residuals and design")
    variance = model.dispersion if model.sigma is None else model.sigma**2
    return reduce_rows(data, partial(_scores, variance))
