"""Run in adelie's own environment. Each line of input names a family, a number of threads and a
tolerance, and is answered with the parameters at the last penalty."""

import sys

import adelie
import numpy as np


def path(X, y, alphas, family, n_threads, tol):
    glm = adelie.glm.gaussian if family == "linear" else adelie.glm.binomial
    options = {"early_exit": False, "progress_bar": False, "n_threads": n_threads}
    options |= {"tol": tol, "max_iters": 10**7}
    state = adelie.grpnet(X, glm(y), lmda_path=alphas, **options)
    return state.intercepts, state.betas


def main(file):
    with np.load(file) as arrays:
        X, y, alphas, folds = (arrays[name] for name in ("X", "y", "alphas", "folds"))
    X = np.asfortranarray(X)  # It is fastest so.
    for line in sys.stdin:
        family, n_threads, tol = line.split()
        # Its own cv_grpnet cannot be given folds, and is slower than this loop.
        for k in np.unique(folds):
            kept = folds != k
            training = X.T.compress(kept, axis=1).T
            intercepts, coef = path(training, y[kept], alphas, family, int(n_threads), float(tol))
            eta, held = intercepts[:, None] + coef @ X[~kept].T, y[~kept]
            ((held - eta) ** 2 if family == "linear" else np.logaddexp(0, eta) - held * eta).mean(1)
        intercepts, coef = path(X, y, alphas, family, int(n_threads), float(tol))
        print(intercepts[-1], *coef[-1].toarray().ravel(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
