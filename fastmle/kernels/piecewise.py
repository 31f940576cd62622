"""Evaluate several polynomials on whichever piece each value falls in. Splines are made of them."""

import numpy as np

from fastmle.kernels.jit.compile import entry


@entry()
def evaluate_pieces(
    x: np.ndarray, starts: np.ndarray, coef: np.ndarray, pieces: np.ndarray, out: np.ndarray
) -> None:
    """out[j, i] is the sum over k of coef[piece, j, k] * (x[i] - starts[piece])^k.

    The first piece takes all that lies below the second's start.
    """
    last = coef.shape[2] - 1
    for i in range(len(x)):
        piece, length = 0, len(starts)
        while length > 1:  # A binary search with no branch that depends on x.
            half = length >> 1
            piece += half * (starts[piece + half] <= x[i])
            length -= half
        pieces[i], distance = piece, x[i] - starts[piece]
        for j in range(coef.shape[1]):
            value = coef[piece, j, last]
            for k in range(last - 1, -1, -1):
                value = value * distance + coef[piece, j, k]
            out[j, i] = value
