"""One score for every library's result, in plain NumPy and independent of fastmle."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from bench.problems import Problem

EQUAL_ACCURACY = 1e-8


def _slices(problem: Problem) -> Iterator[slice]:
    return (slice(start, start + 20_000) for start in range(0, len(problem.y), 20_000))


def objective(problem: Problem, params: np.ndarray) -> float:
    """The mean log loss, or half the mean squared error, with the penalty."""
    y, coef = problem.y.astype(float), params[1:]
    eta = params[0] + np.concatenate([problem.X[rows] @ coef for rows in _slices(problem)])
    losses = (
        np.logaddexp(0, (1 - 2 * y) * eta) if problem.family == "logistic" else (y - eta) ** 2 / 2
    )
    return losses.mean() + problem.l2 / 2 * coef @ coef


def optimum(problem: Problem) -> float:
    """The least objective, of a dense problem without a penalty, by textbook Newton."""
    size = problem.X.shape[1] + 1
    params = np.zeros(size)
    for _ in range(50):
        gradient, hessian = np.zeros(size), np.zeros((size, size))
        for rows in _slices(problem):
            y = problem.y[rows]
            X = np.column_stack([np.ones(len(y)), problem.X[rows]])
            mean, root = X @ params, X
            if problem.family == "logistic":
                mean = expit(mean)
                root = X * np.sqrt(mean * (1 - mean))[:, None]
            gradient += (mean - y) @ X
            hessian += root.T @ root
        step = np.linalg.solve(hessian, gradient)
        params -= step
        if gradient @ step < 1e-12 * len(problem.y):
            return objective(problem, params)
    raise RuntimeError("the reference fit did not converge")


def gap(problem: Problem, params: np.ndarray, best: float) -> float:
    """How far above the optimum `best` these parameters are, relatively."""
    return objective(problem, np.asarray(params, float)) / best - 1
