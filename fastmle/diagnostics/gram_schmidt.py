"""Gram-Schmidt in column order, from a Gram matrix, passing over the columns that are in doubt."""

from typing import NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.objective.coordinates import Coordinates
from fastmle.objective.point import Curvature
from fastmle.solvers.cholesky import NEARLY_DEPENDENT, WELL_CONDITIONED

# Columns are taken a block at a time, so that nearly all the work is in matrix products. Those go
# by panels, which skips most of the zeros of a triangular matrix.
_BLOCK, _PANEL = 128, 512


class Residuals(NamedTuple):
    """The residuals of each column on the sound ones before it."""

    mixes: np.ndarray  # Centred parameters that make each, at norm 1 unless it is aliased.
    lengths: np.ndarray  # Each residual's norm before that scaling.
    aliased: np.ndarray
    doubtful: np.ndarray  # Lost in the Gram matrix's rounding, but perhaps not in the data's.


class Grain(NamedTuple):
    """Rounding that the columns' values suggest, though their type does not.

    It can explain one sudden dependence. It says nothing of a chain such as x, x^2, x^3, ..., in
    which each column is a little more dependent than the last, and the errors cancel too.
    """

    errors: np.ndarray  # The rounding's norm in each centred column.
    norms: np.ndarray
    is_chained: np.ndarray  # The columns that have been found nearly dependent, and kept.

    def error_in(self, mix: np.ndarray) -> float:
        terms = np.abs(mix) * self.norms
        is_sudden = terms @ self.is_chained <= terms.sum() / NEARLY_DEPENDENT
        return float(np.abs(mix) @ self.errors) if is_sudden else 0.0

    def note(self, place: int, unit_mix: np.ndarray) -> None:
        self.is_chained[place] = abs(unit_mix[place]) * self.norms[place] > NEARLY_DEPENDENT


def _project(
    gram: np.ndarray, sound: np.ndarray, block: slice, is_steady: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A block's residuals on the earlier blocks, as mixes of columns, and their Gram matrix."""
    mixes, own = (
        np.eye(block.stop - block.start, block.stop, block.start),
        gram[block, block].copy(),
    )
    for panel in chunks(block.start, _PANEL):
        earlier = sound[panel, : panel.stop]
        overlaps = earlier @ gram[: panel.stop, block]
        mixes[:, : panel.stop] -= overlaps.T @ earlier
        own -= overlaps.T @ overlaps
    # That subtraction is cheaper, but it is off by the error of the mixes, and this by its square.
    return mixes, own if is_steady else mixes @ gram[: block.stop, : block.stop] @ mixes.T


def orthogonalise(
    curvature: Curvature, coordinates: Coordinates, rounding: np.ndarray, grain: Grain | None = None
) -> Residuals:
    """Find each column's residual. `rounding` is the norm of the error in each centred column."""
    gram, size = curvature.values, len(curvature.values)
    norms, sound, worst = np.sqrt(gram.diagonal()), np.zeros((size, size)), 1.0
    found = Residuals(np.zeros((size, coordinates.size)), np.ones(size), *np.zeros((2, size), bool))
    for block in chunks(size, _BLOCK):
        mixes, own = _project(gram, sound, block, worst <= WELL_CONDITIONED)
        made = None
        if coordinates.whitening is not None:
            made = coordinates.centred(np.pad(mixes, [(0, 0), (0, size - block.stop)]))
        within, mix = np.zeros_like(own), np.zeros(size)
        for k, j in enumerate(range(block.start, block.stop)):
            earlier = within[:k, : k + 1]
            shares = -(earlier @ own[k, : k + 1]) @ earlier
            shares[k] = 1.0
            square = max(0.0, shares @ own[: k + 1, : k + 1] @ shares)
            mix[: j + 1] = shares @ mixes[: k + 1, : j + 1]
            cancelled = np.abs(mix) @ norms
            noise = curvature.error * cancelled**2
            found.mixes[j] = coordinates.padded(mix) if made is None else shares @ made[: k + 1]
            error = np.abs(found.mixes[j]) @ rounding
            error += grain.error_in(found.mixes[j]) if grain else 0.0
            found.aliased[j] = np.sqrt(square + noise) <= error
            if found.aliased[j]:
                continue
            found.doubtful[j], length = square < 100 * noise, np.sqrt(max(square, noise))
            found.mixes[j] /= length
            found.lengths[j] = length
            if not found.doubtful[j]:
                within[k, : k + 1], sound[j] = shares / length, mix / length
                worst = max(worst, cancelled / length)
                if grain:
                    grain.note(coordinates.free[j], found.mixes[j])
    return found
