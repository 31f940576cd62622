"""Likelihood ratio tests of one family within another."""

import warnings

import numpy as np
import pytest
from scipy import stats

from fastmle import InputError, fit, lr_test
from tests.densities import Sample

FORMULA = "y ~ x + g"


def test_poisson_within_negative_binomial_has_its_size_and_half_rs_p_value(rng):
    X, pvalues = rng.normal(size=(300, 1)), []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(200):
            y = rng.poisson(np.exp(1 + 0.3 * X[:, 0]))
            pvalues.append(lr_test(*(fit(X, y, family=f) for f in ("poisson", "nb"))).pvalue)
    assert 0.01 < np.mean(np.less(pvalues, 0.05)) < 0.09
    assert 0.4 < np.mean(np.equal(pvalues, 1)) < 0.7

    y = rng.poisson(rng.gamma(3, 1, 300))
    smaller, same, wider = (
        fit(X[:, :0], y, family="poisson"),
        fit(X[:, :0], y, family="nb"),
        fit(X, y, family="nb"),
    )
    test = lr_test(smaller, same)
    assert test.statistic == pytest.approx(2 * (same.loglik - smaller.loglik))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, rel=1e-9, abs=0)
    test = lr_test(smaller, wider)
    assert test.pvalue == pytest.approx(
        stats.chi2.sf(test.statistic, [1, 2]).mean(), rel=1e-9, abs=0
    )
    with pytest.raises(InputError, match="Give it an intercept"):
        lr_test(smaller, fit(X, y, family="nb", predictors={"log_theta": "~ 0"}))
    with pytest.raises(InputError, match="differ in family"):
        lr_test(same, fit(X, y, family="poisson", cov="classical"))


def test_nesting_is_judged_in_each_predictor(rng):
    frame = Sample("zero-inflated-negative-binomial", 800, rng).frame

    def model(family, zero, formula=FORMULA):
        return fit(frame, formula, family=family, predictors={"zero": zero})

    smaller, larger = model("zinb", "~ 1"), model("zinb", "~ z + g")
    test = lr_test(smaller, larger)
    assert test.df == 3
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (larger.loglik - smaller.loglik), 3))
    assert lr_test(model("zip", "~ z"), model("zinb", "~ z")).pvalue < 1e-10
    assert lr_test(fit(frame, FORMULA, family="nb"), smaller).df == 1
    with pytest.raises(InputError, match="lacks 'zero~x'"):
        lr_test(model("zinb", "~ x"), larger)
    with pytest.raises(InputError, match="no known distribution"):
        lr_test(fit(frame, FORMULA, family="nb"), larger)
