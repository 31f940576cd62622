import numpy as np
import pandas as pd
import pytest

from tests import reference


def rows(family, rng, n_rows=500):
    table = pd.DataFrame(
        {
            "x": rng.standard_normal(n_rows),
            "z": rng.uniform(1, 5, n_rows),
            "a": rng.choice(["p", "q", "r"], n_rows),
            "b": rng.choice(["u", "v"], n_rows),
            "k": rng.integers(1, 4, n_rows),
            "t": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2019-11-01")
            + pd.to_timedelta(rng.integers(0, 800 * 86400, n_rows), "s"),
            "w": rng.integers(1, 4, n_rows),
        }
    )
    eta = table["x"] / 2 + np.sin(table["z"]) / 2 + (table["a"] == "q") / 2
    return table.assign(y=reference.draw(family, eta.to_numpy(), rng))


def means(model, X, **options):
    """With a column for each class, or just one."""
    if model.classes is None:
        return model.predict(X, **options)[:, None]
    return model.predict_proba(X, **options)[:, int(len(model.classes) == 2) :]


@pytest.fixture
def table(rng):
    return rows("logistic", rng)
