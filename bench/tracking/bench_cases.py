"""The tracked cases: one for each path through the library, and each a few hundredths of a second.

Renaming or removing a case fails the comparison, until `--accept` names it.
"""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import fastmle
from bench.problems import Problem, lasso, sparse_words, synthetic
from bench.scoring import derivatives, gap, objective, optimum
from bench.timing import extra_memory, read, side_by_side
from bench.tracking.turns import connect, wait_for_turn

ROUNDS = int(os.environ.get("FASTMLE_BENCH_ROUNDS", 11))


@pytest.fixture(scope="module")
def turns():
    assert Path(fastmle.__file__).parent.samefile("fastmle"), "another revision was imported"
    with connect() as found:
        yield found


@pytest.fixture(scope="module")
def yardstick():
    return partial(read, np.ones(2**25))  # 256 MB, which few caches hold.


@pytest.fixture
def track(benchmark, turns, request):
    """Time a call in turns with another revision or else, alone, find its other costs too."""

    def run(call, facts, **others):
        if turns:
            side_by_side(benchmark, call, others, ROUNDS, partial(wait_for_turn, turns))
            return
        found = facts(call()) | {"memory": extra_memory(call)}
        side_by_side(benchmark, call, {"read": request.getfixturevalue("yardstick")}, ROUNDS)
        benchmark.extra_info.update(found)

    return run


def fit_facts(problem, model, best=None, classical=True):
    """Errors are measured by NumPy, so that a fault in the kernels cannot hide itself."""
    best = best or optimum(problem, model.params)
    errors = {"objective": abs(gap(problem, model.params, best))}
    if classical and not (problem.l1 or problem.l2) and model.params.ndim == 1:
        hessian = derivatives(problem, model.params[None])[1] * len(problem.y)
        stderr = np.sqrt(np.diag(np.linalg.inv(hessian))) * (model.sigma_unbiased or 1.0)
        errors["stderr"] = np.abs(model.stderr / stderr - 1).max()
    return {"passes": model.n_passes, "errors": errors}


def fitter(problem, X=None, y=None, **options):
    X, y = problem.X if X is None else X, problem.y if y is None else y
    if problem.l1:  # Only then, so that revisions without it can run the other cases.
        options["l1"] = problem.l1
    return partial(fastmle.fit, X, y, family=problem.family, l2=problem.l2, **options)


def repeated(call, times):
    return lambda: [call() for _ in range(times)].pop()


FITS = {
    "logistic": (lambda: synthetic(300_000, 32), {}),
    "fortran": (lambda: synthetic(300_000, 32, fortran=True, raw_scales=True), {}),
    "float32": (lambda: synthetic(400_000, 12, dtype=np.float32), {}),
    "wide": (lambda: synthetic(10_000, 200), {}),
    "linear": (lambda: synthetic(400_000, 32, "linear"), {}),
    "poisson": (lambda: synthetic(200_000, 32, "poisson"), {}),
    "multinomial": (lambda: synthetic(40_000, 16, "multinomial"), {}),
    "lasso": (lambda: lasso(synthetic(60_000, 50)), {}),
    "sgd": (lambda: synthetic(12_000, 16), {"solver": "sgd"}),
    "robust": (lambda: synthetic(150_000, 32), {"cov": "hc3"}),
}


@pytest.mark.parametrize("name", FITS)
def test_fit(track, name):
    make, options = FITS[name]
    problem = make()
    track(fitter(problem, **options), partial(fit_facts, problem, classical=not options))


def test_small_fits(track):
    problem = synthetic(1000, 10)
    track(repeated(fitter(problem), 10), partial(fit_facts, problem))


def test_traced(track):
    problem = synthetic(200_000, 32)
    family = fastmle.Likelihood(lambda y, eta: y * eta - np.logaddexp(0, eta))
    track(partial(fastmle.fit, problem.X, problem.y, family=family), partial(fit_facts, problem))


def test_many_groups(track):
    problem, by = synthetic(200_000, 6), np.arange(200_000) % 1000
    last = Problem("logistic", problem.X[by == 999], problem.y[by == 999])
    fit = partial(fastmle.fit_groups, problem.X, problem.y, by=by, family="logistic")
    track(fit, lambda groups: fit_facts(last, groups[999]))


def test_categories(track):
    plain = synthetic(200_000, 4)
    codes = np.random.default_rng(1).integers(0, 30, len(plain.y))
    X = pa.table({f"x{j}": x for j, x in enumerate(plain.X.T)} | {"level": codes})
    dummies = Problem("logistic", np.hstack([plain.X, np.eye(30)[codes, 1:]]), plain.y)
    track(fitter(plain, X, categorical=["level"]), partial(fit_facts, dummies))


def test_sparse(track):
    problem = replace(sparse_words(15_000, 2500), l2=0.1)
    fit = fitter(problem)
    track(fit, lambda model: fit_facts(problem, model, objective(problem, fit(tol=1e-15).params)))


def test_parquet(track, tmp_path):
    problem, path = synthetic(100_000, 16), tmp_path / "data.parquet"
    table = pa.table({f"x{j}": x for j, x in enumerate(problem.X.T)} | {"y": problem.y})
    pyarrow.parquet.write_table(table, path, use_dictionary=False)
    track(fitter(problem, path, "y"), partial(fit_facts, problem))


def test_predict(track):
    problem = synthetic(600_000, 16)
    model = fitter(problem.head(10_000))()

    def facts(found):
        expected = 1 / (1 + np.exp(-model.intercept - problem.X @ model.coef))
        return {"errors": {"values": np.abs(found[:, 1] / expected - 1).max()}}

    track(partial(model.predict_proba, problem.X), facts)


@pytest.mark.parametrize("order", "CF")
def test_log_loss(track, order):
    problem, params = synthetic(600_000, 16, fortran=order == "F"), np.linspace(-0.3, 0.3, 17)

    def facts(found):
        expected = np.append(objective(problem, params), derivatives(problem, params[None])[0])
        error = np.abs(np.append(*found) - expected).max()
        return {"errors": {"values": error / np.abs(expected).max()}}

    call = partial(fastmle.log_loss, params, problem.X, problem.y)
    track(repeated(call, 3), facts)


def test_threads(track):
    """Bound by arithmetic, so that memory sets no limit to the speed-up.

    Up to 100,000 rows the fit is refined, partly in Python, which leaves little speed-up to lose.
    """
    problem = synthetic(150_000, 100, "linear")
    track(fitter(problem), partial(fit_facts, problem), serial=fitter(problem, n_threads=1))
