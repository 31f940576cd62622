"""A design matrix as the caller holds it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# NumPy looks through this many values at a time, so that its temporaries stay in cache.
_SCANNED_VALUES = 2**17
# Scattered columns cost a cache line for each value, in every pass. So `select` copies this many.
_MOST_COPIED = 2**21


def _rounding(values: np.ndarray) -> float:
    return 2.0**-23 if values.dtype == np.float32 else 2.0**-52


class Csr(NamedTuple):
    """Contiguous arrays: 32- or 64-bit integers, and float32 or float64 values."""

    pointers: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "Csr":
        return cls(X.indptr, X.indices, X.data)


class Factors(NamedTuple):
    """Entries that every row has. Entry k's code c stands for slot `slots[starts[k] + c]`.

    A category is one entry of value 1, a category times a number is one with that value, and a
    B-spline is a few. Entries may share their arrays.
    """

    codes: Sequence[np.ndarray]
    slots: np.ndarray
    starts: np.ndarray
    values: Sequence[np.ndarray | None]  # None for 1.

    def at(self, rows: Any) -> "Factors":
        cut = {id(array): array for array in (*self.codes, *self.values)}
        cut = {key: None if array is None else array[rows] for key, array in cut.items()}
        codes, values = (
            [cut[id(array)] for array in arrays] for arrays in (self.codes, self.values)
        )
        return Factors(codes, self.slots, self.starts, values)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Design:
    """Dense columns, as a matrix or a list, and perhaps a sparse part. Nothing is copied.

    After a row filter, a column or matrix may still hold more than `n_rows` rows. `picks` then
    numbers the design's rows among them. Factors' codes always hold just the design's rows.
    """

    n_rows: int
    n_columns: int  # With each factor counted as its dummies.
    dense: np.ndarray | Sequence[np.ndarray] = ()
    sparse: Csr | Factors | None = None
    dense_places: np.ndarray | None = None  # The dense columns' numbers, beside a sparse part.
    picks: np.ndarray | None = None
    # What passes have worked out about the design's memory.
    notes: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cached values, which hold addresses."""
        return Design, (
            self.n_rows,
            self.n_columns,
            self.dense,
            self.sparse,
            self.dense_places,
            self.picks,
        )

    @classmethod
    def of(cls, X: np.ndarray) -> "Design":
        return cls(X.shape[0], X.shape[1], X)

    @property
    def dense_columns(self) -> np.ndarray | Sequence[np.ndarray]:
        return self.dense.T if isinstance(self.dense, np.ndarray) else self.dense

    @cached_property
    def places(self) -> np.ndarray:
        return (
            np.arange(len(self.dense_columns)) if self.dense_places is None else self.dense_places
        )

    @property
    def is_csr(self) -> bool:
        return isinstance(self.sparse, Csr)

    @property
    def is_mostly_sparse(self) -> bool:
        """Whether work on a row's entries costs much less than work on all its columns."""
        return self.n_columns > 4 * (16 + len(self.places) + self.entries_per_row)

    def is_picked(self, values: np.ndarray) -> bool:
        return len(values) > self.n_rows

    def _at(self, values: np.ndarray, rows: Any) -> np.ndarray:
        """Take some of the design's rows from a stored column or matrix, through any picks."""
        return values[
            self.picks[rows] if self.picks is not None and self.is_picked(values) else rows
        ]

    def _map_dense(self, change: Callable[[np.ndarray], Any]) -> Any:
        return (
            change(self.dense) if isinstance(self.dense, np.ndarray) else [*map(change, self.dense)]
        )

    @cached_property
    def entries_per_row(self) -> float:
        if not isinstance(self.sparse, Csr):
            return len(self.sparse.codes) if self.sparse else 0
        pointers = self.sparse.pointers
        count = pointers[-1] - pointers[0]
        if self.picks is not None:
            count = pointers[1:][self.picks].sum() - pointers[self.picks].sum()
        return int(count) / max(1, self.n_rows)

    @property
    def rounding(self) -> np.ndarray | float:
        """The relative precision to which each column is stored, or one figure for them all."""
        if isinstance(self.sparse, Csr):
            return _rounding(self.sparse.values)
        if isinstance(self.dense, np.ndarray):
            return _rounding(self.dense)
        rounding = np.full(self.n_columns, 2.0**-52)
        rounding[self.places] = [*map(_rounding, self.dense)]
        return rounding

    def as_scipy(self) -> Any:
        """View the CSR part as a SciPy array, with all its stored rows, picked or not."""
        from scipy.sparse import csr_array

        assert isinstance(self.sparse, Csr)
        return csr_array(self.sparse[::-1], (len(self.sparse.pointers) - 1, self.n_columns))

    def dense_rows(self, rows: np.ndarray) -> np.ndarray:
        values = np.asarray(self._map_dense(lambda values: self._at(values, rows)), np.float64)
        return values if isinstance(self.dense, np.ndarray) else values.reshape(-1, len(rows)).T

    def slice(self, start: int, stop: int) -> "Design":
        rows, sparse = slice(start, stop), self.sparse
        if self.picks is not None:
            return self.keep(rows)
        if isinstance(sparse, Csr):
            sparse = sparse._replace(pointers=sparse.pointers[start : stop + 1])
        elif sparse:
            sparse = sparse.at(rows)
        dense = self._map_dense(lambda values: values[rows])
        return replace(self, n_rows=stop - start, dense=dense, sparse=sparse)

    def keep(self, rows: Any) -> "Design":
        """Keep only `rows`, which must rise. The stored columns are picked from, not copied."""
        sparse, picks, dense = self.sparse, rows, self.dense
        if self.picks is not None:
            picks = self.picks[rows]
            dense = self._map_dense(lambda v: v if self.is_picked(v) else v[rows])
        elif len(picks) == self.n_rows:
            return self
        if isinstance(sparse, Factors):
            sparse = sparse.at(rows)
        return replace(self, n_rows=len(picks), dense=dense, sparse=sparse, picks=picks)

    def take(self, rows: np.ndarray) -> "Design":
        """Copy some rows. Codes differ between designs, so the copy holds slots instead."""
        sparse = self.sparse
        if isinstance(sparse, Csr):
            sparse = Csr.of(self.as_scipy()[rows if self.picks is None else self.picks[rows]])
        elif sparse:
            sparse = sparse.at(rows)
            codes = [
                sparse.slots[start + codes].astype(np.int32)
                for start, codes in zip(sparse.starts, sparse.codes, strict=True)
            ]
            sparse = Factors(codes, sparse.slots[:0], 0 * sparse.starts, sparse.values)
        dense = self._map_dense(lambda values: self._at(values, rows))
        return replace(self, n_rows=len(rows), dense=dense, sparse=sparse, picks=None)

    @staticmethod
    def join(designs: Sequence["Design"]) -> "Design":
        """Stack the rows of designs that `take` made."""

        def joined(lists: Iterable[Any]) -> list[Any]:
            return [
                None if arrays[0] is None else np.concatenate(arrays)
                for arrays in zip(*lists, strict=True)
            ]

        first, pieces = designs[0], [design.dense for design in designs]
        sparse = first.sparse
        if isinstance(sparse, Csr):
            from scipy.sparse import vstack

            sparse = Csr.of(vstack([design.as_scipy() for design in designs], "csr"))
        elif sparse:
            parts = [design.sparse for design in designs if isinstance(design.sparse, Factors)]
            codes, values = joined(p.codes for p in parts), joined(p.values for p in parts)
            sparse = Factors(codes, np.arange(first.n_columns + 3), sparse.starts, values)
        dense = np.concatenate(pieces) if isinstance(first.dense, np.ndarray) else joined(pieces)
        n_rows = sum(design.n_rows for design in designs)
        return Design(n_rows, first.n_columns, dense, sparse, first.dense_places)

    def non_finite(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the rows, columns and values of NaNs and infinities, a run of rows at a time."""
        length = 1 + int(_SCANNED_VALUES / (1 + len(self.places) + self.entries_per_row))
        length = max(length, 0 if isinstance(self.dense, np.ndarray) else 256)
        for start in range(0, self.n_rows, length):
            part = self.slice(start, min(start + length, self.n_rows))
            part = part if part.picks is None else part.take(np.arange(part.n_rows))
            dense = np.asarray(part.dense_columns).reshape(-1, part.n_rows)
            is_finite = np.isfinite(dense)
            columns, rows = np.nonzero(is_finite[:0] if is_finite.all() else ~is_finite)
            found = [(start + rows, self.places[columns], dense[columns, rows])]
            if isinstance(part.sparse, Csr):
                pointers, indices, values = part.sparse
                at = pointers[0] + np.flatnonzero(~np.isfinite(values[pointers[0] : pointers[-1]]))
                found.append(
                    (start + pointers.searchsorted(at, "right") - 1, indices[at], values[at])
                )
            rows, columns, values = map(np.concatenate, zip(*found, strict=True))
            if len(rows):
                yield rows, columns, values

    def select(self, chosen: np.ndarray) -> "Design":
        """Select some columns, in order. They are copied only from a CSR matrix, or from a dense
        matrix if the copy is small."""
        # A copy no larger than two Gram matrices is small beside a wide fit's own memory.
        most = max(_MOST_COPIED, min(2 * len(chosen) ** 2, 8 * _MOST_COPIED))
        is_matrix = isinstance(self.dense, np.ndarray) and not self.sparse
        if is_matrix and len(self.dense) * len(chosen) <= most:
            X: Any = self.dense
            copy = X.take(chosen, 1, mode="clip") if X.flags.c_contiguous else X[:, chosen]
            return Design(self.n_rows, len(chosen), copy, picks=self.picks)
        sparse, kept = self.sparse, np.flatnonzero(np.isin(self.places, chosen, kind="table"))
        if isinstance(sparse, Csr):
            sparse = Csr.of(self.as_scipy()[:, chosen])
        elif sparse:
            slots = np.full(self.n_columns + 3, len(chosen) + 1)  # Worth 0, like a reference level.
            slots[chosen + 1], slots[-1] = np.arange(len(chosen)) + 1, len(chosen) + 2
            sparse = sparse._replace(slots=slots[sparse.slots])
        dense, places = self.dense_columns, chosen.searchsorted(self.places[kept])
        columns = [dense[j] for j in kept.tolist()]
        return Design(self.n_rows, len(chosen), columns, sparse, places, self.picks)

    def has_entries(self) -> np.ndarray:
        """For each column, whether it is dense or has an entry in some row."""
        found, sparse = np.zeros(self.n_columns + 3, bool), self.sparse
        found[1 + self.places] = True
        if isinstance(sparse, Csr):  # The kernels report an index that is out of range.
            found[1:].put(sparse.indices[slice(*sparse.pointers[[0, -1]])], True, mode="clip")
        elif sparse:
            for start, codes in zip(sparse.starts, sparse.codes, strict=True):
                found[sparse.slots[start + codes]] = True
        return found[1:-2]

    def in_use(self) -> "tuple[Design, np.ndarray] | None":
        """Select the columns that a few sparse rows touch, and give their numbers, or return None.
        The time does not depend on the number of other columns."""
        sparse, last = self.sparse, self.n_columns
        if (
            not sparse
            or self.picks is not None
            or 8 * (self.n_rows * self.entries_per_row + 500) > last
        ):
            return None
        if isinstance(sparse, Csr):
            own = slice(*sparse.pointers[[0, -1]])
            used, indices = np.unique(sparse.indices[own], return_inverse=True)
            if len(used) and not 0 <= used[0] <= used[-1] < last:
                return None
            chosen = np.union1d(used, self.places)
            sparse = Csr(
                sparse.pointers - own.start, chosen.searchsorted(used)[indices], sparse.values[own]
            )
        else:
            slots = np.array(
                [
                    sparse.slots[k + codes]
                    for k, codes in zip(sparse.starts, sparse.codes, strict=True)
                ]
            )
            chosen = np.union1d(slots[slots <= last] - 1, self.places)
            codes = np.where(
                slots <= last, 1 + chosen.searchsorted(slots - 1), slots - last + len(chosen)
            )
            sparse = Factors([*codes], np.arange(len(chosen) + 3), 0 * sparse.starts, sparse.values)
        return Design(
            self.n_rows, len(chosen), self.dense, sparse, chosen.searchsorted(self.places)
        ), chosen

    def with_columns(self, extra: Sequence[np.ndarray]) -> "Design":
        """Return the design with more dense columns after its last."""
        sparse, n_columns = self.sparse, self.n_columns + len(extra)
        if isinstance(sparse, Factors):  # The two spare slots stay at the end.
            sparse = sparse._replace(
                slots=sparse.slots + len(extra) * (sparse.slots > self.n_columns)
            )
        places = np.append(self.places, np.arange(self.n_columns, n_columns))
        return Design(
            self.n_rows, n_columns, [*self.dense_columns, *extra], sparse, places, self.picks
        )

    def with_arrays(self, change: Callable[[Any], Any]) -> "Design":
        """Apply `change` to each array that has a value for every row, in a table's design."""
        sparse = self.sparse
        if isinstance(sparse, Factors):
            values = [None if array is None else change(array) for array in sparse.values]
            sparse = sparse._replace(codes=[*map(change, sparse.codes)], values=values)
        return replace(self, dense=self._map_dense(change), sparse=sparse)
