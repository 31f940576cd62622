"""Make a release's pickles, and record how that release behaved with them.

In a checkout of the release, `python path/to/released.py FOLDER` writes both. It uses only the
public interface, and passes over whatever that release lacks.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastmle

FAMILIES = "logistic linear multinomial poisson".split()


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
    }
    return frame.assign(y=outcomes[family])


def _model(family, change=lambda frame: frame, **options):
    options = {"columns": ["price", "town", "size"]} | options
    return fastmle.fit(change(shops(family)), "y", family=family, **options)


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


def recipes():
    found = {f"model-{family}": (_model, family, {}) for family in FAMILIES}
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
        "predict": model.predict(frame),
        "log_prob": model.log_prob(frame, "y"),
    }
    if "stderr" in seen and model.params.ndim == 1:
        seen["interval"] = model.interval(frame)
    return seen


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
    seen = {
        "model": lambda: _of_model(thing, family),
        "estimator": lambda: _of_estimator(thing, family),
        "summary": lambda: thing.to_dict() | {"text": str(thing)},
        "csv": lambda: {key: getattr(thing, key) for key in ("path", "delimiter", "decimal")},
        "error": lambda: {"text": str(thing), "caught": isinstance(thing, fastmle.InputError)},
        "problem": lambda: {"recipe": repr(thing), "y": thing.y},
        "functions": lambda: {"same": [f is getattr(fastmle, f.__name__) for f in thing]},
    }[kind]()
    return json.loads(json.dumps(seen, default=lambda value: value.tolist()))


def main(folder):
    folder.mkdir(parents=True)
    lines = []
    for name, (make, family, options) in recipes().items():
        try:
            with warnings.catch_warnings(action="ignore"):
                data = pickle.dumps(make(family, **options), protocol=4)
        except (AttributeError, TypeError, fastmle.InputError) as error:
            print(f"No {name}: {error}")
            continue
        (folder / f"{name}.pickle").write_bytes(data)
        lines.append(f"{json.dumps(name)}: {json.dumps(behaviour(name, pickle.loads(data)))}")
    (folder / "behaviour.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
