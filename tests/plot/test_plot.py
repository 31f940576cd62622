import io
import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastmle
from fastmle import plot
from tests.after.test_papers import panel
from tests.after.test_pricing import fitted, policies
from tests.expression.conftest import people
from tests.profiles.test_cox import lives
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
    with pytest.raises(fastmle.InputError, match="parameter or column 'c'"):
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


def test_a_term_is_drawn_for_each_level_that_it_interacts_with():
    frame = people()
    model = fastmle.fit(frame, "y ~ ns(z, df=3) * b + a + x + ns(day, df=2)", family="linear")
    ax = fastmle.plot.term(pickle.loads(pickle.dumps(model)), "z", at={"x": 1, "day": "2013-05-01"})
    (z, mean), band = ax.lines[1].get_data(), ax.collections[1].get_paths()[0].vertices[:, 1]
    rows = pd.DataFrame({"z": z, "b": "v", "a": "p", "x": 1, "day": "2013-05-01"})
    margin = np.ptp(frame["z"]) / 16
    assert 0 < z[0] - frame["z"].min() < margin
    assert 0 < frame["z"].max() - z[-1] < margin
    assert_allclose(mean, model.predict(rows))
    assert_allclose(band.max(), model.interval(rows).max())
    assert [text.get_text() for text in fastmle.plot.term(model, "a").get_xticklabels()] == [*"pqr"]
    for name in "x", "day":
        assert np.isfinite(fastmle.plot.term(model, name).lines[0].get_ydata()).all()
    with pytest.raises(fastmle.InputError, match="does not use 'k'"):
        fastmle.plot.term(model, "k")


def test_a_term_is_not_drawn_where_an_alias_makes_it_arbitrary():
    frame = people().query("a != 'r' or b != 'v'").eval("total = x + z")
    with pytest.warns(fastmle.AliasedColumnWarning):
        cells, sums = (
            fastmle.fit(frame, f"y ~ {terms}", family="linear")
            for terms in ("a * b", "x + z + total + a")
        )
    means = [line.get_ydata() for line in fastmle.plot.term(cells, "a").lines]
    assert_allclose(means, frame.pivot_table("y", "b", "a"))
    assert np.isfinite(fastmle.plot.term(sums, "a").lines[0].get_ydata()).all()
    with pytest.raises(fastmle.InputError, match="cannot tell what 'x' does"):
        fastmle.plot.term(sums, "x")


def test_a_term_without_a_formula():
    model = fastmle.fit(people(), "a", family="multinomial", columns=["x", "b"])
    assert_allclose(sum(line.get_ydata() for line in fastmle.plot.term(model, "x").lines), 1)


def test_a_path_and_its_scores(rng):
    X = rng.standard_normal((200, 14))
    path = fastmle.fit_path(X, X[:, 3] + rng.standard_normal(200), family="linear", alphas=20, cv=4)
    ax = fastmle.plot.path(path, Figure().subplots())
    assert ax.get_legend().get_texts()[0].get_text() == "x3"
    assert_allclose(ax.lines[-10].get_ydata(), path.params[:, 4])
    ax = fastmle.plot.cross_validation(path, Figure().subplots())
    assert_allclose(ax.lines[-1].get_ydata(), path.cv_deviance)
    assert ax.lines[0].get_xdata()[0] == path.alphas[path.best]


def test_an_event_study_runs_along_time(rng):
    frame = panel(rng)
    model = fastmle.fit(frame, "y ~ x + i(year, treated, ref=2009) | firm + year", family="linear")
    table = plot.table(ax := plot.event_study(model))
    assert table["time"] == [*range(2007, 2013)]
    assert table["is_reference"] == [year == 2009 for year in table["time"]]
    np.testing.assert_array_equal(table["upper"], np.insert(model.conf_int()[1:, 1], 2, 0))
    np.testing.assert_array_equal(
        ax.lines[1].get_xydata().T, [[2007, 2008, 2010, 2011, 2012], model.params[1:]]
    )
    with pytest.raises(fastmle.InputError, match="needs one term"):
        plot.event_study(fastmle.fit(frame, "y ~ x", family="linear"))


def test_an_event_study_marks_each_reference_and_sorts_numbers_held_as_text(rng):
    frame = panel(rng)
    formula = "y ~ i(year, treated, ref=c(2008, 2009, -1000)) | firm + year"
    table = plot.table(plot.event_study(fastmle.fit(frame, formula, family="linear")))
    assert table["time"] == [*range(2007, 2013)]
    assert table["is_reference"] == [year in (2008, 2009) for year in table["time"]]
    frame["year"] = (frame.year - 2000).astype(str)
    model = fastmle.fit(frame, "y ~ i(year, treated, ref='9') | firm + year", family="linear")
    assert [*map(int, plot.table(plot.event_study(model))["time"])] == [*range(7, 13)]


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_survival_curves(family, rng):
    model = fastmle.fit(frame := lives(rng), "Surv(stop, event) ~ x", family=family)
    table = plot.table(plot.survival(model, frame[:2], labels=["a", "b"])).to_frame().reset_index()
    second = table[table.row == "b"]
    assert_allclose(second.survival, model.survival(frame[1:2], second.time)[0])
    assert second.survival.iloc[0] == 1 > 0.5 > second.survival.iloc[-1]
    with pytest.raises(fastmle.InputError, match="1 to 20 rows"):
        plot.survival(model, frame)


def test_groups_are_learnt_from_an_array(rng):
    X, y = rng.normal(size=(200, 2)), rng.normal(size=200)
    assert (
        fastmle.fit(X, y, family="linear").calibration(X, "qcut(x0, 4)", y=y)["weight"] == [50] * 4
    )


def test_one_way_draws_rates_and_cuts_a_number(rng):
    model = fitted(frame := policies(rng), "poisson")
    table = plot.table(ax := plot.one_way(model, frame, "age"))
    assert table.to_dict() == model.calibration(frame, "qcut(age, 10)").to_dict()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.divide(table["actual"], table["weight"]))
    assert "veh_age [1, 3)" in plot.table(plot.coefficients(model))["name"]


def test_classes_and_levels_share_a_short_legend(rng):
    model = fastmle.fit(policies(rng), "grade ~ age * region", family="ordinal")
    table = plot.table(ax := plot.term(model, "age")).to_frame()
    assert len(ax.get_legend().get_texts()) == 3 + 3
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 9
    np.testing.assert_allclose(table.groupby(["curve", "age"])["mean"].sum(), 1)
