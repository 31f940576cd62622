import numpy as np
import pandas as pd
import pytest


def people(n_rows=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            name: rng.choice([*levels], n_rows)
            for name, levels in [("a", "pqr"), ("b", "uv"), ("c", "klm")]
        }
    )
    return frame.assign(
        x=rng.normal(size=n_rows),
        z=rng.gamma(3, size=n_rows),
        k=rng.integers(1, 13, n_rows),
        flag=rng.random(n_rows) < 0.4,
        day=pd.Timestamp("2013-01-01") + pd.to_timedelta(rng.integers(0, 17_000, n_rows), "h"),
        y=lambda d: d["x"] * (d["a"] == "p") + np.log(d["z"]) + rng.normal(size=n_rows),
    )


@pytest.fixture
def frame():
    return people()
