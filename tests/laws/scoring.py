"""Compare `predict` with the scorer and with SQL."""

import math
import pickle

import numpy as np
from numpy.testing import assert_allclose

from fastmle import InputError


def predicted(model, table, **options):
    """A column for each mean. A row that is refused is NaN."""
    n_means = 1 if model.classes is None or len(model.classes) == 2 else len(model.classes)
    try:
        method = model.predict if model.classes is None else model.predict_proba
        found = method(table, missing="nan", **options).reshape(len(table), -1)[:, -n_means:]
        return np.where(np.isfinite(found), found, np.nan)
    except InputError:
        if len(table) == 1:
            return np.full((1, n_means), np.nan)
        halves = table[: len(table) // 2], table[len(table) // 2 :]
        return np.vstack([predicted(model, half, **options) for half in halves])


def _scored(scorer, row, width):
    try:
        found = scorer(row)
    except InputError:
        return [math.nan] * width
    return [*found.values()] if isinstance(found, dict) else [found]


def assert_one_number(model, table, databases, unseen="nan", dialects=(False, True), **options):
    """The databases must hold the table. It returns the predictions."""
    expected = predicted(model, table, unseen=unseen, **options)
    # Terms cancel, so rounding is relative to the largest of them.
    close = {"rtol": 1e-9, "atol": 1e-13 * (1 + np.abs(model.params).max(initial=0))}
    scorer = pickle.loads(pickle.dumps(model.scorer(missing="nan", unseen=unseen, **options)))
    found = np.array([_scored(scorer, row, expected.shape[1]) for row in table.to_pylist()])
    assert_allclose(np.where(np.isinf(found), np.nan, found), expected, **close, err_msg="scorer")
    for database in databases:
        for dialect in (database.dialect if is_named else None for is_named in dialects):
            try:
                sql = model.to_sql(dialect=dialect, unseen=unseen, **options)
            except InputError as error:
                if dialect or "needs a dialect" not in str(error):
                    raise
                sql = model.to_sql(dialect=database.dialect, unseen=unseen, **options)
            assert_allclose(database.scores(sql), expected, **close, err_msg=database.dialect)
    return expected


def load(databases, table):
    for database in databases:
        database.load(table)
