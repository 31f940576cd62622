"""NIST's certified least squares and R's results, from FASTMLE_REFERENCE_DATA."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import SeparationWarning, fit

NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley".split() + [f"Wampler{k}" for k in range(1, 6)]
R_CASES = "birthwt default mtcars duncan states_weighted menarche bacteria_cluster".split()


def digits(found, certified):
    error = np.abs(np.subtract(found, certified) / certified).max(initial=0)
    return -np.log10(max(error, 1e-15))


def read(path):
    return pd.read_csv(path, dtype=str).map(float)  # Correctly rounded, in any version of pandas.


def nist_digits(folder, name):
    """Correct digits in the coefficients, the most there could be, and in the standard errors."""
    case = json.loads((folder / "nist/certified.json").read_text())[name]
    table = read(folder / f"nist/{name}.csv")
    X = table.drop(columns="y").to_numpy(float)
    if case["degree"]:
        X = np.hstack([X**power for power in range(1, case["degree"] + 1)])
    model = fit(X, table["y"], family="linear", fit_intercept=case["intercept"])
    assert model.converged
    stderr = np.array(case["stderr"])
    in_stderr = digits(model.stderr[stderr > 0], stderr[stderr > 0]) if stderr.any() else None
    return digits(model.params, case["coef"]), case["ceiling_digits"], in_stderr


@pytest.mark.parametrize("name", NIST)
def test_nist(name, reference_data):
    found, ceiling, in_stderr = nist_digits(reference_data, name)
    print(f"\n{name}: {found:.1f} of {ceiling} digits; standard errors {in_stderr or np.nan:.1f}")
    assert round(found, 1) >= ceiling
    assert in_stderr is None or in_stderr >= (7 if name == "Filip" else 10)


def r_case(folder, name):
    case = json.loads((folder / "r/expected.json").read_text())["cases"][name]
    table = read(folder / "r" / case["file"])
    family = {"binomial": "logistic", "gaussian": "linear"}.get(case["family"], case["family"])

    def fitted(**options):
        X, weights = table[case["columns"]], table.get("weight")
        return fit(
            X,
            table["y"],
            family=family,
            weights=weights,
            offset=table.get("offset"),
            weight_type="precision",
            **options,
        )

    return case, table, fitted


@pytest.mark.parametrize("name", [*R_CASES, "insurance"])
def test_r(name, reference_data):
    case, table, fitted = r_case(reference_data, name)
    model = fitted()
    ours = {"coef": "params", "statistic": "statistics", "sigma_mle": "sigma", "n": "n_obs"}
    same = "stderr pvalues loglik aic bic deviance null_deviance df_resid r2 sigma_unbiased".split()
    pairs = [(getattr(model, ours.get(key, key)), key) for key in [*ours, *same] if key in case]
    pairs += [(fitted(cov=kind).stderr, f"stderr_{kind}") for kind in ("hc0", "hc1", "hc3")]
    if "cluster" in table:
        for kind in ("hc0", "hc1"):
            pairs.append(
                (fitted(cov=kind, cluster=table["cluster"]).stderr, f"stderr_cluster_{kind}")
            )
    worst = min(digits(found, case[key]) for found, key in pairs)
    print(f"\n{name}: {worst:.1f} digits in the worst of {len(pairs)} results")
    for found, key in pairs:
        assert_allclose(found, case[key], rtol=1e-7 if name == "insurance" else 1e-8, err_msg=key)


def test_housing(reference_data):
    case, _, fitted = r_case(reference_data, "housing")
    model = fitted()
    pairs = [
        (model.params[1:], "coef"),
        (model.stderr[1:], "stderr"),
        (model.pvalues[1:], "pvalues"),
    ]
    pairs += [(getattr(model, key), key) for key in "loglik aic bic deviance null_deviance".split()]
    print(
        f"\nhousing: {min(digits(np.ravel(a), np.ravel(case[key])) for a, key in pairs):.1f} digits"
    )
    for found, key in pairs:
        assert_allclose(found, case[key], rtol=1e-10, err_msg=key)


def test_glmnet(reference_data):
    case, _, fitted = r_case(reference_data, "mtcars_glmnet")
    for theirs in case["glmnet"]:
        params = fitted(l1=theirs["l1"], l2=theirs["l2"]).params
        print(f"\nglmnet: {np.abs(params - theirs['coef']).max():.1e} apart")
        assert_allclose(params, theirs["coef"], rtol=0, atol=2e-5)
        assert (params == 0).tolist() == [value == 0 for value in theirs["coef"]]


def test_endometrial(reference_data):
    case, _, fitted = r_case(reference_data, "endometrial")
    with pytest.warns(SeparationWarning, match="'NV'"):
        model = fitted()
    assert model.separated == ("NV",)
    assert_allclose(model.params[[0, 2, 3]], case["mle_limit"]["coef"], rtol=1e-6)
    assert model.loglik == pytest.approx(case["mle_limit"]["loglik"], rel=1e-9)


def formula_case(folder, name):
    case = json.loads((folder / "formulas/expected.json").read_text())["cases"][name]
    return case, pd.read_csv(folder / "formulas" / case["file"])


@pytest.mark.parametrize(
    "name",
    "wage wage_bases participation nested cells two_way probit cloglog gamma tweedie "
    "quasi_poisson negative_binomial".split(),
)
def test_formulas_and_families(name, reference_data):
    case, table = formula_case(reference_data, name)
    y, options = case["formula"], case["options"]
    model, rows = fit(table, y, cov="classical", **options), table.iloc[case["rows"]]
    case["stderr_hc1"] = case.get("stderr_hc1_observed", case["stderr_hc1"])
    found = {
        "coef": model.params,
        "stderr_hc1": fit(table, y, cov="hc1", **options).stderr,
        "mean": model.predict(rows) if model.classes is None else model.predict_proba(rows)[:, 1],
    }
    found |= {key: getattr(model, key) for key in "stderr pvalues deviance df_resid".split()}
    found |= {key: getattr(model, key) for key in ("loglik", "dispersion", "theta") if key in case}
    worst = min(digits(found[key], case[key]) for key in found if np.all(case[key]))
    print(f"\n{name}: {worst:.1f} digits")
    for key, value in found.items():
        assert_allclose(value, case[key], rtol=1e-6 if key == "pvalues" else 1e-8, err_msg=key)


def test_ordinal(reference_data):
    case, table = formula_case(reference_data, "ordinal")
    model = fit(table, case["formula"], **case["options"])
    assert_allclose(model.params, case["thresholds"] + case["coef"], rtol=1e-7)
    assert_allclose(model.stderr[2:], case["stderr"], rtol=1e-6)
    assert model.loglik == pytest.approx(case["loglik"], rel=1e-10)


def test_firth(reference_data):
    case, table = formula_case(reference_data, "firth")
    model = fit(table, case["formula"], **case["options"])
    assert_allclose([model.params, model.stderr], [case["coef"], case["stderr"]], rtol=1e-8)
