import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import fastmle
from tests.reference import simulate

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def test_coefficients(rng):
    X, y = simulate("logistic", 300, 2, rng)
    table = pd.DataFrame({r"$\broken{$": X[:, 0], "copy": X[:, 0], "b": X[:, 1]})
    with pytest.warns(fastmle.AliasedColumnWarning):
        model = fastmle.fit(table, y, family="logistic")
    ax = pyplot.subplots()[1]
    assert fastmle.plot.coefficients(model, ax=ax, exponentiate=True) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        r"$\broken{$",
        "copy (aliased)",
        "b",
    ]
    assert_allclose(ax.lines[1].get_xdata(), np.exp(model.params[[1, 3]]))
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], np.exp(model.conf_int()[[1, 3]])
    )
    with pytest.raises(fastmle.InputError, match="no 'c'"):
        fastmle.plot.coefficients(model, names=["c"])


def test_coefficients_without_standard_errors(rng):
    model = fastmle.fit(*simulate("linear", 300, 2, rng), family="linear", l2=1)
    assert not fastmle.plot.coefficients(model).collections


@pytest.mark.parametrize("family", ["logistic", "linear", "probit"])
def test_bins_show_a_good_fit_and_a_missing_term(family, rng):
    X, y = simulate(family, 200_000, 2, rng)
    model = fastmle.fit(X, y, family=family)
    predicted, observed = fastmle.plot.calibration(model, X, y, bins=10).lines[1].get_data()
    assert len(predicted) == 10
    assert_allclose(observed, predicted, atol=0.03)
    assert np.abs(fastmle.plot.binned_residuals(model, X, y).lines[1].get_ydata()).max() < 0.06
    assert np.abs(fastmle.plot.binned_residuals(model, X**3, y).lines[1].get_ydata()).max() > 0.2


def test_convergence(rng):
    model = fastmle.fit(*simulate("logistic", 300, 2, rng), family="logistic")
    passes, gaps = fastmle.plot.convergence(model).lines[0].get_data()
    assert len(passes) == model.n_iter
    assert gaps[0] > 1e-6 > 1e-15 > gaps[-1]
