"""Make a release's pickles, and record how that release behaved with them.

In a checkout of the release, `python path/to/released.py FOLDER` writes both, and each model's
file. It uses only the public interface, and passes over whatever that release lacks.
"""

import json
import pickle
import sys
import warnings
from contextlib import suppress
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd

import fastmle

FAMILIES = "logistic linear multinomial poisson".split()
LATER_FAMILIES = "probit cloglog gamma tweedie negbin ordinal".split()
DROP_INS = {
    "linear": "LinearRegression Ridge Lasso ElasticNet LassoCV ElasticNetCV".split(),
    "logistic": ["LogisticRegression", "LogisticRegressionCV"],
    "multinomial": ["LogisticRegression"],
    "poisson": ["PoissonRegressor"],
    "gamma": ["GammaRegressor", "TweedieRegressor"],
}
CURVES = "y ~ ns(price, df=3) + town * size + poly(shift, 2) + cut(w, c(0, 1, 3))"


def shops(family, n_rows=120, seed=0):
    rng = np.random.RandomState(seed)  # NumPy promises that this generator's streams never change.
    frame = pd.DataFrame(
        {
            "price": rng.normal(50, 2, n_rows),
            "town": np.array(["Ayr", "Bath", "Cork"])[np.arange(n_rows) % 3],
            "size": rng.normal(0, 1, n_rows),
            "w": rng.randint(1, 4, n_rows),
            "shift": rng.normal(0, 0.3, n_rows),
            "chain": np.arange(n_rows) % 10,
        }
    )
    score = (frame["price"] - 50) / 3 - frame["size"] / 2 + rng.logistic(size=n_rows)
    outcomes = {
        "logistic": np.where(score > 0, "yes", "no"),
        "linear": score,
        "multinomial": np.array(["low", "mid", "top"])[np.digitize(score, [-1, 1])],
        "poisson": np.floor(np.abs(score)),
        "gamma": np.exp(score / 3),
        "tweedie": np.maximum(score, 0),
        "negbin": np.floor(np.exp(score / 2)),
        "ordinal": np.digitize(score, [-1, 0, 1]),
    }
    return frame.assign(y=outcomes["logistic" if family in ("probit", "cloglog") else family])


def _model(family, change=lambda frame: frame, formula=None, fit="fit", **options):
    options = ({} if formula else {"columns": ["price", "town", "size"]}) | options
    name = "negative-binomial" if family == "negbin" else family
    return getattr(fastmle, fit)(change(shops(family)), formula or "y", family=name, **options)


def _with_gaps(frame):
    return frame.assign(
        size=frame["size"].mask(frame.index % 7 == 0), town=frame["town"].mask(frame.index % 9 == 0)
    )


def _after(family, call, **options):
    return call(_model(family, **options), shops(family))


def _drop_in(family, name):
    with warnings.catch_warnings(action="ignore"):
        return getattr(fastmle.sklearn, name)().fit(*_batch(family, 1))


def _separated(frame):
    return frame.assign(y=frame["y"].where(frame["town"] != "Cork", "no"), size=frame["price"])


def _batch(family, seed, n_columns=2):
    frame = shops(family, seed=seed)
    X = frame[["price", "size"]].to_numpy()
    noise = np.random.RandomState(seed).normal(size=(len(X), n_columns - 2))
    return np.hstack([X, noise]), frame["y"].to_numpy()


def _estimator(family, stage, n_columns=2, **options):
    kind = {"linear": "LinearRegression", "poisson": "PoissonRegressor"}
    estimator = getattr(fastmle, kind.get(family, "LogisticRegression"))(**options)
    X, y = _batch(family, 1, n_columns)
    if "targets" in stage:
        y = np.column_stack([y, y**2])
    if "fitted" in stage:
        estimator.fit(X, y)
    if "streaming" in stage:
        classes = {} if family in kind else {"classes": np.unique(y)}
        estimator.partial_fit(X[:60], y[:60], **classes).partial_fit(X[60:], y[60:])
    return estimator


def _testing_problem():
    return fastmle.testing.Problem("poisson", 3, (20, 2))


def _formula_recipes():
    models = {
        "linear-curves": {"formula": CURVES},
        "multinomial-curves": {"formula": "y ~ bs(price, df=4) + town"},
        "ordinal-clustered": {"formula": "y ~ scale(price) + town", "cluster": "chain"},
        "gamma-expression": {"formula": "I(2 * y) ~ log(price) + I(size > 0) + factor(w)"},
        "logistic-trials": {"formula": "cbind(w, chain) ~ price + town"},
        "logistic-firth": {"firth": True},
        "logistic-where": {"where": "size < 1", "weights": "w", "weight_type": "sampling"},
        "linear-dropped": {"change": _with_gaps, "missing": "drop"},
        "linear-indicators": {"change": _with_gaps, "missing": "indicator"},
        "linear-aliased": {"formula": "y ~ price + size + I(price - size)"},
        "linear-crossed": {"cluster": ["chain", "town"]},
        "poisson-exposure": {"exposure": "w", "dispersion": "pearson"},
        "poisson-offset": {"formula": "y ~ price + offset(log(w))", "cov": "hc3"},
        "negbin-given": {"theta": 2.0, "cov": "hc1"},
        "tweedie-power": {"power": 1.2},
        "linear-absorbed": {"formula": "y ~ price + size | chain + town", "cluster": "chain"},
        "poisson-absorbed": {"formula": "y ~ price | chain:town"},
        "logistic-absorbed": {"formula": "y ~ price | chain"},
        "linear-bounds": {"bounds": {"size": (0, None)}},
        "logistic-monotone": {"formula": "y ~ cut(price, 5)", "monotone": {"price": "increasing"}},
        "linear-factors": {"l1": 0.1, "l2": 0.1, "penalty_factor": {"price": 0}},
    }
    paths = {
        "linear": {"cv": 3},
        "logistic-validated": {"formula": CURVES, "validation": "chain > 6", "l1_ratio": 0.5},
        "multinomial-ridge": {"l1_ratio": 0},
    }
    tables = {
        "anova": lambda model, frame: model.anova(),
        "effects": lambda model, frame: model.marginal_effects(frame, by="town"),
        "scores": lambda model, frame: model.evaluate(frame, by="town"),
        "comparison": lambda model, frame: fastmle.compare([model, model]),
    }
    results = {
        "test": lambda model, frame: model.test("town"),
        "influence": lambda model, frame: model.influence(frame),
    }
    scorers = {
        "linear": {"formula": CURVES},
        "multinomial": {},
        "ordinal": {},
        "poisson": {"formula": "y ~ price | chain", "exposure": "w"},
    }
    each = {f"model-{name}": (_model, options) for name, options in models.items()}
    each |= {f"model-{family}": (_model, {}) for family in LATER_FAMILIES}
    each |= {f"path-{n}": (_model, {"fit": "fit_path", "alphas": 4} | o) for n, o in paths.items()}
    each |= {f"table-logistic-{name}": (_after, {"call": call}) for name, call in tables.items()}
    each |= {f"tuple-logistic-{name}": (_after, {"call": call}) for name, call in results.items()}
    for family, options in scorers.items():
        each[f"scorer-{family}"] = (_after, {"call": lambda model, _: model.scorer()} | options)
    for family, names in DROP_INS.items():
        each |= {f"dropin-{family}-{name}": (_drop_in, {"name": name}) for name in names}
    return {name: (make, name.split("-")[1], options) for name, (make, options) in each.items()}


def recipes():
    found = {f"model-{family}": (_model, family, {}) for family in FAMILIES} | _formula_recipes()
    robust = {"weights": "w", "offset": "shift", "cluster": "chain"}
    found |= {
        "model-logistic-clustered": (_model, "logistic", robust),
        "model-logistic-separated": (_model, "logistic", {"change": _separated}),
        "model-logistic-ridge": (_model, "logistic", {"l2": 0.1, "fit_intercept": False}),
        "model-linear-weighted": (_model, "linear", {"weights": "w", "weight_type": "precision"}),
        "model-poisson-clustered": (_model, "poisson", robust),
        "model-multinomial-lasso": (_model, "multinomial", {"l1": 0.02, "standardize": True}),
    }
    for family in FAMILIES:
        for stage in "new", "fitted", "streaming", "fitted-streaming":
            found[f"estimator-{family}-{stage}"] = (_estimator, family, {"stage": stage})
    for stage in "fitted-targets", "streaming-targets":
        found[f"estimator-linear-{stage}"] = (_estimator, "linear", {"stage": stage})
    wide = {"stage": "streaming", "n_columns": 510, "C": 0.01}  # It keeps only a diagonal.
    found["estimator-logistic-streaming-wide"] = (_estimator, "logistic", wide)
    return found | {
        "summary-logistic": (lambda family: _model(family).summary(), "logistic", {}),
        "csv": (lambda _: fastmle.Csv("shops.csv", delimiter=";", decimal=","), None, {}),
        "error": (lambda _: fastmle.InputError("Bad."), None, {}),
        "problem": (lambda _: _testing_problem(), None, {}),
        "functions": (lambda _: [fastmle.fit, fastmle.load, fastmle.log_loss], None, {}),
    }


def _of_model(model, family):
    frame = shops(family, 6, seed=9)
    seen = model.summary().to_dict() | {
        "levels": dict(model.levels),
        "history": [row._asdict() for row in model.history],
        "predict": model.predict(frame, unseen="zero"),  # These rows may break an aliasing.
    }
    formula = getattr(model, "formula", None)
    unit = {"weights": 1} if "weights" in signature(model.log_prob).parameters else {}
    more = {
        "log_prob": lambda: model.log_prob(frame, None if formula else "y", unseen="zero", **unit),
        "interval": lambda: model.interval(frame, unseen="zero"),
        "covariance": lambda: model.cov,
        "fixed_effects": lambda: {k: [*v.items()] for k, v in model.fixed_effects.items()},
        "scorer": lambda: None if model.aliased else _of_scorer(model.scorer(), family),
    }
    for name, find in more.items():
        with suppress(AttributeError, fastmle.InputError):  # Not every model has each.
            seen[name] = find()
    return seen


def _of_scorer(scorer, family):
    return [scorer(row) for row in shops(family, 3, seed=9).to_dict("records")]


def _of_path(path, family):
    seen = {key: getattr(path, key) for key in "alphas params cv_deviance best best_1se".split()}
    return seen | {"summary": path.summary().to_dict(), "last": _of_model(path.model(-1), family)}


def _of_drop_in(estimator, family):
    seen = {"coef": estimator.coef_, "predict": estimator.predict(_batch(family, 2)[0][:6])}
    return seen | {"params": estimator.model_.params}


def _of_estimator(estimator, family):
    seen = {"settings": estimator.get_params()}
    X, y = _batch(family, 2, getattr(estimator, "n_features_in_", 2))
    if not hasattr(estimator, "coef_"):
        return seen | {"fit": estimator.fit(X, y).coef_}
    seen |= {"coef": estimator.coef_[..., :5].copy(), "predict": estimator.predict(X[:6])}
    if family == "linear" and estimator.coef_.ndim == 2:
        y = np.column_stack([y, y**2])
    return seen | {"partial_fit": estimator.partial_fit(X, y).coef_[..., :5]}


def behaviour(name, thing):
    """What a user sees of a loaded pickle, as JSON's values."""
    kind, _, rest = name.partition("-")
    family = rest.partition("-")[0]
    observe = {
        "model": lambda: _of_model(thing, family),
        "estimator": lambda: _of_estimator(thing, family),
        "summary": lambda: thing.to_dict() | {"text": str(thing)},
        "table": lambda: thing.to_dict() | {"text": str(thing)},
        "tuple": lambda: thing._asdict(),
        "scorer": lambda: _of_scorer(thing, family),
        "path": lambda: _of_path(thing, family),
        "dropin": lambda: _of_drop_in(thing, family),
        "csv": lambda: {key: getattr(thing, key) for key in ("path", "delimiter", "decimal")},
        "error": lambda: {"text": str(thing), "caught": isinstance(thing, fastmle.InputError)},
        "problem": lambda: {"recipe": repr(thing), "y": thing.y},
        "functions": lambda: {"same": [f is getattr(fastmle, f.__name__) for f in thing]},
    }[kind]
    return json.loads(json.dumps(observe(), default=lambda value: value.tolist()))


def main(folder):
    folder.mkdir(parents=True)
    lines = []
    for name, (make, family, options) in recipes().items():
        try:
            with warnings.catch_warnings(action="ignore"):
                data = pickle.dumps(thing := make(family, **options), protocol=4)
        except (AttributeError, TypeError, fastmle.InputError) as error:
            print(f"No {name}: {error}")
            continue
        (folder / f"{name}.pickle").write_bytes(data)
        if name.startswith("model"):
            thing.save(folder / f"{name}.json")
        lines.append(f"{json.dumps(name)}: {json.dumps(behaviour(name, pickle.loads(data)))}")
    (folder / "behaviour.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
