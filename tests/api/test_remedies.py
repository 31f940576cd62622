"""A remedy works when it is followed from where it was given."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import cross_val_score

import fastmle
from fastmle import InputError, LinearRegression, LogisticRegression, PoissonRegressor, fit
from fastmle.cli import main
from tests.reference import simulate


def arguments(message):
    """Those that a message spells out, the first of each name."""
    found = re.findall(r'(\w+)=("[\w-]+"|None|[\d.e-]*\d)', str(message))
    return {name: eval(value) for name, value in reversed(found)}


@pytest.mark.parametrize(
    "options",
    [{"cov": None}, {"cov": None, "solver": "sgd"}, {"solver": "newton-cg"}, {"l2": 1}],
    ids=str,
)
def test_the_way_to_standard_errors(options, rng):
    X, y = simulate("logistic", 300, 2, rng)
    with pytest.raises(InputError) as caught:
        _ = fit(X, y, family="logistic", **options).stderr
    remedy = arguments(str(caught.value).partition("Fit again")[2])
    assert np.isfinite(fit(X, y, family="logistic", **options | remedy).stderr).all()


def test_no_remedy_leads_past_the_limit_on_errors(rng):
    X, y = scipy.sparse.random_array((50, 10_001), rng=rng), rng.random(50)
    with pytest.raises(InputError, match=r"at most 10,000.*leave out `cluster`"):
        fit(X, y, family="linear", cluster=np.arange(50))
    with pytest.raises(InputError, match="cov=None without `cluster`"):
        fit(X, y, family="linear", cluster=np.arange(50), cov="hc1")


@pytest.mark.parametrize("estimator", [LogisticRegression, PoissonRegressor])
def test_an_estimator_is_told_of_its_own_penalty(estimator):
    X, y = np.c_[[0, 0, 0, 1, 1, 1]], [0, 0, 0, 1, 1, 1]
    with pytest.warns(fastmle.SeparationWarning) as caught:
        estimator().fit(X, y)
    assert estimator(**arguments(caught[0].message)).fit(X, y).model_.converged
    with pytest.raises(InputError, match="ignored") as refusal:
        estimator(l1_ratio=1).fit(X, y)
    assert estimator(**arguments(refusal.value)).fit(X, y).model_.converged


@pytest.mark.parametrize("estimator", [LogisticRegression, LinearRegression])
def test_an_estimator_can_meet_a_new_level(estimator, rng):
    X, y = pd.DataFrame({"g": rng.choice([*"ab"], 300)}), rng.integers(2, size=300)
    new = pd.DataFrame({"g": ["c"] * 2})
    with pytest.raises(InputError) as caught:
        estimator().fit(X, y).predict(new)
    scores = cross_val_score(
        estimator(**arguments(caught.value)), pd.concat([X, new]), [*y, 0, 1], error_score="raise"
    )
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("n_classes", "absent"), [(2, [0]), (2, [1]), (3, [0]), (3, [0, 1]), (4, [2])]
)
def test_a_class_with_no_weight(n_classes, absent, rng):
    X, y = rng.standard_normal((300, 2)), rng.integers(n_classes, size=300)
    kept = ~np.isin(y, absent)
    ours = LogisticRegression(C=1).fit(X, y, sample_weight=kept)
    probabilities = ours.predict_proba(X)
    assert_allclose(probabilities[:, absent], 0, atol=1e-12)
    assert_allclose(np.exp(ours.predict_log_proba(X)), probabilities, atol=1e-12)
    assert not np.isin(ours.predict(X), absent).any()
    assert ours.coef_.shape == (n_classes if n_classes > 2 else 1, 2)
    if n_classes == 4:
        expected = LogisticRegression(C=1).fit(X[kept], y[kept]).predict_proba(X)
        assert_allclose(np.delete(probabilities, absent, axis=1), expected)


def test_bagging_with_a_rare_class(rng):
    X, y = rng.standard_normal((60, 2)), [0] * 30 + [1] * 29 + [2]
    bag = BaggingClassifier(LogisticRegression(C=1), 12, random_state=0).fit(X, y)
    assert_allclose(bag.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("change", "flags", "remedy"),
    [
        ({"x": lambda d: d["y"]}, "", r"--l2 0.0001"),
        ({"w": 0.5}, "--weights w --cov hc1", "--weight-type sampling"),
        ({"g": ["NA", "EU"] * 50}, "", r"--missing-values ''"),
        ({"x": [None, *range(99)]}, "", "--drop-missing"),
        ({"y": [0, 1, 2, 3] * 25}, "", r"--family multinomial"),
        ({"z": ["?", *range(99)]}, "--drop-missing", "--missing-values|?"),
        ({"zip": ["02116", "10001"] * 50}, "", "--text|zip"),
        ({"day": "2024-01-31"}, "", "--exclude|day"),
        ({"id": [f"u{k}" for k in range(100)]}, "", "--exclude|id"),
        ({}, "--max-iter 1", "--max-iter|50"),
    ],
)
def test_the_command_names_its_own_flags(change, flags, remedy, rng, tmp_path, capsys):
    frame = pd.DataFrame({"x": rng.random(100), "y": rng.integers(2, size=100)}).assign(**change)
    frame.to_csv(tmp_path / "d.csv", index=False)
    command = ["fit", str(tmp_path / "d.csv"), *f"--target y --family logistic {flags}".split()]
    main(command)
    pattern, _, value = remedy.partition("|")
    followed = shlex.split(re.search(pattern, capsys.readouterr().err)[0]) + value.split()
    assert (main(command + followed), capsys.readouterr().err) == (0, "")


def test_the_command_leaves_the_callers_names_alone(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("l2=1,x\n1,2\n")
    assert main(["fit", str(tmp_path / "d.csv"), "--target", "y", "--family", "linear"]) == 2
    assert "'l2=1'" in capsys.readouterr().err
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"fastmle {fastmle.__version__}\n"


def test_an_estimator_is_told_only_what_it_can_do(rng):
    X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "z"])
    with pytest.raises(InputError, match=r"leave it out of X\. .*pass X as a matrix"):
        LinearRegression().fit(X, 2 * X["x"])
    assert_allclose(LinearRegression().fit(X.to_numpy(), 2 * X["x"]).coef_, [2, 0], atol=1e-12)

    genes = pd.Series(["AA", "Aa", "aa"] * 20, dtype="category")
    with pytest.raises(InputError, match="number the classes of y"):
        LogisticRegression().fit(X, genes)
    assert len(LogisticRegression().fit(X, genes.cat.codes).classes_) == 3

    begun = LinearRegression(unseen="nan").partial_fit(X.assign(g=["a", "b"] * 30), rng.random(60))
    with pytest.raises(InputError, match=r'Pass unseen="zero"\.'):
        begun.partial_fit(X.assign(g="c"), rng.random(60))
