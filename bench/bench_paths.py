"""Paths, with and without folds. Peers get the same penalties and folds, at their own
tolerances."""

from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import fastmle
from bench.interpreters import adelie_with, r_with
from bench.problems import tf_idf
from bench.timing import extra_memory, side_by_side

pytestmark = pytest.mark.filterwarnings("ignore:The best penalty", "ignore:::sklearn")
# With each problem: its shape, its family, its folds, and the last penalty over the first.
LASSOS = {
    "linear lasso 1M × 100, 5 folds": ((1_000_000, 100), "linear", 5, 1e-3),
    "logistic lasso 300k × 100, 5 folds": ((300_000, 100), "logistic", 5, 1e-3),
    "linear lasso 500 × 20,000, no folds, down to 1e-2": ((500, 20_000), "linear", 0, 1e-2),
}
_THEIR_TOL = 1e-7  # The default of both glmnet and adelie.


def lasso_problem(shape, family):
    """Columns with a correlation of 0.2, of which 30 matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) + rng.normal(0, 0.5, (shape[0], 1))
    eta = X[:, :30] @ rng.normal(0, 0.3, 30)
    noise = rng.normal(size=len(X)) if family == "linear" else rng.logistic(size=len(X))
    return X, eta + noise if family == "linear" else 1.0 * (eta + noise > 0)


def objective(X, y, family, params, l1=0.0, l2=0.0):
    eta, coef = params[0] + X @ params[1:], params[1:]
    losses = (y - eta) ** 2 / 2 if family == "linear" else np.logaddexp(0, eta) - y * eta
    return losses.mean() + l1 * np.abs(coef).sum() + l2 / 2 * coef @ coef


def glmnet(r, X, y, family, alphas, folds, tol=_THEIR_TOL):
    """Like the peers below, it gives a position in the path, and the parameters there."""
    for name, values in {"X": X, "y": y, "alphas": alphas}.items():
        r.assign(name, values)
    kind = "gaussian" if family == "linear" else "binomial"
    call = f"glmnet(X, y, family = '{kind}', lambda = alphas, standardize = FALSE"
    call += f", thresh = {tol}, maxit = 1e7" * (tol != _THEIR_TOL)
    if folds is not None:
        r.assign("folds", folds + 1)
    call = f"{call})" if folds is None else f"cv.{call}, foldid = folds)$glmnet.fit"
    return lambda: (-1, r.numbers(f"coef({call})[, {len(alphas)}]"))


def adelie(process, family, n_threads, tol=_THEIR_TOL):
    return -1, process.numbers(f"{family} {n_threads} {tol}")


def scikit_learn(X, y, alphas, folds):
    from sklearn.linear_model import LassoCV, lasso_path
    from sklearn.model_selection import PredefinedSplit

    if folds is None:
        coef = lasso_path(X - (means := X.mean(axis=0)), y - y.mean(), alphas=alphas)[1][:, -1]
        return -1, np.append(y.mean() - means @ coef, coef)
    fitted = LassoCV(alphas=alphas, cv=PredefinedSplit(folds)).fit(X, y)
    return np.abs(alphas - fitted.alpha_).argmin(), np.append(fitted.intercept_, fitted.coef_)


def glum(X, y, family, alphas, folds):
    from glum import GeneralizedLinearRegressorCV
    from sklearn.model_selection import PredefinedSplit

    kind, splits = "normal" if family == "linear" else "binomial", PredefinedSplit(folds)
    fitted = GeneralizedLinearRegressorCV(l1_ratio=1, family=kind, alphas=alphas, cv=splits).fit(
        X, y
    )
    return np.abs(alphas - fitted.alpha_).argmin(), np.append(fitted.intercept_, fitted.coef_)


def lasso_peers(stack, X, y, family, alphas, folds):
    """Without those that are several times as slow as another. See docs/performance.md."""
    has_folds, peers = folds is not None, {}
    lasso = {"scikit-learn": partial(scikit_learn, X, y, alphas, folds)}
    if family == "linear" and has_folds:
        return lasso
    arrays = {"X": X, "y": y, "alphas": alphas, "folds": folds if has_folds else np.zeros(0)}
    if process := stack.enter_context(adelie_with(**arrays)):
        most = numba.get_num_threads()
        for count in {most} if has_folds else {1, most}:
            name = f"adelie on {count} thread{'s' * (count > 1)}"
            peers[name] = partial(adelie, process, family, count)
    if not (has_folds and peers) and (r := stack.enter_context(r_with("glmnet"))):
        peers["glmnet"] = glmnet(r, X, y, family, alphas, folds)
    if peers or family == "linear":
        return peers or lasso
    return {"glum": partial(glum, X, y, family, alphas, folds)} if find_spec("glum") else {}


def record(benchmark, label, ours, gaps):
    benchmark.extra_info.update(label=label, gaps=gaps, enough=1.0, memory=extra_memory(ours))
    assert min(gaps.values()) > -1e-9


@pytest.mark.parametrize("label", LASSOS)
def test_path_lasso(benchmark, label):
    shape, family, n_folds, min_ratio = LASSOS[label]
    (X, y), folds = lasso_problem(shape, family), np.arange(shape[0]) % n_folds if n_folds else None
    ours = partial(fastmle.fit_path, X, y, family=family, min_ratio=min_ratio, cv=folds)
    alphas = ours().alphas
    with ExitStack() as stack:
        peers = lasso_peers(stack, X, y, family, alphas, folds)
        if not peers:
            pytest.skip("None of adelie, glum and R's glmnet is installed")
        path, results = side_by_side(benchmark, ours, peers, 1 if n_folds else 5)
    value = partial(objective, X, y, family)
    gaps = {
        name: value(params, alphas[i]) / value(path.params[i], alphas[i]) - 1
        for name, (i, params) in results.items()
    }
    record(benchmark, label, ours, gaps)


def test_path_many_in_use(benchmark):
    """Peers have the loosest tolerance, in half powers of ten, that ends within a gap of 1e-6."""
    X = (rng := np.random.default_rng(1)).standard_normal((2200, 9000))
    y = X[:, :500] @ rng.standard_normal(500) + rng.normal(0, 10, len(X))
    ours = partial(fastmle.fit_path, X, y, family="linear", min_ratio=1e-2)
    alphas, best = (path := ours()).alphas, path.params[-1]
    value, peers = partial(objective, X, y, "linear", l1=alphas[-1]), {}
    with adelie_with(X=X, y=y, alphas=alphas, folds=np.zeros(0)) as process, r_with("glmnet") as r:
        makers = {"glmnet": partial(glmnet, r, X, y, "linear", alphas, None)} if r else {}
        if process:  # More threads slow it on wide data.
            makers["adelie"] = lambda tol: partial(adelie, process, "linear", 1, tol)
        if not makers:
            pytest.skip("Neither adelie nor R's glmnet is installed")
        for name, make in makers.items():
            tried = map(make, np.logspace(-10, -13, 7).tolist())
            peers[name] = next(
                attempt for attempt in tried if value(attempt()[1]) / value(best) - 1 <= 1e-6
            )
        _, results = side_by_side(benchmark, ours, peers, 2)
    gaps = {name: value(params) / value(best) - 1 for name, (_, params) in results.items()}
    label = f"linear lasso 2,200 × 9,000, no folds, to {np.count_nonzero(best):,} non-zeros"
    record(benchmark, label, ours, gaps)


def test_path_ridge(benchmark):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    problem, Cs = tf_idf(25_000, 2, 1), np.logspace(-4, 4, 10)
    X, y, folds = problem.X, problem.y, np.arange(25_000) % 5
    options = {"family": "logistic", "l1_ratio": 0, "alphas": 1 / (Cs * len(y)), "cv": folds}
    theirs = LogisticRegressionCV(
        Cs=Cs,
        l1_ratios=(0,),
        cv=PredefinedSplit(folds),
        scoring="neg_log_loss",
        use_legacy_attributes=False,
    )
    ours, name = partial(fastmle.fit_path, X, y, **options), "LogisticRegressionCV"
    path, _ = side_by_side(benchmark, ours, {name: partial(theirs.fit, X, y)}, 3)
    i = np.abs(Cs - theirs.C_).argmin()
    value = partial(objective, X, y, "logistic", l2=path.alphas[i])
    gap = value(np.append(theirs.intercept_, theirs.coef_)) / value(path.params[i]) - 1
    record(
        benchmark, "logistic ridge on TF-IDF 25k × 20k, 10 penalties, 5 folds", ours, {name: gap}
    )
