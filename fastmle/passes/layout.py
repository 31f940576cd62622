"""Where a design lies in memory, as the kernels are told it."""

from typing import Any, NamedTuple

import numpy as np

from fastmle.kernels import columns
from fastmle.kernels.jit.prefetch import plan_tile
from fastmle.kernels.readers import row_major, strided
from fastmle.kernels.readers.entries import Storage
from fastmle.passes.design import Csr, Design
from fastmle.passes.program import Program

_NO_PLAN = np.zeros((0, 2), np.int64)


class Layout(NamedTuple):
    is_row_major: bool
    stored: np.ndarray
    storage: Storage | None
    sparse: dict[str, np.ndarray]  # Arrays of a Tile.
    plans: dict[int, np.ndarray]


def _sparse(design: Design) -> tuple[Storage | None, dict[str, Any]]:
    if (sparse := design.sparse) is None:
        return None, {}
    arrays = {"places": np.append(0, design.places + 1)}
    if isinstance(sparse, Csr):
        table = columns.describe_vectors(sparse)
        table[:, columns.STRIDE] = [array.itemsize for array in sparse]
        table[:, columns.PICKED] = design.is_picked(sparse.pointers[1:])
        return Storage(True, sparse.indices.itemsize, sparse.values.itemsize), arrays | {
            "sparse": table
        }
    assert all(codes.dtype.kind == "i" for codes in sparse.codes)
    arrays |= {"slots": sparse.slots, "starts": sparse.starts}
    arrays |= {
        "sparse": columns.describe_vectors(sparse.codes),
        "multipliers": columns.describe_vectors(sparse.values),
    }
    return Storage(False, 4, 8 * any(values is not None for values in sparse.values)), arrays


def layout_of(design: Design) -> Layout:
    if Layout not in design.notes:
        dense: Any = design.dense
        is_matrix = isinstance(dense, np.ndarray)
        table = (columns.describe_matrix if is_matrix else columns.describe_vectors)(dense)
        if design.picks is not None:
            table[:, columns.PICKED] = (
                design.is_picked(dense) if is_matrix else [*map(design.is_picked, dense)]
            )
        is_row_major = isinstance(dense, np.ndarray) and row_major.applies_to(dense)
        design.notes[Layout] = Layout(is_row_major, table, *_sparse(design), {})
    return design.notes[Layout]


def tile_rows(program: Program, size: int, n_entries: float) -> int:
    """Choose a tile's length. `size` counts the dense steps' columns, with the intercept."""
    route, p = program.route, size - 1
    if program.is_narrow_by_row:
        return 64 if p <= 64 else 128
    if n_entries > 32 and size <= 16:  # Long sparse rows are read twice too.
        return 64
    if not program.is_tiled:
        if route.is_row_major:  # Rows are read twice, best from L1.
            return 128 if p < 16 else 64 if p < 32 else 32
        # Columns are fast only in long runs.
        if p > strided.TWO_TILES_FIT and not route.storage:
            return 128 if route.is_picked else 1024  # A gathered tile must fit the cache.
        return 256 if route.storage else 128 if p >= 24 else 512
    if program.n_sums == 1 and route.n_vectors > 2:  # Matrix products want their operands in L2.
        return 64 if max(size, route.n_vectors) > 200 else 128
    # More rows spread the cost of a block of the Gram matrix. Fewer keep the tile in cache,
    # and leave more of its dummy columns all zero.
    return 32 if size > 10_001 else 128 if 48 < size <= 200 else 256


def plan_for(design: Design, program: Program, length: int) -> np.ndarray:
    """Return the plan for prefetching, which may be empty.
    Only the row-major loops must have a plan, and a small X is in cache already."""
    is_row_major, stored, _, _, plans = layout_of(design)
    if not len(stored) or (design.n_rows < 2000 if program.is_tiled else not is_row_major):
        return _NO_PLAN
    if length not in plans:
        plans[length] = plan_tile(
            stored[:, columns.ADDRESS], stored[:, columns.STRIDE], is_row_major, length
        )
    return plans[length]
