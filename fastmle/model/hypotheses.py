"""Wald's tests within one model, and the likelihood ratio test between two."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmle.data.sources.weights import require_stated
from fastmle.errors import InferenceWarning, InputError, listing, printable, warn
from fastmle.model.restrictions import restrictions, zero_restrictions
from fastmle.support.table import Table, number, pvalue, table_of

if TYPE_CHECKING:
    from fastmle.model.model import Model

# A summary's overall test factorises a matrix of this side at most.
_MOST_IN_SUMMARY = 500


class HypothesisTest(NamedTuple):
    """The result of a test: F on `df` and `df_resid` or, if that is None, χ² on `df`."""

    statistic: float
    df: int
    pvalue: float
    df_resid: float | None = None

    def __repr__(self) -> str:
        name = f"chi-squared({self.df:,})"
        name = name if self.df_resid is None else f"F({self.df:,}, {self.df_resid:,.12g})"
        p = f"= {pvalue(self.pvalue)}".replace("= <", "< ")
        return f"{name} = {number(self.statistic)}, p {p}"


def _from_chi_squared(value: float, df: int, df_resid: float | None) -> HypothesisTest:
    from scipy.special import chdtrc, fdtrc

    if df_resid is None:
        return HypothesisTest(value, df, float(chdtrc(df, value)))
    return HypothesisTest(value / df, df, float(fdtrc(df, df_resid, value / df)), df_resid)


def _independent(rows: np.ndarray) -> np.ndarray:
    """Without the restrictions that the others imply."""
    from scipy.linalg import qr

    def basis(matrix: np.ndarray) -> np.ndarray:
        matrix = matrix / np.abs(matrix).max(axis=0).clip(1e-300)
        upper, order = qr(matrix.T, mode="r", pivoting=True)
        return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-10)])

    if len(kept := basis(rows[:, :-1])) < len(basis(rows)):
        raise InputError("The restrictions contradict each other. Leave one out.")
    return np.asarray(rows[kept])


def wald(model: "Model", rows: np.ndarray) -> HypothesisTest:
    errors, used = model._errors, np.flatnonzero(rows[:, :-1].any(axis=0))
    if not len(used):
        raise InputError("The hypothesis restricts no parameter. Name one of model.names.")
    rows, root = _independent(rows[:, [*used, -1]]), errors.own_root()[:, used]
    if len(unknown := used[np.isnan(root).any(axis=0)]):
        names = [*dict.fromkeys(model.names[j] for j in unknown % len(model.names))]
        why = dict.fromkeys(model.aliased, "aliased") | dict.fromkeys(model.separated, "separated")
        remedy = (
            "fit again without limits"
            if model._record.is_limited
            else "compare two fits with fastmle.lr_test"
        )
        raise InputError(
            f"The test touches {listing(names)}, which is "
            f"{why.get(names[0], 'at a bound, or pooled')}, so "
            f"Wald's test has no meaning. "
            f"Test the other parameters, or {remedy}."
        )
    if errors.n_clusters and len(rows) >= errors.n_clusters:
        raise InputError(
            f"The test has {len(rows):,} restrictions, but {errors.n_clusters:,} clusters can "
            f"support only "
            f"{errors.n_clusters - 1:,}. Test fewer at once."
        )
    spread, misses = root @ rows[:, :-1].T, rows @ np.append(model.params.ravel()[used], 1.0)
    sizes = np.linalg.norm(spread, axis=0).clip(1e-300)
    _, values, vectors = np.linalg.svd(spread / sizes, full_matrices=False)
    if len(values) < len(rows) or values[-1] < 1e-11:
        raise InputError(
            "The covariance of these restrictions is singular, as when each rests on one cluster "
            "or the fit is perfect. Test fewer at once."
        )
    return _from_chi_squared(
        float(np.sum((vectors @ (misses / sizes) / values) ** 2)), len(rows), errors.df
    )


def joint_test(model: "Model", hypotheses: tuple[Any, ...]) -> HypothesisTest:
    texts = [
        text for its in hypotheses for text in (its if isinstance(its, list | tuple) else [its])
    ]
    if not texts:
        raise InputError("test() needs a hypothesis, such as 'a = b' or a term's name.")
    return wald(model, np.vstack([restrictions(model, text) for text in texts]))


def anova(model: "Model") -> Table:
    kind, results, notes = "chi-squared" if model._errors.df is None else "F", [], []
    for label, names in model.terms.items():
        rows = zero_restrictions(model, [*names])
        try:
            results.append(wald(model, rows))
        except InputError as error:
            results.append(HypothesisTest(math.nan, len(rows), math.nan))
            notes.append(printable(f"{label}: {error}"))
    numbers = {key: [getattr(its, key) for its in results] for key in ("df", "statistic", "pvalue")}
    heading = f"Wald's {kind} tests of each term, given all the others"
    return table_of({"term": [*model.terms]}, numbers, [heading], notes)


def overall_test(model: "Model") -> HypothesisTest | None:
    """That every coefficient of a linear model is 0, where that can be tested."""
    if not (model._family.dispersion.is_variance and model._uncertainty and model.dispersion > 0):
        return None
    names = [*({*model.names[model._n_intercepts :]} - {*model.aliased})]
    if (
        names
        and model._errors.kind == "classical"
        and not (model._effects or model._errors.undetermined)
    ):
        gain = max(0.0, model.null_deviance - model.deviance) / model.dispersion
        return _from_chi_squared(gain, len(names), model.df_resid)
    with suppress(InputError):
        return (
            wald(model, zero_restrictions(model, sorted(names)))
            if len(names) <= _MOST_IN_SUMMARY
            else None
        )
    return None


def require_likelihood(model: "Model", what: str) -> None:
    require_stated(model._record.weight_type, what)
    if model._record.is_penalised or model._record.weight_type == "sampling":
        cause = "a penalty" if model._record.is_penalised else "sampling weights"
        raise InputError(
            f"{what} needs a true likelihood, and the model has {cause}. Fit again without."
        )
    if model._record.is_limited:
        raise InputError(
            f"{what} does not hold within limits. Fit again without `bounds` and `monotone`."
        )
    if not (model.converged or model.separated):
        raise InputError(f"{what} needs the optimum, and the fit did not converge. Raise max_iter.")
    if model._uncertainty and model._errors.kind != "classical":
        warn(
            InferenceWarning(
                f"{what} takes the rows to be independent and the variance to be right, unlike the "
                "model's robust errors. For those, use model.test or conf_int."
            )
        )


def _have_same_rows(smaller: "Model", larger: "Model") -> bool:
    def null_model(model: "Model") -> Any:
        terms, record = model._terms, model._record
        offsets = (
            record.has_offset,
            record.has_exposure,
            terms.offset,
            terms.exposure,
            terms.recipe.offsets,
        )
        return bool(model._n_intercepts or model._effects), model.theta, offsets

    ours, theirs = ([its.n_obs, *its._record.outcome_sums] for its in (smaller, larger))
    pairs = [*zip(ours, theirs, strict=False)]
    if null_model(smaller) == null_model(larger):
        pairs.append((smaller.null_deviance, larger.null_deviance))
    return all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs)


def _columns(model: "Model") -> set[str]:
    keys = [
        key for factor in (model._effects.factors if model._effects else ()) for key in factor.keys
    ]
    return {*model._terms.columns, *(key.name for key in keys)}


def lr_test(smaller: "Model", larger: "Model") -> HypothesisTest:
    """The likelihood ratio test of two nested models of the same rows.

    It is χ² or, where a dispersion is estimated, F with the larger model's, as in R's `anova`.
    """
    for model in smaller, larger:
        require_likelihood(model, "lr_test")
        if model._record.firth:
            raise InputError(
                "lr_test cannot compare Firth's fits, whose priors differ. Use profile_int."
            )
    kinds = [(its.family, its.power, its._family.dispersion) for its in (smaller, larger)]
    if kinds[0] != kinds[1]:
        raise InputError("The models differ in family, power or dispersion. Compare their `aic`.")
    if not _have_same_rows(smaller, larger):
        raise InputError(
            f"The models were fitted to different rows, outcomes or weights ({smaller.n_obs:,} and "
            f"{larger.n_obs:,} observations). Fit both to the same rows, with `where` if need be."
        )
    df, gain = round(larger._n_estimated - smaller._n_estimated), smaller.deviance - larger.deviance
    gain = gain if larger.theta is None else 2 * (larger.loglik - smaller.loglik)
    if df <= 0 or gain < -1e-7 * larger.deviance:
        cause = "has no more parameters" if df <= 0 else "fits worse"
        raise InputError(
            f"The second model {cause}, so the first is not nested in it. Pass the smaller first."
        )
    # Absorbed effects may well determine a column, and an array's columns have no names to go by.
    are_named = smaller._terms.named and larger._terms.named and not larger._effects
    if are_named and (lost := sorted(_columns(smaller) - _columns(larger))):
        warn(
            InferenceWarning(
                f"Only the first model uses {listing(lost)}. Unless the second's columns determine "
                "that, the models are not nested and the test means nothing. Compare their `aic`."
            )
        )
    df_resid = larger.df_resid if larger._family.dispersion.is_estimated else None
    return _from_chi_squared(max(gain, 0.0) / (larger.dispersion or math.nan), df, df_resid)
