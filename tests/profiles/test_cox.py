"""Cox regression, against R and against its definition, risk set by risk set."""

import io
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import fastmle
from fastmle import AliasedColumnWarning, InferenceWarning, InputError, SeparationWarning, fit, plot
from tests.fitting.test_smooths import published

PLAIN, LATE = "Surv(stop, event) ~ x + z", "Surv(start, stop, event) ~ x + z"


def lives(rng, n=120, n_times=12, slope=0.7):
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(0, 2, n) * 1.0})
    times = rng.exponential(np.exp(0.5 * frame.z - slope * frame.x))
    frame["stop"] = np.ceil(times.argsort().argsort() * n_times / n + 0.5) if n_times else times
    return frame.assign(
        start=frame.stop * rng.random(n) * (rng.random(n) < 0.7),
        event=rng.random(n) < 0.7,
        g=rng.choice([*"abc"], n),
        c=rng.integers(0, 25, n),
        w=rng.integers(0, 4, n),
        o=rng.normal(size=n) / 3,
    )


def cox(frame, formula=PLAIN, **options):
    return fit(frame, formula, family="cox", **options)


def by_definition(frame, coef, ties="efron", w=None):
    """The log-likelihood, its gradient and the information. Weights are as in R."""
    X, w = frame[["x", "z"]].to_numpy(), np.ones(len(frame)) if w is None else w
    eta, loglik, gradient, information = X @ coef + frame.o.to_numpy(), 0.0, 0.0, 0.0
    start, stop, event, g = (frame[k].to_numpy() for k in ("start", "stop", "event", "g"))
    for stratum, time in {*zip(g[event], stop[event], strict=True)}:
        risk = (g == stratum) & (start < time) & (time <= stop)
        dying = risk & event & (stop == time)
        loglik, gradient = loglik + w[dying] @ eta[dying], gradient + w[dying] @ X[dying]
        for k in range(d := dying.sum()):
            logs = (eta + np.log(w * (1 - dying * (ties == "efron") * k / d)))[risk]
            centred = X[risk] - (mean := softmax(logs) @ X[risk])
            loglik -= w[dying].mean() * logsumexp(logs)
            gradient = gradient - w[dying].mean() * mean
            information += w[dying].mean() * (centred.T * softmax(logs)) @ centred
    return loglik, gradient, information


def test_it_matches_r(reference_data):
    for case, rows, model in published(reference_data, "cox"):
        assert_allclose([model.params, model.stderr], [case["coef"], case["stderr"]], 1e-9)
        assert_allclose(model.loglik, case["loglik"], 1e-12)
        if "times" in case:
            assert_allclose(model.survival(rows, case["times"]), case["survival"], 1e-10)


def test_the_checks_match_r(reference_data):
    """The figures are from concordance() and cox.zph() in R's survival 3.8."""
    lung = pd.read_csv(reference_data / "models" / "lung.csv")
    model = cox(lung, "Surv(time, dead) ~ age + factor(ph.ecog > 0) + log(inst) | sex")
    assert model.concordance == pytest.approx(0.586853552441, abs=1e-9)
    assert model.test_hazards(lung)["statistic"] == pytest.approx(
        [0.2227501709, 0.4258308565, 0.1781041905, 1.0258407310], rel=1e-7
    )


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize(("n_times", "slope"), [(12, 0.7), (0, 0.7), (0, 150)])
def test_it_is_the_optimum_of_its_definition(ties, n_times, slope, rng):
    frame = lives(rng, 120 if slope < 1 else 600, n_times, slope).assign(w=lambda d: d.w + 0.5)
    options = {"weights": "w", "weight_type": "precision", "cov": "classical", "offset": "o"}
    model = cox(frame, f"{LATE} | g", ties=ties, **options)
    loglik, gradient, information = by_definition(frame, model.coef, ties, frame.w.to_numpy())
    assert model.converged
    assert gradient @ model.cov @ gradient < 1e-12
    assert_allclose(model.loglik, loglik, 1e-10)
    assert_allclose(model.cov, np.linalg.inv(information), 1e-6)
    assert np.isfinite(model.survival(frame, frame.stop[:3])).all()


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_robust_errors_come_from_the_slopes_in_the_weights(ties, rng):
    frame = lives(rng, 60, 8).assign(c=lambda d: d.c % 8)
    model = cox(frame, f"{LATE} | g", ties=ties, offset="o", cluster="c", cov="hc0")
    bread = np.linalg.inv(by_definition(frame, model.coef, ties)[2])

    def gradient(cluster, step):
        return by_definition(frame, model.coef, ties, 1 + step * (frame.c == cluster).to_numpy())[1]

    scores = np.array([gradient(k, 1e-5) - gradient(k, -1e-5) for k in range(8)]) / 2e-5
    assert_allclose(model.cov, 8 / 7 * bread @ scores.T @ scores @ bread, 1e-6)


@pytest.mark.parametrize("options", [{}, {"cov": "hc1"}, {"cluster": "c"}, {"l2": 0.1}])
def test_a_frequency_weight_is_copies_of_its_row(options, rng):
    frame = lives(rng)
    copies = frame.loc[frame.index.repeat(frame.w)]
    found = cox(frame, LATE, weights="w", weight_type="frequency", **options)
    wanted = cox(copies, LATE, **options)
    assert_allclose(found.params, wanted.params, 1e-9)
    assert_allclose([found.bic, found.concordance], [wanted.bic, wanted.concordance], 1e-9)
    assert_allclose(found.survival(frame, [2, 5]), wanted.survival(frame, [2, 5]), 1e-8)
    if "l2" not in options:
        assert_allclose(found.cov, wanted.cov, 1e-8)
        tests = found.test_hazards(frame)["statistic"], wanted.test_hazards(copies)["statistic"]
        assert_allclose(*tests, 1e-7)


def test_a_billion_ties_take_no_longer_and_sampling_weights_have_no_units(rng):
    frame = lives(rng).assign(w=lambda d: d.w + 1.0)
    many, more = (cox(frame, weights=frame.w * k, weight_type="frequency") for k in (1e7, 1e9))
    assert_allclose(many.params, more.params, 1e-6)
    a, b = (cox(frame, weights=frame.w * k, weight_type="sampling") for k in (1, 1e-9))
    assert_allclose([*a.stderr, a.loglik], [*b.stderr, b.loglik], 1e-9)


def test_only_the_order_of_times_and_the_differences_of_rows_matter(rng):
    frame = lives(rng)
    moved = frame.assign(
        stop=(frame.stop / 10 + frame.x) - frame.x - 7.05, x=frame.x + 1e6 * (frame.g == "a")
    )
    wanted, found = (cox(rows, f"{PLAIN} | g") for rows in (frame, moved))
    assert_allclose([found.params, found.stderr], [wanted.params, wanted.stderr], 1e-8)
    assert_allclose(found.survival(moved, 0.55 - 7.05), wanted.survival(frame, 5.5), 1e-7)


def test_splitting_a_life_changes_nothing(rng):
    frame = lives(rng, n_times=0).assign(start=0.0, id=range(120))
    cut = frame.stop * rng.random(120)
    split = pd.concat([frame.assign(stop=cut, event=False), frame.assign(start=cut)])
    wanted, found = cox(frame, cluster="id", cov="hc0"), cox(split, LATE, cluster="id", cov="hc0")
    assert_allclose([found.params, found.stderr], [wanted.params, wanted.stderr], 1e-9)
    assert found.concordance == pytest.approx(wanted.concordance)


def test_the_concordance_counts_pairs(rng):
    frame = lives(rng).assign(x=lambda d: d.x.round())
    model = cox(frame, f"{LATE} | g")
    eta, (start, stop, event, g) = (
        model.linear_predictor(frame),
        frame[["start", "stop", "event", "g"]].T.to_numpy(),
    )
    outlives = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    pairs = outlives & (start < stop[:, None]) & (g == g[:, None]) & (event[:, None] == 1)
    wanted = (np.sign(np.round(eta[:, None] - eta, 12))[pairs].mean() + 1) / 2
    scores = model.evaluate(frame)
    assert [model.concordance, scores["concordance"]] == pytest.approx([wanted] * 2)
    assert scores["log_prob"] * scores["n_obs"] == pytest.approx(model.loglik)
    own = model.evaluate(frame, where="z == 1")["concordance"]
    assert model.evaluate(frame, by="z")["concordance"][1] == pytest.approx(own)


def test_a_level_with_no_events_is_named_and_the_others_get_their_limits(rng):
    frame = lives(rng).assign(event=lambda d: d.event & (d.g != "c"))
    with pytest.warns(SeparationWarning, match=r"rises for ever.*g\[c\]"):
        model = cox(frame, f"{PLAIN} + g", cov="hc0")
    rest = cox(frame[frame.g != "c"], f"{PLAIN} + g", cov="hc0")
    assert model.separated == ("g[c]",)
    assert_allclose([model.params[:3], model.stderr[:3]], [rest.params, rest.stderr], 1e-8)
    assert model.loglik == pytest.approx(rest.loglik)
    assert (model.survival(frame[frame.g == "c"], 99) > 1 - 1e-12).all()


@pytest.mark.parametrize(("n", "n_times"), [(40, 0), (3000, 0), (300, 10)])
def test_the_time_itself_is_a_separation(n, n_times, rng):
    with pytest.warns(SeparationWarning, match="'left'"):
        model = cox(lives(rng, n, n_times).assign(left=lambda d: d.stop), f"{PLAIN} + left")
    assert model.params["left"] < 0
    assert np.isnan(model.stderr["left"])


def test_what_no_risk_set_tells_apart_is_aliased(rng):
    frame = lives(rng).assign(level=lambda d: d.groupby("g").x.transform("mean"))
    frame["twice"], wanted = 2 * frame.x + 1, cox(frame, f"{PLAIN} | g")
    with pytest.warns(AliasedColumnWarning):
        model = cox(frame, f"{PLAIN} + level + twice | g")
    assert model.aliased == ("level", "twice")
    assert_allclose(model.survival(frame, 4), wanted.survival(frame, 4), 1e-8)
    with pytest.raises(InputError, match="cannot tell"):
        model.predict(frame.assign(twice=0.0))


def test_nearly_dependent_columns_keep_their_digits(rng):
    frame = lives(rng).assign(year=lambda d: 2000 + 3 * d.x)
    raw, centred = (
        cox(frame, f"Surv(stop, event) ~ z + {v} + I({v}^2) + I({v}^3)", cov="hc0")
        for v in ("year", "x")
    )
    assert_allclose(raw.statistics[[0, 3]], centred.statistics[[0, 3]], 1e-4)


def test_an_effect_in_one_cluster_has_no_robust_error(rng):
    with pytest.warns(InferenceWarning, match="one cluster"):
        model = cox(lives(rng, 400).assign(t=lambda d: d.c == 3), f"{PLAIN} + t", cluster="c")
    assert np.isnan(model.stderr).tolist() == [False, False, True]


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.2), (0.1, 0), (0.02, 0.1)])
def test_a_penalty_balances_the_gradient(l1, l2, rng):
    frame = lives(rng)
    coef = np.array(cox(frame, f"{LATE} | g", offset="o", l1=l1, l2=l2).coef)
    slopes = by_definition(frame, coef)[1] / len(frame) - l2 * coef
    assert_allclose(slopes[coef != 0], l1 * np.sign(coef[coef != 0]), atol=1e-9)
    assert (np.abs(slopes[coef == 0]) <= l1).all()


def test_a_drifting_effect_is_found(rng):
    frame = lives(rng, 1500, 0)
    frame["stop"] **= np.where(frame.z == 1, 0.5, 1)
    x, z, both = cox(frame).test_hazards(frame)["pvalue"]
    assert max(z, both) < 1e-6 < x
    with pytest.raises(InputError, match="rows that were fitted"):
        cox(frame).test_hazards(frame[:700])


def test_it_is_an_ordinary_model(rng, tmp_path):
    frame = lives(rng, 300)
    frame.loc[:5, "g"], frame.loc[9, "x"] = None, np.nan
    frame.to_csv(path := tmp_path / "lives.csv", index=False)
    small, model = (cox(path, f"{terms} | g", missing="drop") for terms in (PLAIN[:-4], PLAIN))
    model.save(file := io.StringIO())
    loaded, rows = fastmle.load(io.StringIO(file.getvalue())), frame.dropna()
    assert str(loaded.summary(exponentiate=True)) == str(model.summary(exponentiate=True))
    assert_allclose(
        loaded.survival(rows, [0, 3, 99]), cox(rows, f"{PLAIN} | g").survival(rows, [0, 3, 99])
    )
    assert_allclose(model.survival(dd.from_pandas(rows, 2), [3]), model.survival(rows, [3]))
    assert_allclose(model.predict(rows[["x", "z"]]), np.exp(rows[["x", "z"]] @ model.coef))
    assert model.scorer()({"x": 1.0, "z": 0.0}) == pytest.approx(np.exp(model.coef[0]))
    assert model.test_hazards(path).to_dict() == loaded.test_hazards(path).to_dict()
    assert fastmle.lr_test(small, model).statistic == pytest.approx(
        2 * (model.loglik - small.loglik)
    )
    assert "Concordance" in str(fastmle.compare([small, model], exponentiate=True))
    assert np.isnan(model.survival(rows.assign(g="new"), 3, unseen="nan")).all()
    folds = fastmle.cross_validate(rows, f"{PLAIN} | g", family="cox", cv=3)
    held_out = folds.models[0].evaluate(rows, where=folds.folds == 0)
    assert folds.scores["concordance"][0] == held_out["concordance"]
    with pytest.raises(InputError, match="strata or their rule"):
        fastmle.lr_test(cox(rows, PLAIN[:-4]), model)


def test_with_no_columns_it_is_nelson_and_aalens_curve():
    frame = pd.DataFrame({"stop": [1, 2, 3, 4], "event": [1, 0, 1, 1]})
    found = cox(frame, "Surv(stop, event) ~ 1").survival(frame[:1], [0.5, 1, 3.5, 9])
    assert_allclose(found, np.exp(-np.cumsum([[0, 1 / 4, 1 / 2, 1]], axis=1)))


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_other_times_have_curves_too(family, rng):
    model = fit(frame := lives(rng, n_times=0), PLAIN, family=family)
    curves = model.survival(frame, [-1, 0.5, 150])
    assert_allclose(curves[:, :2], np.c_[np.ones(120), 1 - model.cdf(frame, np.full(120, 0.5))])
    assert 0 < curves[:, 2].max() < 1e-2


def test_a_start_from_a_sample_reaches_the_same_optimum(rng):
    frame = lives(rng, 80_000, 50).assign(rare=lambda d: d.index < 12)
    for formula in f"{LATE} | g", f"{PLAIN} + rare":
        found = cox(frame, formula)
        wanted = cox(frame, formula, start=np.zeros(len(found.names)), tol=1e-16)
        assert (np.abs(found.params - wanted.params) < 1e-3 * wanted.stderr).all()


def test_memory_stays_within_twice_the_columns(rng):
    frame = pd.DataFrame(rng.normal(size=(400_000, 20))).add_prefix("x")
    frame = frame.assign(stop=rng.exponential(size=len(frame)), event=frame.x0 < 9)
    cox(frame[:999], formula := "Surv(stop, event) ~ .")
    tracemalloc.start()
    cox(frame, formula)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * 20 * len(frame)


@pytest.mark.parametrize(
    ("formula", "options", "match"),
    [
        ("stop ~ x", {}, r"Surv\(time, event\)"),
        ("Surv(stop, event + 1) ~ x", {}, "status == 2"),
        ("Surv(stop, start, event) ~ x", {}, "row 0 starts at"),
        ("Surv(stop, stop < 0) ~ x", {}, "No row has an event"),
        ("Surv(stop, event) ~ z | x", {}, "looks continuous"),
        ("Surv(stop, event) ~ s(x)", {}, "smooth cannot"),
        ("Surv(stop, event) ~ x + (1 | g)", {}, "random intercept cannot"),
        (PLAIN, {"weights": "w"}, "breslow"),
        (PLAIN, {"ties": "exact"}, "efron"),
        (PLAIN, {"cov": "hc3"}, "leverage"),
        (PLAIN, {"exposure": "stop"}, "exposure"),
        (PLAIN, {"bounds": (0, 1)}, "bounds"),
    ],
)
def test_mistakes(formula, options, match, rng):
    with pytest.raises(InputError, match=match):
        cox(lives(rng), formula, **options)


def test_what_needs_a_distribution_is_refused(rng):
    model = cox(frame := lives(rng))
    methods = "log_prob cdf sample residuals influence scores calibration profile_int"
    for method in *methods.split(), "marginal_effects", "average_prediction", "predict_proba":
        with pytest.raises(InputError, match=f"{method} needs a distribution"):
            getattr(model, method)(frame)
    with pytest.raises(InputError, match="in place of Dask"):
        cox(dd.from_pandas(frame, 2))
    with pytest.raises(InputError, match=r"family=.cox"):
        fit(frame, LATE, family="weibull")


def test_a_terms_curve_is_against_the_held_row(rng):
    frame = lives(rng)
    model = cox(frame.assign(x=frame.x + 2000))
    ax = plot.term(model, "x", values=[2000, 2001], at={"x": 2000})
    curve = plot.table(ax).to_dict()
    assert_allclose(curve["mean"], [1, np.exp(model.params[0])])
    assert_allclose([curve["lower"][1], curve["upper"][1]], np.exp(model.conf_int()[0]))


def test_strata_are_not_compared_or_mistaken_for_a_surveys(rng):
    frame = lives(rng)
    with pytest.raises(InputError, match="never compared"):
        cox(frame, "Surv(stop, event) ~ x:g | g").relativities(frame)
    with pytest.warns(fastmle.InputWarning, match="after a bar"):
        cox(frame, strata="g")
    with pytest.raises(InputError, match="after a bar"):
        cox(frame, f"{PLAIN} + strata(g)")
