"""Small panels, and the dummy models that absorbed fits must equal."""

import numpy as np
import pandas as pd

from fastmle.families import FAMILIES


def outcome(family, eta, rng):
    drawn = FAMILIES[family]
    drawn = drawn.suited_to(None) if family == "negative-binomial" else drawn
    return drawn.draw(eta, 0.7, rng).astype(float)


def panel(family, rng, n_rows=600, sizes=(25, 8), n_columns=2):
    """Columns x0, x1, ... go with the effects of the factors f0, f1, ..."""
    table, X = pd.DataFrame(), rng.standard_normal((n_columns, n_rows))
    eta = np.zeros(n_rows)
    for k, size in enumerate(sizes):
        table[f"f{k}"] = codes = rng.integers(size, size=n_rows)
        effects = rng.normal(0, 0.3, size)[codes]
        X, eta = X + effects, eta + effects
    table[[f"x{j}" for j in range(n_columns)]] = X.T
    table["y"] = outcome(family, eta + rng.normal(0, 0.3 / n_columns**0.5, n_columns) @ X, rng)
    return table


def pruned(table, factors, family, copies=1):
    """Without singletons and decided groups, by the obvious loop."""
    table = table.assign(side=FAMILIES[family].free_side(table["y"].to_numpy()), copies=copies)
    while True:
        before = len(table)
        for factor in factors:
            groups = table.groupby(factor)
            is_decided = groups["side"].transform("mean").abs() == 1
            table = table[(groups["copies"].transform("sum") > 1) & ~is_decided]
        if len(table) == before:
            return table
