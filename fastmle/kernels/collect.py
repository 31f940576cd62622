"""Add up the blocks' partial sums, in a fixed order."""

import numpy as np

from fastmle.kernels.arguments import Results
from fastmle.kernels.compile import entry
from fastmle.kernels.llvm import LANES


@entry()
def collect(results: Results, gradient: np.ndarray, gram: np.ndarray, extent: np.ndarray) -> float:
    """Add to the arrays and return the loss, which is NaN unless every sum is finite."""
    loss = check = 0.0
    for block in range(len(results.loss)):
        for lane in range(LANES):
            loss += results.loss[block, 0, lane]
            for j in range(len(gradient)):
                gradient[j] += results.gradient[block, j, lane]
                extent[j] = max(extent[j], results.extent[block, j, lane])
        for j in range(len(gram)):
            line, part = gram[j], results.gram[block, j]
            for k in range(j + 1):
                line[k] += part[k]
    for j in range(len(gradient)):
        check += 0.0 * gradient[j]
    for j in range(len(gram)):
        check += 0.0 * gram[j, j]
        for k in range(j):
            gram[k, j] = gram[j, k]
    return loss + check
