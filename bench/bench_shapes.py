"""The shapes where fastmle leads least: many classes, text, many targets and small fits."""

from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array

import fastmle
from bench.peers import PEERS
from bench.problems import embeddings, synthetic, tf_idf
from bench.scoring import EQUAL_ACCURACY, gap, objective
from bench.timing import side_by_side

pytestmark = pytest.mark.filterwarnings(r"ignore:::(sklearn|statsmodels|scipy)")
# With each problem, the solvers of scikit-learn that may be the fastest.
SHAPES = {
    "embeddings 100k × 768, 40 classes": (embeddings, ["newton-cg"]),
    "TF-IDF 10k × 20k, 20 classes, C = 10": (partial(tf_idf, 10_000, 20, 10), ["newton-cg"]),
    **{
        f"TF-IDF 25k × 20k, C = {C}": (
            partial(tf_idf, 25_000, 2, C),
            ["newton-cg", "lbfgs", "liblinear"],
        )
        for C in (1, 100)
    },
    "TF-IDF 25k × 20k, L1, C = 10": (partial(tf_idf, 25_000, 2, 10, True), ["liblinear"]),
}


def liblinear(problem, tol):
    """It penalises the intercept. Scaling that by 10 moves no score, and more would slow it."""
    from sklearn.linear_model import LogisticRegression

    C, share = 1 / ((problem.l1 + problem.l2) * len(problem.y)), float(problem.l1 > 0)
    fitted = LogisticRegression(
        C=C, l1_ratio=share, solver="liblinear", tol=tol, intercept_scaling=10, max_iter=5000
    ).fit(problem.X, problem.y)
    return np.append(fitted.intercept_, fitted.coef_)


def loosest(peer, score):
    """The peer at the loosest power of ten for its tolerance that reaches equal accuracy.

    One that stops improving, as in float32, is timed at the tolerance where it did.
    """
    last = np.inf
    for tol in np.logspace(-4, -10, 7):
        if (found := score(peer(tol))) <= EQUAL_ACCURACY:
            break
        if last / 2 < found < 1e-6:
            return partial(peer, 10 * tol)
        last = found
    return partial(peer, tol)


@pytest.mark.parametrize("name", SHAPES)
def test_shape_penalised(benchmark, name):
    (make, solvers), fit = SHAPES[name], fastmle.fit
    problem = make()
    ours = partial(fit, problem.X, problem.y, family=problem.family, l1=problem.l1, l2=problem.l2)
    score = partial(gap, problem, best=objective(problem, ours(tol=1e-13).params))
    found = PEERS[problem.kind] | {"scikit-learn liblinear": liblinear}
    chosen = {peer: found[peer] for peer in (f"scikit-learn {solver}" for solver in solvers)}
    peers = {peer: loosest(partial(solver, problem), score) for peer, solver in chosen.items()}
    model, results = side_by_side(benchmark, ours, peers, 1 if len(problem.y) > 50_000 else 5)
    gaps = {peer: score(params) for peer, params in results.items()}
    benchmark.extra_info.update(label=name, gaps=gaps)
    assert score(model.params) < EQUAL_ACCURACY
    assert min(gaps.values()) > -1e-11


def test_shape_many_targets(benchmark):
    from sklearn.linear_model import Ridge

    X, rng = synthetic(20_000, 100).X, np.random.default_rng(1)
    Y = X @ rng.normal(0, 0.1, (100, 50)) + rng.standard_normal((len(X), 50))
    ours, ridge = (partial(model.fit, X, Y) for model in (fastmle.LinearRegression(), Ridge(1e-12)))
    found, results = side_by_side(benchmark, ours, {"scikit-learn Ridge": ridge}, 15, settle=0.005)
    benchmark.extra_info.update(label="linear 20k × 100, 50 targets", gaps={})
    np.testing.assert_allclose(found.coef_, results["scikit-learn Ridge"].coef_, atol=1e-10)


@pytest.mark.parametrize("family", ["logistic", "linear"])
def test_shape_small(benchmark, family):
    import statsmodels.api as sm

    problem = synthetic(1000, 10, family)

    def peer():
        X = sm.add_constant(problem.X)
        fitted = (
            sm.OLS(problem.y, X).fit() if family == "linear" else sm.Logit(problem.y, X).fit(disp=0)
        )
        return fitted.bse

    def ours():
        return fastmle.fit(problem.X, problem.y, family=family).stderr

    stderr, results = side_by_side(benchmark, ours, {"statsmodels": peer}, 300)
    benchmark.extra_info.update(label=f"{family} 1,000 × 10, with errors", gaps={})
    np.testing.assert_allclose(stderr, results["statsmodels"], rtol=1e-7)


def hashed_words(n_rows, n_words, effects, rng):
    """Words by Zipf's law, hashed to as many columns as there are effects."""
    columns = (rng.zipf(1.2, n_rows * n_words) * 2654435761 % len(effects)).astype(np.int32)
    pointers = np.arange(0, len(columns) + 1, n_words, dtype=np.int32)
    X = csr_array((np.full(len(columns), n_words**-0.5), columns, pointers), (n_rows, len(effects)))
    X.sum_duplicates()
    return X, 1 * (X @ effects > rng.logistic(size=n_rows))


@pytest.mark.parametrize(("n_rows", "n_words"), [(1000, 30), (5000, 100)])
def test_shape_batches(benchmark, n_rows, n_words):
    from sklearn.linear_model import SGDClassifier
    from sklearn.metrics import log_loss

    effects = (rng := np.random.default_rng(0)).normal(0, 2, 2**18)
    batches = [hashed_words(n_rows, n_words, effects, rng) for _ in range(100)]
    X_test, y_test = hashed_words(20_000, n_words, effects, rng)

    def learn(make):
        estimator = make()
        for X, y in batches:
            estimator.partial_fit(X, y, classes=[0, 1])
        return estimator

    sgd = partial(learn, partial(SGDClassifier, loss="log_loss", random_state=0))
    ours = partial(learn, partial(fastmle.LogisticRegression, 1.0))
    found, results = side_by_side(benchmark, ours, {"SGDClassifier": sgd}, 3)
    own, theirs = (
        log_loss(y_test, model.predict_proba(X_test)) for model in (found, results["SGDClassifier"])
    )
    label = f"`partial_fit`, C = 1, 100 hashed batches of {n_rows:,} × 2¹⁸"
    benchmark.extra_info.update(label=f"{label}; log loss {own:.3f} against {theirs:.3f}", gaps={})
    assert own < theirs
