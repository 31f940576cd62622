"""Hashes of a few fitted rows, by which two models are seen to share their data."""

import numpy as np

from fastmle.data.sources.source import PILOT, Pilot
from fastmle.data.terms.terms import Terms
from fastmle.passes.block import Block

_MULTIPLIERS = np.sin(np.arange(1, len(PILOT) + 1) ** 2.0)
# Past this many columns, none is hashed.
_MOST_COLUMNS = 1000


def column_hashes(values: np.ndarray) -> list[int]:
    """Hash each column: 20 bits from the leading digits of a sum, too few to give a value back."""
    sums = _MULTIPLIERS[: len(values)].dot(values.reshape(len(values), -1))
    return [(bits >> 30) % 1_048_573 for bits in sums.view(np.int64).tolist()]


def _hashes_columns(terms: Terms, n_dense: int) -> bool:
    return not terms.named and n_dense == len(terms.names) <= _MOST_COLUMNS


def fingerprints(pilot: Pilot, terms: Terms) -> list[int]:
    """Hash a few rows of y, of the offset (-1 if there is none), and of any unnamed columns."""
    found = column_hashes(pilot.y) + ([-1] if pilot.offset is None else column_hashes(pilot.offset))
    return found + column_hashes(pilot.X) if _hashes_columns(terms, pilot.X.shape[1]) else found


def fingerprints_of_groups(block: Block, pilots: np.ndarray, terms: Terms) -> np.ndarray:
    """Return a row of `fingerprints` for each group, whose pilot rows are a column of `pilots`."""
    count, design = pilots.shape[1], block.design
    found = [column_hashes(block.y[pilots])]
    found.append([-1] * count if block.offset is None else column_hashes(block.offset[pilots]))
    if _hashes_columns(terms, len(design.places)):
        found += [column_hashes(column[pilots]) for column in design.dense_columns]
    return np.array(found, np.int32).T
