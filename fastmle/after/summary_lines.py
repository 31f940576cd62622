"""The lines above and below a summary's table: what was fitted, and how well."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmle.after.hypotheses import overall_test
from fastmle.after.stages import stage_lines
from fastmle.data.sources.weights import UNSTATED
from fastmle.data.terms.roles import name_of
from fastmle.errors import InputError, listing, printable
from fastmle.model.fitted import Fitted
from fastmle.model.strata import Strata
from fastmle.profiles.effects import Effects
from fastmle.support.table import WIDTH, number

_STARS = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
LEGEND = "Significance: " + "   ".join(f"{mark} p < {level}" for level, mark in _STARS)
_CONSTRAINTS = {
    "penalty_factor": "penalty factors",
    "bounds": "bounds",
    "monotone": "monotone terms",
}


def stars(p: float) -> str:
    return next((mark for limit, mark in _STARS if p < limit), "")


def figure(value: float) -> str:
    return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else number(value)


def has_reference(model: Fitted) -> bool:
    return model.family.has_predictor_per_class and not model.record.is_penalised


def _of_effects(effects: Effects, n_parameters: int) -> Iterator[str]:
    levels = (
        f"{printable(factor.name)} ({len(factor.values):,} levels)" for factor in effects.factors
    )
    yield f"Absorbed: {', '.join(levels)}"
    removed = {
        "alone in a group (singletons)": effects.n_singletons,
        "in perfectly predicted groups": effects.n_decided,
    }
    if counts := [f"{n:,} row{'s' * (n > 1)} {why}" for why, n in removed.items() if n]:
        yield f"Removed: {' and '.join(counts)}"
    bound = " (an upper bound)" * (len(effects.factors) > 2)
    text = (
        f"K = {n_parameters + effects.rank:,}: {n_parameters:,} "
        f"parameter{'s' * (n_parameters != 1)} and {effects.rank:,} "
        f"levels that are not redundant{bound}"
    )
    if effects.cluster_rank not in (None, effects.rank):
        count = n_parameters + (effects.cluster_rank or 0)
        text += f". The clustered errors leave out nested factors, and take K = {count:,}"
    yield text


def _strata_line(model: Fitted, strata: Strata) -> str:
    name, count = printable(name_of(strata.keys)), f"{strata.n_events:,.12g}"
    if model.classes is not None:
        return f"Cases: {count}, in {strata.count:,} sets of {name}"
    ties = f"with {model.record.family_options['ties'].capitalize()}'s rule for ties"
    return f"Events: {count}{f', in {strata.count:,} strata of {name}' * bool(name)}, {ties}"


def _within_sets_footing(model: Fitted, strata: Strata) -> list[str]:
    lines = [LEGEND] * bool(model.uncertainty) + [f"Concordance: {strata.concordance:.4f}"]
    if model.record.weight_type != UNSTATED:
        null = model.loglik - (model.null_deviance - model.deviance) / 2
        lines += [_likelihood_line(model), f"Log-likelihood with no columns: {figure(null)}"]
    return [*lines, _convergence_line(model)]


def heading(model: Fitted) -> list[str]:
    record, errors = model.record, model.uncertainty
    title = "Two-stage least squares" if record.stages else model.family.heading
    lines = [f"{printable(title)} on {model.n_obs:,} observations"]
    if model.n_dropped:
        lines[0] += f" ({model.n_dropped:,} incomplete rows dropped)"
    formulas = {"Formula": model.terms.recipe.formula}
    formulas |= {
        f"Formula of {predictor.name}": predictor.formula for predictor in model.terms.later
    }
    for label, formula in formulas.items():
        text = printable(" ".join(f"{label}: {formula}".split()))
        style: dict[str, Any] = {"subsequent_indent": "  ", "break_on_hyphens": False}
        lines += textwrap.wrap(text, WIDTH, max_lines=6, **style) if formula else []
    if model.classes is not None and model.family.has_predictor_per_class:
        against = f", against {listing(model.classes[:1])}" * has_reference(model)
        lines.append(f"Classes: {listing(model.classes[int(has_reference(model)) :])}{against}")
    elif model.classes is not None and model.thresholds is not None:
        levels = " < ".join(listing([label]) for label in model.classes)
        lines += textwrap.wrap(f"Levels: {levels}", WIDTH, subsequent_indent="  ", max_lines=4)
    elif model.classes is not None:
        negative, positive = (listing([label]) for label in model.classes)
        lines.append(f"Positive class: {positive} (against {negative})")
    extras = [f"{record.weight_type} weights"] if record.weight_type else []
    if record.weight_type == UNSTATED:
        extras = ["weights of no stated type"]
    extras += ["an offset"] * record.has_offset + ["an exposure"] * record.has_exposure
    extras += [f"variance power {model.power:g}"] if model.power else []
    extras += ["Firth's correction"] * record.firth
    extras += ["a Pearson dispersion (quasi-likelihood)"] * model.family.dispersion.is_quasi
    if strengths := [f"{n}={getattr(record, n):g}" for n in ("l1", "l2") if getattr(record, n)]:
        extras.append(f"penalty {' and '.join(strengths)}{' (standardized)' * record.standardize}")
    extras += [_CONSTRAINTS[name] for name in record.constraints]
    if extras:
        lines += textwrap.wrap(f"With {', '.join(extras)}", WIDTH, subsequent_indent="  ")
    if model.effects:
        n_parameters = len(model.names) - len(model.aliased)
        if model.record.l1:
            n_parameters = int(np.count_nonzero(model.params))
        for text in _of_effects(model.effects, n_parameters):
            lines += textwrap.wrap(text, WIDTH, subsequent_indent="  ")
    if strata := model.strata:
        lines.append(_strata_line(model, strata))
    if record.l1:
        lines.append(
            f"Non-zero coefficients: {np.count_nonzero(model.coef):,} of {model.coef.size:,}"
        )
    if errors is None:
        return [*lines, *textwrap.wrap(f"Covariance: none. {record.why_no_cov}", WIDTH)]
    text = f"Covariance: {_covariance(model)}"
    return [*lines, *textwrap.wrap(text, WIDTH, subsequent_indent="  ")]


def _covariance(model: Fitted) -> str:
    errors, design, ways = model.errors, model.record.design, model.record.clustered_by
    kind = errors.kind if errors.kind == "classical" else f"robust ({errors.kind.upper()})"
    if errors.reason:
        return f"{kind}, because {errors.reason}"
    if "time" in design:
        times = f"{printable(design['time'])} ({design['n_times']:,} times)"
        return f"{kind}, with {design['lags']:,} lag{'s' * (design['lags'] != 1)} of {times}"
    if "strata" in design:
        units = f"clusters of {printable(min(ways))}" if ways else "rows"
        strata = f"{design['n_strata']:,} strata of {printable(design['strata'])}"
        return f"a survey's, with {design['n_units']:,} {units} in {strata}"
    if ways:
        named = (f"{printable(name)} ({count:,} groups)" for name, count in ways.items())
        return f"{kind}, clustered by {' and '.join(named)}"
    return f"{kind}, clustered in {errors.n_clusters:,} groups" if errors.n_clusters else kind


def _df_null(model: Fitted) -> float:
    n_intercepts = model.n_intercepts * max(1, np.size(model.intercept) - 1)
    return model.n_obs - n_intercepts - (model.effects is not None)


def figure_of(model: Fitted, name: str) -> Any:
    """An attribute of the model, or NaN if it depends on a type of weight that was not given."""
    try:
        return getattr(model, name)
    except InputError:
        return math.nan


def adjusted_r2(model: Fitted) -> float:
    df_resid = math.nan if model.random else figure_of(model, "df_resid")
    return 1 - (1 - model.r2) * _df_null(model) / df_resid if df_resid > 0 else math.nan


def _r2_line(model: Fitted) -> str:
    is_linear = model.family.dispersion.is_variance
    is_uncentred = is_linear and not (model.n_intercepts or model.effects)
    kind = "R-squared" + " (uncentred, as there is no intercept)" * is_uncentred
    line = f"{kind if is_linear else 'Deviance R-squared'}: {model.r2:.4f}"
    if is_linear and not math.isnan(adjusted := adjusted_r2(model)):
        line += f"   Adjusted: {adjusted:.4f}"
    if model.effects and model.effects.within_r2 is not None:
        line += f"   Within: {model.effects.within_r2:.4f}"
    return line


def _convergence_line(model: Fitted) -> str:
    solver = "SGD epoch" if model.record.solver == "sgd" else "Newton iteration"
    outcome = "Converged" + " to a local maximum" * bool(model.family.predictors)
    return (
        f"{outcome if model.converged else 'Not converged'} after {model.n_iter} "
        f"{solver}{'s' * (model.n_iter != 1)} and {model.n_passes:.1f} passes over the data"
    )


def _strength_lines(model: Fitted) -> list[str]:
    """Write a line for each curve of a smooth, and for each random factor."""
    lines = []
    for curve in model.curves:
        name = printable(f"{curve.label} for {curve.level}" if curve.level else curve.label)
        remark = ", a straight line" if 0.995 <= curve.edf < 1.005 else ""
        remark = ", so k may be too small" if curve.is_cramped else remark
        lines.append(f"Smooth {name}: {curve.edf:.2f} of {curve.width} degrees of freedom{remark}")
    for factor, sd in (
        zip(model.random.factors, model.random.sds, strict=True) if model.random else ()
    ):
        spread = (
            f"SD {number(sd)}" if sd else "SD 0, as they differ no more than chance would make them"
        )
        lines.append(f"Random {printable(factor.name)}: {len(factor.values):,} levels, {spread}")
    return lines


def _theta_line(model: Fitted) -> list[str]:
    if model.theta is None:
        return []
    error = model.theta_stderr
    how = ", as given" if error is None else f", with standard error {number(error)}"
    return [f"Theta: {number(model.theta)}{how}"]


def _mixed_footing(model: Fitted) -> list[str]:
    """Write a mixed model's footing. Its deviance is conditional on the effects, so it has no
    degrees of freedom to be judged by."""
    lines = [*_theta_line(model), "The likelihood is Laplace's approximation"]
    if model.sigma is not None:
        tests = ", and each t has Satterthwaite's degrees of freedom" * bool(model.uncertainty)
        lines = [
            f"Residual standard error (sigma): {number(model.sigma)}",
            f"The likelihood is REML's{tests}",
        ]
    return [*lines, _likelihood_line(model), "Converged" if model.converged else "Not converged"]


def _traced_footing(model: Fitted) -> list[str]:
    """Write a traced family's footing. Its deviance is only -2 log-likelihood, which has no natural
    zero for an R-squared."""
    lines = [LEGEND] * bool(model.uncertainty) + _strength_lines(model)
    if model.record.weight_type != UNSTATED:
        if model.record.l2 or model.curves:
            lines.append(f"Effective number of parameters: {model.edf:,.2f}")
        lines.append(_likelihood_line(model))
        if not math.isnan(model.null_deviance + model.loglik):
            lines.append(f"Log-likelihood with only intercepts: {figure(-model.null_deviance / 2)}")
    return [*lines, _convergence_line(model)]


def _likelihood_line(model: Fitted) -> str:
    return (
        f"Log-likelihood: {figure(model.loglik)}   AIC: {figure(model.aic)}   "
        f"BIC: {figure(model.bic)}"
    )


def footing(model: Fitted) -> list[str]:
    if model.strata:
        return _within_sets_footing(model, model.strata)
    if model.family.predictors:
        return _traced_footing(model)
    if model.record.weight_type == UNSTATED:
        theta = [] if model.theta is None else [f"Theta: {number(model.theta)}"]
        return [*theta, _r2_line(model), _convergence_line(model)]
    lines = [LEGEND] * bool(model.uncertainty) + _strength_lines(model)
    if model.random:
        return [*lines, *_mixed_footing(model)]
    if model.sigma is not None and model.sigma_unbiased is not None:
        lines.append(
            f"Residual standard error (sigma): {number(model.sigma_unbiased)}; "
            f"by maximum likelihood {number(model.sigma)}"
        )
    if model.family.dispersion.is_estimated and not model.family.dispersion.is_variance:
        lines.append(f"Dispersion: {number(model.dispersion)}, from Pearson's chi-squared")
    lines += _theta_line(model)
    stages, errors = model.record.stages, model.uncertainty
    is_robust = (
        bool(errors and errors.kind != "classical") or model.record.weight_type == "sampling"
    )
    freedom = f" on {round(model.df_resid, 2):,.12g} degrees of freedom"
    if math.isnan(model.df_resid):
        freedom = ". As the fit had no Hessian, its degrees of freedom are unknown"
    elif model.record.l2 or model.curves:
        lines.append(f"Effective number of coefficients: {model.edf:,.2f}")
    return [
        *lines,
        f"Deviance: {figure(model.deviance)}{freedom}",
        f"Null deviance: {figure(model.null_deviance)} on {_df_null(model):,.12g} degrees of "
        "freedom",
        *[_likelihood_line(model)] * (not math.isnan(model.loglik)),
        _r2_line(model),
        *map(str, filter(None, [overall_test(model)])),
        *(stage_lines(stages, is_robust) if stages else ()),
        _convergence_line(model),
    ]
