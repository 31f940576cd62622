"""Find the columns that earlier ones determine, in any units.

No threshold on a Gram matrix can tell a degree-10 polynomial from an exact copy: both vanish in
its rounding. So a doubtful column is replaced, row by row, by its residual on the earlier ones,
and judged again on a second pass, where that residual has all its digits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastmle.diagnostics.gram_schmidt import Grain, orthogonalise
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.objective import Objective
from fastmle.objective.point import Curvature
from fastmle.solvers.cholesky import NEARLY_DEPENDENT, WELL_CONDITIONED, Cholesky
from fastmle.support.grain import MOST_GRAIN

# A residual this small beside the terms that cancel in it is rounding. Exact aliases come to 1e-15
# and NIST's Filip to 3e-10. For float32 columns the limit is their own precision.
_ALIASED = 1e-13
# Each round resolves about six digits.
_MOST_ROUNDS = 5
# A new row breaks an aliasing if it misses it by this share of the columns' usual sizes.
_BROKEN, _N_CHECKS = 1e-5, 2
# Smaller parts of a null vector than this are rounding.
NEGLIGIBLE = 1e-6

# For some terms: the places that should be left out first, and all the term's places.
References = Sequence[tuple[np.ndarray, range]]


class Rank(NamedTuple):
    coordinates: Coordinates  # Without the aliased columns, and whitened if the rest need it.
    aliased: np.ndarray
    null: np.ndarray  # For each aliased place, centred parameters that are 1 there and predict 0.
    norms: np.ndarray  # The norms of the centred columns.
    references: tuple[int, ...] = ()  # The aliased places that only stand for a reference level.

    def project(self, centred: np.ndarray) -> np.ndarray:
        """Give parameters that make the same predictions from the remaining columns."""
        return self.coordinates.from_centred(centred - centred[self.aliased] @ self.null)


def _rounding(objective: Objective, norms: np.ndarray, root_n: Any) -> np.ndarray:
    """The norm of the error that storing each column, uncentred, may have made."""
    if objective.penalty:  # A penalty determines the parameters, however coarse the columns.
        return _ALIASED * norms
    errors = objective.coordinates.by_predictor(norms).copy()
    errors[:, 1:] += np.abs(objective.coordinates.shift) * root_n
    errors[:, 0] *= _ALIASED
    errors[:, 1:] *= np.maximum(objective.rounding, _ALIASED)
    return np.ravel(errors + objective.noise)


def is_doubtful(objective: Objective, cholesky: Cholesky) -> bool:
    """Whether a Hessian leaves any doubt that the columns are independent."""
    coordinates = objective.coordinates
    if cholesky.amplification > WELL_CONDITIONED or coordinates.whitening is not None:
        return True
    norms = coordinates.padded(cholesky.norms)
    root_n = coordinates.by_predictor(norms)[:, :1]
    rounding = _rounding(objective, norms, root_n)[coordinates.free]
    if objective.grains and objective.spreads is not None:
        rounding += MOST_GRAIN * objective.spreads[coordinates.free]
    return bool(max([0.0, *np.abs(cholesky.root).dot(rounding).tolist()]) > 0.1)


def _unscaled_norms(coordinates: Coordinates, gram: Curvature) -> np.ndarray:
    norms = coordinates.by_predictor(coordinates.padded(np.sqrt(gram.values.diagonal())))
    return np.ravel(norms / (1 if coordinates.scale is None else coordinates.scale))


def _grain(objective: Objective, norms: np.ndarray, gram: np.ndarray) -> Grain | None:
    """Give the rounding that values suggest, if any. `gram` has every place, centred or not."""
    if not objective.grains or objective.separating is not None:
        return None
    if not (grains := objective.grains()).any():
        return None
    grains = np.r_[0.0, grains, np.zeros(objective.coordinates.n_steps)]
    if (spreads := objective.spreads) is None:
        squares = gram.diagonal()
        shares = np.divide(gram[0] ** 2, gram[0, 0] * squares, out=0 * squares, where=squares > 0)
        spreads = norms * np.sqrt(np.maximum(1 - shares, 0.0))
    return Grain(grains * spreads, norms, np.zeros(len(norms), bool))


def _with_references(objective: Objective, rank: Rank, references: References) -> Rank:
    """Drop the reference level's column where a term's own columns determine one of them."""
    null, aliased, chosen = rank.null.copy(), rank.aliased.copy(), list[int]()
    for candidates, places in references:
        own = slice(places.start, places.stop)
        rows = np.flatnonzero((places.start <= aliased) & (aliased < places.stop))
        for place in candidates.tolist():
            if not len(rows):
                break
            terms = np.abs(null[rows, own]) * rank.norms[own]
            is_in = terms > NEGLIGIBLE * terms.max(axis=1, keepdims=True)
            able = rows[is_in[:, place - places.start] & (is_in.sum(axis=1) > 1)]
            if len(able):
                pivot = null[row := able[0]] / null[able[0], place]
                null -= np.outer(null[:, place], pivot)
                null[row], aliased[row], rows = pivot, place, rows[rows != row]
                chosen.append(place)
    if not chosen:
        return rank
    plain, order = objective.coordinates.unwhitened(), np.argsort(aliased)
    rest = replace(plain, free=np.setdiff1d(plain.free, aliased))
    again = _column_rank(replace(objective, coordinates=rest))
    if again.aliased.size:
        return rank
    return Rank(again.coordinates, aliased[order], null[order], rank.norms, tuple(chosen))


def find_rank(objective: Objective, references: References = ()) -> Rank:
    """Find aliases under the rows' own weights, as separation would flatten the likelihood's."""
    coordinates = objective.coordinates
    if coordinates.n_predictors == 1:
        return _with_references(objective, _column_rank(objective), references)
    if objective.separating is not None:
        return _class_rank(objective)
    # Every class has the same columns, and so the same aliases.
    rank = find_rank(replace(objective, coordinates=coordinates.single()), references)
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
        rank.references,
    )


def rank_by_predictor(objective: Objective, references: References) -> Rank:
    """Find aliases where each predictor has its own columns, and so its own rows of a whitening."""
    coordinates, width = objective.coordinates, objective.coordinates.width
    whitening, norms, chosen = np.eye(width), np.zeros(width), list[int]()
    free, aliased, null = list[int](), list[int](), [np.zeros((0, coordinates.size))]
    for k, own in enumerate(coordinates.apart()):
        if not (columns := own.free[own.free > 0]).size:
            free += (k * width + own.free).tolist()
            continue
        within = [pair for pair in references if pair[1].start in columns]
        rank = find_rank(replace(objective, coordinates=own), within)
        if rank.coordinates.whitening is not None:
            whitening[columns] = rank.coordinates.whitening[columns]
        free += (k * width + rank.coordinates.free).tolist()
        aliased += (k * width + rank.aliased).tolist()
        null.append(np.pad(rank.null, [(0, 0), (k * width, coordinates.size - (k + 1) * width)]))
        norms, chosen = np.maximum(norms, rank.norms), [*chosen, *rank.references]
    is_plain = np.array_equal(whitening, np.eye(width))
    return Rank(
        replace(
            coordinates, free=np.array(free, np.int64), whitening=None if is_plain else whitening
        ),
        np.array(aliased, np.int64),
        np.vstack(null),
        np.tile(norms, coordinates.n_predictors),
        tuple(chosen),
    )


def _class_rank(objective: Objective) -> Rank:
    """Judge each parameter, as separation rules out different classes in different rows.

    Rows cannot be whitened for one class only, so there is one round, and doubt counts as an alias.
    """
    plain = objective.coordinates.unwhitened()
    gram = replace(objective, coordinates=plain).evaluate(np.zeros(len(plain.free)), True).curvature
    assert gram is not None
    norms = _unscaled_norms(plain, gram)
    rounding = _rounding(objective, norms, plain.by_predictor(norms)[:, :1])
    rows, _, aliased, doubtful = orthogonalise(gram, plain, rounding)
    gone = aliased | doubtful
    null = rows[gone] / rows[gone, plain.free[gone], None]
    return Rank(replace(plain, free=plain.free[~gone]), plain.free[gone], null, norms)


def _column_rank(objective: Objective) -> Rank:
    plain = objective.coordinates.unwhitened()
    coordinates, null, cancelled = plain, np.zeros((0, plain.size)), np.zeros(plain.size)
    aliased: list[int] = []
    for attempt in range(_MOST_ROUNDS):
        squares = objective.least_squares(coordinates)
        zeros = np.zeros(squares.size)
        sums = squares.sums(zeros, hessian=True)
        gram = squares.point(zeros, np.zeros(plain.size), sums).curvature
        assert gram is not None
        if not attempt:
            norms = _unscaled_norms(plain, gram)
            rounding = _rounding(
                objective, norms, np.sqrt(objective.weight_scale * sums.gram[0, 0])
            )
            grain = _grain(objective, norms, sums.gram)
        del sums

        rows, lengths, gone, doubtful = orthogonalise(gram, coordinates, rounding, grain)
        changed = ~gone
        if objective.source.example.is_mostly_sparse:
            # Whitening fills a sparse column in. So exact aliases are settled by their own norms,
            # and of the rest only those that need it are replaced.
            if doubtful.any():
                mixes = rows[doubtful]
                gone[doubtful] = squares.norms_of(mixes) <= np.abs(mixes) @ rounding
            changed = ~gone & (
                doubtful | (NEARLY_DEPENDENT * lengths < np.sqrt(gram.values.diagonal()))
            )
        gone |= doubtful & (attempt == _MOST_ROUNDS - 1)
        changed &= ~gone
        columns = coordinates.free[gone]
        # Whatever was written in terms of these columns is rewritten without them.
        new = solve_triangular(rows[gone][:, columns], rows[gone], lower=True)
        new[:, columns] = np.eye(len(columns))
        null = np.vstack([null - null[:, columns] @ new, new])
        aliased += columns.tolist()
        cancelled[coordinates.free[changed]] = np.abs(rows[changed]) @ norms
        cancelled[columns] = 0.0
        coordinates = _rewritten(coordinates, rows, changed, gone, new)
        if not (doubtful & ~gone).any():
            break

    if cancelled.max() <= WELL_CONDITIONED / 2:
        coordinates = coordinates.unwhitened()
    order = np.argsort(aliased)
    # A column that is lost in its noise counts at about the size that made that noise.
    norms = np.maximum(norms, 1e6 * (objective.noise + (grain.errors if grain else 0.0)))
    return Rank(coordinates, np.array(aliased, int)[order], null[order], norms)


def _rewritten(
    coordinates: Coordinates,
    mixes: np.ndarray,
    changed: np.ndarray,
    gone: np.ndarray,
    null: np.ndarray,
) -> Coordinates:
    """Replace the `changed` columns by their mixes, and drop those that are `gone`."""
    free, whitening = coordinates.free, coordinates.whitening
    if whitening is None and not changed.any():
        return replace(coordinates, free=free[~gone])
    whitening = np.eye(coordinates.size) if whitening is None else whitening.copy()
    whitening[free[changed]] = mixes[changed]
    whitening[np.setdiff1d(np.arange(coordinates.size), free[~gone])] = 0.0
    whitening -= whitening[:, free[gone]] @ null
    return replace(coordinates, free=free[~gone], whitening=np.tril(whitening))


def constant_rank(objective: Objective, constant: np.ndarray) -> Rank:
    """Make a Rank in one pass, for solvers without a Hessian, which find only constant columns.

    There may be millions of those, so each of `null`'s rows is a mix of them all.
    """
    coordinates = objective.coordinates.single()
    places = np.unique(constant % coordinates.width)
    squares = objective.least_squares(replace(coordinates, free=np.arange(coordinates.width)))
    sums = squares.with_diagonal().evaluate(np.zeros(coordinates.width), hessian=True).curvature
    assert sums is not None
    assert sums.column_sums is not None
    totals = sums.column_sums
    means, null = totals / totals[0], np.zeros((_N_CHECKS, coordinates.width))
    null[:, places] = _mixing(len(places))
    null[:, 0] -= null @ means
    return Rank(coordinates, places, null, np.abs(means) * np.sqrt(totals[0]))


def _mixing(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(1, 2, (_N_CHECKS, count))


def alias_checks(objective: Objective, rank: Rank) -> np.ndarray | None:
    """Multipliers of (1, x) that give under 1 for any row that keeps every aliasing.

    Each is a random mix of all the aliases, so that checking a new row stays cheap.
    """
    coordinates, width = objective.coordinates, objective.coordinates.width
    null = rank.null.reshape(-1, width)
    # A reference level is a choice, which every new row is measured from.
    null = null[null.any(axis=1) & ~null[:, [*rank.references]].any(axis=1)]
    if not len(null):
        return None
    shift, precision = (
        np.abs(coordinates.shift),
        np.maximum(objective.rounding, _ALIASED),
    )
    norms = np.maximum(rank.norms[:width], 0.0 if objective.spreads is None else objective.spreads)
    allowed = _BROKEN * norms / np.sqrt(objective.n_rows)
    allowed[1:] += 10 * precision * shift
    scaled = null / (2 * len(null) ** 0.5 * np.maximum(np.abs(null) @ allowed, 1e-100))[:, None]
    return coordinates.uncentre(_mixing(len(null)) @ scaled)[:, : width - coordinates.n_steps]
