"""A model as a versioned dict of plain values and arrays, for both pickles and the model file.

Every key is named here, so that renaming an attribute cannot change the format by accident. A
change of format takes a new version, a migration from the last, and a fixture in the tests.
"""

from itertools import starmap
from typing import Any

import numpy as np

from fastmle.data.formula.calls import is_basis, learns, walk
from fastmle.data.formula.indicators import stem_of
from fastmle.data.terms.parts import Basis, Factor, Interaction, Numbers, Part, Term, Truth
from fastmle.data.terms.recipe import Recipe
from fastmle.data.terms.roles import Key
from fastmle.data.terms.spans import Span
from fastmle.data.terms.terms import Predictor, Terms
from fastmle.expression.column_types import type_from_state, type_state
from fastmle.families import choose_family
from fastmle.inference.hypothesis import HypothesisTest
from fastmle.inference.wald import Uncertainty
from fastmle.model.migrations import MIGRATIONS
from fastmle.model.record import Curve, FitRecord, Sample, Stages
from fastmle.model.strata import Strata
from fastmle.profiles.effects import AbsorbedFactor, Aliasing, Effects, Link, RandomEffects
from fastmle.support.checks import require_known_version
from fastmle.support.history import Iteration

VERSION = 7
State = dict[str, Any]

_FIGURES = "deviance null_deviance n_passes".split()
# `Fitted` keeps these in private fields, as it gives them only if the type of weight is known.
_TYPED_FIGURES = "df_resid loglik sigma sigma_unbiased dispersion theta_stderr".split()
_COUNTS = "n_obs n_dropped converged".split()
_NAMES = "names aliased separated".split()
_RECORD = """
    family_options fit_intercept has_offset has_exposure weight_type l1 l2 standardize firth solver
    why_no_cov constraints clustered_by outcome_sums flags design
""".split()
_TEXTS = "warnings notes".split()
_TERMS = "named target offset exposure where".split()
_RECIPE = """
    formula expressions learnt fills spare_fills offsets has_other_offset truths categories has_pi
""".split()
_EFFECTS = "n_singletons n_decided rank cluster_rank within_r2".split()
_COVARIANCE = "kind df n_clusters shift root unmeasured aliases reason doubts".split()


def _term_state(term: Term) -> State:
    if isinstance(term, Interaction):
        return {"kind": "interaction", "parts": [*map(_term_state, term.parts)]}
    if isinstance(term, Numbers):
        return {"kind": "numbers", "variables": term.variables}
    if isinstance(term, Factor):
        own = {key: getattr(term, key) for key in ("levels", "has_reference", "spellings")}
        return {"kind": "factor", "variable": term.variable, **own}
    return {"kind": "basis" if isinstance(term, Basis) else "truth", "variable": term.variable}


def _part_from(state: State, recipe: Recipe) -> Part:
    if (kind := state["kind"]) == "numbers":
        return Numbers(tuple(state["variables"]))
    variable = state["variable"]
    if (kind == "basis") != (variable in recipe.nodes and is_basis(recipe.nodes[variable])):
        raise ValueError("its terms do not fit its expressions")
    if kind == "factor":
        if not 0 < len(state["levels"]) == len({*state["levels"]}):
            raise ValueError("its levels are not distinct")
        return Factor(
            variable,
            tuple(state["levels"]),
            bool(state["has_reference"]),
            tuple(state["spellings"]),
            stem=stem_of(recipe.node(variable)),
        )
    return Basis(variable, recipe.shape(variable)) if kind == "basis" else Truth(variable)


def _terms_from(state: State) -> Terms:
    saved = {key: state[key] for key in _RECIPE}
    saved = {key: tuple(v) if isinstance(v, list) else v for key, v in saved.items()}
    types = {name: type_from_state(found) for name, found in state["columns"].items()}
    recipe = Recipe(**saved, types=types)
    if {n.text for e in recipe.nodes.values() for n in walk(e) if learns(n)} - {*recipe.learnt}:
        raise ValueError("it lacks what its transforms learnt")
    terms = tuple(
        Interaction(tuple(_part_from(part, recipe) for part in term["parts"]))
        if term["kind"] == "interaction"
        else _part_from(term, recipe)
        for term in state["terms"]
    )
    later = tuple(Predictor(**predictor) for predictor in state["predictors"])
    if sorted(firsts := [*(predictor.first_term for predictor in later), len(terms)]) != firsts:
        raise ValueError("its predictors do not fit its terms")
    found = Terms(terms, **{key: state[key] for key in _TERMS}, recipe=recipe, later=later)
    # Kernels trust that a variable's codes fit its tables in every term.
    for part in found.parts:
        levels = part.levels if isinstance(part, Factor) else None
        if found.levels and any(found.levels.get(v) != levels for v in part.variables):
            raise ValueError("its terms disagree about a variable")
    return found


def _factor_state(factor: AbsorbedFactor) -> State:
    return {
        "variables": [key.text for key in factor.keys],
        "labels": [tuple(values) if values.dtype == object else values for values in factor.labels],
        "values": factor.values,
    }


def _effects_state(effects: Effects) -> State:
    factors = [*map(_factor_state, effects.factors)]
    counts = {key: getattr(effects, key) for key in _EFFECTS}
    links, aliasing = [*map(list, effects.links)], effects.aliasing and [*effects.aliasing]
    return {"factors": factors, "links": links, "aliasing": aliasing, **counts}


def labels_from(saved: Any, count: int) -> np.ndarray:
    kinds = {int} if isinstance(saved, np.ndarray) else {*map(type, saved)}
    is_whole = kinds == {int} and -(2**62) < np.min(saved) <= np.max(saved) < 2**63
    return np.array(saved, np.int64 if is_whole else object).reshape(count)


def _factor_from(state: State) -> AbsorbedFactor:
    return AbsorbedFactor(
        tuple(map(Key, state["variables"])),
        tuple(labels_from(labels, len(state["values"])) for labels in state["labels"]),
        _reals(state["values"], -1),
    )


def _effects_from(state: State, width: int) -> Effects:
    factors = [*map(_factor_from, state["factors"])]
    links = [
        Link(own, partner, np.array(components, np.int32))
        for own, partner, components in state["links"]
    ]
    if aliasing := state.get("aliasing"):  # Earlier releases did not keep it.
        names, columns, values = aliasing
        sized = zip(values, (len(factor.values) for factor in factors), strict=True)
        aliasing = Aliasing([*map(str, names)], _reals(columns, width), [*starmap(_reals, sized)])
    counts = {key: state[key] for key in _EFFECTS}
    counts["within_r2"] = state["within_r2"] and float(state["within_r2"])  # It may be "nan".
    return Effects(factors, links, **counts, aliasing=aliasing)


def _strata_from(state: State) -> Strata:
    edges = np.array(state["edges"], np.int64)
    return Strata(
        tuple(map(Key, state["variables"])),
        tuple(labels_from(labels, len(edges) - 1) for labels in state["labels"]),
        state["count"],
        float(state["n_events"]),
        float(state["concordance"]),
        edges,
        *(_reals(state[key], edges[-1]) for key in ("times", "log_steps")),
    )


def _stages_state(stages: Stages) -> State:
    instruments, *by_name, overidentification, endogeneity = stages
    first, conditional = ({name: [*test] for name, test in tests.items()} for tests in by_name)
    return {
        "instruments": instruments,
        "first": first,
        "conditional": conditional,
        "overidentification": overidentification and [*overidentification],
        "endogeneity": [*endogeneity],
    }


def _stages_from(state: State) -> Stages:
    def test(saved: Any) -> HypothesisTest:
        statistic, df, pvalue, df_resid = saved
        return HypothesisTest(
            float(statistic), int(df), float(pvalue), df_resid and float(df_resid)
        )

    return Stages(
        [*map(str, state["instruments"])],
        {name: test(saved) for name, saved in state["first"].items()},
        {name: test(saved) for name, saved in state["conditional"].items()},
        state["overidentification"] and test(state["overidentification"]),
        test(state["endogeneity"]),
    )


def state_of(fields: State) -> State:
    """Return the state to save, from the fields of a `Fitted`."""
    terms, record, errors = fields["terms"], fields["record"], fields["uncertainty"]
    random = (fields["random"].factors, fields["random"].sds) if fields["random"] else ()
    return {
        "format_version": VERSION,
        "family": fields["family_name"],
        **{key: fields[key] for key in (*_COUNTS, *_NAMES, "params", *_FIGURES, "classes")},
        **{key: fields[f"_{key}"] for key in _TYPED_FIGURES},
        **{key: getattr(record, key) for key in (*_RECORD, *_TEXTS)},
        "sample": record.sample._asdict(),
        "stages": record.stages and _stages_state(record.stages),
        "alias_checks": fields["alias_checks"],
        "fingerprints": [*record.fingerprints],
        "history": [*map(list, fields["history"])],
        "terms": [*map(_term_state, terms.terms)],
        **{key: getattr(terms, key) for key in _TERMS},
        "predictors": [predictor._asdict() for predictor in terms.later],
        **{key: getattr(terms.recipe, key) for key in _RECIPE},
        "columns": {name: type_state(found) for name, found in terms.recipe.types.items()},
        "spans": {name: [*span[:5]] for name, span in record.spans.items()},
        "absorbed": fields["effects"] and _effects_state(fields["effects"]),
        "random": [_factor_state(factor) | {"sd": sd} for factor, sd in zip(*random, strict=True)],
        "overdispersion": fields["random"] and fields["random"].overdispersion,
        "strata": fields["strata"] and fields["strata"].state(),
        "curves": [*map(list, fields["curves"])],
        "covariance": errors
        and {
            **{key: getattr(errors, key) for key in _COVARIANCE},
            "undetermined": [*map(int, errors.undetermined)],
            "limits": errors.separating,
        },
    }


def _number(saved: Any) -> float:
    """Read a saved number. A count stays an integer, and the file spells NaN as text."""
    return saved if isinstance(saved, int) else float(saved)


def _reals(values: Any, *shape: int) -> np.ndarray:
    return np.array(values, np.float64).reshape(shape)  # Kernels trust these sizes.


def _uncertainty_from(saved: State, n_predictors: int, width: int, kept: np.ndarray) -> Uncertainty:
    size = n_predictors * width
    unmeasured, aliases, doubts = saved["unmeasured"], saved["aliases"], saved["doubts"]
    return Uncertainty(
        kind=saved["kind"],
        root=(root := _reals(saved["root"], -1, size)),
        shift=_reals(saved["shift"], width - 1),
        kept=kept,
        undetermined=np.arange(size)[[*saved["undetermined"]]].tolist(),
        separating=None if saved["limits"] is None else _reals(saved["limits"], -1, size),
        df=saved["df"],
        n_clusters=saved["n_clusters"],
        unmeasured=None if unmeasured is None else _reals(unmeasured, -1, size),
        aliases=None if aliases is None else _reals(aliases, len(aliases), -1),
        reason=str(saved["reason"]),
        doubts=None if doubts is None else _reals(doubts, -1, len(root), len(root)),
    )


def migrated(state: State) -> State:
    require_known_version("This model", state["format_version"], VERSION)
    for version in range(state["format_version"], VERSION):
        state = MIGRATIONS[version](state)
    return state | {"format_version": VERSION}


def fields_from(state: State) -> State:
    """The arguments of `Fitted`, from a state of any version."""
    state = migrated(state)
    terms = _terms_from(state)
    spans = {
        name: Span(float(typical), float(low), float(high), *rest)
        for name, (typical, low, high, *rest) in state["spans"].items()
    }
    texts: State = {key: tuple(state[key]) for key in _TEXTS}
    options = {key: float(v) if v == "inf" else v for key, v in state["family_options"].items()}
    settings: State = {key: state[key] for key in _RECORD}
    settings["family_options"] = options
    settings["fingerprints"] = [*map(int, state["fingerprints"])]
    settings["stages"] = state["stages"] and _stages_from(state["stages"])
    record = FitRecord(**settings, **texts, spans=spans, sample=Sample(**state["sample"]))
    names, errors = tuple(state["names"]), state["covariance"]
    family = choose_family(state["family"], **record.family_options)
    if family.has_labels != (state["classes"] is not None and len(state["classes"]) > 1):
        raise ValueError("its classes do not fit its family")
    thresholds = family.threshold_names(state["classes"])
    if names != terms.parameter_names(record.fit_intercept, thresholds):
        raise ValueError("its names do not fit its terms")
    if tuple(predictor.name for predictor in terms.later) != family.predictors[1:]:
        raise ValueError("its predictors do not fit its family")
    random = state["random"]
    checks, count = state["alias_checks"], family.count_predictors(state["classes"])
    width, n_rows = len(terms.names) + max(1, len(thresholds)), 1 if terms.later else count
    if terms.later:
        kept = terms.parameter_places(record.fit_intercept)
    else:
        kept = np.arange(count * width).reshape(-1, width)[:, width - len(names) :].ravel()
    return {
        "family_name": state["family"],
        **{key: state[key] for key in (*_COUNTS, "classes")},
        **{key: tuple(state[key]) for key in _NAMES},
        **{key: float(state[key]) for key in _FIGURES},
        **{f"_{key}": None if state[key] is None else float(state[key]) for key in _TYPED_FIGURES},
        "_df_resid": _number(state["df_resid"]),
        "params": _reals(state["params"], *[n_rows] * (n_rows > 1), len(names)),
        "history": tuple(Iteration(row[0], *map(float, row[1:])) for row in state["history"]),
        "alias_checks": None if checks is None else _reals(checks, -1, len(terms.names) + 1),
        "effects": None
        if state["absorbed"] is None
        else _effects_from(state["absorbed"], len(terms.names) + 1),
        "random": RandomEffects(
            [*map(_factor_from, random)],
            [float(factor["sd"]) for factor in random],
            state["overdispersion"],
        )
        if random
        else None,
        "curves": tuple(Curve(str(a), str(b), float(c), int(d)) for a, b, c, d in state["curves"]),
        "strata": state["strata"] and _strata_from(state["strata"]),
        "terms": terms,
        "record": record,
        "uncertainty": None if errors is None else _uncertainty_from(errors, count, width, kept),
    }
