"""Find the column that a vector beside X was made from, as in fit(d, np.log(d.y)).

By default every column is a predictor, so that one would be too. A series' name proves nothing,
since 2 * d.x + noise is called x as well. So the values decide.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.terms.chunks import Chunk
from fastmle.data.terms.roles import Beside, Role
from fastmle.errors import InputError
from fastmle.expression.values import Coded
from fastmle.support.remedies import spelt, stock

# A vector is made from a column if it is a straight line in one of these transforms of it.
_TRANSFORMS: tuple[Callable[[Any], Any], ...] = (
    np.positive,
    np.log,
    np.log1p,
    np.sqrt,
    np.reciprocal,
)
# This is a share of the vector's range. It allows for float32, and for a CSV's digits.
_TOLERANCE = 1e-6
# A line may pass through fewer distinct values by chance, and a curve through fewer rows.
_FEWEST_ON_A_LINE, _FEWEST_ON_A_CURVE = 5, 20
_FEWEST_IN_STEP = 50  # The rows needed where a vector's name gives no hint.
_EVEN_SHARE = 0.9  # A column counts periods if this share of its gaps are equal.
_OPERATIONS = np.divide, np.subtract, np.multiply, np.add
_MOST_PAIRS = 50  # A row of small whole numbers has many pairs that give y by chance.
_MOST_TURNS = 1  # A curve may change direction once, as in abs(d.y) or d.y ** 2.
_PROBE_ROWS, _SAMPLE_ROWS = 12, 500


class Likeness(NamedTuple):
    """The ways in which a vector follows a column in every row so far."""

    n_values: int  # The vector's distinct values, in the chunk that has most.
    n_rows: int  # The rows in the longest chunk.
    is_copy: bool = False
    is_line: bool = False  # The vector is a straight line in one of the column's _TRANSFORMS.
    is_curve: bool = False  # Looked for only in the column that the vector is named after.
    # These two are looked for only in y.
    is_in_step: bool = False  # The vector ranks the rows as the column does.
    is_recoded: bool = False  # The vector has one value for each of the column's few values.

    def plus(self, other: "Likeness") -> "Likeness":
        sizes = max(self.n_values, other.n_values), max(self.n_rows, other.n_rows)
        return Likeness(*sizes, *(a and b for a, b in zip(self[2:], other[2:], strict=True)))

    @property
    def is_possible(self) -> bool:
        return any(self[2:])

    @property
    def is_derived(self) -> bool:
        is_varied, is_long = self.n_values >= _FEWEST_ON_A_LINE, self.n_rows >= _FEWEST_IN_STEP
        return self.n_values > 1 and (
            (self.is_line and is_varied)
            or (self.is_curve and self.n_rows >= _FEWEST_ON_A_CURVE)
            or (self.is_in_step and is_varied and is_long)
            or (self.is_recoded and is_long)
        )


Suspects = Mapping[tuple[Beside, str], Likeness]  # By the vector's role and the column's name.
NO_SUSPECTS: Suspects = {}


def in_both(first: Suspects, second: Suspects) -> Suspects:
    both = {key: first[key].plus(second[key]) for key in first if key in second}
    return {key: likeness for key, likeness in both.items() if likeness.is_possible}


def _is_close(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((np.abs(a - b) <= _TOLERANCE * np.ptp(b)).all())


def _is_line(x: np.ndarray, vector: np.ndarray) -> bool:
    low, high = x.argmin(), x.argmax()
    if x[low] == x[high] or vector[low] == vector[high]:
        return bool(x[low] == x[high] and not np.ptp(vector))
    slope = (vector[high] - vector[low]) / (x[high] - x[low])
    return _is_close(vector[low] + slope * (x - x[low]), vector)


def _is_multiple(column: Any, vector: Any) -> bool:
    x, vector = column.astype(np.float64), vector.astype(np.float64)
    return _is_line(x, vector) and not _is_close(x, vector)


def _is_curve(column: Any, vector: Any) -> bool:
    """Whether the vector is a function of the column that is too simple to be chance."""
    x, values = _codes(column), _codes(vector)
    order = x.argsort()
    steps, is_tie = np.sign(np.diff(values[order].astype(float))), x[order[1:]] == x[order[:-1]]
    if steps[is_tie].any():
        return False
    if isinstance(column, Coded):  # As in d.y == "yes". Most rows must share their level.
        return bool(2 * is_tie.sum() > len(x))
    if isinstance(vector, Coded):  # As in pd.cut(d.y, 3).
        return bool(np.count_nonzero(steps) < len(np.unique(values)))
    return bool(np.count_nonzero(np.diff(steps[steps != 0])) <= _MOST_TURNS)


def _is_in_step(x: np.ndarray, vector: np.ndarray) -> bool:
    """Whether both rank the rows alike. A trend does not count, as it matches another trend, or
    years, by chance."""
    if not _is_curve(x, vector) or _is_curve(np.arange(len(vector)), vector):
        return False
    gaps = np.diff(np.unique(x))
    return bool(len(gaps) < _FEWEST_ON_A_CURVE or np.mean(gaps == np.median(gaps)) < _EVEN_SHARE)


def _codes(values: Any) -> np.ndarray:
    return np.asarray(values.codes if isinstance(values, Coded) else values)


def _is_one_to_one(x: list[Any], values: list[Any]) -> bool:
    return len({*x}) == len({*values}) == len({*zip(x, values, strict=True)})


def _is_monotone(x: list[Any], rising: list[Any]) -> bool:
    values = [value for _, value in sorted(zip(x, rising, strict=True))]
    return len({*x}) >= len({*rising}) and values in (rising, rising[::-1])


def _is_recoded(column: Any, vector: Any) -> bool:
    """Whether the vector relabels a few values, as in (d.y == "yes").values or 1 - d.y.values."""
    (distinct, places), values = np.unique(_codes(column), return_inverse=True), _codes(vector)
    table = np.empty(len(distinct), values.dtype)
    table[places] = values
    is_function = len(distinct) < _FEWEST_ON_A_LINE and (table[places] == values).all()
    return bool(is_function and len({*table.tolist()}) == len(table))


def _labels(values: Any) -> np.ndarray:
    return values.lookup(values.levels, None, object) if isinstance(values, Coded) else values


def _likeness(column: Any, vector: Any, is_namesake: bool, is_y: bool) -> Likeness:
    is_line = is_in_step = False
    if isinstance(column, Coded) or isinstance(vector, Coded):
        is_copy = bool((_labels(column) == _labels(vector)).all())
    else:
        column, vector = column.astype(np.float64), vector.astype(np.float64)
        is_copy = _is_close(column, vector)
        is_line = is_copy or any(_is_line(transform(column), vector) for transform in _TRANSFORMS)
        is_in_step = is_y and _is_in_step(column, vector)
    is_curve = is_copy or (is_namesake and _is_curve(column, vector))
    ways = is_copy, is_line, is_curve, is_in_step, is_y and _is_recoded(column, vector)
    return Likeness(len(np.unique(_codes(vector))) if any(ways) else 0, len(vector), *ways)


@np.errstate(all="ignore")
def suspects_in(
    chunk: Chunk, role: Beside, names: Collection[str], namesake: str | None
) -> Suspects:
    """Find the columns in `names` that a vector follows. A dozen rows clear most of the others,
    and a sample clears the rest."""
    vector, found, is_y = chunk.columns[role], {}, role is Role.Y
    step = 1 + chunk.n_rows // _SAMPLE_ROWS
    order = step * _codes(vector)[::step].argsort()
    probe = order[np.arange(_PROBE_ROWS) * (len(order) - 1) // (_PROBE_ROWS - 1)]
    values = _codes(vector)[probe].tolist()
    has_few = len({*values}) < _FEWEST_ON_A_LINE
    in_batch = probe if chunk.picks is None else chunk.picks[probe]
    for name in names:
        column = chunk.columns[name]
        probed = _codes(column)[in_batch if len(column) > chunk.n_rows else probe].tolist()
        has_codes = isinstance(column, Coded) or isinstance(vector, Coded)
        # Weights that balance a category's levels are made from a true predictor.
        is_namesake = name == namesake and (is_y or not has_codes)
        if is_namesake or (_is_one_to_one if has_codes or has_few else _is_monotone)(
            probed, values
        ):
            column = chunk.column(name)
            if role is Role.OFFSET and not has_codes and _is_multiple(column, vector):
                continue  # Such an offset only moves the column's coefficient, as must be meant.
            if _likeness(column[::step], vector[::step], is_namesake, is_y).is_possible:
                found[role, name] = _likeness(column, vector, is_namesake, is_y)
    return found


def _pairs_that_make(
    y: float, cells: Mapping[Any, float], names: Collection[str]
) -> Iterator[tuple[str, Any, Any]]:
    """Each (a, operation, b) that gives y in one row. A look-up finds a, given b."""
    keys = [*cells]
    if not (y and np.isfinite(y) and len(keys) > 1):
        return
    values = np.array([*cells.values()])
    order, wanted = values.argsort(), np.array([y * values, y + values, y / values, y - values])
    slack = _TOLERANCE * (np.abs(wanted) + abs(y))
    starts, stops = (values[order].searchsorted(end) for end in (wanted - slack, wanted + slack))
    for k, b in zip(*np.nonzero((stops > starts) & np.isfinite(wanted)), strict=True):
        for a in order[starts[k, b] : stops[k, b]][:_PROBE_ROWS]:
            if a != b and keys[a] in names:
                yield keys[a], _OPERATIONS[k], keys[b]


@np.errstate(all="ignore")
def parts_of_y(chunk: Chunk, names: Collection[str]) -> Suspects:
    """Find the columns that make y together with one other: as a / b, say, or as its log."""
    y, found = chunk.columns[Role.Y], {**NO_SUSPECTS}
    if isinstance(y, Coded) or y.dtype == bool:
        return found
    row = int(np.abs(y[:_PROBE_ROWS]).argmax())
    in_batch = row if chunk.picks is None else chunk.picks[row]
    cells = {
        key: float(column[in_batch if len(column) > chunk.n_rows else row])
        for key, column in chunk.columns.items()
        if not (isinstance(column, Coded) or key is Role.Y)
    }
    for outer, inner in (np.positive, float(y[row])), (np.log, np.exp(float(y[row]))):
        for a, operation, b in islice(_pairs_that_make(inner, cells, names), _MOST_PAIRS):
            first, second = chunk.column(a), chunk.column(b)
            if all(
                _is_close(outer(operation(first[rows], second[rows], dtype=np.float64)), y[rows])
                for rows in (slice(_SAMPLE_ROWS), slice(None))
            ):
                found[Role.Y, a] = Likeness(len(np.unique(y)), len(y), is_line=True)
    return found


def _leak_error(role: Beside, name: str, is_copy: bool, has_formula: bool) -> InputError:
    argument = "y" if role is Role.Y else spelt(role.value)
    keep = "write it in the formula" if has_formula else stock("keep_predictor")
    return InputError(
        f"{argument} {'equals' if is_copy else 'is made from'} the column {name!r}, which would "
        "be a predictor too, as every column is by default. If it is not meant to be one, "
        f"{stock('leave_out')}. If it is, {keep}."
    )


def columns_with_roles(
    suspects: Suspects,
    namesakes: Mapping[Beside, str],
    n_predictors: int,
    is_y_named: bool,
    has_formula: bool,
) -> set[str]:
    """The columns that were passed as they are, as in weights=d["w"]. Any other suspect is
    refused."""
    passed = {
        role: name
        for (role, name), likeness in suspects.items()
        if likeness.is_copy and name == namesakes.get(role)
    }
    # Without y in it, X may have been cut down to the predictors, which weights may well follow.
    if not (holds_y := is_y_named or Role.Y in passed):
        if n_predictors < 2:
            return set()
        passed = {}
    for (role, name), likeness in suspects.items():
        if name in passed.values() or role in passed:
            continue
        is_copy = likeness.is_copy and likeness.n_values > 1
        is_number = role in (Role.Y, Role.OFFSET, Role.EXPOSURE) or (
            role is Role.WEIGHTS and holds_y
        )
        if is_copy or (is_number and likeness.is_derived):
            raise _leak_error(role, name, is_copy, has_formula)
    return {*passed.values()}
