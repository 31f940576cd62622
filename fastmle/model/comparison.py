"""Several models side by side, as in a paper."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fastmle.data.terms.selection import as_list
from fastmle.errors import InputError, listing, printable
from fastmle.model.model import Model
from fastmle.model.naming import names_meant
from fastmle.model.summary import adjusted_r2, figure, figure_of, lines_of, stars
from fastmle.support.checks import require_distinct
from fastmle.support.table import Table, number

_LEGEND = "Standard errors are in parentheses. *** p < 0.001, ** p < 0.01, * p < 0.05"


def _kept(models: list[Model], keep: Any) -> list[str] | None:
    kept: list[str] = []
    for name in as_list(keep):
        count = len(kept)
        for model in models:
            with suppress(InputError):
                kept += names_meant(model, name)
        if len(kept) == count:
            raise InputError(
                f"No model has {listing([name])}. Choose from their `terms` or `names`."
            )
    return None if keep is None else kept


def _estimates(model: Model, kept: list[str] | None) -> Iterator[tuple[str, tuple[str, str]]]:
    errors = (model.stderr, model.pvalues) if model._uncertainty else None
    for place, name, label, remark in lines_of(model):
        if kept is not None and name not in kept:
            continue
        if remark in ("aliased", "separated"):
            yield label, (remark, "")
        elif errors:
            mark = stars(errors[1][place]).strip(".")
            yield label, (number(model.params[place], 4) + mark, f"({number(errors[0][place], 4)})")
        else:
            yield label, (number(model.params[place], 4), "")


def _facts(model: Model) -> dict[str, str]:
    errors, is_linear = model._uncertainty, model._family.dispersion.is_variance
    kind = "none" if errors is None else errors.kind.replace("hc", "HC")
    if errors and errors.n_clusters:
        ways = printable(", ".join(model._record.clustered_by))
        kind = f"by {ways}" if ways else f"{errors.n_clusters:,} clusters"
    formula = model._terms.recipe.parsed
    loglik, aic, adjusted = figure_of(model, "loglik"), figure_of(model, "aic"), adjusted_r2(model)
    within = model._effects and model._effects.within_r2
    return {
        "Outcome": printable(formula.outcome.text if formula else model._terms.target or ""),
        "Family": model.family,
        "Weights": model._record.weight_type or "",
        "Errors": kind,
        "N": f"{model.n_obs:,}",
        "R-squared": f"{model.r2:.3f}" * is_linear,
        "Adjusted R-squared": f"{adjusted:.3f}" * (is_linear and not math.isnan(adjusted)),
        "Within R-squared": "" if within is None else f"{within:.3f}",
        "Deviance R-squared": f"{model.r2:.3f}" * (not is_linear),
        "Log-likelihood": "" if math.isnan(loglik) else figure(loglik),
        "AIC": "" if math.isnan(aic) else figure(aic),
        "Converged": "" if model.converged else "no",
    }


def compare(models: Any, names: Any = None, keep: Any = None) -> Table:
    """A table of models side by side, with errors, N, fit and absorbed factors.

    Args:
        models: A list of models, or a dict of them by name.
        names: Their columns' headings. By default (1), (2) and so on.
        keep: The terms, parameters or columns to show. By default all.
    """
    if isinstance(models, Mapping):
        models, names = [*models.values()], [*models] if names is None else names
    if isinstance(names, Model):
        raise InputError("compare() needs its models in one list, as in compare([first, second]).")
    models = [models] if isinstance(models, Model) else [*models]
    if not models or not all(isinstance(model, Model) for model in models):
        raise InputError("compare() needs a list of fitted models. An estimator's is its `model_`.")
    names = [f"({k + 1})" for k in range(len(models))] if names is None else as_list(names)
    if len(names := [printable(str(name)) for name in names]) != len(models):
        raise InputError(f"There are {len(models)} models but {len(names)} names. Give each one.")
    require_distinct(["term", *names], "Give each model a name of its own.")
    kept, rows = _kept(models, keep), [["", *names]]
    estimates, facts = [dict(_estimates(model, kept)) for model in models], [*map(_facts, models)]
    for label in dict.fromkeys(label for its in estimates for label in its):
        cells, errors = zip(*(its.get(label, ("", "")) for its in estimates), strict=True)
        rows += [[label, *cells], *[["", *errors]] * any(errors)]
    rules = 1, len(rows)
    if len({its["Outcome"] for its in facts}) == 1:
        facts = [its | {"Outcome": ""} for its in facts]
    absorbed = [[f.name for f in m._effects.factors] if m._effects else [] for m in models]
    for name in dict.fromkeys(name for its in absorbed for name in its):
        rows.append(
            [f"Absorbed: {printable(name)}", *("yes" if name in its else "no" for its in absorbed)]
        )
    rows += [
        [key, *(its[key] for its in facts)] for key in facts[0] if any(its[key] for its in facts)
    ]
    columns = dict(zip(["term", *names], map(list, zip(*rows[1:], strict=True)), strict=True))
    # Stars hang to the right of the digits.
    shown = [
        [label, *(cell + " " * (3 - cell.count("*")) for cell in rest)] for label, *rest in rows
    ]
    return Table((), shown, [_LEGEND], columns, _rules=rules)
