"""The functions that learn from the fitted rows, with R's meaning. `splines` has two more."""

import operator
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastmle.data.formula.sample import Copies, Sample
from fastmle.expression.categories import Bands
from fastmle.expression.coercion import at_thresholds
from fastmle.expression.column_types import ColumnType
from fastmle.expression.graph import Expr, node
from fastmle.expression.levels import OTHER, as_whole, plain_level, tidied
from fastmle.expression.values import BasisValues, MisuseError

Learnt = dict[str, Any]  # Numbers and lists of them, which a model saves.
MOST_DEGREE, MOST_PIECES = 25, 1000


class Shape(NamedTuple):
    """The shape of a basis. Where rows hold only their non-zeros, `BasisValues.first` may take any
    of `n_firsts` values."""

    width: int
    n_values: int
    n_firsts: int = 0
    n_skipped: int = 0  # Leading columns that are left out, as the intercept stands for them.


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, float | int)
        or not least <= value <= most
        or value % 1
    ):
        raise MisuseError(f"`{name}` must be a whole number from {least} to {most:,}.")
    return int(value)


def sorted_numbers(name: str, values: Any) -> list[float]:
    values = values if isinstance(values, tuple) else (values,)
    if len(values) > MOST_PIECES or not all(type(v) in (float, int) and v == v for v in values):
        raise MisuseError(f"`{name}` must be at most {MOST_PIECES:,} numbers, such as c(1, 5).")
    return sorted(map(float, values))


def require_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise MisuseError(f"`{name}` must be TRUE or FALSE.")


def require_spread(sample: Sample) -> None:
    if not sample.moments.low < sample.moments.high:
        raise MisuseError("it has just one value in the fitted rows. Leave it out.")


class Transform(ABC):
    """A call that learns from the rows. Its fields are the call's arguments after the first, which
    must all be constants."""

    is_basis: ClassVar[bool] = False
    takes_levels: ClassVar[bool] = False  # Whether x is a category, in place of numbers.

    @property
    def learns(self) -> bool:
        return True

    @abstractmethod
    def learn(self, sample: Sample) -> Learnt: ...

    def express(self, x: Expr, learnt: Learnt) -> Expr:
        """Build the transform's graph. A basis has several columns, so its graph stops at x."""
        return x

    # The rest is for a basis.

    def apply(self, x: np.ndarray, learnt: Learnt) -> BasisValues:
        raise NotImplementedError

    def slope(self, x: np.ndarray, learnt: Learnt) -> BasisValues:
        raise NotImplementedError

    def mixed(self, x: Expr, coef: np.ndarray, learnt: Learnt) -> Expr:
        """Build the graph of the sum of the basis's columns times these coefficients."""
        raise NotImplementedError

    def shape(self, learnt: Learnt) -> Shape:
        raise NotImplementedError


@dataclass(frozen=True)
class Scale(Transform):
    center: Any = True
    scale: Any = True

    def __post_init__(self) -> None:
        if not isinstance(self.center, bool | float) or not isinstance(self.scale, bool | float):
            raise MisuseError("`center` and `scale` must be TRUE, FALSE or a number.")

    def learn(self, sample: Sample) -> Learnt:
        _, count, mean, squares, *_ = sample.moments
        center, scale = mean if self.center is True else float(self.center), self.scale
        if scale is True:
            require_spread(sample)
            scale = ((squares + count * (mean - center) ** 2) / (count - 1)) ** 0.5
        return {"center": center, "scale": 1.0 if scale is False else scale}

    def express(self, x: Expr, learnt: Learnt) -> Expr:
        return (x - learnt["center"]) / learnt["scale"]


def center() -> Scale:
    return Scale(scale=False)


def _polynomials(x: np.ndarray, alpha: list[float], norms: list[float]) -> list[np.ndarray]:
    """Evaluate the three-term recurrence, from degree 0 up. All but the last column have norm 1."""
    columns = [np.zeros(len(x)), np.ones(len(x))]
    for centre, norm in zip(alpha, norms, strict=False):
        columns[-1] /= norm
        columns.append((x - centre) * columns[-1] - norm * columns[-2])
    return columns[1:]


def _next_sums(
    alpha: list[float], norms: list[float], mean: float, x: np.ndarray, copies: Copies
) -> np.ndarray:
    squares = _polynomials(x, alpha, norms)[-1] ** 2 * (1 if copies is None else copies)
    return np.array([squares.sum(), squares @ (x - mean)])


@dataclass(frozen=True)
class Poly(Transform):
    """Polynomials orthonormal on the fitted rows, by Stieltjes' procedure (Gautschi 1982)."""

    degree: Any = 1.0
    raw: Any = False

    is_basis = True

    def __post_init__(self) -> None:
        whole_number("degree", self.degree, 1, MOST_DEGREE)
        require_flags(raw=self.raw)

    def learn(self, sample: Sample) -> Learnt:
        if self.raw:
            return {}
        _, count, mean, _, low, high, _ = sample.moments
        alpha, norms = [mean], [count**0.5]
        for _ in range(int(self.degree)):
            square, moment = sample.total(partial(_next_sums, alpha, norms, mean), np.add).tolist()
            if not square**0.5 > 1e-9 * (high - low) + 1e-14 * abs(mean) or low == high:
                raise MisuseError(
                    f"it has only {len(alpha)} different values, so its degree must be under that."
                )
            alpha, norms = [*alpha, mean + moment / square], [*norms, square**0.5]
        return {"alpha": alpha[:-1], "norms": norms}

    def apply(self, x: np.ndarray, learnt: Learnt) -> Any:
        if self.raw:
            return BasisValues([x**k for k in range(1, int(self.degree) + 1)])
        columns = _polynomials(x, learnt["alpha"], learnt["norms"])
        columns[-1] /= learnt["norms"][-1]
        return BasisValues(columns[1:])

    def powers(self, learnt: Learnt) -> tuple[float, float, np.ndarray]:
        """A centre and a scale, and each column's coefficients in powers of (x - centre) /
        scale."""
        if self.raw:
            return 0.0, 1.0, np.eye(int(self.degree) + 1)[1:]
        alpha, norms = learnt["alpha"], learnt["norms"]
        rows = [np.zeros(len(norms)), np.eye(1, len(norms))[0] / norms[0]]
        for k, centre in enumerate(alpha):
            times_x = norms[1] * np.roll(rows[-1], 1) + (alpha[0] - centre) * rows[-1]
            rows.append((times_x - norms[k] * rows[-2]) / norms[k + 1])
        return alpha[0], norms[1], np.array(rows[2:])

    def slope(self, x: np.ndarray, learnt: Learnt) -> Any:
        from numpy.polynomial.polynomial import polyder, polyval

        centre, scale, rows = self.powers(learnt)
        return BasisValues([*polyval((x - centre) / scale, polyder(rows.T) / scale)])

    def mixed(self, x: Expr, coef: np.ndarray, learnt: Learnt) -> Expr:
        centre, scale, rows = self.powers(learnt)
        return node("polynomial", (x - centre) / scale, value=tuple((coef @ rows).tolist()))

    def shape(self, learnt: Learnt) -> Shape:
        width = int(self.degree) if self.raw else len(learnt["alpha"])
        if not (self.raw or len(learnt["norms"]) == width + 1):
            raise ValueError("its coefficients do not match")
        return Shape(width, width)


@dataclass(frozen=True)
class Cut(Transform):
    breaks: Any
    labels: Any = None
    include_lowest: Any = False
    right: Any = True

    def __post_init__(self) -> None:
        require_flags(include_lowest=self.include_lowest, right=self.right)
        if self.learns:
            count = whole_number("breaks", self.breaks, 2, MOST_PIECES)
        elif (
            not 0
            < (count := len({*sorted_numbers("breaks", self.breaks)}) - 1)
            == len(self.breaks) - 1
        ):
            raise MisuseError("`breaks` must be two or more different numbers.")
        if self.labels is not None and not (
            isinstance(self.labels, tuple) and len(self.labels) == count
        ):
            raise MisuseError(f"`labels` must list {count}, one for each interval.")

    @property
    def learns(self) -> bool:
        return not isinstance(self.breaks, tuple)

    def learn(self, sample: Sample) -> Learnt:
        require_spread(sample)
        low, high = sample.moments.low, sample.moments.high
        breaks = np.linspace(low, high, int(self.breaks) + 1)
        breaks[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
        if not (np.diff(breaks) > 0).all():
            raise MisuseError("its values are too close for their size. Subtract a constant first.")
        return {"breaks": breaks.tolist()}

    def labels_for(self, breaks: list[float], least_digits: int = 3, comma: str = ",") -> list[Any]:
        """Return the intervals' labels: those that were given, or else as R writes them."""
        if self.labels is not None:
            return [*map(plain_level, self.labels)]
        spellings = (
            [f"{x + 0:.{digits}g}".replace("inf", "Inf") for x in breaks]
            for digits in range(least_digits, 18)
        )
        texts = next(texts for texts in spellings if len({*texts}) == len(texts))
        labels = [
            f"({a}{comma}{b}]" if self.right else f"[{a}{comma}{b})" for a, b in pairwise(texts)
        ]
        if self.include_lowest:
            end = 0 if self.right else -1
            labels[end] = f"[{labels[end][1:-1]}]"
        return labels

    def in_full(self, learnt: Learnt) -> dict[Any, Any]:
        """Map each label to a readable one, such as (2.01e+03,2.02e+03] to (2009, 2020]."""
        edges = self.edges(learnt)
        full = self.labels_for(edges, 7 if self.learns else 15, ", ")
        return dict(zip(self.labels_for(edges), full, strict=True))

    def edges(self, learnt: Learnt) -> list[float]:
        return [*learnt["breaks"]] if self.learns else sorted_numbers("breaks", self.breaks)

    def express(self, x: Expr, learnt: Learnt) -> Expr:
        labels = tuple(self.labels_for(edges := self.edges(learnt)))
        bands = Bands(tuple(edges), labels, bool(self.right), bool(self.include_lowest))
        ranked = ColumnType("category", tuple(dict.fromkeys(labels)), ordered=True)
        return node("cut", at_thresholds(x, edges), value=bands, type=ranked)


class QuantileCut(Cut):
    """qcut() cuts at quantiles. Equal quantiles make one edge. The outer intervals have no end."""

    def __init__(self, n: Any, labels: Any = None) -> None:
        super().__init__(float(whole_number("n", n, 2, MOST_PIECES)), labels)

    def learn(self, sample: Sample) -> Learnt:
        require_spread(sample)
        inner = np.unique(sample.quantiles(np.arange(1, self.breaks) / self.breaks))
        inner = inner[inner < sample.moments.high]
        if not len(inner) or (self.labels is not None and len(inner) + 1 != len(self.labels)):
            raise MisuseError(
                f"so many rows are tied that it has only {len(inner) + 1} intervals. Ask for more "
                "quantiles with no labels, or give cut() its breaks."
            )
        return {"breaks": inner.tolist()}

    def edges(self, learnt: Learnt) -> list[float]:
        return [-np.inf, *learnt["breaks"], np.inf]


def _count_levels(x: Any, copies: Copies) -> Counter[Any]:
    counts = np.bincount(x.codes.astype(np.intp), copies, len(x.levels)).tolist()
    levels = [*map(as_whole if x.is_text else tidied, x.levels)]
    found = Counter[Any]()
    for level, count in zip(levels, counts, strict=True):
        found[level] += count
    return found


@dataclass(frozen=True)
class Lump(Transform):
    """lump() keeps only the common levels, so a model holds none of the rare ones."""

    min: Any = 50.0

    takes_levels = True

    def __post_init__(self) -> None:
        whole_number("min", self.min, 1, 10**15)

    def learn(self, sample: Sample) -> Learnt:
        counts = sample.total(_count_levels, operator.add)
        common = [level for level, n in counts.items() if n >= self.min and level is not None]
        if not common:
            raise MisuseError(f"no level has {self.min:,.0f} rows. Lower `min`.")
        if len({isinstance(level, str) for level in common}) > 1:
            common = [*map(str, common)]
        return {"levels": sorted(common)}

    def express(self, x: Expr, learnt: Learnt) -> Expr:
        levels = tuple(learnt["levels"])
        return node("lump", x, value=levels, type=ColumnType("category", (*levels, OTHER)))
