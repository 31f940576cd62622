"""Errors that are clustered in several ways."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench.timing import extra_memory
from fastmle import InferenceWarning, InputError, fit
from fastmle.inference import meat
from tests.reference import simulate


def table_of(family, rng, sizes, n_rows=3000):
    X, y = simulate(family, n_rows, 3, rng)
    ids = {name: rng.integers(size, size=n_rows) for name, size in zip("abc", sizes, strict=False)}
    return pd.DataFrame(X).add_prefix("x").assign(y=y, **ids)


def by_inclusion_and_exclusion(table, family, names):
    total = 0.0
    for some in (subset for k in range(len(names)) for subset in combinations(names, k + 1)):
        codes = table.groupby([*some]).ngroup()
        model = fit(table, "y ~ x0 + x1 + x2", family=family, cluster=codes, cov="hc0")
        total = total - (-1) ** len(some) * model.cov * codes.max() / (codes.max() + 1)
    least = table[names].nunique().min()
    return total * least / (least - 1) * (len(table) - 1) / model.df_resid


@pytest.mark.parametrize("names", [["a"], ["a", "b"], ["a", "b", "c"]], ids=len)
def test_every_family(family, names, rng):
    table = table_of(family, rng, (400, 300, 500))
    model = fit(table, "y ~ x0 + x1 + x2", family=family, cluster=names)
    assert_allclose(model.cov, by_inclusion_and_exclusion(table, family, names), 1e-7, 1e-13)
    assert f"clustered by a ({table['a'].nunique()} groups)" in str(model.summary())


def test_sources_and_shares_of_the_clusters(family, rng, tmp_path, monkeypatch):
    table = table_of(family, rng, (400, 300)).astype({"b": str})
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = fit(table, "y", family=family, cluster=["a", "b"])
    assert expected.names[-3:] == ("x0", "x1", "x2")
    monkeypatch.setattr(meat, "_MOST_SCORES", 100)
    for X in table, path, dd.from_pandas(table, 3):
        model = fit(X, "y", family=family, cluster=["a", "b"])
        assert_allclose([model.stderr, model.pvalues], [expected.stderr, expected.pvalues], 1e-6)


def test_an_indefinite_matrix_is_mended_alike_in_any_units(rng):
    table = table_of("linear", rng, (3, 3))
    with pytest.warns(InferenceWarning, match="negative eigenvalues"):
        model, scaled = (
            fit(rows, "y ~ x0 + x1 + x2", family="linear", cluster=["a", "b"])
            for rows in (table, table.eval("x0 = 1e9 * x0"))
        )
    raw = by_inclusion_and_exclusion(table, "linear", ["a", "b"])
    assert np.linalg.eigvalsh(raw)[0] < 0 < np.linalg.eigvalsh(model.cov)[0]
    assert np.linalg.eigvalsh(model.cov - raw)[0] > -1e-15
    assert_allclose(scaled.stderr * [1, 1e9, 1, 1], model.stderr, 1e-6)


def test_a_list_of_the_rows_own_labels_is_still_that():
    X, y = np.array([[0.0], [1], [3], [4]]), [1, 0, 5, 3]
    model = fit(X, y, family="linear", cluster=list("abcd"))
    assert_allclose(model.stderr, fit(X, y, family="linear", cov="hc1").stderr)
    with pytest.raises(InputError, match="no such column"):
        fit({"x": X[:, 0], "y": y}, "y", family="linear", cluster=["x", "z"])


def test_memory_is_not_clusters_times_parameters(rng):
    X, y = simulate("linear", 300_000, 60, rng)
    ids = np.arange(len(y)) // 2
    assert extra_memory(lambda: fit(X, y, family="linear", cluster=ids)) < 150_000 * 61 * 8 / 2
