"""s(x): a natural cubic spline that sums to 0 over the rows, with a measure of its roughness.

It spans the same curves as mgcv's bs="cr" (Wood 2017, "Generalized Additive Models", 5.3.1). Its
columns are differences of neighbouring B-splines, so each row still has only five entries.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastmle.data.formula.sample import Copies, Sample
from fastmle.data.formula.splines import Pieces, Spline, b_splines, spread
from fastmle.data.formula.transforms import Learnt, Shape, require_spread, whole_number
from fastmle.data.readers.arrays import chunks
from fastmle.expression.values import MisuseError
from fastmle.passes.threads import on_threads

_MOST_KNOTS, _N_ENTRIES = 200, 5
# With no more columns than this, dense ones cost less than entries.
_MOST_DENSE = 6


def _natural(knots: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The pieces' starts, and by piece the B-splines that are straight beyond the end knots.

    Each end's second B-spline is shared between its neighbours, so as to cancel their bends. None
    is then negative between the knots.
    """
    pieces = b_splines(knots[1:-1], knots[0], knots[-1], 3)
    coef = spread(pieces, 0)
    for end, second, third in (0, 1, 2), (-1, -2, -3):
        for other in end, third:
            coef[:, other] -= coef[end, other, 2] / coef[end, second, 2] * coef[:, second]
    coef[[0, -1], :, 2:] = 0.0
    return pieces.starts, np.delete(coef, [1, -2], axis=1)


def _power_sums(starts: np.ndarray, x: np.ndarray, copies: Copies) -> np.ndarray:
    """For each piece, the sums of the powers of x - its start."""
    from fastmle.kernels.piecewise import add_powers

    def of_rows(rows: slice) -> np.ndarray:
        sums, own = np.zeros((len(starts), 4)), np.require(x[rows], np.float64, ["C", "W"])
        add_powers(own, np.zeros(0) if copies is None else copies[rows], starts, sums)
        return sums

    return np.asarray(sum(on_threads(of_rows, [*chunks(len(x))]), np.zeros((len(starts), 4))))


@lru_cache(64)
def _centred(knots: tuple[float, ...], means: tuple[float, ...]) -> Pieces:
    """All the columns on each piece. Each is a mix of two B-splines whose means cancel."""
    (starts, coef), left, right = _natural(knots), np.array(means[:-1]), np.array(means[1:])
    if len(means) != len(knots) or len(starts) != len(knots) + 1 or not min(means) > 0:
        raise ValueError("its means do not fit its knots")
    larger = np.maximum(left, right)[:, None]
    coef = (right[:, None] * coef[:, :-1] - left[:, None] * coef[:, 1:]) / larger
    return Pieces(starts, coef, np.zeros(len(starts), np.int16))


@dataclass(frozen=True)
class Smooth(Spline):
    k: Any = 10.0
    by: Any = None  # The formula makes this an interaction, so the basis itself has no use for it.
    bs: Any = "cr"

    def __post_init__(self) -> None:
        whole_number("k", self.k, 3, _MOST_KNOTS)

    def learn(self, sample: Sample) -> Learnt:
        require_spread(sample)
        if len(values := sample.distinct()) < self.k:
            remedy = f"Pass k={len(values)}" if len(values) > 2 else "Make it a plain term"
            raise MisuseError(
                f"it has {len(values)} different values, and k is {self.k:g}. {remedy}."
            )
        values[[0, -1]] = sample.moments.low, sample.moments.high
        places = np.linspace(0, len(values) - 1, int(self.k))
        low, part = np.minimum(places.astype(np.intp), len(values) - 2), places % 1
        knots = values[low] + part * (values[low + 1] - values[low])
        knots[-1] = values[-1]
        with np.errstate(all="ignore"):
            gaps = np.diff(knots)
            if not (gaps.min() > max(1e-90, 1e-9 * gaps.max()) and gaps.max() < 1e90):
                raise MisuseError(
                    "its values span too many orders of magnitude. Take their logarithm, or "
                    "rescale them."
                )
        starts, coef = _natural(tuple(knots.tolist()))
        sums = sample.total(partial(_power_sums, starts), np.add)
        means = np.einsum("pjk,pk->j", coef, sums) / sums[:, 0].sum()
        return {"knots": knots.tolist(), "means": means.tolist()}

    def pieces(self, learnt: Learnt) -> Pieces:
        if not 3 <= len(learnt["knots"]) <= _MOST_KNOTS:
            raise ValueError("it has too many knots, or too few")
        starts, coef, _ = whole = _centred(tuple(learnt["knots"]), tuple(learnt["means"]))
        if (width := coef.shape[1]) <= _MOST_DENSE:
            return whole
        first = (np.arange(len(starts)) - 3).clip(0, width - _N_ENTRIES).astype(np.int16)
        columns = first[:, None] + np.arange(_N_ENTRIES)
        return Pieces(starts, np.take_along_axis(coef, columns[..., None], 1), first)

    def shape(self, learnt: Learnt) -> Shape:
        width, n_values = len(learnt["knots"]) - 1, self.pieces(learnt).coef.shape[1]
        return Shape(width, n_values, (width - n_values + 1) * (width > n_values))

    def roughness(self, learnt: Learnt) -> np.ndarray:
        """Return D, such that |D coef|² is the integrated squared second derivative, in some unit.

        That derivative is straight between knots, so its values at the inner ones determine it.
        """
        knots = np.array(learnt["knots"])
        gaps, scale = np.diff(knots) / np.ptp(knots), np.ptp(knots)
        bends = _centred(tuple(learnt["knots"]), tuple(learnt["means"])).coef[2:-1, :, 2]
        overlaps = np.diag((gaps[:-1] + gaps[1:]) / 3) + np.diag(gaps[1:-1] / 6, -1)
        return np.asarray(np.linalg.cholesky(overlaps).T @ (bends * scale * scale))
