import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmle import AliasedColumnWarning, SeparationWarning, fit
from tests.reference import simulate


def test_it_states_the_model_and_its_figures(rng):
    X, y = simulate("logistic", 300, 2, rng)
    model = fit(
        X,
        np.where(y, "sick", "well"),
        family="logistic",
        positive="sick",
        cluster=np.arange(300) % 30,
    )
    summary = model.summary()
    for text in (str(summary), repr(summary), summary._repr_html_().replace("&#x27;", "'")):
        for expected in (
            "Positive class: 'sick'",
            "robust (HC1), clustered in 30",
            "t value",
            f"{model.aic:.2f}",
        ):
            assert expected in text
    row = next(line for line in str(summary).splitlines() if line.startswith("x1")).split()
    expected = [
        model.params[2],
        model.stderr[2],
        model.statistics[2],
        model.pvalues[2],
        *model.conf_int()[2],
    ]
    assert_allclose([float(cell) for cell in row[1:7]], expected, rtol=2e-2)


def test_a_linear_model_reports_sigma(rng):
    model = fit(*simulate("linear", 300, 2, rng), family="linear")
    assert f"{model.sigma_unbiased:#.5g}; by maximum likelihood {model.sigma:#.5g}" in str(
        model.summary()
    )
    assert "Covariance: classical" in str(model.summary())


def test_exports_and_odds_ratios(rng):
    model = fit(*simulate("logistic", 300, 2, rng), family="logistic")
    facts, frame = model.summary().to_dict(), model.summary(exponentiate=True).to_frame()
    assert json.loads(json.dumps(facts))["stderr"] == model.stderr.tolist()
    assert tuple(frame.index) == model.names
    assert_allclose(frame["params"], np.exp(model.params))
    assert_allclose(frame[["lower", "upper"]], np.exp(model.conf_int()))
    assert_allclose(frame["pvalues"], model.pvalues)
    assert "Odds ratio" in str(model.summary(exponentiate=True))


def test_every_warning_is_shown_and_names_stay_text(rng):
    X, y = simulate("logistic", 300, 1, rng)
    names = ["<script>a&b</script>", "\x1b[2Jcopy\n", "<img src=x>"]
    table = pd.DataFrame(np.column_stack([X, X, y * (np.arange(300) < 20)]), columns=names)
    with pytest.warns(AliasedColumnWarning), pytest.warns(SeparationWarning):
        summary = fit(table, np.where(y, "<i>", "<b>"), family="logistic").summary()
    assert "\x1b" not in str(summary)
    assert str(summary).count("Warning:") == 2

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(summary._repr_html_())
    assert tags == {"div", "p", "br", "b", "table", "thead", "tbody", "tr", "th", "td"}
    assert {names[0], names[2], "aliased", "separated"} <= {*texts}
    assert texts.count("Warning:") == 2
