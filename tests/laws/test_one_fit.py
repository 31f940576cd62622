"""Laws that are not a pair of fits with the same answers."""

import math
import pickle
import struct
from itertools import filterfalse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmle import InputError
from tests.laws.cases import (
    STARTS,
    TRAITS,
    WEIGHT_TYPES,
    cases,
    chooses_strengths,
    few_examples,
    thinned,
)
from tests.laws.comparing import Pair, ask, assert_holds
from tests.laws.containers import new_file
from tests.laws.fits import plain
from tests.laws.observers import OBSERVERS, SETS, queried, scored

each_start = pytest.mark.parametrize("start", STARTS)


def needs_a_type(start):
    """Whether even its estimates depend on what the weights mean."""
    return chooses_strengths(start) or TRAITS[STARTS[start]["family"]].is_within_sets


@each_start
@few_examples
@given(st.data())
def test_predict_and_the_scorer_and_sql_agree(start, data):
    fit = plain(data.draw(cases(start)))
    n_classes, model = fit.case.traits.n_classes * (not SETS.applies(fit)), fit.model
    expected = (model.predict_proba if n_classes else model.predict)(fit.few_rows)
    for scores in scored(fit), queried(fit):
        assert_allclose(scores, expected[:, 1] if n_classes == 2 else expected, rtol=1e-10)


@pytest.mark.parametrize("start", thinned([start for start in STARTS if not needs_a_type(start)]))
@few_examples
@given(st.data())
def test_weights_of_no_type_give_only_what_every_type_shares(start, data):
    untyped = plain(data.draw(cases(start, weight_type=None, variant="", cov="auto")))
    untyped = untyped.but(options={"weights": "w"})
    answered = []
    for name in OBSERVERS.keys() - {"Model.summary"}:  # It says why it has no errors.
        try:
            ask(untyped, name)
        except InputError:
            continue
        answered.append(name)
    assert {"Model.params", "Model.predict"} <= {*answered}
    has_dispersion = untyped.case.traits.power not in (None, 1) and not untyped.case.traits.later
    has_dispersion |= untyped.case.traits.power == 0 and untyped.case.later_terms == "1"
    unknown = ["stderr", "pvalue", "lower", "upper", *["log_prob"] * has_dispersion]
    unknown += ["Model.first_stage"] * untyped.case.has_instruments
    for name in answered:
        for label, value in ask(untyped, name).items():
            assert label.split()[-1] not in unknown or np.isnan(value).all(), label
    exceptions = {
        "They are NaN": ", ".join(unknown).replace(".", " "),
        "It counts the rows": "n_obs",
    }
    # Whole weights count towards a basis's knots, unless they are said to be no copies.
    kinds = ["frequency"] if "(" in untyped.terms else [*WEIGHT_TYPES]
    typed = untyped.but(options={"weight_type": (kind := data.draw(st.sampled_from(kinds)))})
    if kind == "sampling":
        exceptions["Sampling weights are scaled to a mean of 1"] = "Model deviance, null_deviance"
    assert_holds(Pair(untyped, typed, exceptions), answered)


def is_round(cell):
    """A number of few bits, such as 3 or 23 / 2**15, could be anything, even a pickle's opcodes."""
    return not (1024 * cell % 1 and 1024 * math.frexp(cell)[0] % 1)


@each_start
@few_examples
@given(st.data())
def test_a_saved_model_holds_no_cell_but_levels_and_knots(start, data):
    fit = plain(data.draw(cases(start)))
    ids = fit.columns["id"]
    private = {
        "salary": 5e4 * np.exp(np.random.default_rng(fit.case.seed + 1).normal(size=len(ids))),
        "email": [None if i % 3 else f"person{i}@example.org" for i in ids],
    }
    fit = fit.but(columns=private, terms=f"{fit.terms} + log(salary) + is_missing(email)")
    fit.model.save(file := new_file(".json"))
    has_path = not any(refusal.applies(fit) for refusal in OBSERVERS["Path.model"].refusals)
    stored = file.read_bytes() + pickle.dumps([fit.model, fit.path if has_path else None])

    assert b"example.org" not in stored
    columns = fit.columns | {"log(salary)": np.log(private["salary"])}
    for name in ["y", "z", "years", "salary", "log(salary)", *["x"] * ("s(" not in fit.terms)]:
        for cell in filterfalse(is_round, columns[name].tolist()):
            forms = repr(cell).encode(), struct.pack("<d", cell), struct.pack(">d", cell)
            assert not any(form in stored for form in forms), f"It holds {name} = {cell}"
