"""Fits of arrays against the reference, and each option of `fit`."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmle
from bench.timing import extra_memory
from fastmle import fit
from tests import reference
from tests.reference import assert_same_fit, figures, simulate
from tests.strategies import CONVEX, LAYOUTS, ONE_PREDICTOR, fittable


@given(fittable(), st.booleans(), st.booleans(), st.booleans())
def test_small_fits_reach_rounding_level(p, weighted, shifted, intercept):
    assume(intercept or p.family != "ordinal")
    options = {"weights": p.weights if weighted else None, "fit_intercept": intercept}
    if shifted and p.family != "multinomial":
        options["offset"] = np.sin(np.arange(len(p.y)))
    # The offset is no part of the truth, so counts may look overdispersed.
    errors = {"cov": "classical", "weight_type": "frequency" if weighted else None}
    assert_same_fit(
        fit(p.X, p.y, family=p.family, **errors, **options),
        reference.fit(p.family, p.X, p.y, **options),
        1e-7,
    )


@given(fittable(), st.sampled_from([1e-6, 0.01, 10.0]), st.booleans())
def test_ridge(p, l2, intercept):
    assume(intercept or p.family != "ordinal")
    X, options = 3 * p.X + 5, {"weights": p.weights, "l2": l2, "fit_intercept": intercept}
    model, exact = (
        fit(X, p.y, family=p.family, **options),
        reference.fit(p.family, X, p.y, **options),
    )
    assert_allclose(model.params, exact.params, rtol=1e-8, atol=1e-10)
    objective = model.deviance / (2 * p.weights.sum()) + l2 / 2 * (model.coef**2).sum()
    rel = 1e-12 if model.theta is None else 1e-8  # The deviance moves with theta, to first order.
    assert [objective, model.history[-1].objective] == pytest.approx([exact.objective] * 2, rel=rel)


@given(fittable())
def test_loglik_is_the_summed_loss(p):
    model, n = fit(p.X, p.y, family=p.family), len(p.y)
    assume(p.family != "tweedie")  # It has none, as in R.
    each = model.log_prob(p.X, p.y)
    if p.family == "gamma":  # As in R, its `loglik` is at a dispersion of deviance / n.
        shape = n / model.deviance
        each = stats.gamma.logpdf(p.y, shape, scale=model.predict(p.X) / shape)
    assert model.loglik == pytest.approx(each.sum(), rel=1e-12)
    if p.family == "logistic":
        assert model.loglik == pytest.approx(
            -n * fastmle.log_loss(model.params, p.X, p.y)[0], rel=1e-12
        )
    if p.family == "linear":
        variance = fastmle.squared_loss(model.params, p.X, p.y)[0]
        assert model.sigma**2 == pytest.approx(variance, rel=1e-12)
        assert model.sigma_unbiased**2 == pytest.approx(variance * n / (n - len(model.params)))


@given(fittable(), st.sampled_from(["frequency", "precision", "sampling"]))
def test_rows_of_weight_zero_are_absent(p, kind):
    kept, options = p.weights > 0, {"family": p.family, "weight_type": kind}
    X, y = (
        np.where(kept[:, None], p.X, 1e200),
        np.where(kept, p.y, 7 if p.family in ONE_PREDICTOR else 0),
    )
    model, expected = (
        fit(X, y, weights=p.weights, **options),
        fit(X[kept], y[kept], weights=p.weights[kept], **options),
    )
    assert_same_fit(model, expected)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-9)


@given(fittable(), st.integers(-250, 250))
def test_scaling_a_column_scales_only_its_parameter(p, power):
    X = p.X.copy()
    X[:, 0] *= 10.0**power
    model, expected = fit(X, p.y, family=p.family), fit(p.X, p.y, family=p.family)
    factor = np.where(np.equal(model.names, "x0"), 10.0**power, 1.0)
    assert_allclose(model.params * factor, expected.params, atol=1e-10)
    assert_allclose(model.stderr * factor, expected.stderr, rtol=1e-6)
    assert model.loglik == pytest.approx(expected.loglik, rel=1e-12, nan_ok=True)


@given(fittable())
def test_fitting_a_models_samples_recovers_it(p):
    model, X = fit(p.X, p.y, family=p.family), np.tile(p.X, (20, 1))
    again = fit(X, model.sample(X, random_state=p.seed + 1), family=p.family)
    # The limit is 5 errors for 60 examples. With more, it keeps the same chance of a false alarm.
    limit = stats.norm.isf(stats.norm.sf(5) * 60 / settings().max_examples)
    assert reference.distance(model, again) < limit
    assert model.sigma is None or again.sigma == pytest.approx(model.sigma, rel=0.06)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_model_and_is_untouched(layout, family, rng):
    # Each layout meets each type, and so does each family.
    dtype = ["f8", "f4", "i4"][([*CONVEX].index(family) + [*LAYOUTS].index(layout)) % 3]
    X, y = simulate(family, 9001, 9, rng)
    X = (10 * X).astype(dtype)
    given_X, given_y = LAYOUTS[layout](X), y.copy()
    model, expected = fit(given_X, given_y, family=family), fit(X.astype(float), y, family=family)
    assert_same_fit(model, expected)
    assert_allclose(model.linear_predictor(given_X), X @ model.coef.T + model.intercept, atol=1e-12)
    assert_array_equal(given_X, X)
    assert_array_equal(given_y, y)


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"cov": "hc3"}])
def test_a_read_only_memmap_is_not_copied(options, family, tmp_path, rng):
    order = "CF"[([*CONVEX].index(family) + len(options)) % 2]  # Each family meets both.
    options = {"cov": "hc1"} if "cov" in options and family not in ONE_PREDICTOR else options
    X, y = simulate(family, 400_000, 20, rng)
    np.save(tmp_path / "X.npy", X.astype(np.float32, order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert fit(X, y, family=family, **options).converged
    allowance = (0.1 if family in ONE_PREDICTOR else 0.2) * X.nbytes  # Each class has its sums.
    assert extra_memory(lambda: fit(X, y, family=family, **options)) < allowance


@pytest.mark.parametrize(
    "labels",
    [
        (False, True),
        ("no", "yes"),
        ("no", "Yes"),
        (-1, 1),
        (1, 2),
        (-1.0, 1.0),
        (b"a", b"b"),
        (3, 10),
    ],
)
@pytest.mark.parametrize("dtype", [None, object])
def test_any_two_labels(labels, dtype, rng):
    X, y = simulate("logistic", 300, 2, rng)
    expected, coded = fit(X, y, family="logistic"), np.array(labels, dtype)[y.astype(int)]
    model = fit(X, coded, family="logistic")
    assert tuple(model.classes) == labels
    assert_array_equal(model.params, expected.params)
    assert_array_equal(model.predict(X) == labels[1], expected.predict(X) == 1)
    assert_array_equal(model.log_prob(X, coded), expected.log_prob(X, y))

    flipped = fit(X, coded, family="logistic", positive=labels[0])
    assert tuple(flipped.classes) == labels[::-1]
    assert_allclose(flipped.params, -expected.params)
    assert_allclose(flipped.log_prob(X, coded), expected.log_prob(X, y))


def test_labels_in_mixed_case(rng):
    X, y = simulate("logistic", 300, 2, rng)
    words = np.where(y, rng.choice(["yes", "Yes", "YES"], 300), rng.choice(["no", "No"], 300))
    model = fit(X, words, family="logistic")
    assert_array_equal(model.params, fit(X, y, family="logistic").params)
    assert model.log_prob(X, words).sum() == pytest.approx(model.loglik)


@pytest.mark.parametrize("n_rows", [500, 150_000])
def test_a_good_start_saves_work_and_a_bad_one_does_no_harm(n_rows, family, rng):
    X, y = simulate(family, n_rows, 4, rng)
    X *= [1, 10, 100, 1000]
    model = fit(X, y, family=family)
    for start in (model, model.params):
        assert fit(X, y, family=family, start=start, theta=model.theta).n_iter <= 2
        assert_same_fit(fit(X, y, family=family, start=start), model, 1e-3)
    for value in (3, -1e6, 1e300):
        assert_same_fit(
            fit(X, y, family=family, start=np.full_like(model.params, value)), model, 1e-3
        )


def test_a_model_as_start_is_matched_by_name(rng):
    X, y = simulate("logistic", 2000, 3, rng)
    X[:, 2] = rng.standard_normal(2000)
    cold = fit(X, y, family="logistic")
    warm = fit(X, y, family="logistic", start=fit(X[:, :2], y, family="logistic"))
    assert warm.n_iter < cold.n_iter
    assert_same_fit(warm, cold)


@pytest.mark.parametrize("solver", ["newton", "sgd"])
@pytest.mark.parametrize("n_rows", [500, 150_000])
def test_the_callback_gets_each_row_of_a_falling_history(solver, n_rows, family, rng):
    X, y, rows = *simulate(family, n_rows, 4, rng), []
    model = fit(X, y, family=family, solver=solver, callback=rows.append, **reference.fixed(family))
    assert tuple(rows) == model.history
    assert [row.iteration for row in rows] == [*range(1, model.n_iter + 1)]
    assert (np.diff([row.objective for row in rows]) < 1e-14).all()
    assert rows[-1].objective == pytest.approx(model.deviance / (2 * n_rows), rel=1e-14)


def test_a_fit_that_did_not_converge_says_so(rng):
    X, y = simulate("logistic", 500, 4, rng)
    with pytest.warns(fastmle.ConvergenceWarning, match="1 iteration.*Raise `max_iter`"):
        model = fit(X, y, family="logistic", max_iter=1)
    assert not model.converged
    assert model.n_iter == 1
    assert model.loglik == pytest.approx(model.log_prob(X, y).sum())
    assert "Not converged" in str(model.summary())


def test_tol_trades_accuracy_for_passes(rng):
    X, y = simulate("logistic", 150_000, 4, rng)
    best = reference.fit("logistic", X, y).objective
    loose, tight = (fit(X, y, family="logistic", tol=tol) for tol in (1e-3, 1e-30))
    assert loose.n_passes < tight.n_passes
    assert fastmle.log_loss(loose.params, X, y)[0] / best - 1 < 1e-3
    assert np.abs(fastmle.log_loss(tight.params, X, y)[1]).max() < 1e-14


def test_an_intercept_alone(family, rng):
    y = simulate(family, 100, 1, rng)[1]
    model = fit(np.empty((100, 0)), y, family=family)
    row = np.empty((1, 0))
    mean = model.predict(row) if model.classes is None else model.predict_proba(row) @ model.classes
    assert mean == pytest.approx(y.mean())
    assert model.deviance == pytest.approx(model.null_deviance)
