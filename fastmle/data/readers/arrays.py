"""Accept array-like input without copying it, and say where it is unusable."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastmle.errors import InputError, RowError, listing
from fastmle.kernels.columns import readable
from fastmle.passes.design import Csr, Design
from fastmle.support.remedies import offering_to_fill, stock

# NumPy works through this many values at a time, so that temporaries stay in cache.
CHUNK = 2**16


def chunks(n_rows: int, size: int = CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def _cell_error(name: str, index: Sequence[int], text: str) -> RowError:
    column = f", column {index[1]}" if len(index) > 1 else ""
    return RowError(f"{name} at row ", index[0], column + text)


def as_array(values: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(values):
        index = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0]
        raise _cell_error(name, index, " is masked. Drop or fill the masked rows.")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular. Give every row the same length.") from error


def as_numbers(array: np.ndarray, name: str) -> np.ndarray:
    """Return the array itself if kernels can read it, and otherwise a float64 copy."""
    if readable(array.dtype):
        return array
    if array.dtype.kind in "mM":
        raise InputError(
            f"{name} holds dates or durations. Convert them to numbers, such as days since a start."
        )
    if array.dtype.kind not in "biufOSUT":
        raise InputError(f"{name} has dtype {array.dtype}. Pass real numbers.")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        for index, value in np.ndenumerate(array):
            try:
                np.float64(value)
            except (TypeError, ValueError):
                raise _cell_error(
                    name,
                    index,
                    f" is {listing([value])}, which is not a number. "
                    "Correct it, drop the row, or code the column as numbers.",
                ) from None
        raise InputError(f"{name} holds sequences. Pass one number in each place.") from None


def as_matrix(X: Any) -> np.ndarray:
    array = as_array(X, "X")
    if array.ndim != 2:
        remedies = {
            0: f"It is a {type(X).__name__}. Pass an array, a table or the path of a file.",
            1: "Use np.asarray(X).reshape(-1, 1) for one column, or .reshape(1, -1) for one row.",
        }
        remedy = remedies.get(array.ndim, "Use np.asarray(X).reshape(len(X), -1).")
        raise InputError(f"X has shape {array.shape}, but needs rows and columns. {remedy}")
    return as_numbers(array, "X")


def as_vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Return a vector of `n_rows` values, of any dtype. A matrix of one column is accepted."""
    array = as_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}. Pass one value for each row of X.")
    if len(array) != n_rows:
        raise InputError(
            f"X has {n_rows} rows but {name} has {len(array)}. Pass one value for each row of X."
        )
    return array


def as_numeric_vector(values: Any, name: str, n_rows: int) -> np.ndarray | None:
    """Return a vector of `n_rows` numbers. None stays None, and one number stands for every row."""
    if values is None:
        return None
    if np.isscalar(values):
        return np.broadcast_to(as_numbers(np.array([values]), name), n_rows)
    return as_numbers(as_vector(values, name, n_rows), name)


def why_unusable(value: Any, droppable: bool = False) -> str:
    """Give the end of the message for an infinite or missing value, to follow its position."""
    if value is not None and np.isinf(value):
        cause = ", as the log of 0 is" if value < 0 else ""
        return f" is infinite{cause}. Drop that row or correct it."
    also = stock("or_drop_from_fit" if droppable else "or_drop_new_rows")
    return f" is NaN or missing. Drop that row or fill it in{also}."


def are_whole(weights: np.ndarray) -> bool:
    """Tell whether the weights are whole numbers, but for rounding."""
    return bool((np.abs(weights - np.rint(weights)) <= 1e-9 * weights).all())


def require_finite(values: Any, name: str, allow_nan: bool = False) -> None:
    """Refuse the first non-finite value. This costs a read, so call it only if one is suspected."""
    if values is None or values.dtype.kind != "f":
        return
    for rows in chunks(len(values)):
        part = values[rows]
        if (bad := np.isinf(part) if allow_nan else ~np.isfinite(part)).any():
            raise _cell_error(name, [rows.start + bad.argmax()], why_unusable(part[bad.argmax()]))


def require_valid_indices(design: Design) -> None:
    if isinstance(csr := design.sparse, Csr):
        indices = csr.indices[: csr.pointers[-1]]
        if indices.size and not 0 <= indices.min() <= indices.max() < design.n_columns:
            raise InputError("X.indices has a column outside X's shape. Rebuild the matrix.")


def require_finite_design(
    design: Design, names: Sequence[str], first_row: int = 0, allow_nan: bool = False
) -> None:
    require_valid_indices(design)
    for rows, columns, values in design.non_finite():
        refused = np.flatnonzero(np.isinf(values) | (not allow_nan))
        if len(refused):
            k = refused[np.lexsort((columns[refused], rows[refused]))[0]]
            label = f" ({names[columns[k]]!r})" if names else ""
            with offering_to_fill(not design.is_csr):
                why = why_unusable(values[k], droppable=not allow_nan)
            raise _cell_error("X", (first_row + rows[k], columns[k]), label + why)


def row_numbers(mask: np.ndarray) -> np.ndarray:
    """Return np.flatnonzero(mask), in half the memory if the row numbers fit in uint32."""
    numbers = np.empty(np.count_nonzero(mask), np.uint32 if len(mask) <= 2**32 else np.int64)
    count = 0
    for rows in chunks(len(mask)):
        found = rows.start + np.flatnonzero(mask[rows])
        numbers[count : count + len(found)] = found
        count += len(found)
    return numbers
