"""Copy some rows out of each partition, and join them into one Block."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.data.readers.sparse import as_csr_array
from fastmle.passes.block import Block
from fastmle.passes.design import Csr, Design, Factors


def take(block: Block, rows: np.ndarray) -> Block:
    """Each partition has codes of its own, so the copy holds slots instead."""
    design, dense, sparse = block.design, block.design.dense, block.design.sparse
    if isinstance(sparse, Csr):
        sparse = Csr.of(as_csr_array(design)[rows])
    elif sparse:
        codes = [
            sparse.slots[start + codes[rows]].astype(np.int32)
            for start, codes in zip(sparse.starts, sparse.codes, strict=True)
        ]
        sparse = Factors(codes, sparse.slots[:0], 0 * sparse.starts)
    dense = dense[rows] if isinstance(dense, np.ndarray) else [column[rows] for column in dense]
    vectors = (v if v is None else v[rows] for v in block.vectors)
    return Block(replace(design, n_rows=len(rows), dense=dense, sparse=sparse), *vectors)


def _joined(lists: Sequence[Any]) -> list[Any]:
    return [None if v[0] is None else np.concatenate(v) for v in zip(*lists, strict=True)]


def join(blocks: Sequence[Block]) -> Block:
    designs = [block.design for block in blocks]
    first, pieces = designs[0], [design.dense for design in designs]
    sparse = first.sparse
    if isinstance(sparse, Csr):
        from scipy.sparse import vstack

        sparse = Csr.of(vstack([*map(as_csr_array, designs)], "csr"))
    elif sparse:
        codes = _joined([design.sparse[0] for design in designs if design.sparse])
        sparse = Factors(codes, np.arange(first.n_columns + 3), sparse.starts)
    dense = np.concatenate(pieces) if isinstance(first.dense, np.ndarray) else _joined(pieces)
    n_rows = sum(design.n_rows for design in designs)
    design = Design(n_rows, first.n_columns, dense, sparse, first.dense_places)
    return Block(design, *_joined([block.vectors for block in blocks]))
