"""Linear predictors where each row has the parameters of its own group."""

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.passes.block import Block
from fastmle.passes.design import Factors


def row_products(block: Block, params: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give eta by row and predictor. `params` is by group, predictor and place in (1, x)."""
    found, last = np.empty((block.n_rows, params.shape[1])), params.shape[2] - 1
    for rows in chunks(block.n_rows):
        design, own = block.design.slice(rows.start, rows.stop), groups[rows]
        design = (
            design
            if design.picks is None
            else Block.join([Block(design).take(np.arange(len(own)))]).design
        )
        eta = params[own, :, 0]
        for place, column in zip(1 + design.places, design.dense_columns, strict=True):
            eta += params[own, :, place] * column[:, None]
        if isinstance(entries := design.sparse, Factors):
            for start, codes, values in zip(
                entries.starts, entries.codes, entries.values, strict=True
            ):
                slots = entries.slots[start + codes]  # The two past the last are worth 0 and NaN.
                sizes = np.array([1.0, 0.0, np.nan])[np.maximum(slots - last, 0)]
                sizes = sizes if values is None else sizes * values
                eta += params[own, :, np.minimum(slots, last)] * sizes[:, None]
        found[rows] = eta
    if block.offset is not None:
        found[:, 0] += block.offset
    return found
