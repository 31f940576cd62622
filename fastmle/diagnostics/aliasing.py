"""Find the columns that earlier ones determine, in any units.

No threshold on a Gram matrix can tell a degree-10 polynomial from an exact copy: both vanish in
its rounding. So a doubtful column is replaced, row by row, by its residual on the earlier ones,
and judged again on a second pass, where that residual has all its digits.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature
from fastmle.solvers.cholesky import WELL_CONDITIONED, Cholesky

# A residual this small beside the terms that cancel in it is rounding. Exact aliases come to 1e-15
# and NIST's Filip to 3e-10. For float32 columns the limit is their own precision.
_ALIASED = 1e-13
# Each round resolves about six digits.
_MOST_ROUNDS = 5


class Rank(NamedTuple):
    coordinates: Coordinates  # Without the aliased columns, and whitened if the rest need it.
    aliased: np.ndarray
    null: np.ndarray  # For each of those, centred parameters that are 1 there and predict 0.
    norms: np.ndarray  # Of the centred columns.

    def project(self, centred: np.ndarray) -> np.ndarray:
        """The same predictions, from the remaining columns."""
        return self.coordinates.from_centred(centred - centred[self.aliased] @ self.null)


def _rounding(objective: Objective, norms: np.ndarray, root_n: Any) -> np.ndarray:
    """The norm of the error that storing each column, uncentred, may have made."""
    if objective.penalty:  # A penalty determines the parameters, however coarse the columns.
        return _ALIASED * norms
    errors = objective.coordinates.by_predictor(norms).copy()
    errors[:, 1:] += np.abs(objective.coordinates.shift) * root_n
    errors[:, 0] *= _ALIASED
    errors[:, 1:] *= np.maximum(objective.source.example.rounding, _ALIASED)
    return errors.ravel()


def is_doubtful(objective: Objective, cholesky: Cholesky) -> bool:
    """Whether a Hessian leaves any doubt that the columns are independent."""
    coordinates = objective.coordinates
    if cholesky.amplification > WELL_CONDITIONED or coordinates.whitening is not None:
        return True
    norms = coordinates.padded(cholesky.norms)
    root_n = coordinates.by_predictor(norms)[:, :1]
    rounding = _rounding(objective, norms, root_n)[coordinates.free]
    return bool(max([0.0, *np.abs(cholesky.root).dot(rounding).tolist()]) > 0.1)


def _orthogonalise(
    curvature: Curvature, basis: np.ndarray, rounding: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gram-Schmidt in column order. Each row of `basis` makes one column from the data's.

    Returns the new basis, and which of its rows are aliased and which are still in doubt.
    """
    gram = curvature.values
    size, norms = len(gram), np.sqrt(gram.diagonal())
    sound, n_sound, rows = np.zeros((size, size)), 0, np.zeros_like(basis)
    aliased, doubtful = np.zeros(size, bool), np.zeros(size, bool)
    for j in range(size):
        earlier = sound[:n_sound, : j + 1]
        mix = -(earlier @ gram[j, : j + 1]) @ earlier
        mix[j] = 1.0
        used = np.flatnonzero(mix) if 2 * n_sound < j else slice(j + 1)
        square = max(0.0, mix[used] @ gram[used][:, used] @ mix[used])
        noise = curvature.error * (np.abs(mix) @ norms[: j + 1]) ** 2
        rows[j] = mix[used] @ basis[used]
        aliased[j] = np.sqrt(square + noise) <= np.abs(rows[j]) @ rounding
        if not aliased[j]:
            doubtful[j], length = square < 100 * noise, np.sqrt(max(square, noise))
            rows[j] /= length
            if not doubtful[j]:
                sound[n_sound, : j + 1] = mix / length
                n_sound += 1
    return rows, aliased, doubtful


def find_rank(objective: Objective) -> Rank:
    """Judged on the rows' own weights, because separation would flatten the likelihood's."""
    coordinates = objective.coordinates
    if coordinates.n_predictors == 1:
        return _column_rank(objective)
    if objective.separating is not None:
        return _class_rank(objective)
    # Every class has the same columns, and so the same aliases.
    rank = _column_rank(replace(objective, coordinates=coordinates.single()))
    count, gone = (
        coordinates.n_predictors,
        np.isin(coordinates.free % coordinates.width, rank.aliased),
    )
    classes, places = np.divmod(coordinates.free[gone], coordinates.width)
    null = np.zeros((len(places), count, coordinates.width))
    null[np.arange(len(places)), classes] = rank.null[rank.aliased.searchsorted(places)]
    return Rank(
        replace(rank.coordinates, free=coordinates.free[~gone], n_predictors=count),
        coordinates.free[gone],
        null.reshape(-1, coordinates.size),
        np.tile(rank.norms, count),
    )


def _class_rank(objective: Objective) -> Rank:
    """Separation rules out different classes in different rows, so each parameter is judged.

    Rows cannot be whitened for one class only, so there is one round, and doubt counts as an alias.
    """
    plain = objective.coordinates.unwhitened()
    gram = replace(objective, coordinates=plain).evaluate(np.zeros(len(plain.free)), True).curvature
    assert gram is not None
    basis = plain.centred(np.eye(len(plain.free)))
    norms = plain.padded(np.sqrt(gram.values.diagonal()) / basis.max(axis=1))
    rounding = _rounding(objective, norms, plain.by_predictor(norms)[:, :1])
    rows, aliased, doubtful = _orthogonalise(gram, basis, rounding)
    gone = aliased | doubtful
    null = rows[gone] / rows[gone, plain.free[gone], None]
    return Rank(replace(plain, free=plain.free[~gone]), plain.free[gone], null, norms)


def _column_rank(objective: Objective) -> Rank:
    plain = objective.coordinates.unwhitened()
    coordinates, null = plain, np.zeros((0, plain.size))
    aliased: list[int] = []
    for attempt in range(_MOST_ROUNDS):
        squares = objective.least_squares(coordinates)
        zeros = np.zeros(squares.size)
        sums = squares.sums(zeros, hessian=True)
        root_n = np.sqrt(objective.weight_scale * sums.gram[0, 0])
        gram = squares.point(zeros, np.zeros(plain.size), sums).curvature
        assert gram is not None
        if not attempt:
            norms = plain.padded(np.sqrt(gram.values.diagonal())) / (
                1 if plain.scale is None else plain.scale
            )
            rounding = _rounding(objective, norms, root_n)

        basis = coordinates.centred(np.eye(squares.size))
        rows, gone, doubtful = _orthogonalise(gram, basis, rounding)
        gone |= doubtful & (attempt == _MOST_ROUNDS - 1)
        columns = coordinates.free[gone]
        # Whatever was written in terms of these columns is rewritten without them.
        new = solve_triangular(rows[gone][:, columns], rows[gone], lower=True)
        new[:, columns] = np.eye(len(columns))
        null = np.vstack([null - null[:, columns] @ new, new])
        aliased += columns.tolist()
        free, whitening = coordinates.free[~gone], np.zeros((plain.size, plain.size))
        whitening[free] = (rows - rows[:, columns] @ new)[~gone]
        coordinates = replace(plain, free=free, whitening=np.tril(whitening))
        if not (doubtful & ~gone).any():
            break

    if (np.abs(whitening) @ norms).max() <= WELL_CONDITIONED / 2:
        coordinates = coordinates.unwhitened()
    order = np.argsort(aliased)
    return Rank(coordinates, np.array(aliased, int)[order], null[order], norms)
