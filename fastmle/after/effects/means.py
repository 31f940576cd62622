"""A model's means, one for each class or just one, with their gradients in its parameters."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.after.effects.pairs import Pairs
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted

# Gives the weighted sum of values * (1, x) in each group, for some design.
Summer = Callable[[np.ndarray | Pairs], Any]


class Means:
    """The summed predictions of some rows. Every result has axes for the group, the class, and
    (value, gradient).

    A slope along a move d of eta is mean' * d. Its gradient has a part through eta, from the
    rows' own design, and a part through d, from the derivative of that design.
    """

    def __init__(self, model: Fitted, eta: np.ndarray, summer: Summer, totals: Summer) -> None:
        """`summer` sums over the rows' design, and `totals` over a design with no columns."""
        self.model, self.eta, self.summer, self.totals = model, eta, summer, totals
        self.link, self.first = model.family.link, int(not model.n_intercepts)

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        return self.link.slopes(self.eta)

    @cached_property
    def _shared(self) -> tuple[np.ndarray, np.ndarray]:
        return self.totals(self._slopes[0]), self.summer(self._slopes[1])

    def _joined(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return np.hstack([value, gradient[:, self.first :]])[:, None]

    def level(self) -> np.ndarray:
        return self._joined(self.totals(self.link.mean(self.eta)), self.summer(self._slopes[0]))

    def slope(self, move: np.ndarray, moved: Summer) -> np.ndarray:
        first, second = self._slopes
        return self._joined(self.totals(first * move), self.summer(second * move) + moved(first))

    def own_slope(self, column: int) -> np.ndarray:
        """Sum the slope in a column that is a term and is in no other. Such columns share sums."""
        (first, second), coef = self._shared, self.model.coef[column]
        gradient = coef * second
        gradient[:, 1 + column] += first[:, 0]
        return self._joined(coef * first, gradient)


class _Several(Means):
    def own_slope(self, column: int) -> np.ndarray:
        coef = self.model.coef_by_predictor
        unit = np.eye(1, coef.shape[-1] + 1, column + 1)
        move = np.broadcast_to(coef[..., column], self.eta.shape)
        return self.slope(move, lambda values: self._totals_for_move(values) * unit)

    def _totals_for_move(self, values: np.ndarray | Pairs) -> Any:
        return self.totals(values)


class _OfPredictors(_Several):
    """The one mean of a traced family, which may be any function of the predictors."""

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.model.family, Traced)
        return self.model.family.mean_slopes(self.eta)

    def _kept(self, value: np.ndarray, gradients: Iterator[np.ndarray]) -> np.ndarray:
        gradient = np.hstack([*gradients])[:, self.model.full_places]
        return np.hstack([self.totals(value), gradient])[:, None]

    def level(self) -> np.ndarray:
        return self._kept(self.model.family.mean(self.eta), map(self.summer, self._derivatives[0]))

    def slope(self, move: np.ndarray, moved: Summer) -> np.ndarray:
        (first, second), moves = self._derivatives, np.atleast_2d(move.T)
        pairs = zip(first, (second * moves).sum(axis=1), strict=True)
        gradients = (self.summer(through_eta) + moved(own) for own, through_eta in pairs)
        return self._kept((first * moves).sum(axis=0), gradients)


class _Ordered(_Several):
    """A level's probability is the difference of two sigmoid(threshold - eta)."""

    def _differences(self, found: Iterator[tuple[np.ndarray, np.ndarray]], last: Any) -> np.ndarray:
        """Take differences of the thresholds' sums and their gradients in (intercept, coef)."""
        count, rows = self.model.n_intercepts, []
        for k, (value, gradient) in enumerate(found):
            rows.append(np.hstack([value, -gradient[:, :1] * np.eye(1, count, k), gradient[:, 1:]]))
        ends = np.zeros((2, *rows[0].shape))
        ends[1, :, :1] = last
        return np.diff(np.stack([ends[0], *rows, ends[1]], axis=1), axis=1)

    def _gaps(self) -> Iterator[np.ndarray]:
        return (threshold - self.eta for threshold in np.asarray(self.model.thresholds))

    def level(self) -> np.ndarray:
        found = (
            (self.totals(self.link.mean(a)), -self.summer(self.link.slopes(a)[0]))
            for a in self._gaps()
        )
        return self._differences(found, self.totals(np.ones(len(self.eta))))

    def slope(self, move: np.ndarray, moved: Summer) -> np.ndarray:
        found = (
            (-self.totals(first * move), self.summer(second * move) - moved(first))
            for first, second in map(self.link.slopes, self._gaps())
        )
        return self._differences(found, 0.0)


class _Softmax(_Several):
    """The derivative of p[c] in eta[k] is p[c] * ((c == k) - p[k])."""

    @cached_property
    def _p(self) -> np.ndarray:
        return np.ascontiguousarray(self.link.mean(self.eta).T)

    @cached_property
    def _products(self) -> Pairs:
        return Pairs(self._p / 2, self._p)

    @cached_property
    def _total_products(self) -> Any:
        return self.totals(self._products)

    def _totals_for_move(self, values: np.ndarray | Pairs) -> Any:
        """Return the cached totals: `values` is always `_products`, so all columns share them."""
        return self._total_products

    def _by_class(self, values: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Join the classes' totals and gradients.

        `losses` is minus each class's gradient in each other class's parameters. Moving every eta
        alike changes nothing, so their sum is the class's gradient in its own parameters.
        """
        gradients, every = -losses[..., self.first :], np.arange(len(values))
        gradients[:, every, every] = -gradients.sum(axis=2)
        totals = np.stack([*map(self.totals, values)], axis=1)
        return np.concatenate([totals, gradients.reshape(*totals.shape[:2], -1)], axis=-1)

    def level(self) -> np.ndarray:
        return self._by_class(self._p, self.summer(self._products))

    def slope(self, move: np.ndarray, moved: Summer) -> np.ndarray:
        p = self._p
        slopes = p * (move.T - (p * move.T).sum(axis=0))
        return self._by_class(slopes, self.summer(Pairs(slopes, p)) + moved(self._products))


def means_of(model: Fitted, eta: np.ndarray, summer: Summer, totals: Summer) -> Means:
    if model.family.predictors:
        return _OfPredictors(model, eta, summer, totals)
    kind = Means if model.family.has_one_mean else _Ordered if eta.ndim == 1 else _Softmax
    return kind(model, eta, summer, totals)
