"""cov="auto" is robust where classical errors cannot hold, and only there."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastmle import InputError, fit


def outcomes(case, n, rng):
    """y, the options, and the reason that the summary should give."""
    sizes, noise = rng.integers(2, 30, n), rng.standard_normal(n)
    poisson, scaled = {"family": "poisson"}, {"weights": sizes, "weight_type": "precision"}
    logistic, copies = {"family": "logistic"}, scaled | {"weight_type": "frequency"}
    spread, few = rng.poisson(4 * np.exp(noise)), rng.poisson(0.05, n)
    return {
        "counts": (rng.poisson(4, n), poisson, None),
        "rare counts": (few, poisson, None),
        "rates": (rng.poisson(sizes / 9) / sizes, poisson | scaled, None),
        "events": (noise > 1, poisson | {"exposure": rng.lognormal(0, 2, n)}, None),
        "trials": (rng.binomial(sizes, 0.3) / sizes, logistic | scaled, None),
        "quasi": (spread, poisson | {"dispersion": "pearson"}, None),
        "spread": (spread, poisson, "overdispersed"),
        "copies": (spread, poisson | copies, "overdispersed"),
        "given theta": (spread, {"family": "negative-binomial", "theta": 9}, "overdispersed"),
        "spread trials": (
            rng.binomial(sizes, expit(noise)) / sizes,
            logistic | scaled,
            "overdispersed",
        ),
        "amounts": (np.exp(noise) / 1e6, poisson, "not whole"),
        "weighted amounts": (np.exp(noise) / 1e6, poisson | scaled, "underdispersed"),
        "shares": (expit(noise), {"family": "probit"}, "proportions"),
    }[case]


@pytest.mark.parametrize("n_rows", [500, 120_000])
@pytest.mark.parametrize(
    "case",
    "counts,rare counts,rates,events,trials,quasi,spread,copies,given theta,spread trials,amounts,"
    "weighted amounts,shares".split(","),
)
def test_the_choice_and_its_reason(case, n_rows, rng):
    X, (y, options, reason) = rng.standard_normal((n_rows, 1)), outcomes(case, n_rows, rng)
    model = pickle.loads(pickle.dumps(fit(X, y, **options)))
    expected = fit(X, y, cov="hc1" if reason else "classical", **options)
    assert_allclose(model.stderr, expected.stderr, 1e-3)
    text = " ".join(str(model.summary()).split())
    assert ("robust (HC1), because" in text) == bool(reason)
    assert reason in text if reason else "dispersed" not in text


def test_absorbed_effects_choose_as_dummies_do(rng):
    table = {"x": rng.random(900), "g": np.arange(900) % 9, "y": outcomes("spread", 900, rng)[0]}
    absorbed, dummies = (fit(table, f"y ~ x {g}", family="poisson") for g in ("| g", "+ C(g)"))
    assert absorbed.summary().to_dict()["cov"] == "hc1"
    assert absorbed.stderr[0] == pytest.approx(dummies.stderr[1])


def test_classical_errors_that_were_asked_for_get_a_note(rng):
    X, (y, options, _) = rng.random((500, 1)), outcomes("spread", 500, rng)
    facts = fit(X, y, cov="classical", **options).summary().to_dict()
    assert facts["cov"] == "classical"
    assert "times too small" in facts["notes"][0]


def test_firth_has_no_robust_errors_to_turn_to(rng):
    model = fit(rng.random((50, 1)), rng.random(50), family="logistic", firth=True)
    with pytest.raises(InputError, match="proportions"):
        model.conf_int()
