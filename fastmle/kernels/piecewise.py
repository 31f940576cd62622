"""Evaluate several polynomials on whichever piece each value falls in. Splines are made of them."""

import numpy as np

from fastmle.kernels.jit.compile import entry

u = np.uint64  # An unsigned index skips Numba's test for a negative one.
_RUN = 512


@entry()
def evaluate_pieces(
    x: np.ndarray,
    starts: np.ndarray,
    coef: np.ndarray,
    pieces: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """out[j, i] is the sum over k of coef[j, k, piece] * (x[i] - starts[piece])^k, for some rows.

    The first piece takes every x below the second's start. The loops over rows are innermost, as
    the other loops are too short to run well.
    """
    last = coef.shape[1] - 1
    for top in range(first, stop, _RUN):
        rows = range(u(top), u(min(top + _RUN, stop)))
        for i in rows:
            pieces[i] = 0
        length = len(starts)
        while length > 1:  # A binary search with no branch that depends on x.
            half = length >> 1
            for i in rows:
                pieces[i] += half * (starts[u(pieces[i] + half)] <= x[i])
            length -= half
        for j in range(len(coef)):
            if last == 3:
                for i in rows:
                    piece = u(pieces[i])
                    distance = x[i] - starts[piece]
                    value = (coef[j, 3, piece] * distance + coef[j, 2, piece]) * distance
                    out[j, i] = (value + coef[j, 1, piece]) * distance + coef[j, 0, piece]
                continue
            for i in rows:
                piece = u(pieces[i])
                distance, value = x[i] - starts[piece], coef[j, last, piece]
                for k in range(last - 1, -1, -1):
                    value = value * distance + coef[j, k, piece]
                out[j, i] = value


@entry()
def add_powers(x: np.ndarray, copies: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> None:
    """sums[piece, k] += copies * (x - starts[piece])^k, up to k = 3. Empty `copies` means 1s."""
    for i in range(len(x)):
        piece, length, value = u(0), u(len(starts)), x[i]
        while length > u(1):
            half = length >> u(1)
            piece, length = piece + half * u(starts[piece + half] <= value), length - half
        power, distance = copies[i] if len(copies) else 1.0, value - starts[piece]
        for k in range(4):
            sums[piece, k] += power
            power *= distance
