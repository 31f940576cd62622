"""Run the sweeps of `kernels.groups` on the fused pass's driver, in blocks of whole groups."""

from itertools import pairwise

import numpy as np

from fastmle.kernels.arguments import PLACES, RECORD_SIZE
from fastmle.kernels.jit.line import LINE
from fastmle.kernels.jit.linking import Step
from fastmle.passes.threads import threads
from fastmle.passes.workspace import Arena, add_all_blocks, describe, records_for

_BLOCK_ROWS, _MOST_BLOCKS = 20_000, 16


class GroupPass:
    """Runs sweeps over `arrays`, which are named as in a Tile, and read and written in place."""

    def __init__(self, n_levels: int, **arrays: np.ndarray) -> None:
        starts, self._n_levels = arrays["group_starts"], n_levels
        n_rows = int(starts[-1])
        # The shape alone sets the blocks. A block's sums by level must stay small beside its rows.
        wanted = min(n_rows // _BLOCK_ROWS, max(2, n_rows // (16 * n_levels + 1)), _MOST_BLOCKS)
        self._n_blocks = count = 1 << max(0, wanted.bit_length() - 1)
        edges = starts.searchsorted(n_rows * np.arange(count + 1) // count).tolist()
        self._program, self._tickets = np.zeros((1, 2), np.int64), np.zeros(1, np.int64)
        self._arrays = arrays | {
            "runs": np.array([*pairwise(edges)], np.int64),
            "program": self._program,
            "tickets": self._tickets,
        }
        self._sums = Arena({"loss": (2, LINE), "table": (n_levels, LINE)}, count, 16)
        self._record = record = [0] * RECORD_SIZE
        for name, array in self._arrays.items():
            describe(record, name, array)
        self._sums.describe(record)
        integers = {"n_blocks": count, "n_sums": 1, "first_tile": 1, "last_tile": 1}
        integers |= {"tile_rows": len(starts), "n_cleared": 8 * self._sums.stride}
        for name, value in integers.items():
            record[PLACES[name]] = value
        self._scratch: dict[int, Arena] = {}

    def run(self, step: Step, first_column: int = 0) -> np.ndarray:
        """Run one sweep over all the groups, and return a line of sums for each level."""
        self._program[0, 0], self._tickets[0] = step.address, 0
        self._record[PLACES["first_column"]] = first_column
        with threads(self._n_blocks) as count:
            if count not in self._scratch:
                shapes = {"work": (1, LINE), "cells": (self._n_levels, 1)}
                self._scratch[count] = Arena(shapes, count, 8192 * (count > 1))
            self._scratch[count].describe(self._record)
            add_all_blocks(records_for(self._record, count))
        return np.asarray(self._sums["table"].sum(axis=0))

    @property
    def squares(self) -> np.ndarray:
        return np.asarray(self._sums["loss"][:, 0].sum(axis=0))

    @property
    def reach(self) -> float:
        return float(self._sums["loss"][:, 1, 0].max())
