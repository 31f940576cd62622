"""Show that one model is a special case of another, though neither holds its rows.

Terms that both have need no proof. The others are evaluated on made-up rows, where the larger
model's columns must span the smaller's. So `x` is in `ns(x, 3)`, which is not in `ns(x, 4)`.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmle.after.effects.variables import as_fitted
from fastmle.data.formula.calls import columns_of, constant_of, uncoded
from fastmle.data.sources.source import PILOT
from fastmle.data.terms.new_data import Matcher
from fastmle.data.terms.parts import Factor, Interaction, Numbers, Term, Truth, parts_of
from fastmle.data.terms.spans import widened
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError, listing
from fastmle.expression.syntax import Node, column_node, quoted
from fastmle.kernels.kinds import Kind
from fastmle.model.fingerprints import column_hashes
from fastmle.model.fitted import Fitted
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.support.remedies import spelt

# Past this many columns, none is evaluated.
_MOST_COLUMNS = 1000
# A column counts as inside a span if less than this share of it lies outside.
_ROUNDING = 1e-7


def _are_aligned(smaller: Fitted, larger: Fitted) -> bool:
    """Whether the two models' fingerprints are of the same rows."""
    first, second = smaller.record.fingerprints, larger.record.fingerprints
    return bool(first and second and first[0] == second[0])


def _has_constant(model: Fitted) -> bool:
    return model.have_constants[0]


def _require_same_rows(smaller: Fitted, larger: Fitted, have_same_offset: bool) -> None:
    first, second = ([model.n_obs, *model.record.outcome_sums] for model in (smaller, larger))
    pairs = [*zip(first, second, strict=False)]
    is_null_alike = (
        len({(m.family_name, m.theta, *m.have_constants) for m in (smaller, larger)}) == 1
    )
    is_null_alike = is_null_alike and not math.isnan(smaller.null_deviance + larger.null_deviance)
    if have_same_offset and is_null_alike:
        pairs.append((smaller.null_deviance, larger.null_deviance))
    if not all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
        ours, theirs = (np.asarray(model.classes).ravel().tolist() for model in (smaller, larger))
        if ours != theirs and {*ours} == {*theirs}:
            raise InputError(
                f"The models put y's classes in different orders: {listing(ours)} in the first, "
                f"and {listing(theirs)} in the second. Fit both with the same "
                f"{spelt('positive')}, `ref` or `levels`."
            )
        raise InputError(
            "The models were fitted to different rows, outcomes, weights or offsets "
            f"({smaller.n_obs:,} and {larger.n_obs:,} observations). Fit both to the same rows, "
            f"with {spelt('where')} if need be."
        )


def _offsets(model: Fitted) -> set[str | None]:
    """Return the model's offsets as expressions, with None for any that was given as values."""
    terms, record = model.terms, model.record
    found: set[str | None] = {*terms.recipe.offsets}
    if record.has_offset and (not found or terms.recipe.has_other_offset):
        found.add(terms.offset and quoted(terms.offset))
    if record.has_exposure:
        found.add(terms.exposure and f"log({quoted(terms.exposure)})")
    return found


def _unshared_offsets(smaller: Fitted, larger: Fitted) -> list[str]:
    """Return the offsets that only one model has. The larger model's columns must span them."""
    first, second = _offsets(smaller), _offsets(larger)
    is_aligned = _are_aligned(smaller, larger)
    if is_aligned and smaller.record.fingerprints[1] == larger.record.fingerprints[1]:
        return []
    unshared = first ^ second
    if None in unshared or (is_aligned and (None in first or not unshared)):
        raise InputError(
            "The models have different offsets or exposures, so they are not nested. Give both the "
            "same, or compare their `aic`."
        )
    return sorted(map(str, unshared))


def _absorbed(model: Fitted) -> dict[str, list[Node]]:
    return {
        factor.name: [
            column_node(key.given) if isinstance(key.given, str) else key.given
            for key in factor.keys
        ]
        for factor in (model.effects.factors if model.effects else ())
    }


def _nodes(terms: Terms, term: Term) -> list[Node]:
    return [*map(terms.recipe.node, term.variables)]


def _is_grouped_by(nodes: Sequence[Node], groupings: Iterable[Sequence[Node]]) -> bool:
    """Whether some grouping of the rows leaves all these variables constant in each group."""
    return any(
        all(uncoded(n).text in keys or {*map(quoted, columns_of(n))} <= keys for n in nodes)
        for keys in ({uncoded(key).text for key in grouping} for grouping in groupings)
    )


def _numbers_between(edges: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Draw numbers evenly among the edges' intervals. Some are whole, and some are the edges."""
    values = np.interp(rng.uniform(0, len(edges) - 1, n_rows), np.arange(len(edges)), edges)
    choices = [values, np.rint(values).clip(edges[0], edges[-1]), rng.choice(edges, n_rows)]
    return np.asarray(np.choose(rng.choice(3, n_rows, p=[0.5, 0.4, 0.1]), choices))


def _made_up_column(
    name: str, models: Sequence[Fitted], n_rows: int, rng: np.random.Generator
) -> Any:
    values, marks, steps, may_be_missing = list[Any](), list[Any](), list[float](), False
    for terms in (model.terms for model in models):
        recipe, text = terms.recipe, quoted(name)
        may_be_missing |= name in recipe.fills
        for variable in terms.variables:
            if name not in columns_of(root := recipe.node(variable)):
                continue
            if uncoded(root).text == text:
                values = values or [*terms.levels.get(variable, ())]
                values = values or [False, True] * (variable in recipe.truths)
            for node in root.walk():
                may_be_missing |= node.is_call("is_missing", "fill")
                marks += [node.value] * (node.op == "constant")
                if node.op in ("<", "<=", ">", ">=", "==", "!=") or node.is_call("clip"):
                    limits = (constant_of(arg) for arg in node.args if not arg.columns)
                    steps += [at for at in limits if isinstance(at, float) and math.isfinite(at)]
                for learnt in recipe.learnt.get(node.text, {}).values():
                    marks += np.ravel(learnt).tolist()
    span = widened(*(model.record.spans for model in models)).get(name)
    if values or span is None or math.isnan(span.low):
        values = values or [*{mark for mark in marks if isinstance(mark, str)}, "(any other)"]
        values = sorted(values, key=str) + [None] * may_be_missing
        return [values[k] for k in rng.integers(len(values), size=n_rows)]
    inner = [mark for mark in marks if isinstance(mark, float) and span.low < mark < span.high]
    # A span leaves out the extreme rows, which a step or a cap may be there for.
    inner += [at + side * abs(at or span.high) / 16 for at in steps for side in (-1, 0, 1)]
    numbers = _numbers_between(np.unique([span.low, *inner, span.high]), n_rows, rng)
    return span.values(np.where(rng.random(n_rows) < 0.1 * may_be_missing, np.nan, numbers))


def _with_only(terms: Terms, chosen: Sequence[Term], offsets: Collection[str] = ()) -> Terms:
    """Keep only the `chosen` terms, and add the `offsets` as terms."""
    extra = [f"I({text})" for text in offsets]
    used = {variable for term in chosen for variable in term.variables}
    expressions = (*filter(used.__contains__, terms.recipe.expressions), *extra)
    recipe = replace(terms.recipe, expressions=expressions, offsets=())
    recipe = replace(recipe, formula=recipe.formula or "y ~ 1") if extra else recipe
    chosen = (*chosen, *(Numbers((text,)) for text in extra))
    return replace(terms, terms=chosen, recipe=recipe, offset=None, exposure=None, where=None)


def _design(terms: Terms, table: dict[str, Any], n_rows: int) -> np.ndarray:
    """Return the dense design of a made-up table, with NaN in a row where a term has no value."""
    if not terms.terms:
        return np.zeros((n_rows, 0))
    pieces = Matcher(terms, False, "nan", allows_missing=True).rows(table, None)
    units = np.eye(len(terms.names) + 1)[1:]
    requests = [Request(Kind.EACH_ETA, None, unit, np.zeros(len(units))) for unit in units]
    return np.hstack([[each_row(piece.block, r) for r in requests] for piece in pieces]).T


@np.errstate(all="ignore")
def _outside_span(smaller: Fitted, larger: Fitted, wanted: Terms) -> list[str]:
    """The labels of the wanted terms, and of the intercept, that the larger model may lack."""
    labels = [label for label, term in wanted.by_label() for _ in range(term.width)]
    needs_constant = _has_constant(smaller) and not _has_constant(larger)
    labels += [INTERCEPT] * needs_constant
    related = [
        term
        for _, term in larger.terms.by_label()
        if any(name in wanted.columns for n in _nodes(larger.terms, term) for name in columns_of(n))
        or (isinstance(term, Factor | Truth | Interaction) and not _has_constant(larger))
    ]
    offered = _with_only(larger.terms, related)
    if not (labels and related) or (width := len(offered.names) + len(labels)) > 2 * _MOST_COLUMNS:
        return labels
    n_rows, rng = 2000 + 6 * width, np.random.default_rng(0)
    names = dict.fromkeys(wanted.columns + offered.columns)
    table = {name: _made_up_column(name, (smaller, larger), n_rows, rng) for name in names}
    table = {name: as_fitted(larger.terms, name, values) for name, values in table.items()}
    try:
        targets, columns = (_design(terms, table, n_rows) for terms in (wanted, offered))
    except InputError:  # An expression has no value on rows that the data never had.
        return labels
    targets = np.column_stack([targets, np.ones((n_rows, int(needs_constant)))])
    is_defined = np.isfinite(targets).all(axis=1) & np.isfinite(columns).all(axis=1)
    if is_defined.sum() < 100 + 2 * width:
        return labels
    targets, columns = targets[is_defined], columns[is_defined]
    if _has_constant(larger):
        targets, columns = targets - targets.mean(axis=0), columns - columns.mean(axis=0)
    columns = columns / np.linalg.norm(columns, axis=0).clip(1e-300)
    residuals = targets - columns @ np.linalg.lstsq(columns, targets, rcond=1e-13)[0]
    is_inside = np.linalg.norm(residuals, axis=0) < _ROUNDING * np.linalg.norm(targets, axis=0)
    return [label for label, inside in zip(labels, is_inside, strict=True) if not inside]


def _lacking_terms(smaller: Fitted, larger: Fitted, offsets: Collection[str]) -> Iterator[str]:
    """The terms of the smaller model that the larger is not shown to have."""
    terms, theirs = smaller.terms, [term for _, term in larger.terms.by_label()]
    shared, absorbed = {frozenset(parts_of(term)) for term in theirs}, [*_absorbed(larger).values()]
    dummies = [
        _nodes(larger.terms, term)
        for term in theirs
        if all(isinstance(part, Factor) for part in parts_of(term))
    ]
    # Beside a constant, a column of two values is its own dummy.
    plain = [
        [node.text for node in _nodes(larger.terms, term)]
        for term in (theirs if smaller.effects else ())
        if isinstance(term, Truth) or (isinstance(term, Numbers) and _has_constant(larger))
    ]
    n_levels = {f.name: len(f.values) for f in smaller.effects.factors} if smaller.effects else {}
    for name, keys in _absorbed(smaller).items():
        texts = [uncoded(key).text for key in keys]
        is_dummy = texts in plain and n_levels[name] == 2
        if not (is_dummy or _is_grouped_by(keys, absorbed + dummies)):
            yield name
    aliased = {*smaller.aliased}
    unshared = [
        term
        for _, term in terms.by_label()
        if not (frozenset(parts_of(term)) in shared or aliased.issuperset(term.names))
        and not _is_grouped_by(_nodes(terms, term), absorbed)
    ]
    yield from _outside_span(smaller, larger, _with_only(terms, unshared, offsets))


def _lacking_columns(smaller: Fitted, larger: Fitted) -> list[str]:
    """The smaller model's columns that the larger lacks. An array's names are only places, so
    fingerprints tell. Columns with none are taken on trust."""
    first, second = (model.record.fingerprints[2:] for model in (smaller, larger))
    if not (_are_aligned(smaller, larger) and first and second):
        return []
    hashes = dict(zip(smaller.terms.names, first, strict=True))
    if _has_constant(smaller) and not _has_constant(larger):
        [hashes[INTERCEPT]] = column_hashes(np.ones(len(PILOT)))
    return [name for name, value in hashes.items() if value not in second]


def _by_predictor(model: Fitted) -> dict[str, Fitted]:
    """Return each later predictor as a model of its own, as far as its terms go."""
    found = {}
    for predictor, terms in zip(model.terms.later, model.terms.split()[1:], strict=True):
        aliased = (
            name.removeprefix(f"{predictor.name}~")
            for name in model.aliased
            if f"{predictor.name}~" in name
        )
        recipe = replace(terms.recipe, formula=terms.recipe.formula or "y ~ 1")
        names = terms.parameter_names(predictor.has_intercept)
        found[predictor.name] = replace(
            model, terms=replace(terms, recipe=recipe), names=names, aliased=tuple(aliased)
        )
    return found


def _first_alone(model: Fitted) -> Fitted:
    if not model.terms.later:
        return model
    terms = model.terms.split()[0]
    return replace(model, terms=terms, names=terms.parameter_names(model.record.fit_intercept))


def _lacking_later(smaller: Fitted, larger: Fitted) -> Iterator[str]:
    theirs = _by_predictor(larger)
    for name, own in _by_predictor(smaller).items():
        yield from (f"{name}~{label}" for label in _lacking_terms(own, theirs[name], ()))


def require_nested(smaller: Fitted, larger: Fitted) -> None:
    """Refuse two models unless the first is nested in the second. They are of one family, or the
    first's is a limit of the second's."""
    formulas = [model.terms.recipe.parsed for model in (smaller, larger)]
    if (
        len(
            {
                tuple(n.text for n in formula.limits.values()) if formula else ()
                for formula in formulas
            }
        )
        > 1
    ):
        raise InputError("The models' outcomes are censored differently. Give both the same.")
    sets = {
        (frozenset(model.strata.keys), model.strata.count, model.record.family_options.get("ties"))
        for model in (smaller, larger)
        if model.strata
    }
    if len(sets) > 1:
        raise InputError(
            "The models differ in their strata or their rule for ties, so their likelihoods "
            "cannot be compared. Give both the same."
        )
    if smaller.theta is not None and smaller.theta_stderr is None and larger.theta is None:
        raise InputError(f"The first model's theta was given. Leave out {spelt('theta')}.")
    is_given = larger.theta is not None and larger.theta_stderr is None
    if is_given and (smaller.theta_stderr is not None or smaller.theta != larger.theta):
        raise InputError(
            "The second model's theta was given, and the first has another, so they are not "
            f"nested. Give both the same {spelt('theta')}, or let the second estimate it."
        )
    offsets = _unshared_offsets(smaller, larger)
    _require_same_rows(smaller, larger, not offsets)
    if larger.n_estimated <= smaller.n_estimated:
        raise InputError(
            "The second model has no more parameters, so the first is not nested in it. Pass the "
            "smaller first, or compare their `aic`."
        )
    later, smaller, larger = (
        [*_lacking_later(smaller, larger)],
        _first_alone(smaller),
        _first_alone(larger),
    )
    if smaller.terms.names and smaller.terms.named != larger.terms.named:
        raise InputError(
            "Only one model's columns have names, so nothing shows that they are nested. Fit both "
            "to the same table."
        )
    if smaller.terms.names and not smaller.terms.named:
        lacking = [*offsets, *_lacking_columns(smaller, larger)]
    else:
        lacking = [*_lacking_terms(smaller, larger, offsets)]
    if lacking := lacking + later:
        what = "terms or offsets" if offsets else "terms"
        raise InputError(
            f"The models are not nested, as far as their {what} show: the second lacks "
            f"{listing([*dict.fromkeys(lacking)])}. Add that to it, where it is just aliased if "
            "the other columns determine it. Or compare their `aic`."
        )
