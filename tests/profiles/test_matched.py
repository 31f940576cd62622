"""The conditional logit, against a sum over every way to choose each set's cases."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

from fastmle import (
    AliasedColumnWarning,
    InferenceWarning,
    InputError,
    SeparationWarning,
    cross_validate,
    fit,
)

FORMULA = "y ~ x + z | set"


def matched(rng, n=240, n_sets=40, slope=1.0):
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(0, 2, n) * 1.0})
    frame["set"] = sets = rng.integers(0, n_sets, n)
    frame["y"] = rng.random(n) < expit(slope * frame.x - frame.z + rng.normal(size=n_sets)[sets])
    return frame.assign(w=rng.integers(0, 3, n), o=rng.normal(size=n) / 3, own=1.0 + sets % 3)


def clogit(frame, formula=FORMULA, **options):
    return fit(frame, formula, family="conditional-logistic", **options)


def by_set(frame, coef):
    """Each one's weight, log-likelihood, gradient and information."""
    for _, rows in frame.groupby("set"):
        X, y = rows[["x", "z", "o"]].to_numpy(), rows.y.to_numpy()
        totals = np.array(
            [X[[*cases]].sum(axis=0) for cases in combinations(range(len(y)), y.sum())]
        )
        logs, totals = totals @ [*coef, 1], totals[:, :2]
        centred = totals - (mean := softmax(logs) @ totals)
        loglik = y @ X @ [*coef, 1] - logsumexp(logs)
        yield rows.own.iloc[0], loglik, y @ X[:, :2] - mean, (centred.T * softmax(logs)) @ centred


def test_it_is_the_optimum_of_its_definition(rng):
    model = clogit(frame := matched(rng), offset="o")
    _, loglik, gradient, information = map(sum, zip(*by_set(frame, model.coef), strict=True))
    assert_allclose(gradient, 0, atol=1e-9)
    assert_allclose([model.loglik, *model.cov.flat], [loglik, *np.linalg.inv(information).flat])


def test_robust_errors_take_a_set_as_one(rng):
    frame = matched(rng)
    model = clogit(frame, offset="o", weights="own", weight_type="sampling", cov="hc0")
    w, _, scores, informations = map(np.array, zip(*by_set(frame, model.coef), strict=True))
    spread = (w[:, None] * scores) @ np.linalg.inv(np.tensordot(w, informations, 1))
    assert_allclose(model.cov, len(w) / (len(w) - 1) * spread.T @ spread, 1e-7)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_a_frequency_weight_is_copies_in_the_set(cov, rng):
    frame = matched(rng)
    found = clogit(frame, weights="w", weight_type="frequency", cov=cov)
    wanted = clogit(frame.loc[frame.index.repeat(frame.w)], cov=cov)
    assert_allclose([found.params, found.stderr], [wanted.params, wanted.stderr], 1e-9)
    assert_allclose([found.bic, found.concordance], [wanted.bic, wanted.concordance], 1e-9)
    assert found.evaluate(frame)["log_prob"] * found.n_obs == pytest.approx(found.loglik)


@pytest.mark.parametrize("slope", [1, 60])
def test_large_sets_have_nearly_no_bias_to_remove(slope, rng):
    frame = matched(rng, 3000, 2, slope)
    exact, absorbed = clogit(frame), fit(frame, FORMULA, family="logistic")
    assert exact.converged
    assert (np.abs(exact.params - absorbed.params) < 0.4 * exact.stderr).all()
    assert_allclose(exact.stderr, absorbed.stderr, 0.1 if slope > 1 else 0.01)


def test_pairs_have_half_the_absorbed_estimate_which_is_refused(rng):
    frame = matched(rng, 600, 1).assign(set=np.arange(600) // 2)
    with pytest.raises(InputError, match=r"2 rows a level.*conditional-logistic.*biased_ok"):
        fit(frame, FORMULA, family="logistic")
    absorbed = fit(frame, FORMULA, family="logistic", biased_ok=True)
    assert_allclose(2 * clogit(frame).params, absorbed.params, 1e-7)


def test_labels_aliases_and_separation(rng):
    frame = matched(rng).assign(level=lambda d: np.sqrt(d.set), rare=lambda d: d.y & (d.index < 30))
    wanted = clogit(frame)
    with pytest.warns(AliasedColumnWarning, match="level"):
        found = clogit(
            frame.assign(y=np.where(frame.y, "ill", "well")),
            "y ~ x + z + level | set",
            positive="ill",
        )
    assert_allclose(found.predict(frame), np.exp(frame[["x", "z"]] @ wanted.coef), 1e-8)
    with pytest.warns(SeparationWarning, match="rare"):
        found = clogit(frame, "y ~ x + z + rare | set")
    rest = clogit(frame, where="!rare")
    assert_allclose([found.params[:2], found.stderr[:2]], [rest.params, rest.stderr], 1e-8)
    with pytest.warns(SeparationWarning, match="'x'"):
        assert clogit(frame.assign(y=frame.x > 0), "y ~ x | set").loglik > -1e-9


@pytest.mark.parametrize(
    ("formula", "options", "match"),
    [
        ("y ~ x", {}, "one factor after a bar"),
        ("y ~ x | set + z", {}, "one factor after a bar"),
        ("I(y / 2 + z / 4) ~ x | set", {}, "proportions"),
        ("I(x > 99 | set == 3) ~ x | set", {}, "No set has both"),
        (FORMULA, {"cluster": "w"}, "differs among the rows of a set"),
        (FORMULA, {"weights": "w"}, "what the weights mean"),
        (FORMULA, {"weights": "w", "weight_type": "sampling"}, "differ among"),
        (FORMULA, {"weights": 0.5, "weight_type": "frequency"}, "must be whole"),
        (FORMULA, {"weights": 1e6, "weight_type": "frequency"}, "limit.*logistic"),
    ],
)
def test_mistakes(formula, options, match, rng):
    with pytest.raises(InputError, match=match):
        clogit(matched(rng), formula, **options)


def test_folds_keep_each_set_whole(rng):
    frame = matched(rng)
    folds = cross_validate(frame, FORMULA, family="conditional-logistic").folds
    assert (frame.assign(fold=folds).groupby("set")["fold"].nunique() == 1).all()
    with pytest.raises(InputError, match="must stay in one fold"):
        cross_validate(frame, "y ~ x | set:z", family="conditional-logistic")


def test_cases_are_modelled_and_not_controls(rng):
    frame = matched(rng)
    named = frame.assign(y=np.where(frame["y"], "Case", "Control"))
    assert_allclose(clogit(named).params, clogit(frame).params)


def test_what_is_constant_in_each_set_has_no_ratio(rng):
    with pytest.warns(AliasedColumnWarning):
        model = clogit(frame := matched(rng), "y ~ z + own | set")
    with pytest.warns(InferenceWarning, match="NaN"):
        table = model.relativities(frame, at={"own": [1, 2]})
    assert [*table["variable"]] == ["z", "z", "own", "own"]
    assert_allclose(table["ratio"], [1, np.exp(model.params[0]), 1, np.nan])
