"""Hypothesis strategies for regression problems."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.reference import simulate


def _read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def _unaligned(X):
    raw = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    raw[:] = X
    return raw


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "read-only": _read_only,
    "unaligned": _unaligned,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "some columns of many": lambda X: np.pad(X, [(0, 0), (3, 2)], constant_values=99)[:, 3:-2],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "lists": lambda X: X.tolist(),
}


@dataclass
class Problem:
    """The fields alone reproduce it, which keeps a failing example short."""

    family: str
    seed: int
    shape: tuple

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.X, self.y = simulate(self.family, *self.shape, rng)
        self.weights = np.append(1, rng.integers(0, 4, len(self.y) - 1))
        self.params = rng.standard_normal(self.shape[1] + 1)


def problems(rows=(1, 300), columns=(1, 19)):
    shapes = st.tuples(st.integers(*rows), st.integers(*columns))
    return st.builds(
        Problem, st.sampled_from(["logistic", "linear"]), st.integers(0, 2**32), shapes
    )


def fittable():
    """Enough rows for a finite, well-determined estimate."""
    return problems(rows=(200, 600), columns=(1, 6))
