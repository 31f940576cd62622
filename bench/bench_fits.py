"""Whole calls of `fit`, warm, beside the peers that might be the fastest."""

from functools import lru_cache, partial

import pytest

import fastmle
from bench.peers import PEERS, averaged_sgd, installed
from bench.problems import PROBLEMS
from bench.scoring import EQUAL_ACCURACY, gap
from bench.screening import contenders, screen
from bench.timing import extra_memory, read, side_by_side

pytestmark = pytest.mark.filterwarnings(r"ignore:::(sklearn|glum|skglm|statsmodels|daal4py|onedal)")
TALL, RAW, WIDE = "logistic 4M × 32", "logistic 2M × 32, raw scales", "logistic 200k × 500"
SGD_ACCURACY = 5e-5


@lru_cache(maxsize=1)
def load(name):
    problem = PROBLEMS[name]()
    return problem, screen(problem)


def measure(benchmark, problem, screening, others, rounds, **options):
    """Time a fit beside `others`, and record what it cost and how close everyone came."""
    ours = partial(
        fastmle.fit, problem.X, problem.y, family=problem.family, l1=problem.l1, **options
    )
    model, results = side_by_side(
        benchmark, ours, others | {"read": partial(read, problem.X)}, rounds
    )
    score = partial(gap, problem, best=screening["optimum"])
    benchmark.extra_info.update(
        gap=score(model.params),
        passes=model.n_passes,
        memory=extra_memory(ours),
        data_bytes=problem.X.nbytes,
        gaps={name: score(results[name]) for name in others},
    )
    assert model.converged
    return benchmark.extra_info["gap"]


@pytest.mark.parametrize(
    ("name", "cov"),
    [(name, cov) for name in PROBLEMS for cov in (["auto", None] if name == WIDE else ["auto"])],
)
def test_newton(benchmark, name, cov):
    problem, screening = load(name)
    peers = {
        peer: partial(PEERS[problem.kind][peer], problem, tol)
        for peer, tol in contenders(screening).items()
    }
    benchmark.extra_info.update(
        label=name + ", cov=None" * (cov is None), screening=screening["peers"]
    )
    rounds = 5 if len(problem.y) > 10_000 else 300
    assert measure(benchmark, problem, screening, peers, rounds, cov=cov) < EQUAL_ACCURACY


@pytest.mark.parametrize("name", [RAW, TALL])
def test_sgd(benchmark, name):
    problem, screening = load(name)
    peers = (
        {"SGDClassifier, 5 epochs": partial(averaged_sgd, problem)}
        if installed("scikit-learn")
        else {}
    )
    benchmark.extra_info["label"] = f"SGD: {name}"
    assert measure(benchmark, problem, screening, peers, 3, solver="sgd") < SGD_ACCURACY


@pytest.mark.parametrize("cov", ["hc1", "hc3"])
def test_robust_errors(benchmark, cov):
    problem, screening = load(TALL)
    classical = {"classical": lambda: fastmle.fit(problem.X, problem.y, family="logistic").params}
    benchmark.extra_info["label"] = f'{TALL} with cov="{cov}", against classical errors'
    assert measure(benchmark, problem, screening, classical, 9, cov=cov) < EQUAL_ACCURACY


def test_ten_times_the_rows(benchmark):
    problem, _ = load(TALL)
    whole, tenth = (
        partial(fastmle.fit, p.X, p.y, family="logistic") for p in (problem, problem.head(400_000))
    )
    benchmark.extra_info["label"] = f"{TALL}, against a tenth of its rows"
    assert side_by_side(benchmark, whole, {"tenth": tenth}, 9)[0].converged


@pytest.mark.parametrize("name", [TALL, WIDE])
def test_one_thread(benchmark, name):
    problem, _ = load(name)
    fit = partial(fastmle.fit, problem.X, problem.y, family="logistic")
    benchmark.extra_info["label"] = f"{name} on one thread, against all"
    assert side_by_side(benchmark, partial(fit, n_threads=1), {"all": fit}, 9)[0].converged
