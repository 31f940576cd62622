"""A design matrix as the caller holds it, described for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmle.kernels.jit.prefetch import plan_tile
from fastmle.kernels.readers import row_major, strided

_NO_PLAN = np.zeros((0, 2), np.int64)


class Csr(NamedTuple):
    """Contiguous arrays: 32- or 64-bit integers, and float32 or float64 values."""

    pointers: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "Csr":
        return cls(X.indptr, X.indices, X.data)


class Factors(NamedTuple):
    """Categories as codes. Factor k's code c stands for slot `slots[starts[k] + c]`."""

    codes: Sequence[np.ndarray]
    slots: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """Dense columns, as a matrix or a list, and perhaps a sparse part. Nothing is copied."""

    n_rows: int
    n_columns: int  # With each factor counted as its dummies.
    dense: np.ndarray | Sequence[np.ndarray] = ()
    sparse: Csr | Factors | None = None
    dense_places: np.ndarray | None = None  # Among the columns, if there is a sparse part.
    _plans: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached, which holds addresses."""
        return Design, (self.n_rows, self.n_columns, self.dense, self.sparse, self.dense_places)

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
    def entries_per_row(self) -> float:
        if isinstance(self.sparse, Csr):
            return int(self.sparse.pointers[-1] - self.sparse.pointers[0]) / max(1, self.n_rows)
        return len(self.sparse.codes) if self.sparse else 0

    @cached_property
    def row_major(self) -> bool:
        return isinstance(self.dense, np.ndarray) and row_major.applies_to(self.dense)

    @cached_property
    def columns(self) -> np.ndarray:
        if isinstance(self.dense, np.ndarray):
            return strided.describe_matrix(self.dense)
        return strided.describe_vectors(self.dense)

    def dense_rows(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.dense, np.ndarray):
            return self.dense[rows].astype(np.float64)
        return (
            np.array([column[rows] for column in self.dense], np.float64).reshape(-1, len(rows)).T
        )

    def slice(self, start: int, stop: int) -> "Design":
        rows, dense, sparse = slice(start, stop), self.dense, self.sparse
        if isinstance(sparse, Csr):
            sparse = sparse._replace(pointers=sparse.pointers[start : stop + 1])
        elif sparse:
            sparse = sparse._replace(codes=[codes[rows] for codes in sparse.codes])
        dense = dense[rows] if isinstance(dense, np.ndarray) else [column[rows] for column in dense]
        return replace(self, n_rows=stop - start, dense=dense, sparse=sparse)

    def select(self, chosen: np.ndarray) -> "Design":
        """Some columns, in order. Only the entries of a CSR matrix are copied."""
        sparse, kept = self.sparse, np.flatnonzero(np.isin(self.places, chosen))
        if isinstance(sparse, Csr):
            from scipy.sparse import csr_array

            sparse = Csr.of(csr_array(sparse[::-1], (self.n_rows, self.n_columns))[:, chosen])
        elif sparse:
            slots = np.full(self.n_columns + 3, len(chosen) + 1)  # Worth 0, like a reference level.
            slots[chosen + 1], slots[-1] = np.arange(len(chosen)) + 1, len(chosen) + 2
            sparse = sparse._replace(slots=slots[sparse.slots])
        dense, places = self.dense_columns, chosen.searchsorted(self.places[kept])
        return Design(self.n_rows, len(chosen), [dense[j] for j in kept.tolist()], sparse, places)

    def tile_rows(self, tile_columns: int) -> int:
        if not tile_columns:
            p = len(self.columns)
            if self.row_major:  # Rows are read twice, best from L1.
                return 128 if p < 16 else 64 if p < 32 else 32
            # Columns are fast only in long runs.
            if p > strided.TWO_TILES_FIT and not self.sparse:
                return 1024
            return 256 if p > 48 or self.sparse else 512
        # More rows spread the cost of a block of the Gram matrix. Fewer keep the tile in cache,
        # and leave more of its dummy columns all zero.
        return 32 if tile_columns > 10_001 else 128 if 48 < tile_columns <= 200 else 256

    def plan(self, tile_rows: int, tiled: bool) -> np.ndarray:
        # Only the row-major loops must have a plan, and a small X is in cache already.
        if not len(self.columns) or (self.n_rows < 2000 if tiled else not self.row_major):
            return _NO_PLAN
        if tile_rows not in self._plans:
            origins, strides = self.columns[:, strided.ADDRESS], self.columns[:, strided.STRIDE]
            self._plans[tile_rows] = plan_tile(origins, strides, self.row_major, tile_rows)
        return self._plans[tile_rows]
