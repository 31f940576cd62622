"""A saved or pickled model holds no cell of the data, but for levels and knots."""

import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmle


@pytest.fixture
def staff(rng):
    n_rows = 301
    table = pd.DataFrame(
        {
            "salary": rng.lognormal(11, 1, n_rows).round(2),
            "stamp": 1.7e9 + rng.integers(0, 10**6, n_rows) + 0.37,
            "born": pd.Timestamp("1960-01-01 03:04:05") + pd.to_timedelta(range(0, 9030, 30), "D"),
            "email": [f"someone{k}@example.org" if k % 4 else None for k in range(n_rows)],
            "town": rng.choice(["Ayr", "Bath", "Cork"], n_rows),
            "bonus": rng.lognormal(8, 1, n_rows).round(2),
        }
    )
    return table.assign(grade=rng.integers(0, 3, n_rows))


def leaves(value):
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return (
        [leaf for item in value for leaf in leaves(item)]
        if isinstance(value, list | tuple)
        else [value]
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(bonus) ~ log(salary) + is_missing(email) + stamp", {"family": "linear"}),
        (
            "bonus ~ salary * I(town == 'Oban' | stamp > 1700500000) + year(born)",
            {"family": "gamma"},
        ),
        ("grade ~ salary + stamp", {"family": "multinomial", "cluster": "born"}),
        ("grade ~ salary + stamp", {"family": "ordinal", "weights": "bonus"}),
        ("bonus ~ salary + stamp | grade", {"family": "linear"}),
        ("grade ~ stamp + offset(log(salary))", {"family": "poisson", "l2": 0.1}),
    ],
)
def test_no_cell_is_kept(formula, options, staff, tmp_path):
    model = fastmle.fit(staff, formula, **options)
    model.save(tmp_path / "m.json")
    pickled = [argument for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    kept = leaves(
        [json.loads((tmp_path / "m.json").read_text()), model.__reduce__()[1][1], pickled]
    )
    text = " ".join(leaf for leaf in kept if isinstance(leaf, str))
    assert not any(word in text for word in ("example.org", "Ayr", "Bath", "Cork", "03:04"))
    days = (staff["born"] - pd.Timestamp(0)) / pd.Timedelta("1D")
    cells = np.concatenate([staff["salary"], staff["stamp"], staff["bonus"], days])
    numbers = np.array([leaf for leaf in kept if isinstance(leaf, float)])
    for cell in cells, np.log(np.abs(cells)):
        assert not np.isclose(numbers[:, None], cell, rtol=1e-13, atol=0).any()


def test_a_rounded_centre_costs_no_digits(staff):
    far, near = (
        fastmle.fit(staff, f"bonus ~ {x}", family="linear") for x in ("stamp", "I(stamp - 1.7e9)")
    )
    assert_allclose(far.interval(staff), near.interval(staff), rtol=1e-10)
