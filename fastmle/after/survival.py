"""Survival curves, and the checks of a model that compares rows within sets."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.grouped import groups_of
from fastmle.after.matrices import dense, require_room
from fastmle.data.readers.arrays import as_array, as_numbers
from fastmle.data.readers.table import require_usable
from fastmle.data.sources.dask import is_dask
from fastmle.data.terms.keys import Grouping, KeyFinder
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, listing, numbered_among
from fastmle.families.conditional import Cox
from fastmle.families.location_scale import LocationScale
from fastmle.inference.hypothesis import from_chi_squared
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.rows import NewData, counted_rows, joined, reduce_rows
from fastmle.model.strata import Strata
from fastmle.profiles.arranging import Arranged, Rows, arrange
from fastmle.profiles.conditional import derivatives, less_pivots
from fastmle.profiles.risk_sets import RiskSets
from fastmle.support.remedies import spelt
from fastmle.support.table import Table, table_of


def _strata_of(data: NewData, strata: Strata, rows: NewRows) -> np.ndarray:
    """Each row's, or -1 where it is to have no result."""
    if not strata.keys:
        return np.zeros(rows.block.n_rows, np.int64)
    for key in strata.keys:
        label = f"column {key.name!r}"
        require_usable(rows.groups[key], label, rows.place, data.missing == "nan", False)
    found, is_missing = strata.levels_of(rows.groups)
    if data.unseen != "nan" and (is_new := (found < 0) & ~is_missing).any():
        row = int(is_new.argmax())
        raise InputError(
            f"{rows.place(row)}: the stratum {listing([strata.label_at(rows.groups, row)])} was "
            f"not met in training, so it has no baseline hazard. Pass {spelt('unseen', 'nan')}."
        )
    return found


@np.errstate(over="ignore", invalid="ignore")
def _curves(times: np.ndarray, data: NewData) -> np.ndarray:
    family, strata, pieces = data.model.family, data.model.strata, [np.zeros((0, times.size))]
    for rows, eta in data.scored():
        require_room(len(eta), times.size)
        if isinstance(family, LocationScale):
            pieces.append(family.survival(eta, times.ravel()))
            continue
        assert strata is not None
        used, own = np.unique(_strata_of(data, strata, rows), return_inverse=True)
        logs = np.full((len(used), times.size), np.nan)
        for k in np.flatnonzero(used >= 0):
            logs[k] = strata.log_hazards(used[k], times.ravel())
        pieces.append(np.exp(-np.exp(logs[own] + eta[:, None])))
    return np.concatenate(pieces).reshape(-1, *times.shape)


def survival(data: NewData, given: Any) -> np.ndarray:
    family = data.model.family
    if not (isinstance(family, Cox) or (isinstance(family, LocationScale) and family.is_of_log)):
        raise InputError(
            f"survival needs a time to an event, which {family.title} has not. Use "
            f"{spelt('family', 'cox')}, 'weibull' or 'lognormal', or else cdf."
        )
    times = as_numbers(as_array(given, "times"), "times").astype(np.float64)
    if times.ndim > 1 or not times.size or np.isnan(times).any():
        raise InputError("`times` must be a list of numbers, such as [30, 365].")
    return reduce_rows(data.with_strata(), partial(_curves, times))


class Compared(NamedTuple):
    """The complete rows of some data, as they came."""

    rows: Rows
    eta: np.ndarray
    X: np.ndarray  # With no columns, unless they were asked for.
    groups: list[Any]  # Of `by`, for each chunk: its rows' codes, and their labels.
    chunks: list[
        tuple[NewRows, Any, int]
    ]  # Each one, its complete rows, and its other rows' count.


def read_compared(data: NewData, needs_columns: bool = False) -> Compared:
    model, strata = data.model, data.model.strata
    assert strata is not None
    if is_dask(data.X):
        raise InputError(
            f"The rows of {model.family.title} are compared on one machine. Pass the files or a "
            "data frame."
        )
    finders = {key: KeyFinder(f"Column {key.name!r}") for key in strata.keys}
    pieces, groups, chunks = [], [], []
    for eta, y, weights, rows in outcomes(data := data.with_strata(), may_prune=not needs_columns):
        eta, *columns = np.atleast_2d(eta.T)
        for key in finders:
            require_usable(rows.groups[key], f"column {key.name!r}", rows.place, False, True)
        if isinstance(family := model.family, Cox):
            with numbered_among(rows.numbers):
                family.require_times(y, columns, ~np.isnan(eta))
        some = counted_rows(eta, weights)
        keys = (finder.keys(rows.groups[key]).astype(np.int64) for key, finder in finders.items())
        X = dense(rows.block.design)[1:].T if needs_columns else np.zeros((len(y), 0))
        weights = np.ones(len(y)) if weights is None else weights
        pieces.append([its[some] for its in (eta, X, y, weights, *columns, *keys)])
        chunks.append((rows, some, len(y) - len(pieces[-1][0])))
        groups += [groups_of(data, rows, some)] if len(pieces[-1][0]) else []
    if not groups:
        return Compared(
            Rows(np.zeros(0), [], None, np.zeros(0)), np.zeros(0), np.zeros((0, 0)), [], chunks
        )
    eta, X, y, weights, *rest = (joined([*its]) for its in zip(*pieces, strict=True))
    count = len(model.family.columns)
    found = [its.grouping(keys) for its, keys in zip(finders.values(), rest[count:], strict=True)]
    codes = reduce(Grouping.crossed, found).codes if found else None
    return Compared(Rows(y, rest[:count], codes, weights), eta, X, groups, chunks)


def _arranged(model: Fitted, rows: Rows, *vectors: np.ndarray) -> tuple[Arranged, list[np.ndarray]]:
    """Also the vectors, in the order of the sets."""
    found = arrange(model.family, rows, model.record.weight_type or "frequency")
    copies: Any = 1 if found.copies is None else found.copies
    return found, [found.sorting.vector(its).repeat(copies) for its in vectors]


def comparison_scores(model: Fitted, rows: Rows, eta: np.ndarray) -> dict[str, float]:
    """Each row's share of the partial log-likelihood of these rows, and their concordance."""
    assert rows.weights is not None
    total, is_counted = float(rows.weights.sum()), model.record.weight_type in (None, "frequency")
    n_obs = (int(total) if total.is_integer() else total) if is_counted else len(eta)
    scores = {"n_obs": n_obs, "log_prob": 0.0 if len(eta) else math.nan, "concordance": math.nan}
    if not len(eta) or not (rows.columns[-1] if rows.columns else rows.y).any():
        return scores
    if model.record.weight_type in ("sampling", "precision"):  # Their units must not matter.
        rows, total = rows._replace(weights=rows.weights * (len(eta) / total)), len(eta)
    (sets, *_), [eta] = _arranged(model, rows, eta)
    loss = sets.sums(np.zeros((len(eta), 0)), eta).loss
    return scores | {"log_prob": -loss / total, "concordance": sets.concordance(eta)}


def scores_by_group(data: NewData) -> dict[Any, dict[str, float]]:
    """Rows are compared only within their group of `by`."""
    rows, eta, _, groups, chunks = read_compared(data)
    known, codes = dict[Any, int](), [np.zeros(0, np.int64)]
    sizes = (size for its, _, n_others in chunks if (size := its.block.n_rows - n_others))
    for (own, labels), size in zip(groups, sizes, strict=True):
        table = np.array([known.setdefault(label, len(known)) for label in labels])
        codes.append(table.repeat(size) if own is None else table[own])
    every, found = np.concatenate(codes), {}
    parts = np.split(np.argsort(every, kind="stable"), np.bincount(every).cumsum()[:-1])
    for label, some in zip(known, parts, strict=False):
        y, columns, strata, weights = rows
        assert weights is not None
        strata = None if strata is None else strata[some]
        part = Rows(y[some], [its[some] for its in columns], strata, weights[some])
        found[label] = comparison_scores(data.model, part, eta[some])
    return found


def _failed_share(model: Fitted, rows: Rows, wanted: np.ndarray) -> np.ndarray:
    """One less Kaplan and Meier's curve of all the rows, just before each of some times' ranks."""
    sets, _ = _arranged(model, rows._replace(strata=None))[0][:2]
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
    (sets, *_), [eta, *columns] = _arranged(model, rows, eta, *X.T[is_used].copy())
    assert isinstance(sets, RiskSets)
    less_pivots(X := np.column_stack(columns), sets.edges)
    drift = _failed_share(model, rows, sets.ranks)
    plain, mixed, own = (derivatives(X, sets.sums(X, eta, drift**power)) for power in range(3))
    sizes = np.sqrt(plain.gram.diagonal()[1:])
    bread, cross, squares = (
        its.gram[1:, 1:] / np.outer(sizes, sizes) for its in (plain, mixed, own)
    )
    variance, score = squares - cross @ np.linalg.solve(bread, cross), mixed.gradient[1:] / sizes
    names = np.array(model.names)[is_used]
    terms = {label: np.isin(names, its) for label, its in model.terms.names_by_label.items()}
    tests = {}
    for label, some in (terms | {"(all terms)": np.ones(len(names), bool)}).items():
        values, vectors = np.linalg.eigh(variance[np.ix_(some, some)])
        df = np.count_nonzero(is_seen := values > 1e-10)
        statistic = float((score[some] @ vectors[:, is_seen]) ** 2 @ (1 / values[is_seen]))
        tests[label] = from_chi_squared(statistic if df else math.nan, int(df), None)
    fields = {
        name: [getattr(its, name) for its in tests.values()]
        for name in ("statistic", "df", "pvalue")
    }
    return table_of({"term": [*tests]}, fields, ["Tests of proportional hazards"])


def _are_other_rows(model: Fitted, rows: Rows, eta: np.ndarray) -> bool:
    if not len(eta):
        return True
    found = comparison_scores(model, rows, eta)
    return not math.isclose(found["log_prob"] * found["n_obs"], model.loglik, rel_tol=1e-7)
