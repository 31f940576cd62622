"""Bring the saved state of each older format up to the next."""

from itertools import groupby
from typing import Any

import numpy as np

from fastmle.data.terms.spans import Span
from fastmle.model.record import Sample

State = dict[str, Any]


def _from_version_1(state: State) -> State:
    """Version 1 had no lasso and one predictor, so names told which errors are undetermined."""
    unknown, covariance = {*state["aliased"], *state["separated"]}, state["covariance"]
    places = enumerate(state["names"], not state["fit_intercept"])
    undetermined = [int(place) for place, name in places if name in unknown]
    return state | {
        "l1": 0.0,
        "standardize": False,
        "covariance": covariance and covariance | {"undetermined": undetermined},
    }


def _from_version_2(state: State) -> State:
    """Version 2 listed columns and not terms, and only its linear models had a dispersion."""
    levels, with_reference = state["levels"], {*state["with_reference"]}
    terms: list[State] = []
    for are_factors, names in groupby(state["columns"], levels.__contains__):
        if not are_factors:
            terms.append({"kind": "numbers", "variables": tuple(names)})
        for name in names if are_factors else ():
            own = {"levels": levels[name], "has_reference": name in with_reference, "spellings": ()}
            terms.append({"kind": "factor", "variable": name, **own})
    sigma = 1.0 if state["sigma_unbiased"] is None else float(state["sigma_unbiased"])
    return state | {
        "terms": terms,
        "dispersion": sigma * sigma,
        "family_options": {},
        "where": None,
        "exposure": None,
        "has_exposure": False,
        "firth": False,
        "theta_stderr": None,
        "notes": [],
        "alias_checks": None,
        "spans": {},
        "constraints": {},
        "clustered_by": {},
        "outcome_sums": [],
        "absorbed": None,
        "formula": None,
        "has_other_offset": False,
        **dict.fromkeys(["expressions", "offsets", "truths"], ()),
        "learnt": {},
        "fills": {},
    }


def _span_from_version_3(typical: Any, low: Any, high: Any, is_date: bool, *_: Any) -> Span:
    if np.isnan(float(low)):
        return Span.of_level(typical)
    return Span(float(typical), float(low), float(high), is_date)


def _from_version_3(state: State) -> State:
    """Version 3's spans held cells of the data. Of the fit's sample it kept only the column of
    `where`, and some counts."""
    factors = state["absorbed"]["factors"] if state["absorbed"] else ()
    sample = Sample(
        where=state["where"],
        missing="indicator" if state["fills"] else "drop" if state["n_dropped"] else "raise",
        groups=[text for factor in factors for text in factor["variables"]],
        n_rows=None if state["weight_type"] == "frequency" else state["n_obs"],
    )
    spans = {
        name: _span_from_version_3(*span).blurred()[:5] for name, span in state["spans"].items()
    }
    unrecorded = {"unmeasured": None, "aliases": None, "reason": ""}
    state = state | {"covariance": state["covariance"] and unrecorded | state["covariance"]}
    return state | {
        "sample": sample._asdict(),
        "categories": [],
        "flags": None,
        "spans": spans,
        "fingerprints": [],
    }


def _from_version_4(state: State) -> State:
    """Version 4 knew which columns were dates or text, but not their zones or orders."""
    columns = {
        name: {"kind": "instant" if is_date else "category", "is_recorded": False}
        if is_date or is_text or np.isnan(float(low))
        else {"kind": "number"}
        for name, (_, low, _, is_date, is_text) in state["spans"].items()
    }
    columns |= {name: {"kind": "boolean"} for name in state["truths"]}
    return state | {"columns": columns, "has_pi": False}


def _from_version_5(state: State) -> State:
    """Version 5 had no predictors with formulas of their own."""
    return state | {"predictors": []}


def _from_version_6(state: State) -> State:
    """Version 6 had no smooths, random intercepts, risk sets, instruments, strata or times."""
    covariance = state["covariance"] and state["covariance"] | {"doubts": None}
    return state | {
        "random": [],
        "spare_fills": {},
        "overdispersion": None,
        "curves": [],
        "design": {},
        "stages": None,
        "strata": None,
        "covariance": covariance,
    }


MIGRATIONS = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
    4: _from_version_4,
    5: _from_version_5,
    6: _from_version_6,
}
