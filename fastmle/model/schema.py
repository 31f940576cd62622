"""What each key of a model file may hold, so that an edited file is refused as it is loaded.

A rule is a type, a function that tests a value, a list of one rule for each item, a dict of rules
by key, or a tuple of rules of which one must hold. The key `str` stands for every key. Arrays are
checked by their shapes, as they are read.
"""

import math
import re
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.model.fitted import Fitted, fitted_from_state
from fastmle.model.state import migrated


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _is_moderate(value: Any) -> bool:
    """Whether it is a number that leaves room for arithmetic."""
    return _is_finite(value) and abs(value) < 1e300


def _is_figure(value: Any) -> bool:
    return type(value) in (int, float) or value in ("nan", "inf", "-inf")


def _is_amount(value: Any) -> bool:
    return _is_finite(value) and value >= 0


def _are_breaks(edges: Any) -> bool:
    return bool(edges) and _holds([_is_finite], edges) and all(a < b for a, b in pairwise(edges))


_NONE = type(None)
_TEXT, _TEXTS, _LEVEL = (str, _NONE), [str], (str, int, float, _NONE)
_FIGURE, _COUNT = (_is_figure, _NONE), (_is_count, _NONE)
_PART = {
    "kind": lambda kind: kind in ("numbers", "factor", "basis", "truth", "interaction"),
    "variables": _TEXTS,
    "variable": str,
    "levels": [_LEVEL],
    "spellings": _TEXTS,
}
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys("family solver why_no_cov".split(), str),
    **dict.fromkeys("formula target offset exposure where weight_type".split(), _TEXT),
    **dict.fromkeys("names aliased separated warnings notes".split(), _TEXTS),
    **dict.fromkeys("expressions offsets truths categories".split(), _TEXTS),
    **dict.fromkeys("converged fit_intercept has_offset has_exposure standardize".split(), bool),
    **dict.fromkeys("firth named has_other_offset has_pi".split(), bool),
    **dict.fromkeys("loglik deviance null_deviance dispersion n_passes".split(), _is_figure),
    **dict.fromkeys("sigma sigma_unbiased theta_stderr".split(), _FIGURE),
    **dict.fromkeys(["l1", "l2"], _is_amount),
    "n_obs": lambda value: _is_finite(value) and value > 0,
    "df_resid": (_is_moderate, lambda value: value == "nan"),
    "n_dropped": _is_count,
    "alias_checks": (_NONE, np.size),  # A pass needs at least one row of multipliers.
    "flags": (_TEXTS, _NONE),
    "outcome_sums": [_is_figure],
    "constraints": lambda given: {*given.keys()} <= {"penalty_factor", "bounds", "monotone"},
    "clustered_by": {str: _is_count},
    "design": {"strata": str, "time": str, str: _is_count},
    "family_options": {"likelihood": dict, str: (str, _is_finite, _NONE)},
    "predictors": [{"name": str, "first_term": _is_count, "has_intercept": bool, "formula": _TEXT}],
    "fills": {str: (_is_finite, _NONE)},
    "spare_fills": {str: _is_finite},
    "learnt": {
        str: {"levels": [_LEVEL], "center": _is_finite, "scale": _is_finite}
        | dict.fromkeys("alpha norms means".split(), [_is_finite])  # noqa: RUF024
        | {"knots": [_is_moderate], "boundary": [_is_moderate]}
        | {"breaks": _are_breaks}
    },
    "spans": {str: lambda span: len(span) == 5 and {*map(type, span[3:])} == {bool}},
    "columns": {
        str: {"kind": str, "levels": [(str, int, float)], "zone": _TEXT, "offsets": [_is_finite]}
        | dict.fromkeys("ordered is_long is_declared is_recorded".split(), bool)
    },
    "terms": [_PART | {"parts": [_PART]}],
    "sample": {
        **dict.fromkeys(["where", "date_format"], _TEXT),
        **dict.fromkeys(["missing_values", "codes"], (_TEXTS, _NONE)),
        **dict.fromkeys(["groups", "unnamed"], _TEXTS),
        "weights": (str, _is_finite, _NONE),
        "missing": str,
        "n_rows": (_is_amount, _NONE),
        "is_of_group": bool,
    },
    "covariance": (
        _NONE,
        {"kind": str, "df": (_is_finite, _NONE), "n_clusters": _COUNT, "undetermined": [_is_count]},
    ),
    "random": [{"variables": _TEXTS, "labels": [[(str, int, float)]], "sd": _is_amount}],
    "strata": (
        _NONE,
        {
            "variables": _TEXTS,
            "labels": [[(str, int, float)]],
            "count": _is_count,
            "edges": [_is_count],
        }
        | {"n_events": lambda count: _is_finite(count) and count > 0, "concordance": _is_figure},
    ),
    "overdispersion": (_is_amount, _NONE),
    "curves": [lambda curve: all(map(_holds, (str, str, _is_figure, _is_count), curve))],
    "absorbed": (
        _NONE,
        {
            "factors": [{"variables": _TEXTS, "labels": [[(str, int, float)]]}],
            "links": [lambda link: _is_count(link[0]) and _is_count(link[1])],
            **dict.fromkeys(["n_singletons", "n_decided", "rank"], _is_count),
            "cluster_rank": _COUNT,
            "within_r2": _FIGURE,
        },
    ),
}


def _holds(rule: Any, value: Any) -> bool:
    if isinstance(rule, tuple):
        return any(_holds(option, value) for option in rule)
    if isinstance(rule, list):
        return isinstance(value, list | tuple) and all(_holds(rule[0], item) for item in value)
    if isinstance(rule, dict):
        return isinstance(value, dict) and all(
            _holds(rule.get(key, rule.get(str, object)), item) for key, item in value.items()
        )
    return isinstance(value, rule) if isinstance(rule, type) else bool(rule(value))


def _require_consistent(model: Fitted) -> None:
    """Check a loaded model. Its expressions must parse and have types, and its parts must have each
    other's sizes."""
    terms, recipe, effects = model.terms, model.terms.recipe, model.effects
    _ = recipe.parsed, recipe.offset
    for variable in terms.variables if recipe.nodes or recipe.fills else ():
        syntax = recipe.node(variable)
        is_level = variable in terms.levels
        if syntax.op != "column":
            kind = recipe.builder.build(syntax).type.kind
            is_sound = is_level == (kind == "category")
        else:
            is_sound = variable not in recipe.fills or is_level == (recipe.fills[variable] is None)
        if not is_sound:
            raise ValueError(f"its term {variable!r} does not fit its type")
    if not terms.has_formula and not all(
        node.is_call("is_missing") for node in recipe.nodes.values()
    ):
        raise ValueError("it has expressions, but no formula")
    if not terms.has_formula and len({*terms.variables}) < len(terms.variables):
        raise ValueError("it has interactions, but no formula")
    limits = [*recipe.parsed.limits] if recipe.parsed else []
    if (model.family.censored(limits) if limits else model.family) != model.family or (
        model.family.is_censored and not limits
    ):
        raise ValueError("its outcome does not fit its family")
    if model.family.predictors and (model.record.l1 or model.by_level):
        raise ValueError("its options do not fit its family")
    if model.family.is_conditional != bool(strata := model.strata) or (
        strata and len(strata.labels) != len(strata.keys) * (not model.family.has_labels)
    ):
        raise ValueError("its strata do not fit its family")
    if "theta" in model.family.options and model.theta is None:
        raise ValueError("it lacks its theta")
    errors = model.uncertainty
    if errors and np.isinf(errors.root).any():
        raise ValueError("its covariance is infinite")
    labels = [] if model.classes is None else model.classes.tolist()
    if not _holds([(str, int, float, bytes, date, timedelta)], labels) or len({*labels}) < len(
        labels
    ):
        raise ValueError("its classes are not distinct labels")
    if not terms.named and not all(re.fullmatch(r"x\d+", name) for name in terms.columns):
        raise ValueError("it has names for an array's columns")
    for factor in model.by_level.factors if model.by_level else ():
        if not (len(factor.keys) == len(factor.labels) > 0 and len(factor.values)):
            raise ValueError("its factors lack levels")
        name = factor.name  # Making it parses the factor's expressions.
        if {*map(len, factor.labels)} != {len(factor.values)}:
            raise ValueError(f"the effects of {name!r} do not fit its levels")
    for own, partner, components in effects.links if effects else ():
        assert effects is not None
        if components.shape != (sum(len(effects.factors[f].values) for f in (own, partner)),):
            raise ValueError("its links do not fit its absorbed factors")


def checked_fit(saved: dict[str, Any]) -> Fitted:
    """Build a `Fitted` from a file's state. Raise on anything that no fit could have written."""
    state = migrated(saved)
    for key, rule in _SCHEMA.items():
        if not _holds(rule, state[key]):
            raise ValueError(f"its {key!r} is not of the right form")
    _require_consistent(model := fitted_from_state(state))
    return model
