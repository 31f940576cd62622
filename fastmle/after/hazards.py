"""The test of proportional hazards."""

import math

import numpy as np

from fastmle.after.compared import arranged, comparison_scores, read_compared
from fastmle.errors import InputError
from fastmle.families.conditional import Cox
from fastmle.inference.hypothesis import from_chi_squared
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData
from fastmle.profiles.arranging import Rows
from fastmle.profiles.conditional import derivatives, less_pivots
from fastmle.profiles.risk_sets import RiskSets
from fastmle.support.remedies import spelt
from fastmle.support.table import Table, table_of


def _failed_share(model: Fitted, rows: Rows, wanted: np.ndarray) -> np.ndarray:
    """Return 1 less the Kaplan-Meier curve of all the rows, just before each `wanted` time rank."""
    sets, _ = arranged(model, rows._replace(strata=None))[0][:2]
    assert isinstance(sets, RiskSets)
    breslow = RiskSets(sets.starts, sets.ends, sets.weights, "breslow", sets.keys)
    staying = 1 - np.exp(breslow.log_hazards(np.zeros(len(sets.ends))))[::-1].clip(max=1.0)
    return np.asarray(1 - np.append(1.0, staying.cumprod())[sets.ranks[::-1].searchsorted(wanted)])


def hazard_tests(data: NewData) -> Table:
    """Grambsch and Therneau's (1994) score test of coefficients that drift with time."""
    model = data.model
    if not isinstance(model.family, Cox):
        raise InputError(
            f"test_hazards is for {spelt('family', 'cox')}, and this is {model.family.title}."
        )
    if model.record.is_penalised or not model.converged or not model.coef.size:
        raise InputError(
            "test_hazards needs finite estimates with no penalty. Fit again without one, and "
            "without any column that is separated."
        )
    if model.record.weight_type not in (None, "frequency"):
        raise InputError(
            "test_hazards takes the rows to be independent and to count alike. Fit again with no "
            f"weights, or with {spelt('weight_type', 'frequency')}."
        )
    rows, eta, X, *_ = read_compared(data, needs_columns=True)
    is_used = ~np.isin(model.names, model.aliased)
    if _are_other_rows(model, rows, eta):
        raise InputError(
            "test_hazards needs the rows that were fitted, and these have another likelihood. Pass "
            f"the same X, with the same {spelt('where')} and weights."
        )
    (sets, *_), [eta, *columns] = arranged(model, rows, eta, *X.T[is_used].copy())
    assert isinstance(sets, RiskSets)
    less_pivots(X := np.column_stack(columns), sets.edges)
    # Sums of nearly parallel columns would lose the digits that tell them apart.
    orthogonal, upper = np.linalg.qr(X)
    X[:] = orthogonal
    drift = _failed_share(model, rows, sets.ranks)
    plain, mixed, own = (derivatives(X, sets.sums(X, eta, drift**power)) for power in range(3))
    sizes = np.sqrt(plain.gram.diagonal()[1:])
    bread, cross, squares = (
        sums.gram[1:, 1:] / np.outer(sizes, sizes) for sums in (plain, mixed, own)
    )
    variance, score = squares - cross @ np.linalg.solve(bread, cross), mixed.gradient[1:] / sizes
    names = np.array(model.names)[is_used]
    terms = {
        label: np.isin(names, own_names) for label, own_names in model.terms.names_by_label.items()
    }
    tests = {}
    for label, some in (terms | {"(all terms)": np.ones(len(names), bool)}).items():
        span = np.linalg.qr(sizes[:, None] * upper[:, some])[0]
        values, vectors = np.linalg.eigh(span.T @ variance @ span)
        df = np.count_nonzero(is_seen := values > 1e-10)
        statistic = float((score @ span @ vectors[:, is_seen]) ** 2 @ (1 / values[is_seen]))
        tests[label] = from_chi_squared(statistic if df else math.nan, int(df), None)
    fields = {
        name: [getattr(test, name) for test in tests.values()]
        for name in ("statistic", "df", "pvalue")
    }
    return table_of({"term": [*tests]}, fields, ["Tests of proportional hazards"])


def _are_other_rows(model: Fitted, rows: Rows, eta: np.ndarray) -> bool:
    if not len(eta):
        return True
    found = comparison_scores(model, rows, eta)
    return not math.isclose(found["log_prob"] * found["n_obs"], model.loglik, rel_tol=1e-7)
