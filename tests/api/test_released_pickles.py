"""Whatever a release pickled or saved must work in every later one. See tests/released.py."""

import json
import pickle
from pathlib import Path

import pytest
from sklearn.base import clone

import fastmle
from tests.released import behaviour

RELEASES = Path(__file__).parents[1] / "fixtures" / "pickles"
PICKLES, FILES = sorted(RELEASES.glob("*/*.pickle")), sorted(RELEASES.glob("*/model-*.json"))


def label(path):
    return f"{path.parent.name}/{path.stem}"


def assert_behaves(found, expected, rel):
    """Later releases may add keys, but change none."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            # A further fit may take other steps than the release's did.
            looser = 1e-5 if key.endswith("fit") else 0.0
            if key in ("lower", "upper", "interval"):  # Older SciPy has t quantiles to 9 digits.
                looser = 1e-7
            assert_behaves(found[key], value, max(rel, looser))
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_behaves(ours, theirs, rel)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=rel, nan_ok=True)
    else:
        assert found == expected


def recorded(path):
    return json.loads(path.with_name("behaviour.json").read_text())[path.stem]


def test_every_release_has_fixtures():
    assert {path.parent.name for path in PICKLES} >= {"99683c9", "3451b5c", "4a5efbe"}


@pytest.mark.parametrize("path", FILES, ids=label)
def test_a_model_file_behaves_as_it_did(path):
    assert_behaves(behaviour(path.stem, fastmle.load(path)), recorded(path), 1e-10)


@pytest.mark.parametrize("path", PICKLES, ids=label)
def test_it_behaves_as_it_did_and_can_be_pickled_again(path):
    thing = pickle.loads(path.read_bytes())
    for each in pickle.loads(pickle.dumps(thing)), thing:
        assert_behaves(behaviour(path.stem, each), recorded(path), 1e-10)


@pytest.mark.parametrize("path", [p for p in PICKLES if p.stem.startswith("model")], ids=label)
def test_a_model_can_be_saved(path, tmp_path):
    model = pickle.loads(path.read_bytes())
    model.save(tmp_path / "m.json")
    assert str(fastmle.load(tmp_path / "m.json").summary()) == str(model.summary())


@pytest.mark.parametrize("path", [p for p in PICKLES if p.stem.startswith("estim")], ids=label)
def test_an_estimator_can_be_cloned_and_printed(path):
    estimator = pickle.loads(path.read_bytes())
    assert repr(clone(estimator)) == repr(estimator)
