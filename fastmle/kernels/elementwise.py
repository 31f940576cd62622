"""The kernels' elementary functions, applied to whole arrays."""

import numpy as np

from fastmle.kernels.jit.compile import entry
from fastmle.kernels.jit.simd import WIDTH, load, store
from fastmle.kernels.losses import maths

SIGMOID, LOG_SIGMOID, EXP = range(3)


@entry()
def _apply_in_place(function: int, values: np.ndarray) -> None:
    for i in range(0, len(values), WIDTH):
        if function == SIGMOID:
            store(maths.sigmoid(load(values, i)), values, i)
        elif function == LOG_SIGMOID:
            store(maths.log_sigmoid(load(values, i)), values, i)
        else:
            store(maths.exp(load(values, i)), values, i)


def apply(function: int, values: np.ndarray) -> np.ndarray:
    """A new float64 array of the same shape."""
    padded = np.zeros(values.size + -values.size % WIDTH)
    result = padded[: values.size].reshape(values.shape)
    result[...] = values
    _apply_in_place(function, padded)
    return result
