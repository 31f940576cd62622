"""Several models side by side, as in a paper."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.naming import names_meant, parameter_labels
from fastmle.after.summary import lines_of, parameter_columns
from fastmle.after.summary_lines import adjusted_r2, figure, figure_of
from fastmle.data.formula.calls import arguments
from fastmle.data.terms.options import as_list
from fastmle.data.terms.parts import Factor, parts_of
from fastmle.data.terms.roles import name_of
from fastmle.errors import InputError, listing, printable
from fastmle.expression.levels import plain_level
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice, require_distinct, require_number
from fastmle.support.remedies import spelt
from fastmle.support.table import Table, number

_USUAL_STARS = 0.05, 0.01, 0.001
_RECODED = "The models have other references or classes, so a row's estimates are not comparable."


class Style(NamedTuple):
    """The options of `compare` that say how the estimates are written."""

    show: str
    level: float
    digits: int | None
    stars: Sequence[float]  # The p-values that earn a star, from the largest down.
    labels: Mapping[str, str]

    @classmethod
    def of(cls, show: str, level: float, digits: Any, stars: Any, labels: Any) -> "Style":
        require_choice("show", show, ("stderr", "interval"))
        if digits is not None:
            require_number("digits", digits, range(16).__contains__, "a whole number from 0 to 15")
        if not isinstance(labels, Mapping | None):
            raise InputError("`labels` must map names to text, such as {'age': 'Age in years'}.")
        stars = _USUAL_STARS if stars is True else () if stars is None or stars is False else stars
        for limit in (stars := np.ravel(stars).tolist()):
            require_number("stars", limit, lambda p: 0 < p < 1, "p-values, such as [0.1, 0.05]")
        texts = {name: str(text) for name, text in (labels or {}).items()}
        return cls(show, level, digits and int(digits), sorted({*stars}, reverse=True), texts)

    def number(self, value: float) -> str:
        is_plain = self.digits is not None and abs(value) < 1e15
        return f"{value:.{self.digits}f}" if is_plain else number(value, 4)

    def named(self, name: str) -> str:
        return printable(self.labels.get(name, name))

    @property
    def legend(self) -> str:
        text = "Standard errors are in parentheses."
        text = (
            text if self.show == "stderr" else f"{100 * self.level:g}% intervals are in brackets."
        )
        marks = [f"{'*' * (k + 1)} p < {limit:g}" for k, limit in enumerate(self.stars)]
        return f"{text} {', '.join(reversed(marks))}".strip()


def _meant(models: list[Fitted], given: Any) -> set[str]:
    found = set[str]()
    for name in as_list(given):
        own = list[str]()
        for model in models:
            with suppress(InputError):
                own += names_meant(model, name)
        if not own:
            raise InputError(
                f"No model has {listing([name])}. Choose from their `terms` or {spelt('names')}."
            )
        found.update(own)
    return found


class _Meaning(NamedTuple):
    """What a parameter measures. Parameters share a row only if all these fields agree."""

    of_class: str
    factors: frozenset[str]  # A set, so that x:z is z:x.
    against: frozenset[str]  # The levels that it is measured from.


def _reference(factor: Factor) -> str:
    return str(factor.levels[0]) if factor.has_reference else "none"


def _plain_variables(model: Fitted) -> dict[str, str]:
    """Give each category a plain name: C(g) and factor(g) are g, unless two would then clash."""
    plain = {}
    for variable in model.terms.levels:
        node = model.terms.recipe.node(variable)
        inner = arguments(node)["x"] if node.is_call("factor") else node
        plain[variable] = inner.value if inner.op == "column" else variable
    counts = Counter(plain.values())
    return {variable: name if counts[name] == 1 else variable for variable, name in plain.items()}


def _factors_by_name(model: Fitted) -> dict[str, tuple[frozenset[str], frozenset[str]]]:
    found, plain = {}, _plain_variables(model)

    def respelt(part: Any, name: str) -> str:
        if not isinstance(part, Factor):
            return name
        return plain.get(part.variable, part.variable) + name.removeprefix(
            part.stem or part.variable
        )

    for _, term in model.terms.by_label():
        parts = parts_of(term)
        against = frozenset(
            respelt(part, f"{part.stem or part.variable}[{_reference(part)}]")
            for part in parts
            if isinstance(part, Factor)
        )
        for names in product(*(part.names for part in parts)):
            found[":".join(names)] = frozenset(map(respelt, parts, names)), against
    return found


def _estimates(
    model: Fitted, kept: set[str], style: Style, exponentiate: bool
) -> Iterator[tuple[_Meaning, list[str]]]:
    """Yield each parameter's meaning, with its label, its estimate, and its error or interval."""
    columns = parameter_columns(model, exponentiate, style.level)
    by_name, labels = _factors_by_name(model), parameter_labels(model, style.labels)
    for place, name, label, remark in lines_of(model):
        if name not in kept:
            continue
        factors, against = by_name.get(name, (frozenset([name]), frozenset()))
        meaning = _Meaning(label.removesuffix(printable(name)), factors, against)
        label = meaning.of_class + printable(labels.get(name, name))
        cells = {key: style.number(values[place]) for key, values in columns.items()}
        if remark in ("aliased", "separated"):
            yield meaning, [label, remark, ""]
        elif model.uncertainty:
            stars = "*" * sum(bool(columns["pvalues"][place] < limit) for limit in style.stars)
            under = "({stderr})" if style.show == "stderr" else "[{lower}, {upper}]"
            yield meaning, [label, cells["params"] + stars, under.format(**cells)]
        else:
            yield meaning, [label, cells["params"], ""]


def _estimate_rows(estimates: list[dict[_Meaning, list[str]]]) -> Iterator[list[str]]:
    labels: dict[_Meaning, str] = {}
    for meaning, (label, *_) in (item for by_name in estimates for item in by_name.items()):
        labels.setdefault(meaning, label)
    n_meanings = Counter(meaning[:2] for meaning in labels)
    for meaning, label in labels.items():
        if n_meanings[meaning[:2]] > 1:
            label = f"{label}, against {printable(', '.join(sorted(meaning.against)))}"
        _, cells, errors = zip(
            *(by_name.get(meaning, [""] * 3) for by_name in estimates), strict=True
        )
        yield from [[label, *cells], *[["", *errors]] * any(errors)]


def _codings(model: Fitted) -> dict[str, str]:
    """Return the choices of coding, which change what an estimate means but not the fit."""
    plain = _plain_variables(model)
    found = {
        f"Reference of {plain.get(term.variable, term.variable)}": _reference(term)
        for term in model.terms.terms
        if isinstance(term, Factor)
    }
    if model.classes is not None and model.family.has_one_mean:
        found["Positive class"] = str(plain_level(model.classes.tolist()[-1]))
    elif model.classes is not None:
        classes = [str(plain_level(label)) for label in model.classes.tolist()]
        if model.thresholds is not None:
            found["Order of classes"] = " < ".join(classes)
        else:
            found["Reference class"] = "none" if model.record.is_penalised else classes[0]
    return found


def _differing(codings: list[dict[str, str]]) -> Iterator[list[str]]:
    for key in dict.fromkeys(key for coding in codings for key in coding):
        if len({coding[key] for coding in codings if key in coding}) > 1:
            yield [*map(printable, [key, *(coding.get(key, "") for coding in codings)])]


def _cautions(models: list[Fitted], names: list[str]) -> Iterator[str]:
    named: dict[str, list[str]] = {}
    for model, name in zip(models, names, strict=True):
        for text in (*model.record.warnings, *model.record.notes):
            named.setdefault(text, []).append(name)
    return (f"{', '.join(models_named)}: {printable(text)}" for text, models_named in named.items())


def _facts(model: Fitted, style: Style, exponentiate: bool) -> dict[str, str]:
    errors, is_linear = model.uncertainty, model.family.dispersion.is_variance
    kind = "none" if errors is None else errors.kind.replace("hc", "HC")
    if errors and errors.n_clusters:
        ways = ", ".join(map(style.named, model.record.clustered_by))
        kind = f"by {ways}" if ways else "clustered"
    if "strata" in (design := model.record.design):
        kind = f"in strata of {style.named(design['strata'])}"
    elif "time" in design:
        kind = f"HAC({design['lags']})"
    counts = model.record.clustered_by.values() or [errors and errors.n_clusters]
    formula = model.terms.recipe.parsed
    loglik, aic, adjusted = figure_of(model, "loglik"), figure_of(model, "aic"), adjusted_r2(model)
    stages, strata = model.record.stages, model.strata
    first_stages = stages.first.values() if stages else ()
    within = model.effects and model.effects.within_r2
    r2, is_reml = f"{model.r2:.3f}" * (not model.random), is_linear and bool(model.random)
    return {
        "Outcome": style.named(formula.outcome.text if formula else model.terms.target or ""),
        "Family": model.family_name,
        "Estimates": str(model.family.link.ratio_name) * exponentiate,
        "Weights": model.record.weight_type or "",
        "Instruments": ", ".join(map(style.named, stages.instruments if stages else ())),
        "First-stage F": ", ".join(number(test.statistic) for test in first_stages),
        "Errors": kind,
        "Clusters": ", ".join(f"{n:,}" for n in counts if n),
        "N": f"{model.n_obs:,}",
        "Events": f"{strata.n_events:,.12g}" if strata else "",
        "Strata": style.named(name_of(strata.keys)) if strata else "",
        "R-squared": r2 * is_linear,
        "Adjusted R-squared": f"{adjusted:.3f}" * (is_linear and not math.isnan(adjusted)),
        "Within R-squared": "" if within is None else f"{within:.3f}",
        "Deviance R-squared": r2 * (not (is_linear or model.family.predictors or strata)),
        "Concordance": f"{strata.concordance:.3f}" if strata else "",
        "Log-likelihood": "" if math.isnan(loglik) or is_reml else figure(loglik),
        "AIC": "" if math.isnan(aic) or is_reml else figure(aic),
        # REML's cannot be compared with other likelihoods, nor between different terms.
        "REML log-likelihood": figure(loglik) * is_reml,
        "Converged": "" if model.converged else "no",
    }


def _strengths(model: Fitted) -> dict[str, str]:
    sds = model.random.sd_by_name if model.random else {}
    found = {f"edf of {label}": f"{edf:.2f}" for label, edf in model.term_edf.items()}
    return found | {f"SD of {name}": number(sd) for name, sd in sds.items()}


def _exponentiated(models: list[Fitted], given: Any) -> list[bool]:
    if np.ndim(given) and len(given) != len(models):
        raise InputError("`exponentiate` needs one truth value, or one for each model.")
    return np.broadcast_to(np.asarray(given, bool), len(models)).tolist()


def side_by_side(
    models: list[Fitted], names: Any, keep: Any, drop: Any, exponentiate: Any, style: Style
) -> Table:
    names = [f"({k + 1})" for k in range(len(models))] if names is None else as_list(names)
    if len(names := [printable(str(name)) for name in names]) != len(models):
        raise InputError(f"There are {len(models)} models but {len(names)} names. Give each one.")
    require_distinct(["term", *names], "Give each model a name of its own.")
    kept = {n for model in models for n in model.names} if keep is None else _meant(models, keep)
    kept, pairs = (
        kept - _meant(models, drop),
        [*zip(models, _exponentiated(models, exponentiate), strict=True)],
    )
    rows = [["", *names], *_estimate_rows([dict(_estimates(m, kept, style, e)) for m, e in pairs])]
    facts = [_facts(model, style, is_ratio) for model, is_ratio in pairs]
    rules = 1, len(rows)
    if len({own_facts["Outcome"] for own_facts in facts}) == 1:
        facts = [own_facts | {"Outcome": ""} for own_facts in facts]
    rows += (differing := [*_differing([*map(_codings, models)])])
    absorbed = [[f.name for f in m.effects.factors] if m.effects else [] for m in models]
    for name in dict.fromkeys(name for factors in absorbed for name in factors):
        rows.append(
            [
                f"Absorbed: {style.named(name)}",
                *("yes" if name in factors else "no" for factors in absorbed),
            ]
        )
    strengths = [*map(_strengths, models)]
    for name in dict.fromkeys(name for by_name in strengths for name in by_name):
        rows.append([printable(name), *(by_name.get(name, "") for by_name in strengths)])
    rows += [
        [key, *(own_facts[key] for own_facts in facts)]
        for key in facts[0]
        if any(own_facts[key] for own_facts in facts)
    ]
    columns = dict(zip(["term", *names], map(list, zip(*rows[1:], strict=True)), strict=True))
    # Stars hang to the right of the digits.
    room = len(style.stars)
    shown = [
        [label, *(cell + " " * (room - cell.count("*")) for cell in rest)] for label, *rest in rows
    ]
    footing = [style.legend, *[_RECODED] * bool(differing), *_cautions(models, names)]
    return Table((), shown, footing, columns, _rules=rules)
