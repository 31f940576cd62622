"""Bounds on parameters, and chains of parameters that may not fall from one to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

# start + (bound - start) may miss the bound by rounding. Within this share, it counts as met.
_NEAR = 1e-13


@dataclass(frozen=True)
class Limits:
    """Bounds and chains on the parameters. Along a chain, neither bound falls."""

    lower: np.ndarray
    upper: np.ndarray
    chains: Sequence[np.ndarray] = ()  # The places of each chain's parameters, least first.

    @classmethod
    def none(cls, size: int) -> "Limits":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @cached_property
    def pairs(self) -> np.ndarray:
        """Two rows: the lesser and the greater of all neighbours in a chain."""
        found = [np.array([chain[:-1], chain[1:]]) for chain in self.chains]
        return np.hstack([np.zeros((2, 0), np.int64), *found])

    def at(self, places: np.ndarray) -> "Limits":
        """Give the limits of just some places, which must be in rising order."""
        chains = [places.searchsorted(chain[np.isin(chain, places)]) for chain in self.chains]
        return Limits(self.lower[places], self.upper[places], chains)

    def project(self, params: np.ndarray, slack: np.ndarray | float = 0.0) -> np.ndarray:
        """Move parameters within the limits. Any that is nearly at a limit is put exactly on it."""
        params, slack = params.copy(), slack + _NEAR * np.abs(params)
        for lesser, greater in self.pairs.T.tolist():
            if params[greater] <= params[lesser] + max(slack[lesser], slack[greater]):
                params[greater] = params[lesser]
        params = np.where(params <= self.lower + slack, self.lower, params)
        return np.where(params >= self.upper - slack, self.upper, params)

    def admit(self, params: np.ndarray) -> bool:
        return np.allclose(
            params, self.project(params), 1e-9, 1e-15 * np.abs(params).max(initial=0)
        )

    def runs(self, params: np.ndarray) -> list[tuple[np.ndarray, int, int]]:
        """List each run of equal parameters in a chain, as (chain, start, stop)."""
        found = []
        for chain in self.chains:
            edges = [0, *(1 + np.flatnonzero(np.diff(params[chain]))).tolist(), len(chain)]
            found += [(chain, *ends) for ends in pairwise(edges) if ends[0] < ends[1]]
        return found
