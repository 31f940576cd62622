"""What an objective adds to its rows' loss: the elastic net, a barrier, and smooths' roughness."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fastmle.objective.coordinates import Coordinates


class PenaltyTerm(Protocol):
    """A term that is added to the rows' loss. Its vectors are centred, and have every place."""

    def at(self, centred: np.ndarray) -> tuple[float, np.ndarray | None]:
        """The term's value, and the gradient of any smooth part."""

    def product(self, centred: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
        """The term's Hessian times a direction."""

    def add_hessian(
        self, centred: np.ndarray, hessian: np.ndarray, coordinates: Coordinates
    ) -> np.ndarray | None:
        """Add the term's Hessian to the solver's, or to a diagonal that has every place.

        A part may be returned instead of added, as the rows of `Curvature.stiff`.
        """


def add_terms(
    terms: Sequence[PenaltyTerm],
    coordinates: Coordinates,
    centred: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray | None,
) -> tuple[float, np.ndarray | None]:
    """Add the terms to the derivatives, in place. Return their value, and any stiff rows."""
    total, stiff = 0.0, []
    for term in terms:
        value, slopes = term.at(centred)
        total += value
        if slopes is not None:
            gradient += coordinates.pulled_back(slopes)
        rows = None if hessian is None else term.add_hessian(centred, hessian, coordinates)
        if rows is not None and len(rows):
            stiff.append(rows)
    return total, np.vstack(stiff) if stiff else None
