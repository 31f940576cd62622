"""Add up the blocks' partial sums, in a fixed order."""

import numpy as np

from fastmle.kernels.arguments import Results
from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.linking import Linked
from fastmle.kernels.jit.llvm import LANES


@entry()
def _collect(results: Results, gradient: np.ndarray, gram: np.ndarray, extent: np.ndarray) -> float:
    """Add to the arrays, by output, and return the loss. It is NaN unless every sum is finite."""
    loss = check = 0.0
    for at in range(len(results.loss)):
        output = at % len(gradient)
        for lane in range(LANES):
            loss += results.loss[at, 0, lane]
            for j in range(len(extent)):
                gradient[output, j] += results.gradient[at, j, lane]
                if results.extent[at, j, lane] > extent[j]:
                    extent[j] = results.extent[at, j, lane]
        for j in range(gram.shape[1]):
            line, part = gram[output, j], results.gram[at, j]
            for k in range(j + 1):
                line[k] += part[k]
    for output in range(len(gradient)):
        for j in range(len(extent)):
            check += 0.0 * gradient[output, j]
        for j in range(gram.shape[1]):
            check += 0.0 * gram[output, j, j]
            for k in range(j):
                gram[output, k, j] = gram[output, j, k]
    return loss + check


collect = Linked(_collect)
