"""A column that only its rounding sets apart is aliased, wherever its type was lost."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, fit


@pytest.fixture
def people(rng):
    ids, t = np.indices((100, 6)).reshape(2, -1)
    table = pd.DataFrame({"id": ids, "t": t, "x": rng.standard_normal(600)})
    table["first"] = rng.uniform(20, 60, 100)[ids]
    table["age"] = (table["first"] + 1.013 * t).astype(np.float32)
    return table.assign(y=rng.poisson(np.exp(2 + table["x"] / 3)))


def held_as(table, form, folder):
    if form == "float32":
        return table
    if form == "float64":
        return table.astype({"age": float})
    table.to_csv(path := folder / "people.csv", index=False, float_format=form or None)
    return path


@pytest.mark.parametrize("form", ["float32", "float64", "", "%.15g", "%.7g"])
@pytest.mark.parametrize("age", ["age", "I(age / 12)", "scale(age)"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x {} | id + t", "linear"),
        ("y ~ x {} | id + t", "poisson"),
        ("y ~ x + first + t {}", "linear"),
    ],
)
def test_float32_rounding_is_no_information(formula, family, age, form, people, tmp_path):
    X = held_as(people, form, tmp_path)
    with pytest.warns(AliasedColumnWarning):
        model = fit(X, formula.format(f"+ {age}"), family=family)
    without = fit(X, formula.format(""), family=family)
    assert model.aliased == (age,)
    assert_allclose([model.params[:-1], model.stderr[:-1]], [without.params, without.stderr], 1e-6)
    assert_allclose(model.predict(X), without.predict(X), 1e-6)


@pytest.mark.parametrize(
    "right",
    [
        "x + C(id) + C(t) + age",
        "x + first + t + ns(age, df=3)",
        "log(age) + log(first) + log(share)",
        "age + later | id",
    ],
)
def test_other_ways_to_be_determined(right, people, tmp_path):
    people["share"] = (people["age"] / people["first"]).astype(np.float32)
    people["later"] = (people["age"] + people["id"] / 7).astype(np.float32)
    with pytest.warns(AliasedColumnWarning):
        model = fit(held_as(people, "", tmp_path), f"y ~ {right}", family="linear")
    assert model.aliased == model.names[-1:]


@pytest.mark.parametrize("absorbed", ["", "| t"])
@pytest.mark.parametrize(
    ("low", "high", "degree"), [(3, 9, 8), (2005, 2020, 3), (40.6, 40.9, 2), (0, 1, 9)]
)
def test_a_polynomial_of_rounded_values_is_kept(low, high, degree, absorbed, people, rng):
    people["z"] = rng.uniform(low, high, 600).astype(np.float32).astype(float)
    powers = " + ".join(f"I(z^{k + 1})" for k in range(degree))
    model, orthogonal = (
        fit(people, f"y ~ {right} {absorbed}", family="linear")
        for right in (powers, f"poly(z, {degree})")
    )
    assert model.deviance == pytest.approx(orthogonal.deviance, rel=1e-6)


@pytest.mark.parametrize("n_decimals", [0, 1, 3])
def test_times_that_differ_by_little_are_kept(n_decimals, people, rng):
    people["start"] = (1.7e9 + rng.uniform(0, 3e7, 100)[people["id"]]).round(n_decimals)
    people["end"] = (people["start"] + 10 * people["x"]).round(n_decimals)
    for right in "start + end", "end | id":
        model = fit(people, f"y ~ {right}", family="poisson")
        assert model.params[-1] == pytest.approx(1 / 30, rel=0.15)
