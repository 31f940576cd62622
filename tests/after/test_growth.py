"""Costs that must grow no faster than the data and the result, and the routes that keep them so."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastmle import fit
from fastmle.after.effects import pairs, sums
from fastmle.objective.coordinates import Coordinates
from fastmle.passes import run
from tests.after.conftest import rows

TERMS = "y ~ bs(z, df=4) * b + a * x + t"


def peak(call):
    call()
    tracemalloc.start()
    call()
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def n_calls(owner, name, call):
    with patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        call()
    return spy.call_count


def stream(table, n_rows):
    table = pa.Table.from_pandas(table)
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(n_rows))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("family", ["logistic", "multinomial", "ordinal"])
def test_the_gradients_of_all_the_groups_are_never_held(family, rng, monkeypatch):
    monkeypatch.setattr(sums, "_MOST_VALUES", 2**12)
    monkeypatch.setattr("fastmle.after.effects.margins._MOST_KEPT", 0)
    table = rows(family, rng, 2000)
    table = table.assign(g=table.index % 500, c=pd.Categorical(table.index % 60))
    model = fit(table, "y ~ x + c", family=family)
    for call in (
        lambda: model.marginal_effects(table, "x", by="g"),
        lambda: model.average_prediction(table, by="g"),
    ):
        n_results = len(call()["estimate"])
        assert peak(call) < 1500 * n_results  # A row of the table takes about 1,000 bytes.


def test_a_stream_is_not_held_for_the_sake_of_a_few_groups(table, monkeypatch):
    monkeypatch.setattr("fastmle.data.readers.streams.batch_rows", lambda _: 500)
    model, most = fit(table, "y ~ x + z", family="logistic"), []
    pieces = sums.EffectSums.pieces

    def counting(self, *given):
        most.append(len(self.held))
        return pieces(self, *given)

    monkeypatch.setattr(sums.EffectSums, "pieces", counting)
    model.marginal_effects(stream(pd.concat([table] * 5, ignore_index=True), 500), by="a")
    assert most == [1] * 5


@pytest.mark.parametrize("family", ["poisson", "multinomial", "ordinal"])
@pytest.mark.parametrize("n_groups", [2, 9])
def test_results_do_not_depend_on_what_is_taken_at_a_time(family, n_groups, rng, monkeypatch):
    table = rows(family, rng).assign(g=rng.integers(0, n_groups, 500), w=rng.integers(0, 3, 500))
    model = fit(table, TERMS, family=family, weights="w", weight_type="frequency", where="z > 1.2")
    expected = model.marginal_effects(table, by="g", at={"b": ["u", "v"]})
    monkeypatch.setattr(sums, "_MOST_VALUES", 1)
    monkeypatch.setattr("fastmle.data.readers.streams.batch_rows", lambda _: 100)
    for X in table, stream(table, 100):
        assert_same(model.marginal_effects(X, by="g", at={"b": ["u", "v"]}), expected)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("by", [None, np.arange(500) ** 2 % 11])
def test_matrix_products_agree_with_a_pass_for_each_pair(is_sparse, by, rng, monkeypatch):
    table = rows("multinomial", rng)
    X = scipy.sparse.csr_array(table[["x", "z", "t"]].to_numpy(float).clip(0))
    X, y = (X, table["y"]) if is_sparse else (table, TERMS)
    model = fit(X, y, family="multinomial")
    expected = model.marginal_effects(X, by=by)
    monkeypatch.setattr(pairs, "_FEW_CLASSES", 0)
    monkeypatch.setattr(pairs, "_MOST_VALUES", 100)
    assert_same(model.marginal_effects(X, by=by), expected)


def test_many_classes_take_no_pass_for_each_pair(rng):
    X = rng.standard_normal((2000, 2))
    model = fit(X, rng.integers(0, 30, 2000), family="multinomial")
    assert n_calls(run, "sums", lambda: model.marginal_effects(X)) <= 30
    assert_allclose(
        np.reshape(model.marginal_effects(X)["estimate"], (2, 30)).sum(1), 0, atol=1e-12
    )


@pytest.mark.filterwarnings("ignore::fastmle.InferenceWarning")
@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_anova_reads_the_whole_covariance_once_for_all_its_terms(cov, rng):
    X = rng.standard_normal((300, 40))
    X[1:, 0] = 0.0  # A sandwich cannot measure this column's error.
    few, many = (fit(X[:, :p], X[:, -1], family="linear", cov=cov) for p in (3, 30))
    counts = [n_calls(Coordinates, "uncentre", model.anova) for model in (few, many)]
    assert 0 < counts[0] == counts[1]
