"""Compile the fused passes once, so that the test workers do not each do it."""

import numpy as np
import scipy.sparse

import fastmle


def compile_for(layout):
    X = np.random.default_rng(0).standard_normal((50_000, 4))
    fastmle.fit(layout(X), X[::-1, 0] > 0, family="logistic")


if __name__ == "__main__":
    # One after the other: two processes that write one cache index would lose an entry.
    for layout in np.asarray, scipy.sparse.csr_array:
        compile_for(layout)
