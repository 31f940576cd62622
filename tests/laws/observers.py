"""How to ask for each public attribute and method, and how to compare the answers.

An observer takes a `Fit`, and gives its answer in common terms: in the units of the plain data,
with rows in the order of their ids, and with parameters, terms and classes by name. An answer is a
number, an array, text, or a dict of answers. So each value has a label, which is the words of the
observer's name and of the keys that lead to it, such as `Model.stderr parameter:g g[b]`.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastmle
from fastmle.api.model import fitted_of
from tests.laws.containers import new_file
from tests.laws.fits import plain

# In common terms most values are near 1, so these tolerances are both relative and absolute.
# A small fit's estimates are at rounding level, which sums and conditioning may raise to this.
ESTIMATES = 1e-9
# The manual promises this of standard errors, as the last Hessian is a short step from the optimum.
ERRORS = 1e-6
# A path stops when its objective is at rounding level, which leaves the root of that in estimates.
PATHS = 4e-7
# `compare` prints four digits, of which the last may round either way.
PRINTED = 1e-3


class Refusal(NamedTuple):
    """Where an observer must get an InputError. Everywhere else it must get an answer."""

    reason: str
    applies: Callable


def _has(option, value):
    return lambda fit: fit.options.get(option) == value


ABSORBED = Refusal(
    "absorbed effects have no errors or folds", lambda f: f.absorbed and not SETS.applies(f)
)
SETS = Refusal("rows are only compared", lambda f: f.case.traits.is_within_sets)
STAGES = Refusal("two stages have no likelihood", lambda f: f.case.has_instruments)
NO_TIMES = Refusal("y is no time", lambda f: f.case.family not in ("cox", "weibull", "lognormal"))
NO_HAZARDS = Refusal(
    "it is for a Cox model whose rows count alike",
    lambda f: f.case.family != "cox" or f.options.get("weight_type") in ("precision", "sampling"),
)
NO_CLASSES = Refusal("y is a quantity", lambda f: not f.case.traits.n_classes)
MANY_CLASSES = Refusal("a row has no one mean", lambda f: f.case.traits.n_classes > 2)
CLASSES = Refusal("y is no number", lambda f: f.case.traits.n_classes)
TRACED = Refusal("it needs a convex loss of one predictor", lambda f: f.case.traits.later)
CENSORED = Refusal("y is not the outcome itself", lambda f: f.case.is_censored)
LINEAR_ABSORBED = Refusal(
    "it needs the effects' errors", lambda f: f.absorbed and f.case.family == "linear"
)
NO_RATIOS = Refusal(
    "its mean is no product of ratios",
    lambda f: (
        f.case.traits.power == 0
        or f.case.family in ("probit", "multinomial")
        or "hurdle" in f.case.family
        or f.case.later_terms != "1"
    ),
)
NO_EXPOSURE = Refusal("the family takes none", lambda f: not f.case.traits.takes_exposure)
QUASI = Refusal("a quasi model has no distribution", _has("dispersion", "pearson"))
SAMPLED = Refusal("sampling weights give no likelihood", _has("weight_type", "sampling"))
FIRTH = Refusal("two models' priors differ", _has("firth", True))
SMOOTH = Refusal("REML chose its strength from the same rows", lambda f: f.case.is_smooth)
RANDOM = Refusal("the levels' errors are not kept", lambda f: f.case.random)
REML = Refusal("the fixed terms differ", lambda f: f.case.random and f.case.family == "linear")


@dataclass(frozen=True)
class Observer:
    ask: Callable
    tolerance: float = ESTIMATES
    refusals: tuple[Refusal, ...] = ()


def estimate(ask, *refusals):
    return Observer(ask, ESTIMATES, refusals)


def error(ask, *refusals):
    return Observer(ask, ERRORS, refusals)


def on_path(ask):
    return Observer(ask, PATHS, (ABSORBED, TRACED, SMOOTH, RANDOM, SETS, STAGES))


# Common terms.


def log_p(pvalues):
    """So that small p-values are compared too."""
    return np.log(np.maximum(pvalues, 1e-300))


def over(value, unit):
    return None if value is None else value / unit


def unordered(name):
    """`g[b]:x` and `x:g[b]` are one parameter."""
    return ":".join(sorted(name.replace(" ", "").split(":")))


def by_parameter(fit, values, has_units=True, model=None):
    """`values` has parameters on its last axis. Thresholds count as the term `Intercept`."""
    model = model or fit.model
    terms = {name: term for term, names in model.terms.items() for name in names}
    terms |= {name: name for name in model.names if name.endswith("~Intercept")}
    first = 0 if values.shape[-1] == len(model.names) else fitted_of(model).n_intercepts
    return {
        f"parameter:{unordered(terms.get(name, 'Intercept'))} [{unordered(name)}]": (
            values[..., j] / (fit.parameter_unit(name) if has_units else 1)
        )
        for j, name in enumerate(model.names[first:][: values.shape[-1]])
    }


def by_class(model, values):
    """Where there is a column for each class."""
    if values.ndim == 1:
        return values
    return {f"class:{float(k)}": column for k, column in zip(model.classes, values.T, strict=True)}


def in_y(fit, values):
    """Labels count as their numbers, as a CSV keeps the text of a declared category."""
    return np.asarray(values, float) / fit.unit("y")


def etas(fit, **options):
    """An ordinal model has no intercept, so its etas are measured from its first threshold."""
    origin = fit.eta_origin if fit.model.thresholds is None else fit.model.thresholds[0]
    values = fit.each_row(fit.model.linear_predictor, **options)
    if not fit.case.traits.later:
        return (values - origin) / fit.eta_unit
    later = dict(zip(fit.case.traits.later, values.T[1:], strict=True))
    if "log_scale" in later:
        later["log_scale"] = later["log_scale"] - np.log(fit.eta_unit)
    return {"first": (values[:, 0] - origin) / fit.eta_unit, **later}


def means(fit, model):
    """Or each class's probability."""
    method = model.predict_proba if fit.case.traits.n_classes else model.predict
    return by_class(model, in_y(fit, fit.each_row(method)))


def with_gain(name, unit=lambda fit: 1):
    """A measure of fit, and its gain a row on a smaller model, in which its constants cancel."""

    def ask(fit):
        value, smaller = (getattr(model, name) / unit(fit) for model in (fit.model, fit.smaller))
        return {"with-constants": value, "gain": (value - smaller) / fit.case.n_rows}

    return estimate(ask)


def of_test(test):
    return test._asdict() | {"pvalue": log_p(test.pvalue)}


def of_table(table, labels, unit=lambda row: 1):
    """Each row by its labels. Estimates and their errors and bounds are divided by its unit."""
    answer = {}
    for cells in zip(*(columns := table.to_dict()).values(), strict=True):
        row = dict(zip(columns, cells, strict=True))
        row |= {
            k: row[k] / unit(row) for k in row.keys() & {"estimate", "stderr", "lower", "upper"}
        }
        row |= {"class": float(row["class"])} if "class" in row else {}
        row["pvalue"] = log_p(row["pvalue"])
        answer[" ".join(f"{k}:{unordered(str(row.pop(k)))}" for k in labels if k in row)] = row
    return answer


# The observers that take more than a line.


def covariances(fit):
    """Of each parameter with z's. Tests and effects rest on the others."""
    model = fit.model
    place = model.params.size - len(model.names) + model.names.index("z")
    values = model.cov[place].reshape(model.params.shape)
    return by_parameter(fit, values / fit.parameter_unit("z"))


def fixed_effects(fit):
    """Less the first level's, which holds the intercept."""
    return {
        factor: {level: (v - effects[min(effects)]) / fit.eta_unit for level, v in effects.items()}
        for factor, effects in fit.model.fixed_effects.items()
    }


def summary(fit):
    facts = (table := fit.model.summary()).to_dict()
    assert "\nz " in str(table).replace(": z ", "\nz ")
    shown = {name: facts.get(name) for name in ("cov", "warnings", "adjusted_r2", "f_statistic")}
    shown |= {name: facts.get(name) for name in ("overidentification", "endogeneity")}
    return shown | {name: by_parameter(fit, np.array(facts[name])) for name in ("lower", "stderr")}


def tests(fit):
    x, z, t = (f"{float(1 / fit.parameter_unit(name))!r} * {name}" for name in "xzt")
    answer = {"z-and-t": of_test(fit.model.test(f"{z} = -0.3", f"{t} + {z} = 0"))}
    if "x" in fit.model.terms:
        answer["parameter:x"] = of_test(fit.model.test(f"{x} + {z} = 0", f"{t} + {z} = 0"))
    return answer


def log_prob(fit):
    """A density is per unit of y. Tweedie's mass at 0 is not, nor is a censored row's tail."""
    is_density = fit.by_id(fit.columns["y"] * fit.columns.get("event", 1)) != 0
    return fit.each_row(fit.model.log_prob) + is_density * np.log(fit.unit("y"))


def evaluate(fit, by=None):
    if SETS.applies(fit):
        scores = fit.on_rows(fit.model.evaluate, by=by, **fit.evaluate_options)
        return scores.to_dict() if by else scores
    n_classes = fit.case.traits.n_classes
    metrics = ["deviance", *["brier"] * (n_classes > 0), *["auc", "ks"] * (n_classes == 2)]
    has_mean = n_classes < 3 and not fit.case.is_censored
    metrics += ["gini", "mae"] * has_mean
    # A linear model's y may sum to nearly 0, and a ratio of such sums is mostly rounding.
    metrics += ["actual_over_expected"] * (has_mean and fit.case.traits.power != 0)
    scores = fit.on_rows(fit.model.evaluate, metrics=metrics, by=by, **fit.evaluate_options)
    units = {"deviance": fit.deviance_unit, "mae": fit.unit("y"), "rmse": fit.unit("y")}
    scores = scores.to_dict() if by else scores
    return {k: np.divide(v, units[k]) if k in units else v for k, v in scores.items()}


def marginal_effects(fit, variables, **options):
    table = fit.on_rows(fit.model.marginal_effects, variables=variables, **options)
    labels = ["season", "variable", "contrast", "class"]
    return of_table(table, labels, lambda row: fit.unit("y") / fit.unit(row["variable"]))


def average_prediction(fit, **options):
    table = fit.on_rows(fit.model.average_prediction, **options)
    return of_table(table, ["g", "class"], lambda row: fit.unit("y"))


def ratios(fit):
    """A mean that may be near 0 has ratios that are mostly rounding, so only labels count."""
    table = fit.on_rows(fit.model.marginal_effects, variables="t", by="season", scale="ratio")
    answer = of_table(table.differences("season"), ["season", "variable", "contrast", "class"])
    is_signed = fit.case.traits.power == 0
    return sorted(answer) if is_signed else answer


def expressions(fit):
    z, t = (f"{float(1 / fit.parameter_unit(name))!r} * {name}" for name in "zt")
    table = fit.model.estimate(f"exp({z}) * (1 + {t})").to_dict()
    return {"z-and-t": {key: table[key] for key in ("estimate", "stderr", "upper")}}


def design(fit):
    columns = fit.each_row(fit.model.design)[:, [*map(fit.model.names.index, "zt")]]
    return columns / [fit.unit("z"), fit.unit("t")]


def scores(fit):
    """Of z, for one copy of each row."""
    place = fit.model.params.size - len(fit.model.names) + fit.model.names.index("z")
    return fit.each_row(fit.model.scores, weights=1)[:, place] * fit.parameter_unit("z")


def contributions(fit):
    table = fit.on_few_rows(fit.model.contributions, baseline=fit.few_rows, weights=1).to_dict()
    own = (name for name in table if name.split(": ")[-1] in ("z", "t"))
    return {f"{k}": np.divide(table[name], fit.eta_unit) for k, name in enumerate(sorted(own))}


def relativities(fit):
    at = {"z": [0.0, fit.unit("z")], "t": [0.0, fit.unit("t")]}
    lines = fit.on_rows(fit.model.relativities, at=at).to_frame()
    own = lines[lines["variable"].isin(["z", "z:t", "t:z"])]
    totals = own["exposure"] / own["exposure"].sum()
    return {"shares": np.sort(totals), **{k: np.sort(own[k]) for k in ("ratio", "upper")}}


def calibration(fit):
    table = fit.on_rows(fit.model.calibration, by="season", **fit.evaluate_options).to_frame()
    return {k: in_y(fit, table[k] / table["weight"]) for k in ("actual", "expected")}


def cross_validated(fit):
    return in_y(fit, fit.by_id(fit.validated.predictions))


def influence(fit):
    return {
        k: fit.by_id(v, only_fitted=True)
        for k, v in fit.on_rows(fit.model.influence)._asdict().items()
    }


def scored(fit):
    """By `scorer`, with a column for each class if there are many."""
    scorer = fit.model.scorer()
    scores = [scorer(row) for row in pd.DataFrame(fit.few_rows).to_dict("records")]
    return np.array([[*s.values()] if isinstance(s, dict) else s for s in scores])


def queried(fit):
    """The same by `to_sql`."""
    sql, names = fit.model.to_sql(table="given"), [*fit.few_rows]
    selected = ", ".join(sql.values()) if isinstance(sql, dict) else sql
    rows = zip(*(values.tolist() for values in fit.few_rows.values()), strict=True)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE given ({', '.join(names)})")
        database.executemany(f"INSERT INTO given VALUES ({', '.join('?' * len(names))})", rows)
        return np.squeeze(database.execute(f"SELECT {selected} FROM given").fetchall())


def reloaded(model):
    model.save(path := new_file(".json"))
    return fastmle.load(path)


def compared(fit):
    """Each parameter's printed estimate, and whether it shares its row with the plain fit's."""
    table = fastmle.compare({"own": fit.model, "plain": plain(fit.case).model})
    cells = {
        unordered(label.split(": ")[-1].split(", against ")[0]): (own, other)
        for label, own, other in zip(*table.to_dict().values(), strict=True)
        if own
    }
    cells |= dict.fromkeys(map(unordered, fitted_of(fit.model).smooth_names), ("0", "0"))  # Hidden.
    own, other = zip(*(cells[unordered(name)] for name in fit.model.names), strict=True)
    estimates = np.array([float(cell.rstrip("*")) for cell in own])
    answer = {"shared": by_parameter(fit, np.not_equal(other, ""), False), "n_obs": cells["N"][0]}
    return answer | by_parameter(fit, estimates)


def path_model(fit):
    """The chosen one's predictions, and facts of the last, which uses the most columns."""
    # On many rows a path need not keep the Hessian that a ridge's `edf` comes from.
    counts = ["df_resid", "edf"] * (fit.case.n_rows < 1000)
    facts = {k: getattr(fit.path.model(-1), k) for k in ("n_obs", "converged", *counts)}
    return facts | {"means": means(fit, fit.path.model())}


def _as_it_is(*names):
    return {
        f"Model.{name}": estimate(lambda f, name=name: getattr(f.model, name)) for name in names
    }


OBSERVERS = {
    # Facts and measures of fit.
    **_as_it_is("family", "power", "n_obs", "n_dropped", "df_resid", "edf", "r2", "theta"),
    **_as_it_is("converged", "aliased", "separated", "classes", "predictors", "concordance"),
    "Model.first_stage": error(
        lambda f: f.model.first_stage and f.model.first_stage["f_statistic"]
    ),
    "Model.columns": estimate(lambda f: f.model.columns.get("g") in (None, "category")),
    "Model.formula": estimate(lambda f: f.model.formula == f.formula),
    "Model.names": estimate(lambda f: by_parameter(f, np.ones(len(f.model.names)), False)),
    "Model.terms": estimate(
        lambda f: {f"term:{unordered(k)}": len(v) for k, v in f.model.terms.items()}
    ),
    "Model.levels": estimate(lambda f: {f"term:{k}": sorted(v) for k, v in f.model.levels.items()}),
    "Model.loglik": with_gain("loglik"),
    "Model.aic": with_gain("aic"),
    "Model.bic": with_gain("bic"),
    "Model.deviance": with_gain("deviance", lambda f: f.deviance_unit),
    "Model.null_deviance": estimate(lambda f: f.model.null_deviance / f.deviance_unit),
    "Model.dispersion": estimate(lambda f: f.model.dispersion / f.deviance_unit),
    "Model.sigma": estimate(lambda f: over(f.model.sigma, f.unit("y"))),
    "Model.sigma_unbiased": estimate(lambda f: over(f.model.sigma_unbiased, f.unit("y"))),
    # The solver may take another route, but it must end in the same place.
    "Model.history": estimate(lambda f: f.model.history[-1].objective / f.deviance_unit),
    "Model.n_iter": estimate(lambda f: f.model.n_iter == len(f.model.history)),
    "Model.n_passes": estimate(lambda f: f.model.n_passes >= 1),
    # Parameters.
    "Model.params": estimate(lambda f: by_parameter(f, f.model.params)),
    "Model.coef": estimate(lambda f: by_parameter(f, f.model.coef)),
    "Model.intercept": estimate(lambda f: {"parameter:Intercept": f.model.intercept / f.eta_unit}),
    "Model.thresholds": estimate(lambda f: {"parameter:Intercept": f.model.thresholds}),
    "Model.fixed_effects": estimate(fixed_effects),
    "Model.random_sd": estimate(
        lambda f: {k: v / f.eta_unit for k, v in f.model.random_sd.items()}
    ),
    "Model.random_effects": estimate(
        lambda f: {
            factor: {level: value / f.eta_unit for level, value in effects.items()}
            for factor, effects in f.model.random_effects.items()
        }
    ),
    "Model.term_edf": estimate(lambda f: f.model.term_edf),
    # Inference.
    "Model.cov": error(covariances),
    "Model.stderr": error(lambda f: by_parameter(f, f.model.stderr)),
    "Model.theta_stderr": error(lambda f: f.model.theta_stderr),
    "Model.statistics": error(lambda f: by_parameter(f, f.model.statistics, False)),
    "Model.pvalues": error(lambda f: by_parameter(f, log_p(f.model.pvalues), False)),
    "Model.conf_int": error(lambda f: by_parameter(f, np.moveaxis(f.model.conf_int(0.9), -1, 0))),
    "Model.summary": error(summary),
    "Model.test": error(tests),
    "Model.anova": error(lambda f: of_table(f.model.anova(), ["term"])),
    "Model.profile_int": error(
        lambda f: f.on_rows(f.classical.model.profile_int, names="z") / f.parameter_unit("z"),
        SAMPLED,
        ABSORBED,
        SMOOTH,
        RANDOM,
    ),
    "lr_test": estimate(
        lambda f: of_test(fastmle.lr_test(f.smaller, f.classical.model)),
        SAMPLED,
        FIRTH,
        SMOOTH,
        REML,
    ),
    "compare": Observer(compared, PRINTED),
    # A result for each row.
    "Model.linear_predictor": estimate(etas),
    "Model.predict": estimate(lambda f: in_y(f, f.each_row(f.model.predict))),
    "Model.linear_predictor exposure=2": estimate(lambda f: etas(f, exposure=2), NO_EXPOSURE),
    "Model.linear_predictor offset=0": estimate(lambda f: etas(f, offset=0)),
    "Model.predict_proba": estimate(
        lambda f: by_class(f.model, f.each_row(f.model.predict_proba)), NO_CLASSES
    ),
    "Model.log_prob": estimate(log_prob, QUASI),
    "Model.sample": estimate(
        lambda f: in_y(f, f.on_few_rows(f.model.sample, random_state=0)), QUASI
    ),
    "Model.interval": error(
        lambda f: in_y(f, f.each_row(f.model.interval)), MANY_CLASSES, ABSORBED, RANDOM
    ),
    "Model.interval observation": error(
        lambda f: in_y(f, f.each_row(f.model.interval, kind="observation")),
        CLASSES,
        QUASI,
        LINEAR_ABSORBED,
        RANDOM,
    ),
    "Model.quantile": estimate(
        lambda f: in_y(f, f.on_few_rows(f.model.quantile, q=[0.1, 0.7])), CLASSES, QUASI
    ),
    "Model.cdf": estimate(lambda f: f.each_row(f.model.cdf), CLASSES, QUASI),
    "Model.residuals response": estimate(
        lambda f: by_class(f.model, in_y(f, f.each_row(f.model.residuals))), CENSORED
    ),
    **{
        f"Model.residuals {kind}": estimate(
            lambda f, kind=kind: f.each_row(f.model.residuals, kind=kind) / f.deviance_unit**0.5,
            MANY_CLASSES,
            TRACED,
        )
        for kind in ("pearson", "deviance")
    },
    "Model.influence": error(influence, MANY_CLASSES, TRACED, ABSORBED, SAMPLED, SMOOTH, RANDOM),
    "Model.scorer": estimate(lambda f: by_class(f.model, in_y(f, scored(f)))),
    "Model.to_sql": estimate(lambda f: by_class(f.model, in_y(f, queried(f)))),
    "Model.save": estimate(lambda f: in_y(f, f.on_few_rows(reloaded(f.model).predict))),
    "Model.survival": estimate(
        lambda f: f.on_few_rows(f.model.survival, times=np.multiply([0.5, 4], f.unit("y"))),
        NO_TIMES,
    ),
    "Model.test_hazards": error(
        lambda f: of_table(f.on_rows(f.model.test_hazards), ["term"]), NO_HAZARDS
    ),
    # Averages over rows.
    "Model.evaluate": estimate(evaluate),
    "Model.evaluate by": estimate(lambda f: evaluate(f, by="season")),
    "Model.marginal_effects": error(lambda f: marginal_effects(f, [*"xztg"])),
    "Model.marginal_effects by": error(lambda f: marginal_effects(f, "x", by="season")),
    "Model.marginal_effects ratios": error(ratios),
    "Model.average_prediction": error(lambda f: average_prediction(f, at={"g": ["a", "c"]})),
    "Model.estimate": error(expressions),
    "Model.design": estimate(design),
    "Model.scores": estimate(scores, RANDOM),
    "Model.contributions": estimate(contributions),
    "Model.relativities": error(relativities, NO_RATIOS),
    "Model.calibration": estimate(calibration, CENSORED),
    "cross_validate": estimate(cross_validated),
    # Paths.
    "Path.alphas": on_path(lambda f: f.path.alphas * f.eta_unit / f.deviance_unit),
    "Path.l1_ratio": on_path(lambda f: f.path.l1_ratio),
    "Path.names": on_path(lambda f: sorted(map(unordered, f.path.names))),
    "Path.params": on_path(lambda f: by_parameter(f, f.path.params, model=f.path.model(0))),
    "Path.cv_deviance": on_path(lambda f: f.path.cv_deviance / f.deviance_unit),
    "Path.cv_stderr": on_path(lambda f: f.path.cv_stderr / f.deviance_unit),
    "Path.best": on_path(lambda f: f.path.best),
    "Path.best_1se": on_path(lambda f: f.path.best_1se),
    "Path.model": on_path(path_model),
    "Path.summary": on_path(
        lambda f: {k: f.path.summary()[k] for k in ("nonzero", "r2", "chosen")}
    ),
}
_NEED_A_LIKELIHOOD = "profile_int lr_test influence scores".split()
_NEED_A_DISTRIBUTION = """
    profile_int predict_proba log_prob sample observation quantile cdf residuals influence scores
    marginal_effects average_prediction calibration
""".split()
for _refusal, _names in (STAGES, _NEED_A_LIKELIHOOD), (SETS, _NEED_A_DISTRIBUTION):
    for _name, _observer in OBSERVERS.items():
        if {*_name.replace(".", " ").split()} & {*_names}:
            OBSERVERS[_name] = replace(_observer, refusals=(*_observer.refusals, _refusal))
