"""Try each feature with each other. As a script, this rewrites the manual's table."""

import io
import json
import re
import warnings
from functools import cache
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastmle
from bench.pages import read_sections, with_sections
from tests.printed import ROOT

PAGE = ROOT / "docs" / "together.md"


class Feature(NamedTuple):
    words: str  # A refusal must match this, for one of the two.
    options: dict | None = None
    term: str = ""
    bar: str = ""
    y: str = ""
    call: str = "fit"
    method: str = ""
    on_dask: bool = False


def family(name, y, words=None, **more):
    return Feature(words or name, {"family": name}, y=y, **more)


FAMILIES = {
    "Linear": family("linear", "y"),
    "Binary": family("logistic", "I(y > 0)"),
    "Counts, amounts": family("poisson", "count"),
    "Multinomial": family("multinomial", "grade"),
    "Ordinal": family("ordinal", "grade"),
    "Several predictors": family("weibull", "Surv(exp(y), count > 0)"),
    "Cox": family("cox", "Surv(exp(y), count > 0)", "Cox"),
    "Conditional logit": family("conditional-logistic", "I(y > 0)", bar="firm"),
}
STRUCTURES = {
    "After a bar": Feature("[Aa]bsorb", bar="firm"),
    "`s(x)`": Feature("smooth", term="s(u, k=5)"),
    r"`(1 \| g)`": Feature("[Rr]andom intercept", term="(1 | site)"),
    "Instruments": Feature("[Ii]nstruments", bar="d ~ z"),
    "`l2`": Feature("penalty|l2", {"l2": 0.01}),
    "`l1`": Feature("penalty|l1", {"l1": 0.01}),
}
OPTIONS = {
    "`bounds`, `monotone`": Feature("bounds", {"bounds": {"x": (0, None)}}),
    "Sampling weights": Feature("[Ss]ampling", {"weights": "w", "weight_type": "sampling"}),
    '`cov="hc3"`': Feature("hc3", {"cov": "hc3"}),
    "`cluster`": Feature("cluster", {"cluster": "firm"}),
    "`strata`": Feature("strata", {"strata": "half", "cluster": "firm"}),
    '`cov="hac"`': Feature("hac|time", {"time": "firm"}),
    '`missing="indicator"`': Feature("indicator", {"missing": "indicator"}, term="gappy"),
    '`solver="sgd"`': Feature("sgd|SGD", {"solver": "sgd"}),
    "Dask": Feature("Dask", on_dask=True),
    "`fit_groups`": Feature("fit_groups", {"by": "half"}, call="fit_groups"),
    "`fit_path`": Feature("fit_path|path", {"alphas": 2}, call="fit_path"),
    "`cross_validate`": Feature("cross_validate", {"cv": 2}, call="cross_validate"),
}
METHODS = """
    anova profile_int interval marginal_effects influence scores contributions evaluate to_sql save
"""
ROWS = STRUCTURES | OPTIONS | {f"`{name}`": Feature(name, method=name) for name in METHODS.split()}
COLUMNS = FAMILIES | STRUCTURES


@cache
def rows():
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "u", "z"])
    frame = frame.assign(
        firm=np.arange(n) % 20, site=rng.integers(0, 12, n), d=frame.z + rng.normal(size=n)
    )
    y = frame.x / 2 + np.sin(frame.u) + np.cos(frame.site) + rng.normal(size=n)
    counts, gappy = rng.poisson(np.exp(frame.x / 3 + 0.5)), np.where(frame.z > 1, np.nan, frame.d)
    frame = frame.assign(y=y, count=counts, grade=np.digitize(y, [-0.6, 0.6]), gappy=gappy)
    return frame.assign(half=frame.firm % 2, w=1 + frame.firm % 3)


@cache
def fitted(formula, call, on_dask, options):
    X = dd.from_pandas(rows(), 2) if on_dask else rows()
    return getattr(fastmle, call)(X, formula, **json.loads(options))


def attempt(row, column):
    pair = column, row
    bars = sorted({feature.bar for feature in pair} - {""}, key=lambda bar: "~" in bar)
    terms = " + ".join(dict.fromkeys(["x", *(one.term for one in pair if one.term)]))
    formula = " | ".join([f"{column.y or 'y'} ~ {terms}", *bars])
    options = {"family": "linear"} | (column.options or {}) | (row.options or {})
    if row.call == "fit_path":  # It sets the penalty's size itself.
        options["l1_ratio"] = float(not options.pop("l2", None))
        options.pop("l1", None)
    model = fitted(formula, row.call, row.on_dask, json.dumps(options))
    if row.call in ("fit", "fit_groups", "fit_path"):
        assert np.isfinite(model.params).all()
        assert np.all(getattr(model, "converged", True))
    if row.method:
        given = {"anova": (), "to_sql": (), "save": (io.StringIO(),)}.get(row.method, (rows(),))
        getattr(model, row.method)(*given, **{"names": "x"} if row.method == "profile_int" else {})


def cell(row, column):
    if row is column:
        return ""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            attempt(row, column)
    except fastmle.InputError as error:
        if not re.search(f"{row.words}|{column.words}", str(error)):
            raise
        return "no"
    return "✓"


def line(label):
    return f"| {label} | {' | '.join(cell(ROWS[label], other) for other in COLUMNS.values())} |"


@pytest.mark.parametrize("label", ROWS)
def test_each_pair_works_or_is_refused_by_name_as_the_manual_says(label):
    lines = read_sections(PAGE.read_text(encoding="utf-8"))["together"].splitlines()
    assert line(label) in lines, "Run `python -m tests.test_together`."


if __name__ == "__main__":
    head = [f"| | {' | '.join(COLUMNS)} |", "| --- " * (1 + len(COLUMNS)) + "|"]
    text = with_sections(
        PAGE.read_text("utf-8"), {"together": "\n".join([*head, *map(line, ROWS)])}
    )
    PAGE.write_text(text, encoding="utf-8")
