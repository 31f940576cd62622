"""A column means one thing, whatever holds it and whatever evaluates it."""

import re
import warnings

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import event, given, note, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmle import InputError, fit
from tests.laws.expressions import SIZES, right_sides, typed_table
from tests.laws.scoring import assert_one_number, load

FITTED, NEW = typed_table(120, 0), typed_table(40, 1, is_awkward=True)
MISSING = st.sampled_from(["drop", "indicator"])


def fitted(X, right, missing):
    with warnings.catch_warnings(action="ignore"):
        return fit(X, f"y ~ {right}", family="linear", missing=missing, cov=None)


def fitted_or_rejected(X, right, missing):
    """A random expression often has no value in some row, or only one value."""
    note(right)
    try:
        return fitted(X, right, missing)
    except InputError as error:
        event(str(error).rpartition(", ")[2][:40])
        reject()


@settings(max_examples=2 * settings().max_examples)
@given(right_sides(), MISSING, st.sampled_from(["nan", "zero"]), st.booleans())
def test_predict_the_scorer_and_sql_give_one_number(databases, right, missing, unseen, is_named):
    model = fitted_or_rejected(FITTED, right, missing)
    load(databases, NEW)
    assert_one_number(model, NEW, databases, unseen, [is_named])


def test_a_filled_value_beyond_the_breaks_has_no_band(databases):
    model = fitted(FITTED, "cut(fill(t, '2021-06-01T00:00Z') - k, 3)", "indicator")
    load(databases, NEW)
    assert np.isnan(assert_one_number(model, NEW, databases, "zero")).any()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Functions that give the table. Integers with gaps need pandas' nullable type."""
    folder, nullable = tmp_path_factory.mktemp("sources"), {pa.int64(): pd.Int64Dtype()}
    frame = FITTED.to_pandas(types_mapper=nullable.get)
    frame.to_csv(folder / "d.csv", index=False)
    pq.write_table(FITTED, folder / "d.parquet", row_group_size=50)
    polars = pl.from_arrow(FITTED).with_columns(pl.col("size").cast(str).cast(pl.Enum(SIZES)))
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'America/New_York'")
        database.register("given", FITTED)
        database.execute(
            f"CREATE TABLE d AS SELECT * REPLACE (size::ENUM{tuple(SIZES)} AS size) FROM given"
        )
        yield {
            "pandas": frame,
            "CSV": folder / "d.csv",
            "Parquet": folder / "d.parquet",
            "Polars": polars,
            "DuckDB": database.sql("FROM d"),
        }


@given(right_sides(), MISSING)
def test_every_source_gives_one_model_and_predicts_from_the_others(sources, right, missing):
    first = fitted_or_rejected(FITTED, right, missing)
    options = {"missing": "nan", "unseen": "nan"}
    expected = first.predict(FITTED, **options)
    # A CSV file has the decimal that a float32 stands for, which is 1e-8 away. So a step that is
    # computed from one may differ.
    has_float32 = "r" in first.columns or "(r" in right
    is_stepped = has_float32 and re.search(r"floor|ceil|round|%|[<>=]=? [^0]|qcut|cut\(\(", right)
    # It has offsets from UTC but no zone, so it knows the clock only at its own rows' instants.
    needs_zone = re.search(r"\(t - '[^']*:00'|\(t [-+] [1k]|fill\(t", right)
    needs_zone = needs_zone or (missing == "indicator" and "(t)" in right)
    # Whether a float32 term is aliased with its own absorbed levels turns on that rounding too.
    is_absorbed = re.search(r"\br\b.*\|.*\br\b", right)
    if is_stepped or needs_zone or is_absorbed:
        sources = {name: X for name, X in sources.items() if name != "CSV"}
    for name, X in sources.items():
        note(name)
        if name == "CSV" and "size >=" in right:  # It holds no order.
            with pytest.raises(InputError, match="needs an order"):
                fitted(X, right, missing)
            models = [first]
        else:
            models = [first, fitted(X, right, missing)]
            assert (models[1].n_obs, len(models[1].names)) == (first.n_obs, len(first.names))
            assert models[1].names == first.names or (name == "CSV" and "size" in right)
        pairs = [(first, X), *((models[-1], other) for other in sources.values())]
        for model, other in pairs:
            assert_allclose(
                model.predict(other, **options), expected, atol=1e-5 if has_float32 else 1e-8
            )
