"""Choose the steps of a pass. Only those that are chosen are ever compiled."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fastmle.kernels import kinds
from fastmle.kernels.jit.linking import Step
from fastmle.kernels.losses import rowwise, softmax
from fastmle.kernels.losses.tile_function import TileFunction, tile_function
from fastmle.kernels.readers import entries, row_major, strided
from fastmle.kernels.readers.entries import Storage
from fastmle.kernels.readers.gather import gather
from fastmle.kernels.sums import factors, gram, pairs, products, scores, sparse, tile
from fastmle.kernels.sums.double_double import add_exact
from fastmle.passes.request import KEPT_PRODUCT, SOFTMAX

# From this many vectors of parameters on, their predictors are a matrix product.
_MANY = 3
_BY_HAND = {SOFTMAX.graph: softmax.multinomial, KEPT_PRODUCT.graph: rowwise.kept_product}


class Route(NamedTuple):
    """Everything that the choice of a pass's steps depends on."""

    kind: int
    loss: str | None
    n_predictors: int
    n_vectors: int
    n_separating: int
    is_whitened: bool
    is_row_major: bool
    is_picked: bool
    storage: Storage | None
    # If predictors have columns of their own, how many row vectors the loss reads beside y.
    n_own_vectors: int | None = None


@dataclass(frozen=True)
class Program:
    route: Route

    @property
    def is_by_pair(self) -> bool:
        """Whether the outputs are pairs of predictors. See `pairs.py`."""
        return self.route.n_own_vectors is not None

    @cached_property
    def is_expanded(self) -> bool:
        """Whether entries are written into the copy, so that the dense steps see whole rows."""
        return bool(self.route.kind & kinds.WHOLE_ROWS or self.route.is_whitened)

    @cached_property
    def storage(self) -> Storage | None:
        """The storage of entries that are summed apart from the dense columns."""
        return None if self.is_expanded else self.route.storage

    @cached_property
    def is_by_class(self) -> bool:
        """Whether all the classes' sums are taken at once, side by side."""
        kind = self.route.kind
        return (
            self.route.n_predictors > 1
            and not self.is_by_pair
            and bool(kind & kinds.SUMS_SLOPES)
            and not kind & kinds.SUMS_GRAM
        )

    @cached_property
    def n_outputs(self) -> int:
        kind, count = self.route.kind, self.route.n_predictors
        if not self.is_by_pair:
            return softmax.count_outputs(kind, count)
        return count * (count + 1) // 2 if kind & kinds.SUMS_GRAM else count

    @cached_property
    def n_sums(self) -> int:
        return 1 if self.is_by_class or self.route.kind & kinds.PER_ROW else self.n_outputs

    @cached_property
    def is_narrow_by_row(self) -> bool:
        """Whether rows in C order go to a float32 Gram matrix without being transposed."""
        route = self.route
        is_plain = route.n_vectors == 1 and not (
            route.storage or route.n_separating or self.is_expanded
        )
        return bool(route.kind & kinds.NARROW) and route.is_row_major and is_plain

    @cached_property
    def is_tiled(self) -> bool:
        route, needs_copy = (
            self.route,
            kinds.SUMS_SQUARES | kinds.SUMS_BY_GROUP | kinds.OVER_LEVERAGE,
        )
        is_needed = route.kind & needs_copy or route.n_separating or route.n_vectors >= _MANY
        is_needed = is_needed or self.is_expanded or self.is_by_class or self.is_by_pair
        return bool(is_needed) and not self.is_narrow_by_row

    def _reading(self) -> list[tuple[Step, int]]:
        """List the steps that read a tile and find each row's linear predictors."""
        route, reader = self.route, row_major if self.route.is_row_major else strided
        steps = [rowwise.start_tile, *[gather] * route.is_picked]
        if route.storage:
            steps.append(entries.find_rows if route.storage.is_csr else entries.find_slots)
        if self.is_tiled:
            steps.append(reader.fill_copy)
        if route.storage and self.is_expanded:
            steps.append(entries.expand(*route.storage))
        count = route.n_vectors + route.n_separating
        found = [(step, 0) for step in steps]
        found += [(tile.add_predictor, k) for k in range(route.n_vectors, count)]
        found += [(tile.whiten, 0)] * route.is_whitened
        if route.kind & kinds.SUMS_EXACTLY:  # `add_exact` finds the predictor itself.
            return found
        if self.is_by_pair:
            found += [(pairs.add_predictor, k) for k in range(route.n_vectors)]
        elif route.n_vectors >= _MANY:
            found.append((products.add_predictors, 0))
        else:
            predict = tile.add_predictor if self.is_tiled else reader.add_predictor
            found += [(predict, k) for k in range(route.n_vectors)]
        if self.storage and count >= _MANY:
            found.append(
                (sparse.add_many_predictors(*self.storage, sparse.count_registers(count)), 0)
            )
        elif self.storage and count == 1 and not self.storage.is_csr:
            found.append((factors.add_predictor(*self.storage), 0))
        elif self.storage:
            found.append((sparse.add_predictors(*self.storage, count), 0))
        return found

    def _summing(self) -> list[Step]:
        """List the steps that sum one output's slopes and curvatures."""
        kind, storage, steps = self.route.kind, self.storage, list[Step]()
        if self.is_by_class:
            return [products.keep_class]
        if self.is_narrow_by_row:
            return [row_major.add_gradient_and_narrow, products.add_narrow_gram]
        if storage and kind & kinds.SUMS_GRAM:
            steps += sparse.lay_by_row, sparse.add_gram(*storage)
        elif storage:
            steps.append(sparse.add_gradient(*storage, bool(kind & kinds.SUMS_SQUARES)))
        if self.is_by_pair:
            return [*steps, pairs.add_gradient, *[pairs.add_block] * bool(kind & kinds.SUMS_GRAM)]
        if not self.is_tiled:
            return [*steps, (row_major if self.route.is_row_major else strided).add_gradient]
        steps.append(tile.add_gradient_and_scale(is_narrow := bool(kind & kinds.NARROW)))
        if kind & kinds.SUMS_GRAM:
            return [*steps, gram.add_gram(is_narrow)]
        return steps + [tile.add_squares] * bool(kind & kinds.SUMS_SQUARES)

    def _loss(self) -> list[Step | TileFunction]:
        """List the steps that turn the predictors into each row's loss and its derivatives."""
        kind, graph, n_own = self.route.kind, self.route.loss, self.route.n_own_vectors
        if graph is None:
            return []
        if graph in _BY_HAND:
            return [_BY_HAND[graph]]
        return [
            *[rowwise.drop_separated] * bool(self.route.n_separating),
            *[pairs.read_columns] * bool(n_own),
            tile_function(graph, kind, n_own),
            *[rowwise.multiply_move] * bool(kind & kinds.SLOPE_IS_PRODUCT),
        ]

    def _of_output(self) -> list[Step | TileFunction]:
        kind, storage = self.route.kind, self.storage
        steps = [pairs.choose_output] if self.is_by_pair else self._loss()
        if kind & kinds.UNRELATED:
            steps = [rowwise.open_model, *steps, rowwise.close_model]
        if storage and kind & kinds.OVER_LEVERAGE:
            steps.append(sparse.find_forms(*storage))
        if kind & kinds.CURVATURE_IS_SCORE and not self.is_by_pair:
            steps.append(scores.weigh_by_squared_score)
        elif kind & kinds.OVER_LEVERAGE:
            steps.append(scores.add_jeffreys_slope)
        if kind & kinds.SUMS_BY_GROUP:
            steps += [scores.add_by_group, *([sparse.add_by_group(*storage)] if storage else [])]
        if kind & kinds.SUMS_EXACTLY:
            steps.append(add_exact)
        if kind & kinds.PER_ROW and kind & kinds.WHOLE_ROWS:
            steps.append(scores.find_squared_norms)
        if kind & (kinds.PER_ROW | kinds.KEEPS_CURVATURE):
            steps.append(rowwise.write_each)
        return [*steps, *(self._summing() if kind & kinds.SUMS_SLOPES else [])]

    def _closing(self) -> list[tuple[Step, int]]:
        if not self.is_by_class:
            return []
        with_squares = bool(self.route.kind & kinds.SUMS_SQUARES)
        steps = [(products.add_by_class, 0)]
        if self.storage and with_squares:
            steps.append((sparse.add_diagonal_by_class(*self.storage), 0))
        elif self.storage:
            count = sparse.count_registers(self.n_outputs)
            steps.append((sparse.add_by_class(*self.storage, count), 0))
        return steps + [(products.square_copy, 0), (products.add_by_class, 1)] * with_squares

    @cached_property
    def table(self) -> np.ndarray:
        """The address of each step, and the output that it is for."""
        before, after = (
            [(step.address, k) for step, k in steps] for steps in (self._reading(), self._closing())
        )
        before += [(step.address, 0) for step in self._loss()] if self.is_by_pair else []
        each = np.zeros((self.n_outputs, len(steps := self._of_output()), 2), np.int64)
        each[..., 0], each[..., 1] = (
            [step.address for step in steps],
            np.arange(self.n_outputs)[:, None],
        )
        return np.vstack([before, each.reshape(-1, 2), np.array(after, np.int64).reshape(-1, 2)])


program_for = lru_cache(256)(Program)
