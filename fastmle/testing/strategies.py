"""Hypothesis strategies for regression problems."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmle.errors import InputError
from fastmle.families import FAMILIES
from fastmle.support.checks import require_choice

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError("fastmle.testing needs Hypothesis. Install the `testing` extra.") from error


def _read_only(X: np.ndarray) -> np.ndarray:
    X = X.copy()
    X.flags.writeable = False
    return X


def _unaligned(X: np.ndarray) -> np.ndarray:
    raw = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    raw[:] = X
    return raw


LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "read-only": _read_only,
    "unaligned": _unaligned,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "some columns of many": lambda X: np.pad(X, [(0, 0), (3, 2)], constant_values=99)[:, 3:-2],
}
_WEIGHTINGS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "ones": lambda rng, n: np.ones(n, np.int64),
    "counts": lambda rng, n: rng.integers(0, 4, n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
}
_N_CLASSES = {"logistic": 2, "probit": 2, "cloglog": 2, "multinomial": 3, "ordinal": 3}
# What y is drawn with, beside the coefficients and a dispersion of 1.
_SHAPES: dict[str, Any] = {
    "negative-binomial": {"theta": 2.0},
    "ordinal": {"thresholds": (-0.6, 0.6)},
}


@dataclass
class Problem:
    """`X`, `y` and `weights`, and the `params` that y was drawn from, as a Model holds them.

    The other fields are its recipe: they are what Hypothesis prints, and make it again.
    """

    family: str
    seed: int
    shape: tuple[int, int]
    decades: int = 0  # Columns' SDs lie within this many powers of ten of 1.
    distance: float = 0.0  # Their means lie within this many SDs of 0.
    independence: float = 1.0  # How much of the last column is not the first.
    weighting: str = "ones"
    layout: str = "C"
    dtype: str = "float64"

    X: np.ndarray = field(init=False, repr=False, compare=False)
    y: np.ndarray = field(init=False, repr=False, compare=False)
    weights: np.ndarray = field(init=False, repr=False, compare=False)
    params: np.ndarray = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_choice("family", self.family, FAMILIES)
        rng, (n_rows, n_columns) = np.random.default_rng(self.seed), self.shape
        standard = rng.standard_normal(self.shape)
        standard[:, -1] = (
            self.independence * standard[:, -1] + (1 - self.independence) * standard[:, 0]
        )
        scales = 10 ** rng.uniform(-self.decades, self.decades, n_columns)
        means = rng.uniform(-self.distance, self.distance, n_columns)
        self.X = LAYOUTS[self.layout](((standard + means) * scales).astype(self.dtype))

        n_classes, shape = _N_CLASSES.get(self.family, 0), _SHAPES.get(self.family, {})
        family = replace(FAMILIES[self.family], **shape)
        classes = (n_classes,) if family.has_predictor_per_class else ()
        coef = rng.uniform(-1.5, 1.5, (*classes, n_columns)) / np.sqrt(n_columns)
        self.params = np.concatenate([(-0.3 - coef @ means)[..., None], coef / scales], axis=-1)
        if "thresholds" in shape:
            self.params = np.append(
                np.subtract(shape["thresholds"], self.params[0]), self.params[1:]
            )
        self.y = family.draw(standard @ coef.T - 0.3, 1.0, rng).astype(np.float64)
        self.weights = _WEIGHTINGS[self.weighting](rng, n_rows)

        # Every class needs some weight, as does some count above 0.
        needed = np.arange(n_classes) if n_classes else np.maximum(self.y[:1], 1.0)
        rows = rng.permutation(n_rows)[: len(needed)]
        self.y[rows], self.weights[rows] = needed[: len(rows)], 1


def problems(
    family: str | Sequence[str] = ("logistic", "linear", "multinomial", "poisson"),
    *,
    rows: tuple[int, int] = (20, 300),
    columns: tuple[int, int] = (1, 10),
    scales: bool = True,
    collinearity: bool = True,
    weights: bool = True,
    layouts: bool = True,
) -> st.SearchStrategy[Problem]:
    """Problems that shrink towards small, plain ones. Each switch allows one kind of awkwardness.

    Args:
        family: One family, or several to draw from.
        rows: The fewest and the most.
        columns: The fewest and the most.
        scales: Columns with SDs from 1e-6 to 1e6, and means up to 1,000 SDs.
        collinearity: A last column that nearly, or exactly, follows from the first.
        weights: Counts with zeros among them, or skewed fractions. Otherwise all are 1.
        layouts: Fortran order; strided, read-only and unaligned arrays; and float32.
    """
    families = [family] if isinstance(family, str) else [*family]
    for name in families:
        require_choice("family", name, FAMILIES)
    for name, bounds in ("rows", rows), ("columns", columns):
        if np.shape(bounds) != (2,) or not 1 <= bounds[0] <= bounds[1]:
            raise InputError(f"{name}={bounds} must be (fewest, most), from 1 up.")

    def choice(allowed: bool, *values: object) -> st.SearchStrategy:
        return st.sampled_from(values if allowed else values[:1])

    return st.builds(
        Problem,
        family=st.sampled_from(families),
        seed=st.integers(0, 2**32),
        shape=st.tuples(st.integers(*rows), st.integers(*columns)),
        decades=choice(scales, 0, 2, 6),
        distance=choice(scales, 0.0, 3.0, 1000.0),
        independence=choice(collinearity, 1.0, 0.1, 1e-4, 0.0),
        weighting=choice(weights, *_WEIGHTINGS),
        layout=choice(layouts, *LAYOUTS),
        dtype=choice(layouts, "float64", "float32"),
    )
