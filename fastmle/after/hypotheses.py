"""Wald's tests within one model, and the likelihood ratio test between two."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from fastmle.after.nesting import require_nested
from fastmle.after.restrictions import restrictions, zero_restrictions
from fastmle.data.sources.weights import require_stated
from fastmle.data.terms.terms import INTERCEPT
from fastmle.errors import InputError
from fastmle.inference.hypothesis import HypothesisTest, from_chi_squared
from fastmle.model.fitted import Fitted
from fastmle.model.wald_tests import Wald
from fastmle.support.remedies import spelt

# A summary's overall test factorises a matrix of this side at most.
_MOST_IN_SUMMARY = 500
# Two fits of one model differ by less than this, in twice the log-likelihood.
_NO_GAIN = 1e-6


def joint_test(model: Fitted, hypotheses: tuple[Any, ...]) -> HypothesisTest:
    texts = [
        text
        for hypothesis in hypotheses
        for text in (hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis])
    ]
    if not texts:
        raise InputError("test() needs a hypothesis, such as 'a = b' or a term's name.")
    return Wald(model).test(np.vstack([restrictions(model, text) for text in texts]))


def overall_test(model: Fitted) -> HypothesisTest | None:
    """Test that every coefficient of a linear model is 0, where that can be tested."""
    if not (model.family.dispersion.is_variance and model.uncertainty and model.dispersion > 0):
        return None
    names = [*({*model.names[model.n_intercepts :]} - {*model.aliased})]
    if (
        names
        and model.errors.kind == "classical"
        and not (model.by_level or model.curves or model.errors.undetermined or model.record.stages)
    ):
        gain = max(0.0, model.null_deviance - model.deviance) / model.dispersion
        return from_chi_squared(gain, len(names), model.df_resid)
    with suppress(InputError):
        return (
            Wald(model).test(zero_restrictions(model, sorted(names)))
            if len(names) <= _MOST_IN_SUMMARY
            else None
        )
    return None


def require_likelihood(model: Fitted, what: str) -> None:
    require_stated(model.record.weight_type, what)
    model.refuse_instruments(what, "Use `test` or conf_int")
    if model.record.is_penalised or model.record.weight_type == "sampling":
        cause = "a penalty" if model.record.is_penalised else "sampling weights"
        raise InputError(
            f"{what} needs a true likelihood, and the model has {cause}. Fit again without."
        )
    if model.curves:
        raise InputError(
            f"{what} does not hold with a smooth, whose strength REML chose from the same rows. "
            "Use `test` or conf_int for other terms, compare `aic`, or write ns(x, df=5)."
        )
    if model.record.is_limited:
        raise InputError(
            f"{what} does not hold within limits. Fit again without {spelt('bounds')} and "
            f"{spelt('monotone')}."
        )
    if not (model.converged or model.separated) or math.isnan(model.deviance):
        raise InputError(
            f"{what} needs the optimum, and the fit did not converge. Raise {spelt('max_iter')}."
        )


def require_classical(model: Fitted, what: str, instead: str) -> None:
    """Refuse robust errors: a likelihood assumes independent rows with the family's variance."""
    if model.random and (ratio := model.random.overdispersion):
        raise InputError(
            f"{what} holds only with the family's variance, and y varies {ratio:.3g} times as "
            "much. Give both models a random factor with a level for each row."
        )
    if (errors := model.uncertainty) is None or errors.kind == "classical":
        return
    cause, remedy = "the model has robust errors", "Or fit with classical errors, if they hold."
    if errors.reason:
        cause, remedy = errors.reason, f"Or fit with {spelt('dispersion', 'pearson')}."
        if model.theta is not None:
            remedy = "Or let the fit estimate theta."
    raise InputError(
        f"{what} holds only for independent rows with the family's variance, and {cause}. Use "
        f"{instead}, which is robust. {remedy}"
    )


def _is_at_edge(smaller: Fitted, larger: Fitted) -> bool:
    """Whether the smaller model's family is a limit of the larger's. If not, they must match."""
    first, second = (
        (
            model.family_name,
            model.power,
            model.family.dispersion,
            model.record.family_options.get("likelihood", {}).get("log_prob"),
        )
        for model in (smaller, larger)
    )
    if first == second:
        if smaller.family.predictors and not larger.family.predictors:
            raise InputError("Only the first model's theta has a formula. Pass the smaller first.")
        return False
    predictor = larger.family.limits.get(smaller.family_name)
    is_given = larger.theta is not None and larger.theta_stderr is None
    if not predictor or first[1:] != second[1:] or is_given:
        is_linear = smaller.family_name == "linear" and "log_scale" in larger.family.predictors
        raise InputError(
            "The models differ in family, power or dispersion. Compare their `aic`"
            + f", or fit the first with {spelt('family', 'normal')}" * is_linear
            + "."
        )
    if [n for n in larger.names if n.startswith(f"{predictor}~")] != [
        f"{predictor}~{INTERCEPT}"
    ] * bool(larger.family.predictors):
        raise InputError(
            f"In {smaller.family.title} `{predictor}` is infinite, so its coefficients have no "
            "meaning, and the ratio has no known distribution. Give it an intercept, and no more."
        )
    return True


def _adds_a_variance(smaller: Fitted, larger: Fitted, is_at_edge: bool) -> bool:
    """Whether the larger model has one more random factor. If not, their factors must match."""
    first, second = (
        {frozenset(f.keys) for f in m.random.factors} if m.random else set()
        for m in (smaller, larger)
    )
    if not first <= second or (second and smaller.effects):
        raise InputError(
            "The second model lacks a random or absorbed factor of the first, so they are not "
            "nested. Compare their `aic`."
        )
    if len(second - first) + is_at_edge > 1:
        raise InputError(
            "With several variances at their edge, the ratio has no known distribution. Add one "
            "random factor at a time."
        )
    is_reml = bool(second) and larger.family.dispersion.is_variance
    if is_reml and (first == second or {*smaller.names} != {*larger.names}):
        raise InputError(
            "REML's likelihoods cannot be compared between different fixed terms. Use the larger "
            "model's `test` or `anova`, or give both the same terms."
        )
    return first != second


def _restricted_loglik(model: Fitted) -> float:
    """Return REML's log-likelihood, which is a linear model's `loglik` only with random effects."""
    if model.random:
        return model.loglik
    assert model.sigma is not None
    root = np.nan_to_num(model.errors.own_root()) / math.sqrt(model.dispersion)
    log_det = np.log(np.abs(np.diagonal(np.linalg.qr(root[:, root.any(axis=0)], "r")))).sum()
    plain = model.n_obs * (1 + math.log(2 * math.pi * model.sigma**2))
    restricted = model.df_resid * (1 + math.log(2 * math.pi * model.dispersion))
    return float(model.loglik + (plain - restricted) / 2 + log_det)


def likelihood_ratio(smaller: Fitted, larger: Fitted) -> HypothesisTest:
    for model in smaller, larger:
        require_likelihood(model, "lr_test")
        if model.record.firth:
            raise InputError(
                "lr_test cannot compare Firth's fits, whose priors differ. Use profile_int."
            )
    require_classical(larger, "lr_test", "the larger model's `test`")
    # The smaller model may seem overdispersed just because it lacks the terms that are tested.
    if not (smaller.uncertainty and smaller.errors.reason and larger.uncertainty):
        require_classical(smaller, "lr_test", "the larger model's `test`")
    is_at_edge = _is_at_edge(smaller, larger)
    is_at_edge |= _adds_a_variance(smaller, larger, is_at_edge)
    if math.isnan(smaller.edf + larger.edf):
        raise InputError(
            "lr_test needs each model's rank, and some aliased columns could not be found. Drop "
            "them, and fit again."
        )
    require_nested(smaller, larger)
    df, gain = round(larger.n_estimated - smaller.n_estimated), smaller.deviance - larger.deviance
    if not smaller.family.predictors and (smaller.theta is not None or is_at_edge or larger.random):
        gain = 2 * (larger.loglik - smaller.loglik)  # Their deviances have different zeros.
    if larger.random and larger.family.dispersion.is_variance:
        gain = 2 * (larger.loglik - _restricted_loglik(smaller))
    if gain < -1e-7 * abs(larger.deviance):
        raise InputError(
            "The second model fits worse, so the first is not nested in it. Compare their `aic`."
        )
    if is_at_edge:
        # Half the time the parameter would go beyond its edge, and so adds nothing (Self and
        # Liang 1987, "Asymptotic properties of maximum likelihood estimators ...", case 6).
        gain = gain if gain > _NO_GAIN else 0.0
        fewer = from_chi_squared(gain, df - 1, None).pvalue if df > 1 else float(not gain)
        return HypothesisTest(gain, df, (fewer + from_chi_squared(gain, df, None).pvalue) / 2)
    df_resid = larger.df_resid if larger.family.dispersion.is_estimated else None
    return from_chi_squared(max(gain, 0.0) / (larger.dispersion or math.nan), df, df_resid)
