"""What the steps of a pass are given: one record of integers and arrays, called a Tile.

The record lies in memory as int64s, so a step takes just its address. That keeps steps quick to
compile and to call. This file needs no Numba.
"""

from typing import Any

# Rows of `vectors`. PICKS holds the numbers of the rows that a filter keeps.
# From N_VECTORS on come any more columns that the loss reads.
Y, WEIGHTS, OFFSET, GROUPS, PICKS, N_VECTORS = range(6)
# Rows of `work`, with one column for each row of the tile.
# From ETA on, `work` has a row for each row of `params`, and then for each of `separating`.
OUTCOME, WEIGHT, LOSS, SLOPE, CURVATURE, COMPLEMENT, SPARE, ETA = range(8)
# After the parameters' slots comes one worth 0, for reference levels, and one worth NaN.
SPARE_SLOTS = 2

Tile = Any  # For annotations. Compiled code sees the type in `jit.record`.

INTEGERS = (
    "kind",  # The traits of `kinds`.
    "n_predictors",
    "n_vectors",  # The rows of `params` that are in use.
    "first_separating",  # The rows of `work` with each separating direction's move in eta.
    "last_separating",
    "replicated",  # Whether a weight counts copies of its row.
    "is_tiled",  # Whether rows are copied to `copy`. A plain gradient is faster without.
    "is_row_major",
    "convert",  # The address of the kernel that turns any column into float64.
    "tile_rows",
    "n_blocks",
    "n_sums",  # The sets of sums in a block. See `softmax`.
    "n_cleared",  # The bytes of a block's sums that must first be set to 0.
    "first_tile",  # The first and last of each block's tiles that this call adds, from 1.
    "last_tile",
    "first_column",  # The first of the columns that a sweep of groups works on.
    # The driver and the steps set these as they go.
    "thread",
    "has_failed",
    "output",
    "at",  # The number of the present set of sums, over all the blocks.
    "first",  # The tile's first row, its length, and the next tile's first row.
    "n",
    "ahead",
    "top",  # `first` and `ahead` in `columns`, then `ahead` in the plan. Gathering changes them.
    "upcoming",
    "planned",
    "cursor",  # How much of the plan has been fetched.
    "ys",  # The address of y, as float64.
)

# Each array's type, its number of axes, and the integer that picks one of several such arrays.
ARRAYS: dict[str, tuple[str, int, str | None]] = {
    # What to do, and on which rows.
    "program": ("i8", 2, None),  # The address of each step, and the output that it is for.
    "runs": ("i8", 2, None),  # The start and stop of each run of rows.
    "tickets": ("i8", 1, None),  # The next block that no thread has taken.
    "stored": ("i8", 2, None),  # The table of X's columns. See `columns.py`.
    "columns": ("i8", 2, "thread"),  # `stored` or, after a row filter, this tile's own table.
    "vectors": ("i8", 2, None),
    "plan": ("i8", 2, None),  # For prefetching.
    # The rows are `whitening @ (1, x + bias)`.
    "bias": ("f8", 1, None),
    "whitening": ("f8", 2, None),  # Lower triangular.
    "params": ("f8", 2, None),  # A row for each predictor, and for PRODUCT as many for a direction.
    "chunked_coef": ("f8", 2, None),  # params[:, 1:], for the row-major layout.
    "separating": (
        "f8",
        2,
        None,
    ),  # Unwhitened directions. A row that one moves by over 1 is absent.
    "parameters": ("f8", 1, None),  # The family's constants, such as a shape.
    "edges": ("i8", 1, None),  # Where each predictor's own columns start. See `pairs.py`.
    "left_out": ("f8", 1, None),  # The group that each of many models leaves out, or NaN for none.
    # Any sparse part.
    "sparse": ("i8", 2, None),  # A CSR matrix's three arrays, or else the codes of each entry.
    "multipliers": ("i8", 2, None),  # The values of each entry.
    "slots": ("i8", 1, None),  # The slot of an entry's code is slots[starts[entry] + code].
    "starts": ("i8", 1, None),
    "places": ("i8", 1, None),  # The slots of the intercept and the dense columns.
    "coef": ("f8", 2, None),  # By slot, then vector.
    "form": ("f8", 2, None),  # By slot and slot: the inverse Hessian, for leverages.
    # Working space.
    "work": ("f8", 2, "thread"),
    "own_rows": ("f8", 2, "thread"),  # A loss's own columns, and then its derivatives.
    "copy": ("f8", 2, "thread"),  # By column and row. Column 0 is all ones.
    "scaled": (
        "f8",
        2,
        "thread",
    ),  # `copy` times the root of the curvature. The two may be one array.
    "narrow": ("f4", 2, "thread"),  # `scaled` in float32, in the layout of its reader.
    "by_row": ("f8", 2, "thread"),  # A few values for each row, side by side.
    "peaks": ("f8", 2, "thread"),
    "packed": ("f8", 2, "thread"),
    "used": ("i8", 1, "thread"),
    "used_columns": ("i8", 1, "thread"),
    "gathered": ("i8", 1, "thread"),
    "bounds": ("i8", 2, "thread"),  # Where each row's entries start, and where they stop.
    "entry_slots": ("i4", 1, "thread"),
    "entry_values": ("f8", 1, "thread"),
    # Sums. An array of sums by column keeps a register of partial sums on its last axis.
    "loss": ("f8", 2, "at"),
    "gradient": ("f8", 2, "at"),
    "extent": ("f8", 2, "at"),
    "chunked": ("f8", 2, "at"),  # The gradient and the extent, in the row-major layout.
    "gram": ("f8", 2, "at"),
    "table": ("f8", 2, "at"),  # Sums by cluster or class, the diagonal, or an exact gradient.
    "by_slot": ("f8", 2, "at"),  # The sums of `by_row`, or of the slope, over each slot's entries.
    "slot_squares": ("f8", 2, "at"),  # Each slot's sum of squares, and its extent.
    "cross": ("f8", 2, "at"),  # The Gram matrix of the slots is cross + cross.T, off its diagonal.
    "each": ("f8", 2, None),  # A value for each output and row.
    # For absorbed effects. See `groups/sweeps.py`.
    "group_starts": ("i8", 1, None),
    "levels": ("i4", 2, None),  # Each row's level of each other factor, numbered through them all.
    "residuals": ("f8", 1, None),  # The columns, row by row, and then a line of zeros.
    "by_column": ("f8", 1, None),  # The coefficients at which a sweep leaves eta unchanged.
    "base": ("f8", 1, None),
    "curvatures": ("f8", 1, None),
    "working": ("f8", 1, None),
    "moves": ("f8", 1, None),
    "pivots": ("i8", 1, None),
    "by_level": ("f8", 2, None),
    "by_group": ("f8", 2, None),  # What has been taken from each column, and then the last step.
    "cells": ("f8", 1, "thread"),
    # The blocks' sums added up: a row for the extent, and one for each gradient.
    "totals": ("f8", 2, None),
    "total_gram": ("f8", 2, None),
}

# An array takes four places: its address, the bytes to the next such array, and its shape.
PLACES = {name: k for k, name in enumerate(INTEGERS)}
PLACES |= {name: len(INTEGERS) + 4 * k for k, name in enumerate(ARRAYS)}
RECORD_SIZE = len(INTEGERS) + 4 * len(ARRAYS)
