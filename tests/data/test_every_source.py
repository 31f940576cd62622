"""Every layout and source gives the model that the dense array gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, InputError, SeparationWarning, fit
from fastmle.data.sources import store
from tests.reference import assert_same_fit, figures, objective
from tests.sources import MATRICES, PREDICTORS, TABLES, dummies, table

ROLES = ("weights", "offset", "cluster", "where")
# Readers differ in how they convert columns. After that, every source is one of these.
BACK_ENDS = ["pandas", "folder", "CSR", "Dask frame with unknown categories", "Dask array"]
every_reader = pytest.mark.parametrize("both", [*TABLES, *MATRICES], indirect=True)
every_back_end = pytest.mark.parametrize("both", BACK_ENDS, indirect=True)


@pytest.fixture
def both(request, tmp_path, monkeypatch):
    """Fits a frame from this source and as a dense array. Also returns both X's."""
    monkeypatch.setattr(store, "_PART_BYTES", 20_000)  # Several parts, even for small files.

    def fit_both(frame, predictors=PREDICTORS, **options):
        drop = (
            ()
            if options.get("l2") or options.get("l1")
            else ("colour", "month")[options.get("fit_intercept") is False :]
        )
        dense = dummies(frame, predictors, drop)
        if "weights" in options:
            options.setdefault("weight_type", "frequency")
        arrays = options | {
            role: frame[options[role]].to_numpy() for role in ROLES if role in options
        }
        if request.param in TABLES:
            X = TABLES[request.param](frame, tmp_path)
            model = fit(X, "y", columns=predictors, categorical=["month"], **options)
            assert model.names[-dense.shape[1] :] == tuple(dense.columns)
        else:
            X = MATRICES[request.param](dense.to_numpy())
            model = fit(X, frame["y"], **arrays)
        exact = {key: value for key, value in arrays.items() if key != "solver"}
        kept = exact.pop("where", slice(None))
        exact |= {role: exact[role][kept] for role in ROLES if role in exact}
        twin = fit(dense.to_numpy()[kept], frame["y"].to_numpy()[kept], **exact)
        return model, twin, X, dense.to_numpy()

    return fit_both


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "cov": "hc3"},
        {"weights": "w", "weight_type": "sampling", "fit_intercept": False},
        {"cluster": "group", "solver": "newton-cg", "cov": "hc1"},
    ],
    ids=str,
)
@every_back_end
def test_estimates_inference_and_predictions(both, options, plain_family):
    frame = table(plain_family, 1500)
    model, expected, X, dense = both(frame, family=plain_family, **options)
    assert_same_fit(model, expected, 1e-6)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-9)
    assert_allclose(model.interval(X), expected.interval(dense), atol=1e-6)
    assert model.evaluate(X, frame["y"], weights=frame["w"]) == pytest.approx(
        expected.evaluate(dense, frame["y"], weights=frame["w"])
    )


@pytest.mark.parametrize(
    ("solver", "gap"), [("newton", 1e-12), ("newton-cg", 1e-12), ("sgd", 5e-5)]
)
@every_back_end
def test_each_solver_with_a_penalty_and_an_offset(both, solver, gap, plain_family):
    frame = table(plain_family, 1500)
    model, expected, _, dense = both(
        frame, family=plain_family, l2=0.01, offset="shift", solver=solver
    )
    found = objective(model, dense, frame["y"], offset=frame["shift"], l2=0.01)
    assert found == pytest.approx(expected.history[-1].objective, rel=gap)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "multinomial", "weights": "w", "cov": "hc1"},
        {"family": "multinomial", "cluster": "group", "solver": "newton-cg", "cov": "hc0"},
        {"family": "multinomial", "l1": 0.01, "l2": 0.01, "solver": "newton-cg"},
        {"family": "poisson", "weights": "w", "dispersion": "pearson", "cov": "classical"},
        {"family": "probit", "dispersion": "pearson", "solver": "sgd", "tol": 1e-20, "cov": "hc1"},
        {"family": "poisson", "offset": "shift", "l1": 0.01, "l2": 0.01, "standardize": True},
    ],
    ids=str,
)
@every_back_end
def test_classes_counts_and_the_elastic_net(both, options):
    frame = table(options["family"], 1500)
    model, expected, X, dense = both(frame, **options)
    assert_allclose(model.params, expected.params, rtol=1e-6, atol=1e-8)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-8, nan_ok=True)
    scores = expected.evaluate(dense, frame["y"], offset=0, weights=1)
    assert model.evaluate(X, frame["y"], offset=0, weights=1) == pytest.approx(scores, nan_ok=True)
    if "cov" in options:
        assert_allclose(model.stderr, expected.stderr, rtol=1e-6)


@every_back_end
@pytest.mark.parametrize("family", ["logistic", "linear"])
def test_enough_rows_to_subsample(both, family, monkeypatch):
    monkeypatch.setattr(store, "_PART_BYTES", 500_000)
    model, expected, *_ = both(table(family, 101_000), family=family, weights="count")
    assert_same_fit(model, expected, 1e-3)


@pytest.mark.parametrize("solver", ["newton", "newton-cg"])
@every_back_end
@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_aliasing_and_separation(both, solver, family):
    frame = table("logistic", 1500)
    frame = frame.assign(is_red=frame["colour"] == "red", y=frame["y"] * (frame["month"] != 10))
    with pytest.warns(AliasedColumnWarning), pytest.warns(SeparationWarning):
        model, expected, *_ = both(frame, ["is_red", *PREDICTORS], family=family, solver=solver)
    for names in ("aliased", "separated"):
        assert [*map(model.names.index, getattr(model, names))] == [
            *map(expected.names.index, getattr(expected, names))
        ]
    assert model.loglik == pytest.approx(expected.loglik, rel=1e-10)
    if solver == "newton":
        assert_allclose(model.stderr, expected.stderr, rtol=1e-6)


@every_reader
@pytest.mark.parametrize("family", ["logistic", "linear"])
def test_missing_values_are_refused_or_dropped_and_counted(both, family):
    frame = table(family, 1500)
    frame.loc[[700, 1499], "a"] = frame.loc[[700, 900], "y"] = np.nan
    model, expected, X, _ = both(frame, family=family, missing="drop")
    assert (model.n_dropped, model.n_obs) == (3, 1497)
    assert_same_fit(model, expected)
    eta = np.asarray(model.linear_predictor(X, missing="nan"))
    assert np.flatnonzero(np.isnan(eta)).tolist() == [700, 1499]
    with pytest.raises(
        InputError,
        match=r"(row 700|line 702|(parquet,|Partition \d: X at) row \d+), column ('a'|0) is NaN",
    ):
        np.asarray(model.predict(X))
    with pytest.raises(InputError, match="missing"):
        both(frame, family=family)


@every_reader
def test_every_column_and_role(both):
    frame = table("logistic", 1500)
    options = {"weights": "w", "offset": "shift", "cluster": "group"}
    model, expected, X, dense = both(frame, family="logistic", **options)
    assert_same_fit(model, expected, 1e-6)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-9)
    assert_allclose(model.interval(X, offset=0), expected.interval(dense, offset=0), atol=1e-6)


def poisoned(family, n_rows):
    """The rows that `keep` leaves out hold all that would change a fit, or stop it."""
    frame = table(family, n_rows)
    rows = np.arange(n_rows)
    frame["keep"] = (rows % 7 != 0) & ((rows < n_rows / 5) | (rows > n_rows / 2))
    frame.loc[~frame["keep"], ["y", "w", "group"]] = -7, -1, 99
    frame.loc[~frame["keep"], "a"] = np.resize([np.nan, 1e300, np.inf], (~frame["keep"]).sum())
    return frame


@every_reader
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning:pandas")
def test_where_gives_the_fit_of_its_rows(both):
    frame = poisoned("probit", 1500)
    options = {"weights": "w", "offset": "shift", "cluster": "group", "where": "keep"}
    model, expected, X, dense = both(frame, family="probit", **options)
    assert_same_fit(model, expected, 1e-6)
    assert figures(model) == pytest.approx(figures(expected), rel=1e-9)
    assert_allclose(model.pvalues, expected.pvalues, rtol=1e-5)
    keep = frame["keep"].to_numpy()
    scores = expected.evaluate(dense[keep], frame["y"][keep], offset=0, weights=1)
    assert model.evaluate(X, frame["y"], where=keep, offset=0, weights=1) == pytest.approx(scores)


@every_back_end
@pytest.mark.parametrize(
    ("n_rows", "options", "tolerance"),
    [
        (1500, {"cov": "hc1"}, 1e-7),
        (1500, {"solver": "newton-cg", "l2": 0.01, "standardize": True}, 1e-6),
        (1500, {"solver": "newton-cg", "l1": 0.01}, 1e-6),
        (1500, {"solver": "sgd", "tol": 1e-14}, 1e-4),
    ],
    ids=str,
)
def test_where_with_each_solver(both, n_rows, options, tolerance, family):
    model, expected, *_ = both(poisoned(family, n_rows), family=family, where="keep", **options)
    assert_allclose(model.params, expected.params, rtol=tolerance, atol=tolerance)
    assert model.n_obs == expected.n_obs


@every_back_end
def test_where_with_enough_rows_to_subsample(both, monkeypatch):
    monkeypatch.setattr(store, "_PART_BYTES", 500_000)
    model, expected, *_ = both(poisoned("logistic", 180_000), family="logistic", where="keep")
    assert_same_fit(model, expected, 1e-3)
