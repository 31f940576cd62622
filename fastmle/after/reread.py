"""The fitted rows once more, as an objective, for what needs several passes over them."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from fastmle.after.grouped import plus_any
from fastmle.data.readers.opening import is_external
from fastmle.data.readers.sparse import is_sparse
from fastmle.data.sources.dask import is_dask
from fastmle.data.sources.store import SpillStore
from fastmle.errors import InputError
from fastmle.inference.covariance import Information, evaluated, whitened
from fastmle.model.outcomes import outcomes
from fastmle.model.rows import NewData, counted_rows, reduce_rows
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.passes import run
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request, Sums
from fastmle.support.remedies import spelt


def _blocks(data: NewData) -> Iterator[Block]:
    for eta, y, weights, rows in outcomes(data):
        vectors = {**rows.block.vectors, "y": y} | ({} if weights is None else {"weights": weights})
        own = np.atleast_2d(eta.T)[data.model.n_predictors :]
        vectors |= dict(zip(data.model.family.loss.columns, own, strict=True))
        block, some = Block(rows.block.design, vectors), counted_rows(eta, weights)
        block = (
            block
            if isinstance(some, slice)
            else Block(block.design.keep(some), block.vectors_at(some))
        )
        if block.n_rows:
            # A spilled vector has one number a row, and eta may have one for each class.
            deviances = data.model.family.deviances(eta[some], block.y)
            yield Block(block.design, {**block.vectors, "deviances": deviances})


def _total(function: Callable[[Block], Any], plus: Any, data: NewData) -> Any:
    return reduce(plus, map(function, _blocks(data)), None)


def _spill(block: Block, store: SpillStore) -> Callable[[], Block]:
    block, arrays, part = (
        Block.join([block.take(np.arange(block.n_rows))]),
        list[np.ndarray](),
        len(store.edges) - 1,
    )

    def key_of(array: np.ndarray) -> Any:
        arrays.append(array)
        return len(arrays) - 1

    outline, keys = (
        block.design.with_arrays(key_of),
        {n: key_of(v) for n, v in block.vectors.items()},
    )
    store.add(block.n_rows, dict(enumerate(arrays)))
    store.finish()
    arrays.clear()

    def load() -> Block:
        held = store.load(part)
        return Block(outline.with_arrays(held.__getitem__), {n: held[k] for n, k in keys.items()})

    return load


@dataclass(frozen=True)
class Reread:
    """As much of a Source as an Objective's passes need. On Dask, each pass reads X again."""

    data: NewData
    parts: list[Callable[[], Block]] | None
    example = Design(0, 0)

    def total(
        self, function: Callable[[Block], Any], plus: Callable[[Any, Any], Any] = np.add
    ) -> Any:
        plus = partial(plus_any, plus)
        if self.parts is None:
            return reduce_rows(self.data, partial(_total, function, plus), plus)
        return reduce(plus, (function(part()) for part in self.parts), None)

    def sums(self, request: Request) -> Sums:
        return self.total(partial(run.sums, request=request), Sums.plus)

    def explain_non_finite(self) -> None:
        raise InputError("Sums over X overflow. Rescale its columns, and fit again.")


def _figures(block: Block) -> np.ndarray:
    weights = np.ones(block.n_rows) if block.weights is None else block.weights
    return np.array([block.n_rows, weights.sum(), weights @ block.vectors["deviances"]])


def _require_fitted_rows(source: Reread, what: str) -> None:
    model = source.data.model
    found = source.total(_figures)
    n_rows, weight, deviance = (0, 0, 0) if found is None else found.tolist()
    n_obs = weight if model.record.weight_type == "frequency" else n_rows
    slack = 1e-12 * np.fmax(abs(model.null_deviance), n_rows * bool(model.family.predictors))
    if not (
        math.isclose(n_obs, model.n_obs)
        and math.isclose(deviance, model.deviance, rel_tol=1e-8, abs_tol=slack)
    ):
        raise InputError(
            f"{what} needs the rows that were fitted. These have {n_obs:,.12g} observations and a "
            f"deviance of {deviance:.8g}, and those had {model.n_obs:,} and {model.deviance:.8g}. "
            f"Pass the same X and y, with the same {spelt('where')}, {spelt('weights')} and "
            f"{spelt('offset')}."
        )


def information_at_fit(objective: Objective, data: NewData) -> Information:
    coordinates = objective.coordinates
    params = coordinates.from_centred(coordinates.centre(data.model.full_params()))
    return whitened(evaluated(objective, params))


@contextmanager
def reread(data: NewData, what: str) -> Iterator[Objective]:
    """Yield an objective that reads these rows again. Its values are sums under the weights as they
    are given. It has no ordinal barrier."""
    model = data.model
    with closing(SpillStore()) as store:
        parts: Any = None
        if not is_dask(data.X):
            is_spilled = is_external(data.X)
            parts = [
                _spill(block, store) if is_spilled else partial(lambda b: b, block)
                for block in _blocks(data)
            ]
        _require_fitted_rows(source := Reread(data, parts), what)
        width, errors = len(model.terms.names) + 1, model.uncertainty
        shift = (
            np.zeros(width - 1)
            if errors is None or is_sparse(data.X)
            else errors.shift[: width - 1]
        )
        is_free = np.append(model.n_intercepts > 0, ~np.isin(model.terms.names, model.aliased))
        coordinates = Coordinates(shift, np.flatnonzero(is_free))
        if model.family.predictors:
            free = model.full_places[~np.isin(model.names, model.aliased)]
            coordinates = coordinates.for_predictors(model.terms.edges, free)
        yield Objective(model.family, source, coordinates)  # type: ignore[arg-type]
