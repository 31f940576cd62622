"""Data is opened once, and then serves any number of solves."""

from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

from fastmle import fit
from fastmle.data.terms.options import DataOptions
from fastmle.data.terms.roles import Role
from fastmle.families import FAMILIES
from fastmle.fitting.options import Options
from fastmle.fitting.prepare import prepare
from fastmle.fitting.run import fit_prepared
from tests.sources import PREDICTORS, TABLES, table


@pytest.mark.parametrize("source", ["pandas", "Parquet", "Dask frame"])
def test_each_solve_is_the_fit_that_it_would_be_alone(source, tmp_path):
    X = TABLES[source](table("poisson", 2000), tmp_path)
    changes = [{}, {"l1": 0.02}, {"l2": 1.0, "solver": "newton-cg"}, {}]
    alone = [fit(X, "y", family="poisson", columns=PREDICTORS, **{"l2": 0.1} | c) for c in changes]
    options = Options(family=FAMILIES["poisson"], l2=0.1)
    meaning = DataOptions(
        vectors={Role.Y: "y"}, columns=PREDICTORS, fit_intercept=True, penalised=True
    )
    with prepare(X, meaning, options) as data:
        for path in tmp_path.iterdir():
            path.unlink()
        for change, expected in zip(changes, alone, strict=True):
            model = fit_prepared(data, replace(options, **change), [])
            assert_array_equal(model.params, expected.params)
            assert model.n_passes == expected.n_passes
