"""One adapter for each peer: (problem, tolerance) -> parameters, intercept first.

Peers are imported on use, and asked for no standard errors unless they always compute them.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from bench.problems import Problem

Peer = Callable[[Problem, float], np.ndarray]
PACKAGES = ["scikit-learn", "scikit-learn-intelex", "glum", "skglm", "statsmodels", "pyfixest"]


def installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _fitted(estimator: Any, problem: Problem) -> np.ndarray:
    estimator.fit(problem.X, problem.y)
    return np.column_stack([np.atleast_1d(estimator.intercept_), np.atleast_2d(estimator.coef_)])


def _logistic(solver: str, problem: Problem, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    C = 1e12 if solver == "liblinear" else np.inf  # It needs a finite C. This one moves no score.
    if strength := problem.l1 + problem.l2:
        C = 1 / (strength * len(problem.y))
    estimator = LogisticRegression(
        C=C, l1_ratio=1.0 * bool(problem.l1), solver=solver, tol=tol, max_iter=5000
    )
    if problem.l1 and solver == "liblinear":  # It penalises the intercept, by the inverse of this.
        estimator.set_params(intercept_scaling=1e4)
    return _fitted(estimator, problem)


def _poisson(solver: str, problem: Problem, tol: float) -> np.ndarray:
    from sklearn.linear_model import PoissonRegressor

    return _fitted(PoissonRegressor(alpha=0, solver=solver, tol=tol, max_iter=5000), problem)


def _skglm(problem: Problem, tol: float) -> np.ndarray:
    from skglm import SparseLogisticRegression

    return _fitted(SparseLogisticRegression(alpha=problem.l1, tol=tol), problem)


def _intelex_logistic(problem: Problem, tol: float) -> np.ndarray:
    from sklearnex.linear_model import LogisticRegression

    # It hands C=inf, and solvers other than L-BFGS, back to scikit-learn. Its tolerance is on the
    # summed loss, where the others' are on the mean.
    return _fitted(LogisticRegression(C=1e12, tol=tol * len(problem.y), max_iter=5000), problem)


def _least_squares(package: str, problem: Problem, tol: float) -> np.ndarray:
    return _fitted(import_module(f"{package}.linear_model").LinearRegression(), problem)


def _ridge(solver: str, problem: Problem, tol: float) -> np.ndarray:
    from sklearn.linear_model import Ridge

    return _fitted(Ridge(alpha=0.0, solver=solver, tol=tol), problem)


def _glum(solver: str, problem: Problem, tol: float) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    family = {"logistic": "binomial", "linear": "normal", "poisson": "poisson"}[problem.family]
    estimator = GeneralizedLinearRegressor(
        family=family,
        alpha=problem.l1,
        l1_ratio=1.0 * bool(problem.l1),
        solver=solver,
        gradient_tol=tol,
        max_iter=5000,
    )
    return _fitted(estimator, problem)


def _statsmodels(problem: Problem, tol: float) -> np.ndarray:
    from statsmodels.api import OLS, Logit

    X = np.column_stack([np.ones(len(problem.y)), problem.X])
    if problem.family == "linear":
        return OLS(problem.y, X).fit().params
    return Logit(problem.y, X, check_rank=False).fit(tol=tol, disp=False).params


def averaged_sgd(problem: Problem) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    estimator = SGDClassifier(loss="log_loss", average=True, max_iter=5, tol=None, random_state=0)
    return _fitted(estimator, problem)


_BOTH: dict[str, Peer] = {
    "glum irls-ls": partial(_glum, "irls-ls"),
    "glum lbfgs": partial(_glum, "lbfgs"),
    "statsmodels": _statsmodels,
}

# The likely winners come first: their times set the limit for the rest.
PEERS: dict[str, dict[str, Peer]] = {
    "logistic": {
        "scikit-learn newton-cholesky": partial(_logistic, "newton-cholesky"),
        "intelex": _intelex_logistic,
        **_BOTH,
        **{
            f"scikit-learn {s}": partial(_logistic, s)
            for s in ["lbfgs", "newton-cg", "liblinear", "sag", "saga"]
        },
    },
    "multinomial": {
        "intelex": _intelex_logistic,
        **{
            f"scikit-learn {s}": partial(_logistic, s)
            for s in ["lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"]
        },
    },
    "poisson": {
        **{f"scikit-learn {s}": partial(_poisson, s) for s in ["newton-cholesky", "lbfgs"]},
        **{f"glum {s}": partial(_glum, s) for s in ["irls-ls", "lbfgs"]},
    },
    "lasso": {
        "glum irls-cd": partial(_glum, "irls-cd"),
        "skglm": _skglm,
        **{f"scikit-learn {s}": partial(_logistic, s) for s in ["liblinear", "saga"]},
    },
    "linear": {
        "intelex": partial(_least_squares, "sklearnex"),
        "scikit-learn": partial(_least_squares, "sklearn"),
        **{f"scikit-learn {s}": partial(_ridge, s) for s in ["cholesky", "lsqr", "sparse_cg"]},
        **_BOTH,
    },
}
