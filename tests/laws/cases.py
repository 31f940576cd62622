"""The families, and the small healthy data sets that the laws start from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy.special import expit, gamma, ndtr

import fastmle
from tests.laws.containers import EVERYDAY

# An example takes a fifth of a second. So the quick profile runs only the first of each property,
# which `STARTS` describes, and the deep one runs 30.
few_examples = settings(max_examples=max(1, settings.default.max_examples // 100))


def thinned(starts, turn=0):
    """A third of them under the quick profile, for laws that hardly depend on the family."""
    return starts if few_examples.max_examples > 1 else starts[turn % 3 :: 3]


@dataclass(frozen=True)
class Traits:
    """What the laws know of a family. They do not ask the code that they check."""

    draw: Callable  # From a generator and each row's eta to y.
    n_classes: int = 0
    power: float | None = None  # If y has units, its variance goes with the mean to this power.
    takes_exposure: bool = False
    # Of a traced family: its later predictors. The first of those gets a formula.
    later: tuple[str, ...] = ()
    may_be_censored: bool = False
    is_within_sets: bool = False  # Then what follows the bar is its strata.
    variants: dict[str, dict] = field(default_factory=dict)  # Its own arguments of `fit`, by name.


def _binary(chance, **more):
    return Traits(lambda rng, eta: rng.random(len(eta)) < chance(eta), n_classes=2, **more)


def _log_linear(draw, **more):
    return Traits(lambda rng, eta: draw(rng, np.exp(eta)), takes_exposure=True, **more)


def _of_logs(noise):
    return Traits(
        lambda rng, eta: np.exp(eta + 0.6 * noise(rng, len(eta))),
        power=2,
        takes_exposure=True,
        later=("log_scale",),
        may_be_censored=True,
    )


def _with_zeros(*later):
    """Sure zeros are many, and the counts are well above 0, so that each predictor is finite."""

    def draw(rng, mean):
        is_far_out = mean > 8  # As a 0, such a row could be sure or not, which makes two maxima.
        mean = 12 * mean * (rng.gamma(3, 1 / 3, len(mean)) if "log_theta" in later else 1)
        return rng.poisson(mean) * ((rng.random(len(mean)) < 0.6) | is_far_out)

    return _log_linear(draw, later=later)


def _likeliest(rng, eta):
    return (np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)


TRAITS = {
    "linear": Traits(lambda rng, eta: rng.normal(eta), power=0),
    "logistic": _binary(expit, variants={"Firth": {"firth": True}}),
    "probit": _binary(ndtr),
    "cloglog": _binary(lambda eta: -np.expm1(-np.exp(eta)), takes_exposure=True),
    "multinomial": Traits(_likeliest, n_classes=3),
    "ordinal": Traits(lambda rng, eta: np.digitize(rng.logistic(eta), [-0.7, 0.7]), n_classes=3),
    "poisson": _log_linear(
        lambda rng, mean: rng.poisson(mean), power=1, variants={"quasi": {"dispersion": "pearson"}}
    ),
    "negative-binomial": _log_linear(
        lambda rng, mean: rng.poisson(mean * rng.gamma(1, 3, len(mean))),
        variants={"given theta": {"theta": 2}},
    ),
    "gamma": _log_linear(lambda rng, mean: rng.gamma(3, mean / 3), power=2),
    "tweedie": _log_linear(lambda rng, mean: rng.gamma(rng.poisson(2 * mean), 0.5), power=1.5),
    "normal": Traits(
        lambda rng, eta: rng.normal(eta), power=0, later=("log_scale",), may_be_censored=True
    ),
    "lognormal": _of_logs(lambda rng, n: rng.normal(size=n)),
    "weibull": _of_logs(lambda rng, n: -rng.gumbel(size=n)),
    "student-t": Traits(
        lambda rng, eta: eta + rng.standard_t(2.5, len(eta)), power=0, later=("log_scale", "log_df")
    ),
    "beta": Traits(  # A far-out row's draw may round to 1.
        lambda rng, eta: rng.beta(20 * expit(eta), 20 * expit(-eta)).clip(max=1 - 1e-9),
        later=("log_precision",),
    ),
    "zero-inflated-poisson": _with_zeros("zero"),
    "zero-inflated-negative-binomial": _with_zeros("zero", "log_theta"),
    "hurdle-poisson": _with_zeros("positive"),
    "hurdle-negative-binomial": _with_zeros("positive", "log_theta"),
    "cox": Traits(
        lambda rng, eta: np.ceil(8 * rng.exponential(np.exp(-eta))),
        is_within_sets=True,
        variants={"Breslow": {"ties": "breslow"}},
    ),
    "conditional-logistic": _binary(expit, is_within_sets=True),
    "likelihood": _log_linear(
        lambda rng, mean: mean * rng.weibull(2, len(mean)), later=("log_shape",)
    ),
}


def _own_weibull(y, log_size, log_shape, *, years):
    """The same as the built-in but for its parameters, and for a column that changes nothing."""
    power = (y / np.exp(log_size)) ** np.exp(log_shape)
    return np.where(years > 0, log_shape - np.log(y) + np.log(power) - power, np.nan)


OWN = fastmle.Likelihood(
    _own_weibull,
    mean=lambda log_size, log_shape: np.exp(log_size) * gamma(1 + np.exp(-log_shape)),
    quantile=lambda q, size, shape: np.exp(size) * (-np.log1p(-q)) ** np.exp(-shape),
)


SHAPES_OF_X = {
    "with an outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 16),
    "skewed": lambda rng, n: rng.lognormal(0, 0.8, n) - 1,
    "normal": lambda rng, n: rng.normal(size=n),
}
# Every formula has these, and then `z + t`, of which t is 0 or 1.
TERMS = ["x + g", "x + g + x:g", "ns(x, df=2) + g", "poly(x, 2) + g + z:t"]
WEIGHT_TYPES = ["frequency", "precision", "sampling"]
HELD_OUT = {
    "folds": {"cv": "fold"},
    "validation": {"validation": "fold == 1"},
    "validation and refit": {"validation": "fold == 1", "refit": True},
}


@dataclass(frozen=True)
class Case:
    """A recipe for data, and for the arguments that both sides of a law share."""

    family: str
    seed: int = 0
    n_rows: int = 240
    x: str = "with an outlier"
    terms: str = "x + g"
    avoids_formula: bool = False  # Where `columns=` can say the same.
    variant: str = ""
    weight_type: str | None = None
    cov: str = "auto"
    has_exposure: bool = False
    absorbed: str = ""
    container: str = "dict"
    l1_ratio: float = 0.5
    held_out: str = "folds"
    later_terms: str = "1"
    is_censored: bool = False
    is_smooth: bool = False  # Then s(x) stands for x, and s(x, by=g) for x:g.
    random: str = ""
    has_instruments: bool = False  # For z.

    @property
    def traits(self):
        return TRAITS[self.family]

    def columns(self):
        rng, n_rows = np.random.default_rng(self.seed), self.n_rows

        def balanced(levels):
            return rng.permutation(np.resize(levels, n_rows))

        # On this grid, x can be shifted by 1.7e9 without rounding.
        x = np.round(SHAPES_OF_X[self.x](rng, n_rows) * 2**20) / 2**20
        z, t, g = rng.normal(size=n_rows), balanced([0, 1]), balanced(["a", "b", "c"])
        firm, fold = balanced(range(5)), balanced([0, 1])
        years = rng.uniform(0.5, 1.5, n_rows)
        years /= (np.bincount(fold, years) / np.bincount(fold))[fold]  # Each fold's mean is 1.
        eta = 0.25 * x - 0.4 * z + 0.3 * t + 0.3 * (g == "b") + 0.1 * firm - 0.6
        site = np.random.default_rng(self.seed + 1).permutation(np.resize(range(30), n_rows))
        eta += self.is_smooth * np.sin(2 * x) + bool(self.random) * np.sin(site**2)
        y = 1 * self.traits.draw(rng, eta + self.has_exposure * np.log(years))
        return {
            "id": np.arange(n_rows),
            "y": y,
            "x": x,
            "z": z,
            "t": t,
            "g": g,
            "firm": np.array([*"ABCDE"])[firm],
            "season": balanced(["dry", "wet"]),
            "site": site if self.random else balanced(range(30)),
            "fold": fold,
            "years": years,
            "w": rng.integers(1, 4, n_rows),
            **({"event": 1.0 * (rng.random(n_rows) < 0.7)} if self.is_censored else {}),
            **{k: z + rng.normal(size=n_rows) for k in ("lever", "pull") * self.has_instruments},
        }


# Where each property starts: a family, and the choices of its first example. Laws that leave
# these alone share one fit, and its answers.
STARTS = {family: {"family": family} for family in TRAITS} | {
    name: {"family": name.split()[-1]} | first
    for name, first in {
        "linear": {"weight_type": "precision", "terms": TERMS[1], "l1_ratio": 1.0},
        "logistic": {"variant": "Firth", "terms": TERMS[2], "held_out": "validation"},
        "probit": {"cov": "hc3", "weight_type": "frequency", "container": "Polars", "l1_ratio": 0},
        "cloglog": {"cov": "clustered", "has_exposure": True, "terms": TERMS[1], "l1_ratio": 0.0},
        "multinomial": {"weight_type": "frequency", "terms": TERMS[1], "l1_ratio": 0.0},
        "ordinal": {"weight_type": "sampling", "x": "skewed", "terms": TERMS[1], "l1_ratio": 0},
        "poisson": {"has_exposure": True, "avoids_formula": True, "container": "pandas"},
        "negative-binomial": {"cov": "hac", "has_exposure": True, "l1_ratio": 0.0},
        "gamma": {"terms": TERMS[3], "l1_ratio": 1.0, "held_out": "validation and refit"},
        "tweedie": {"weight_type": "frequency", "l1_ratio": 1.0},
        "normal": {"later_terms": "g + z", "weight_type": "frequency", "terms": TERMS[1]},
        "lognormal": {"is_censored": True, "cov": "clustered", "container": "Polars"},
        "weibull": {"is_censored": True, "later_terms": "t", "avoids_formula": True},
        "student-t": {"later_terms": "z", "weight_type": "precision", "terms": TERMS[2]},
        "beta": {"later_terms": "season + z", "weight_type": "sampling"},
        "zero-inflated-poisson": {"later_terms": "g + z", "has_exposure": True},
        "zero-inflated-negative-binomial": {"cov": "hc1", "avoids_formula": True},
        "hurdle-poisson": {"later_terms": "z", "avoids_formula": True, "container": "pandas"},
        "hurdle-negative-binomial": {"later_terms": "t", "has_exposure": True, "terms": TERMS[3]},
        "likelihood": {"later_terms": "g + z", "cov": "clustered"},
        "absorbed linear": {"absorbed": "firm + season", "cov": "clustered"},
        "absorbed poisson": {"absorbed": "firm", "variant": "quasi"},
        "cox": {"is_censored": True, "absorbed": "firm", "weight_type": "frequency"},
        "conditional-logistic": {"absorbed": "firm", "terms": TERMS[1]},
        "instrumented linear": {"has_instruments": True, "absorbed": "firm", "cov": "clustered"},
        "survey gamma": {"cov": "stratified", "weight_type": "sampling"},
        "smooth linear": {"is_smooth": True, "weight_type": "precision", "terms": TERMS[1]},
        "smooth poisson": {"is_smooth": True, "has_exposure": True, "cov": "hc1"},
        "random linear": {"random": "(1 | site) + (1 | firm)", "weight_type": "precision"},
        "random logistic": {"random": "(1 | site)", "is_smooth": True},
    }.items()
}


def chooses_strengths(start):
    return STARTS[start].get("is_smooth") or STARTS[start].get("random")


@st.composite
def cases(draw, start, **allowed):
    """Cases that `fit` accepts. `allowed` narrows a field to one value, or a list of them."""
    first, chosen = STARTS[start], {}
    family, traits = first["family"], TRAITS[first["family"]]

    def choose(name, *values):
        values = allowed.get(name, [*values])
        values = values if isinstance(values, list) else [values]
        chosen[name] = draw(st.sampled_from(sorted(values, key=lambda v: v != first.get(name))))
        return chosen[name]

    choose("is_smooth", first.get("is_smooth", False))
    if random := choose("random", first.get("random", "")):  # They refuse the other choices.
        weights = allowed.get("weight_type", [None, *WEIGHT_TYPES])
        weights = [w for w in np.atleast_1d(weights).tolist() if w != "sampling"]
        allowed = allowed | {"weight_type": weights, "cov": "auto", "variant": ""}
    if traits.is_within_sets:
        allowed = {"is_censored": family == "cox", "absorbed": "firm"} | allowed
    if family == "conditional-logistic":  # Its rows must share their set's weight and cluster.
        weights = np.atleast_1d(allowed.get("weight_type", [None, "frequency"])).tolist()
        weights = [w for w in weights if w in (None, "frequency")]
        allowed = allowed | {"weight_type": weights, "cov": ["auto", "classical"]}
    is_local = random or traits.is_within_sets
    has_instruments = choose("has_instruments", first.get("has_instruments", False))
    choose("n_rows", 240, 240, 3000)  # A larger fit starts on samples of its rows.
    choose("x", *SHAPES_OF_X)
    choose("terms", *TERMS[: 2 if chosen["is_smooth"] or has_instruments else None])
    choose("avoids_formula", False, True)
    choose("container", *(name for name in EVERYDAY if not (is_local and "Dask" in name)))
    choose("has_exposure", False, *[True] * traits.takes_exposure)
    is_plain = traits.n_classes < 3 and not traits.later
    absorbed = choose("absorbed", "", *["", "firm", "firm + season"] * (is_plain and not random))
    choose("later_terms", "1", *["z", "t", "g + z", "season + z"] * bool(traits.later))
    choose("is_censored", False, *[True] * traits.may_be_censored)
    weights = choose("weight_type", None, *WEIGHT_TYPES)
    takes_hc3, is_sampled = is_plain and not absorbed, weights == "sampling"
    others = ["hc3"] * takes_hc3 + ["classical"] * (not is_sampled)
    others += ["stratified"] * (first.get("cov") == "stratified")
    cov = choose("cov", "auto", "hc1", "clustered", "hac", *others)
    refuses_firth = (
        absorbed or chosen["is_smooth"] or is_sampled or cov not in ("auto", "classical")
    )
    choose("variant", "", *(v for v in traits.variants if v != "Firth" or not refuses_firth))
    # With a level and a class each free to take a share, a lasso has many answers.
    choose("l1_ratio", 0.5, 0.0, *[1.0] * (family != "multinomial"))
    choose("held_out", *HELD_OUT)
    return Case(family, seed=draw(st.integers(0, 2**32)), **chosen)
