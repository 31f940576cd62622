"""One score for every library's result, in plain NumPy and independent of fastmle."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, kl_div, log_softmax, softmax

from bench.problems import Problem

EQUAL_ACCURACY = 1e-8


def _slices(problem: Problem) -> Iterator[slice]:
    return (slice(start, start + 20_000) for start in range(0, len(problem.y), 20_000))


def _losses(family: str, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Half of each row's deviance. `eta` has a column for each linear predictor."""
    if family == "multinomial":
        return -log_softmax(eta, axis=1)[np.arange(len(y)), y.astype(int)]
    if family == "poisson":
        return kl_div(y, np.exp(eta[:, 0]))
    if family == "logistic":
        return np.logaddexp(0, (1 - 2 * y) * eta[:, 0])
    return (y - eta[:, 0]) ** 2 / 2


def objective(problem: Problem, params: np.ndarray) -> float:
    """Half the mean deviance, with the penalty."""
    params, total = np.atleast_2d(params), 0.0
    coef = params[:, 1:]
    for rows in _slices(problem):
        eta = params[:, 0] + problem.X[rows] @ coef.T
        total += _losses(problem.family, eta, problem.y[rows].astype(float)).sum()
    return total / len(problem.y) + (problem.l1 * np.abs(coef) + problem.l2 / 2 * coef**2).sum()


def derivatives(problem: Problem, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and Hessian of `objective` without its penalty."""
    gradient, hessian = np.zeros(params.size), np.zeros((params.size, params.size))
    for rows in _slices(problem):
        y = problem.y[rows, None]
        X = np.column_stack([np.ones(len(y)), problem.X[rows]])
        mean, root = X @ params.T, X
        if problem.family == "multinomial":
            mean, y = softmax(mean, axis=1), y == np.arange(len(params))
            spread = (mean[:, :, None] * X[:, None, :]).reshape(len(y), -1)
            hessian += block_diag(*np.split(spread.T @ X, len(params))) - spread.T @ spread
        else:
            if problem.family != "linear":
                mean = np.exp(mean) if problem.family == "poisson" else expit(mean)
                root = X * np.sqrt(mean if problem.family == "poisson" else mean * (1 - mean))
            hessian += root.T @ root
        gradient += ((mean - y).T @ X).ravel()
    return gradient / len(problem.y), hessian / len(problem.y)


def _lasso_step(
    gradient: np.ndarray, hessian: np.ndarray, params: np.ndarray, l1: float
) -> np.ndarray:
    step = np.zeros(len(params))
    for j in np.tile(np.arange(len(params)), 200):
        pull = hessian[j, j] * (params[j] + step[j]) - gradient[j] - hessian[j] @ step
        step[j] = np.sign(pull) * max(abs(pull) - l1 * (j > 0), 0) / hessian[j, j] - params[j]
    return step


def optimum(problem: Problem, start: np.ndarray | float = 0.0) -> float:
    """The least objective, of a dense problem without a ridge, by textbook Newton."""
    n_predictors = int(problem.y.max()) + 1 if problem.family == "multinomial" else 1
    params = np.zeros((n_predictors, problem.X.shape[1] + 1)) + start
    free = slice(params.shape[1] * (n_predictors > 1), None)
    for _ in range(50):
        (gradient, hessian), step = derivatives(problem, params), np.zeros(params.size)
        if problem.l1:
            step = _lasso_step(gradient, hessian, params[0], problem.l1)
        else:
            step[free] = -np.linalg.solve(hessian[free, free], gradient[free])
        params += step.reshape(params.shape)
        if step @ hessian @ step < 1e-12:
            return objective(problem, params)
    raise RuntimeError("the reference fit did not converge")


def gap(problem: Problem, params: np.ndarray, best: float) -> float:
    """How far above the optimum `best` these parameters are, relatively."""
    return objective(problem, np.asarray(params, float)) / best - 1
