"""Hypothesis strategies for regression problems."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastmle.api.fit import fit
from fastmle.errors import InputError, collecting
from fastmle.families import Family
from fastmle.families.counts import Counts
from fastmle.families.likelihood import Likelihood
from fastmle.testing.examples import N_CLASSES, example_of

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
# How far below and above 0 the first predictor may go, for y to stay finite and in its range.
_REACHES = {
    **dict.fromkeys(["gamma", "lognormal", "weibull"], (250.0, 250.0)),
    "beta": (40.0, 5.0),
}
_COUNT_REACH = np.inf, 20.0
_TAIL_ROWS = 4


@dataclass
class Problem:
    """`X`, `y` and `weights`, and the `params` that y was drawn from, as a Model holds them.

    The other fields are its recipe: they are what Hypothesis prints, and make it again.
    """

    family: str | Likelihood
    seed: int
    shape: tuple[int, int]
    decades: int = 0  # Columns' SDs lie within this many powers of ten of 1.
    distance: float = 0.0  # Their means lie within this many SDs of 0.
    independence: float = 1.0  # How much of the last column is not the first.
    weighting: str = "ones"
    layout: str = "C"
    dtype: str = "float64"
    reach: float = 0.0  # A few rows are moved out until their |eta| is this, if y can follow.

    X: np.ndarray = field(init=False, repr=False, compare=False)
    y: np.ndarray = field(init=False, repr=False, compare=False)
    weights: np.ndarray = field(init=False, repr=False, compare=False)
    params: np.ndarray = field(init=False, repr=False, compare=False)
    spreads: np.ndarray = field(init=False, repr=False, compare=False)  # Column SDs, by param.

    def __post_init__(self) -> None:
        family, intercepts = example_of(self.family)
        rng, (n_rows, n_columns) = np.random.default_rng(self.seed), self.shape
        standard = rng.standard_normal(self.shape)
        standard[:, -1] = (
            self.independence * standard[:, -1] + (1 - self.independence) * standard[:, 0]
        )
        scales = 10 ** rng.uniform(-self.decades, self.decades, n_columns)
        means = rng.uniform(-self.distance, self.distance, n_columns)
        n_classes = N_CLASSES.get(family.name, 0)
        classes = (n_classes,) if family.has_predictor_per_class else ()
        coef = rng.uniform(-1.5, 1.5, (*classes, n_columns)) / np.sqrt(n_columns)
        far = self._move_out(family, standard, coef[-1] - coef[0] if classes else coef)
        self.X = LAYOUTS[self.layout](((standard + means) * scales).astype(self.dtype))

        first = (intercepts[0] - coef @ means)[..., None]
        if thresholds := getattr(family, "thresholds", ()):
            first = thresholds - first
        later = np.broadcast_to(intercepts[1:], (*classes, len(intercepts) - 1))
        self.params = np.concatenate([first, coef / scales, later], axis=-1)
        self.spreads = np.r_[np.ones(first.shape[-1]), scales, np.ones(later.shape[-1])]
        eta = standard @ coef.T + intercepts[0]
        if later.size:
            eta = np.column_stack([eta, np.tile(later, (n_rows, 1))])
        self.y = family.draw(eta, 1.0, rng).astype(np.float64)
        self.weights = _WEIGHTINGS[self.weighting](rng, n_rows)

        # Every class needs some weight, as does some count above 0.
        rows = far + rng.permutation(n_rows - far)[: max(1, n_classes)]
        needed = np.arange(n_classes) if n_classes else np.maximum(self.y[far : far + 1], 1.0)
        if family.predictors:
            needed = self.y[rows] + (isinstance(family, Counts) & (self.y[rows] == 0))
        self.y[rows], self.weights[rows], self.weights[:far] = needed[: len(rows)], 1, 1

    def __repr__(self) -> str:
        recipe = {member.name: getattr(self, member.name) for member in fields(self) if member.repr}
        shown = (f"{key}={value!r}" for key, value in recipe.items() if key != "reach" or value)
        return f"Problem({', '.join(shown)})"

    def _move_out(self, family: Family, standard: np.ndarray, coef: np.ndarray) -> int:
        """Take the first few rows along the coefficients to both tails. Returns how many."""
        count = min(_TAIL_ROWS, len(standard) // 4) * bool(self.reach)
        is_count = "exposure" in family.takes and not family.has_labels
        below, above = _REACHES.get(family.name, _COUNT_REACH if is_count else (np.inf, np.inf))
        if isinstance(self.family, Likelihood):
            below, above = np.inf, np.inf
        targets = np.resize([-min(below, self.reach), min(above, self.reach)], count)
        standard[:count] += np.outer(targets - standard[:count] @ coef, coef / (coef @ coef))
        return count


def _is_identified(problem: Problem) -> bool:
    options: Any = {"weights": problem.weights, "weight_type": "frequency", "cov": "classical"}
    with collecting() as concerns:
        model = fit(problem.X, problem.y, family=problem.family, **options)
    return not concerns and model.df_resid > 0


def _is_finite(problem: Problem) -> bool:
    return bool(np.isfinite(problem.y).all())


def problems(
    family: Any = ("logistic", "linear", "multinomial", "poisson"),
    *,
    rows: tuple[int, int] = (20, 300),
    columns: tuple[int, int] = (1, 10),
    scales: bool = True,
    collinearity: bool = True,
    weights: bool = True,
    layouts: bool = True,
    tails: bool = False,
    identified: bool = False,
) -> st.SearchStrategy[Problem]:
    """Problems that shrink towards small, plain ones. Each switch allows one kind of awkwardness.

    Args:
        family: One family, or several to draw from. A `Likelihood` needs its `quantile`.
        rows: The fewest and the most.
        columns: The fewest and the most.
        scales: Columns with SDs from 1e-6 to 1e6, and means up to 1,000 SDs.
        collinearity: A last column that nearly, or exactly, follows from the first.
        weights: Counts with zeros among them, or skewed fractions. Otherwise all are 1.
        layouts: Fortran order; strided, read-only and unaligned arrays; and float32.
        tails: A few rows whose |eta| is from 40 to 5,000, where a careless loss overflows. The
            mean of a count goes only to e^20, and that of an amount to e^250.
        identified: Only problems that have one finite optimum, as a fit of each shows.
    """
    families = [family] if isinstance(family, str | Likelihood) else [*family]
    for name in families:
        if example_of(name)[0].columns:
            raise InputError("A problem has only X and y, and this likelihood reads more columns.")
    for name, bounds in ("rows", rows), ("columns", columns):
        if np.shape(bounds) != (2,) or not 1 <= bounds[0] <= bounds[1]:
            raise InputError(f"{name}={bounds} must be (fewest, most), from 1 up.")

    def choice(allowed: bool, *values: object) -> st.SearchStrategy:
        return st.sampled_from(values if allowed else values[:1])

    if identified:  # Prefer many rows to a column, so that few problems need be turned down.
        columns = columns[0], max(columns[0], min(columns[1], rows[1] // 10))
        rows = min(rows[1], max(rows[0], 10 * columns[1], 60)), rows[1]
    drawn = st.builds(
        Problem,
        family=st.sampled_from(families),
        seed=st.integers(0, 2**32),
        shape=st.tuples(st.integers(*rows), st.integers(*columns)),
        decades=choice(scales, 0, 2, 6),
        distance=choice(scales, 0.0, 3.0, 1000.0),
        independence=choice(collinearity, 1.0, 0.1, *[1e-4, 0.0] * (not identified)),
        weighting=choice(weights, *_WEIGHTINGS),
        layout=choice(layouts, *LAYOUTS),
        dtype=choice(layouts, "float64", "float32"),
        reach=st.sampled_from([40.0, 750.0, 5000.0] if tails else [0.0]),
    ).filter(_is_finite)
    return drawn.filter(_is_identified) if identified else drawn
