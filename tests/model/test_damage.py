"""A model file that has been edited, and given a good checksum, works or is refused."""

import json
import warnings
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import fastmle
from tests.edited_files import signed
from tests.laws.expressions import typed_table
from tests.released import shops

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(
    [
        *FIXTURES.glob("model-v?.json"),
        *FIXTURES.glob("model-v6-*"),
        *FIXTURES.glob("pickles/*/model-*.json"),
    ]
)
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    10**30,
    0.5,
    -1e308,
    "",
    "x",
    "nan",
    "inf",
    "log(",
    [],
    [[]],
    {},
]
ODD_VALUES += [[None], [1, 2], ["a"], {"a": 1}]
ROWS = shops("linear", 8).join(typed_table(8, 0, gaps=0).to_pandas().drop(columns=["y", "size"]))
ARM = {"arm": "b", "time": 1.0, "event": 1}


def documents(folder):
    """The fixtures, and the same in today's format beside a model of every type of column."""
    formula = "y ~ ns(t, 2) + lump(g, 9) + qcut(r, 3) + I(size > 'low') + I(id %% 4) | k"
    typed = fastmle.fit(typed_table(120, 0, gaps=0), formula, family="linear")
    texts = [path.read_text() for path in FILES]
    for model in [*map(fastmle.load, FILES), *[typed] * 5]:
        model.save(folder / "today.json")
        texts.append((folder / "today.json").read_text())
    return texts


def edited(text, random):
    """Also the place of the edit, and what was put there."""
    holder = document = json.loads(text)
    place = [random.choice([*document])]
    while isinstance(inner := holder[place[-1]], dict | list) and inner and random.random() < 0.8:
        holder = inner
        place.append(random.choice([*inner] if isinstance(inner, dict) else range(len(inner))))
    value = random.choice([*ODD_VALUES, "deleted", "deleted", "doubled"])
    if value == "deleted":
        del holder[place[-1]]
    else:
        holder[place[-1]] = (
            inner * 2 if value == "doubled" and isinstance(inner, list | str) else value
        )
    return signed(document), (place, value)


def use(path):
    """Only an InputError may come out."""
    try:
        model = fastmle.load(path)
    except fastmle.InputError:
        return
    rows = typed_table(8, 0, gaps=0) if "t" in model.columns else ROWS.assign(**ARM)
    uses = [
        lambda: str(model.summary()),
        lambda: model.summary().to_dict(),
        lambda: model.predict(rows, missing="nan", unseen="zero"),
        lambda: model.interval(rows, unseen="zero"),
        lambda: model.quantile(rows, 0.3, unseen="zero"),
        lambda: model.log_prob(rows, unseen="zero"),
        lambda: model.marginal_effects(rows, where=True, weights=1, unseen="zero"),
        lambda: model.scorer()(ROWS.iloc[0].to_dict()),
        lambda: model.to_sql(dialect="duckdb"),
        lambda: model.save(path),
    ]
    for call in uses:
        with suppress(fastmle.InputError), warnings.catch_warnings(action="ignore"):
            call()


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["absorbed", "factors", 1, "values"], [0.5]),
        (["random", 0, "values"], [0.5]),
        (["family_options", "theta"], None),
        (["random", 0, "variables", 0], "log("),
        (["classes"], None),
        (["alias_checks"], [[]]),
        (["covariance", "root"], [[]]),
        (["learnt", "ns(t, 2)", "boundary", 0], -1e308),
        (["learnt", "qcut(r, 3)", "breaks"], [1, 1]),
    ],
)
def test_edits_that_few_seeds_reach(place, value, tmp_path):
    path, n_edited = tmp_path / "m.json", 0
    for document in map(json.loads, documents(tmp_path)):
        try:
            holder = reduce(getitem, place[:-1], document)
            if holder[place[-1]] == value:
                continue
        except (LookupError, TypeError):
            continue
        holder[place[-1]], n_edited = value, n_edited + 1
        path.write_text(signed(document))
        use(path)
    assert n_edited


def test_only_an_input_error_comes_out(tmp_path):
    texts, path = documents(tmp_path), tmp_path / "m.json"

    @settings(max_examples=5 * settings().max_examples)
    @given(st.integers(0, 2**32))
    def check(seed):
        text, edit = edited((random := Random(seed)).choice(texts), random)
        note(edit)
        path.write_text(text)
        use(path)

    check()
