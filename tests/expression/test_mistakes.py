"""A mistake in a formula, or a row that it cannot take, is pointed at."""

import re
import warnings
from contextlib import suppress
from random import Random

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from fastmle import InputError, fit
from fastmle.expression.functions import FUNCTIONS
from tests.expression.conftest import people

FRAME = people().rename(columns={"z": "income"})


def linear(formula, frame=FRAME, **options):
    return fit(frame, formula, family="linear", **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + ¦incme", "Did you mean 'income'"),
        ("y ~ ¦lgo(x)", "not known. Did you mean 'log'.*bs, C, ceiling, center"),
        ("y ~ ¦Surv(x, k)", "only be the whole outcome"),
        ("y ~ I(day ¦> a)", "needs dates, and this holds text"),
        ("y ~ ¦i(k, x, keep=2)", r"Write i\(year, treated"),
        ("y ~ ¦l(x, 1)", "not known. Make lags"),
        ("y ~ x | k¦[x]", "a slope in each group"),
        ("y ~ x + k ¦~ income", "is for instruments"),
        ("y ~ ¦fill(c(1, 2), x)", "was given a list"),
        ("y ~ x + ¦* k", "Expected a column"),
        ("y ~ log(x¦", r"Expected '\)'"),
        ("y ~ x ¦k", "backticks"),
        ("y ~ I(a == ¦'p)", "never closed"),
        ("y ~ x¦^2", r"I\(x\^2\)"),
        ("y ~ x + ¦2", r"I\(\)"),
        ("y ~ ¦ns(x, dof=3)", "takes x, df, knots"),
        ("y ~ ns(x, df=¦k)", "must be a constant"),
        ("y ~ ¦bs(x, df=2)", "from 3 to"),
        ("y ~ log(¦ns(x, 2))", "term of its own"),
        ("y ~ x:¦offset(k)", "interaction"),
        ("y ~ ¦log(a)", "is text"),
        ("y ~ ¦year(x)", "needs dates"),
        ("y ~ ¦poly(k, 12)", "only 12 different"),
        ("y ~ ¦scale(0 * x)", "just one value"),
        ("y ~ I(0 < x ¦< 1)", "do not chain"),
        ("¦y ~ x + y", "is the outcome"),
        ("¦~ x", "no outcome"),
        ("y ~ ¦__import__('os')", "not known"),
        ("y ~ I(¦x.__class__)", "no such column"),
        ("y ~ ¦np.load('f')", "not known"),
    ],
)
def test_the_caret_is_under_the_mistake(formula, message):
    with pytest.raises(InputError, match=message) as caught:
        linear(formula.replace("¦", ""))
    assert str(caught.value).split("\n")[1:] == [
        "  " + formula.replace("¦", ""),
        "  " + " " * formula.index("¦") + "^",
    ]


@pytest.mark.parametrize(
    "options", [{}, {"missing": "drop"}, {"missing": "indicator"}, {"where": "k != 99"}], ids=str
)
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(income)", r"row 7: 'log\(income\)' has no finite value, as 'income' is 0"),
        ("y ~ ns(1 + log(income), df=3):a", r"row 7: 'log\(income\)'"),
        ("log(income) ~ x", r"row 7: 'log\(income\)'"),
        ("y ~ offset(log(income))", r"row 7: 'log\(income\)'"),
        ("y ~ cut(income, c(0, 3, 99))", "row 7: .* has no interval, as 'income' is 0"),
        ("y ~ log(scale(income, center=FALSE))", "row 7: .* no finite value"),
    ],
)
def test_the_row_without_a_value_is_named(formula, message, options):
    frame = FRAME.assign(
        k=np.where(FRAME.index == 2, 99, 1), income=FRAME["income"].where(FRAME.index != 7, 0)
    )
    with pytest.raises(InputError, match=message):
        linear(formula, frame, **options)
    model = linear(formula, frame[8:], **options)
    with pytest.raises(InputError, match=message):
        model.log_prob(frame)


def test_missing_and_undefined_rows_in_files(tmp_path):
    FRAME.assign(x=FRAME["x"].where(FRAME.index != 3), income=FRAME.index != 5).to_csv(
        path := tmp_path / "d.csv"
    )
    with pytest.raises(InputError, match="line 5, column 'x' is NaN"):
        linear("y ~ ns(exp(x), df=3)", path)
    with pytest.raises(InputError, match="line 5, column 'x' is NaN"):
        linear("y ~ k", path, where="x > 0")
    assert linear("y ~ k", path, where="x > 0 | k > 0").n_obs == 900
    with pytest.raises(InputError, match=r"line 7: 'log\(income\)'"):
        linear("y ~ log(income)", path)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + " * 60_000 + "x", "limit is 100,000"),
        ("(" * 5000 + "x" + ")" * 5000, "nested over 50"),
        ("I(" + "-" * 5000 + "x)", "nested over 50"),
        ("I(" + "x * " * 5000 + "x)", "nested over 50"),
        (" * ".join(f"v{k}" for k in range(40)), "too many terms"),
        (f"({' + '.join(f'v{k}' for k in range(60))})^1e9", "too many terms"),
        (f"I(x in c({', '.join(['1:9999'] * 9000)}))", "over 50,000 values"),
        ("bs(x, df=1e9)", "from 3 to 1,000"),
        ("factor(x):factor(income):factor(y)", "too large"),
        ("ns(x, df=99):ns(income, df=99)", "too large"),
    ],
    ids=range(10),
)
def test_limits(right, message):
    with pytest.raises(InputError, match=message):
        linear(f"k ~ {right}")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"columns": ["x"]}, "Leave out `columns`"),
        ("y ~ 1 + x", {"fit_intercept": False}, "Leave out one"),
        ("cbind(k, k) ~ x", {}, "family='logistic'"),
        ("y ~ x", {"where": "scale(x) > 0"}, "cannot use scale"),
        ("y ~ x", {"where": "k = 1"}, "write =="),
        ("y ~ x", {"where": "k + 1"}, "True or False"),
        ("y ~ day", {}, "holds dates"),
        ("y ~ I(day)", {}, "holds dates"),
    ],
)
def test_arguments_that_do_not_fit(formula, options, message):
    with pytest.raises(InputError, match=message):
        linear(formula, **options)


ATOMS = st.sampled_from(
    "x k a flag day 0 1 2.5 'p' '2013-05-01' TRUE c(1,2) c() . pi Inf '%Y'".split()
)
NAMES = [*FUNCTIONS, *"scale center poly bs ns cut qcut lump relevel".split()]
SIGNS = "+ - * / : ^ < == & | in %%".split()
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds(
            "{}({})".format, st.sampled_from(NAMES), st.lists(inner, max_size=3).map(", ".join)
        )
        | st.builds("{} {} {}".format, inner, st.sampled_from(SIGNS), inner)
        | st.builds("I({}{})".format, st.sampled_from(["", "-", "!"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=10 * settings().max_examples)
@given(
    EXPRESSIONS,
    st.sampled_from(["y ~ {}", "y ~ I({})", "{} ~ income"]),
    st.sampled_from(["drop", "indicator"]),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_formula_fits_or_is_explained(text, frame, missing):
    table = FRAME[:60].assign(x=FRAME["x"].where(FRAME["k"] > 1))
    try:
        model = linear(frame.format(text), table, missing=missing)
    except InputError:
        return
    assert model.evaluate(table, missing="nan")["n_obs"] >= model.n_obs
    with suppress(InputError):
        model.scorer(missing="nan")(table.iloc[0].to_dict())
        assert model.to_sql(dialect="duckdb")


PIECES = [
    *NAMES,
    *SIGNS,
    *"x k a flag day pi 0 1 1e400 9007199254740993 'p' '2013-05-01' '%d' T c".split(),
]
PIECES += [
    *"()[],~=!`'\"\\.% \0é",
    "%/%",
    "not in",
    "TRUE",
    "levels=",
    "df=",
    "ref=",
    "(x)",
    "(x, 2)",
]
SOUND = [
    "y ~ ns(x, df=3):a + I(k %% 2 == 0) | flag",
    "log(income + 9) ~ cut(x, c(-Inf, 0, Inf), labels=c('a', 'b')) + month(day + 1)",
    "y ~ ifelse(a in c('p', 'q'), pmin(x, k), round(x, 1)) + C(k, ref=2) + offset(x)",
    "day > '2013-05-01' & !flag | x / k < 1",
    "2 * x + (Intercept - 1) / 3 = k",
]


def garbled(random):
    """Sound text with a few pieces changed, or just a run of pieces."""
    pieces = re.findall(r"\w+|'[^']*'|.", random.choice([*SOUND, ""]))
    for _ in range(random.randint(1, 3 if pieces else 12)):
        at = random.randint(0, len(pieces))
        pieces[at : at + random.randint(0, 2)] = random.choices(PIECES, k=random.randint(0, 2))
    return "".join(pieces)


def try_text(text):
    """As a formula, a condition and a hypothesis. Only an InputError may come out."""
    table = FRAME[:40]
    with warnings.catch_warnings(action="ignore"):
        with suppress(InputError):
            model = linear(text, table)
            model.predict(table, missing="nan")
            model.scorer(missing="nan")(table.iloc[0].to_dict())
            model.to_sql(dialect="postgres")
            model.marginal_effects(table)
        with suppress(InputError):
            linear("y ~ x", table, where=text)
        with suppress(InputError):
            linear("y ~ x + k", table).test(text)


@settings(max_examples=5 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_garbled_text_is_explained(seed):
    note(text := garbled(Random(seed)))
    try_text(text)
