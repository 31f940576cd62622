"""A model as a versioned dict of plain values and arrays, for both pickles and the model file.

Every key is named here, so that renaming an attribute cannot change the format by accident. A
change of format takes a new version, a migration from the last, and a fixture in the tests.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmle.data.terms.terms import TERM_KINDS, Term, Terms, terms_of_columns
from fastmle.families import choose_family
from fastmle.inference.wald import Uncertainty
from fastmle.model.record import FitRecord
from fastmle.support.checks import require_known_version
from fastmle.support.history import Iteration

if TYPE_CHECKING:
    from fastmle.model.model import Model

VERSION = 3
State = dict[str, Any]

_FIGURES = "loglik deviance null_deviance sigma sigma_unbiased dispersion n_passes".split()
_COUNTS = "family n_obs n_dropped df_resid converged".split()
_NAMES = "names aliased separated".split()
_RECORD = """
    family_options fit_intercept has_offset weight_type l1 l2 standardize solver why_no_cov
""".split()
_TEXTS = "warnings notes".split()
_TERMS = "named target offset where".split()
_TERM_KEYS = {"numbers": ["columns"], "factor": ["column", "levels", "has_reference", "spellings"]}
_COVARIANCE = "kind df n_clusters shift root".split()


def _term_state(term: Term) -> State:
    kind = next(name for name, its in TERM_KINDS.items() if isinstance(term, its))
    return {"kind": kind} | {key: getattr(term, key) for key in _TERM_KEYS[kind]}


def _term_from(state: State) -> Term:
    fields = {key: state[key] for key in _TERM_KEYS[state["kind"]]}
    frozen: State = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    return TERM_KINDS[state["kind"]](**frozen)


def state_of(model: "Model") -> State:
    errors = model._uncertainty
    return {
        "format_version": VERSION,
        **{key: getattr(model, key) for key in (*_COUNTS, *_NAMES, "params", *_FIGURES, "classes")},
        **{key: getattr(model._record, key) for key in (*_RECORD, *_TEXTS)},
        "alias_checks": model._alias_checks,
        "history": [*map(list, model.history)],
        "terms": [*map(_term_state, model._terms.terms)],
        **{key: getattr(model._terms, key) for key in _TERMS},
        "covariance": errors
        and {
            **{key: getattr(errors, key) for key in _COVARIANCE},
            "undetermined": [*map(int, errors.undetermined)],
            "limits": errors.separating,
        },
    }


def from_released_fields(fields: State) -> State:
    """Version 2, from a Model's fields as releases pickled them. The first had no lasso."""
    errors = fields["_uncertainty"]
    return {
        "format_version": 2,
        "l1": 0.0,
        "standardize": False,
        **fields,
        **vars(fields["_terms"]),
        **vars(fields["_record"]),
        "names": fields["names"],  # The terms may have cached theirs, which lack the intercept.
        "covariance": errors and vars(errors),
    }


def _from_version_1(state: State) -> State:
    """It had no lasso, and one linear predictor, so names told which errors are undetermined."""
    unknown, covariance = {*state["aliased"], *state["separated"]}, state["covariance"]
    places = enumerate(state["names"], not state["fit_intercept"])
    undetermined = [int(place) for place, name in places if name in unknown]
    return state | {
        "l1": 0.0,
        "standardize": False,
        "covariance": covariance and covariance | {"undetermined": undetermined},
    }


def _from_version_2(state: State) -> State:
    """It listed columns and not terms, and only a linear model had a dispersion."""
    terms = terms_of_columns(state["columns"], state["levels"], state["with_reference"], {})
    sigma = 1.0 if state["sigma_unbiased"] is None else float(state["sigma_unbiased"])
    return state | {
        "terms": [*map(_term_state, terms)],
        "dispersion": sigma * sigma,
        "family_options": {},
        "where": None,
        "notes": [],
        "alias_checks": None,
    }


_MIGRATIONS = {1: _from_version_1, 2: _from_version_2}


def _reals(values: Any, *shape: int) -> np.ndarray:
    return np.array(values, np.float64).reshape(shape)  # Kernels trust these sizes.


def _uncertainty_from(saved: State, n_predictors: int, width: int, n_names: int) -> Uncertainty:
    size = n_predictors * width
    return Uncertainty(
        kind=saved["kind"],
        root=_reals(saved["root"], -1, size),
        shift=_reals(saved["shift"], width - 1),
        kept=np.arange(size).reshape(-1, width)[:, width - n_names :].ravel(),
        undetermined=np.arange(size)[[*saved["undetermined"]]].tolist(),
        separating=None if saved["limits"] is None else _reals(saved["limits"], -1, size),
        df=saved["df"],
        n_clusters=saved["n_clusters"],
    )


def fields_from(state: State) -> State:
    """The arguments of Model, from a state of any version."""
    require_known_version("This model", state["format_version"], VERSION)
    for version in range(state["format_version"], VERSION):
        state = _MIGRATIONS[version](state)
    terms = Terms(tuple(map(_term_from, state["terms"])), **{key: state[key] for key in _TERMS})
    texts: State = {key: tuple(state[key]) for key in _TEXTS}
    record = FitRecord(**{key: state[key] for key in _RECORD}, **texts)
    names, errors = tuple(state["names"]), state["covariance"]
    family = choose_family(state["family"], **record.family_options)
    if names != terms.parameter_names(record.fit_intercept):
        raise ValueError("its names do not fit its terms")
    checks = state["alias_checks"]
    count = family.count_predictors(state["classes"])
    return {
        **{key: state[key] for key in (*_COUNTS, "classes")},
        **{key: tuple(state[key]) for key in _NAMES},
        **{key: None if state[key] is None else float(state[key]) for key in _FIGURES},
        "params": _reals(state["params"], *[count] * (count > 1), len(names)),
        "history": tuple(Iteration(row[0], *map(float, row[1:])) for row in state["history"]),
        "_alias_checks": None if checks is None else _reals(checks, -1, len(terms.names) + 1),
        "_terms": terms,
        "_record": record,
        "_uncertainty": errors
        and _uncertainty_from(errors, count, len(terms.names) + 1, len(names)),
    }
