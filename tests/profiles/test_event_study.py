"""An interaction whose margin the effects determine is measured from its reference level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, fit

PATH = np.array([1.0, 0.0, 3.0, 5.0])
KINDS = {
    "number": lambda treated: treated * 1.0,
    "truth": lambda treated: treated,
    "text": lambda treated: np.where(treated, "yes", "no"),
}


@pytest.fixture
def study(rng):
    ids, t = np.indices((40, 4)).reshape(2, -1)
    y = rng.normal(size=40)[ids] + t**2 + (ids % 2) * PATH[t] + rng.normal(0, 1e-4, 160)
    return pd.DataFrame({"id": ids, "t": t + 1, "treated": ids % 2 == 1, "post": t > 1, "y": y})


def effects(model):
    """By period, with 0 for one that has no parameter."""
    found = np.zeros(4)
    for name, value in zip(model.names, model.params, strict=True):
        if ":" in name:
            found[int(name.split(")[")[1][0]) - 1] = value
    return found


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("C(t, ref=2):treated | id + t", {}),
        ("treated:C(t) | factor(t) + id", {"reference": {"t": 2}}),
        ("C(t, ref=2):treated + C(id) + C(t)", {}),
        ("C(t, ref=2):treated + C(t) | id", {}),
    ],
)
def test_effects_are_measured_from_the_reference(right, options, kind, study):
    study["treated"] = KINDS[kind](study["treated"])
    model = fit(study, f"y ~ {right}", family="linear", **options)
    assert_allclose(effects(model), PATH, atol=1e-3)
    assert model.df_resid == 160 - 40 - 3 - 3
    untreated = study.assign(treated=study["treated"][0])
    gains = model.predict(study) - model.predict(untreated)
    assert_allclose(gains[4:8], PATH, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_with_a_main_effect_that_is_absorbed(kind, study):
    study["treated"] = KINDS[kind](study["treated"])
    with pytest.warns(AliasedColumnWarning, match=r"0: 'treated(\[yes\])?'\."):
        model = fit(study, "y ~ treated + C(t, ref=2):treated | id + t", family="linear")
    assert_allclose(effects(model), PATH, atol=1e-3)


def test_the_first_level_is_the_reference_by_default(study):
    model = fit(study, "y ~ C(t):treated | id + t", family="linear")
    assert_allclose(effects(model), PATH - 1, atol=1e-3)


@pytest.mark.parametrize("post", ["post", "I(t > 2)", "I(1 * post)"])
def test_a_difference_in_differences_of_truth_values(post, study):
    model = fit(study, f"y ~ treated:{post} | id + t", family="linear")
    assert_allclose(model.params[model.params != 0], 3.5, atol=1e-3)
    assert model.params[-1] != 0


def test_slopes_that_the_effects_leave_free_keep_every_level(study, rng):
    model = fit(study.assign(x=rng.normal(size=160)), "y ~ C(t, ref=2):x | id + t", family="linear")
    assert np.isfinite(model.stderr).sum() == 4
