"""Read `absorb` and (1 | g) as the variables that sort rows into groups."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmle.data.formula.formula import Formula, absorbed_terms
from fastmle.data.sources.dask import is_partitioned
from fastmle.data.terms.keys import Grouping
from fastmle.data.terms.roles import Key
from fastmle.errors import FormulaError, InputError, InputWarning, warn
from fastmle.expression.syntax import parse_expression, quoted
from fastmle.families import Family
from fastmle.support.remedies import spelt

_MOST_FACTORS = 20
# Fractions are taken for amounts if this share of their levels occur only once.
_ALONE_FRACTIONS, _FEWEST_ALONE = 0.1, 5
# Whole numbers are usually IDs. So most rows must be alone, and the numbers far from consecutive.
_ALONE_ROWS, _SPARSE = 0.75, 5


def _factors(text: Any) -> list[tuple[Key, ...]]:
    if not isinstance(text, str):
        raise InputError(
            f"{spelt('absorb')} takes names of columns, as in ['firm', 'origin:year']."
        )
    try:
        terms = absorbed_terms(parse_expression(text))
    except FormulaError:  # The text is a column's name with spaces or signs in it.
        return [tuple(Key(quoted(name.strip())) for name in text.split(":"))]
    return [tuple(Key(node.text) for node in term) for term in terms] or [(Key(quoted(text)),)]


def read_absorbed(X: Any, formula: Formula | None, absorb: Any) -> list[tuple[Key, ...]]:
    factors = (
        [tuple(Key(node.text) for node in term) for term in formula.absorbed] if formula else []
    )
    if absorb is not None:
        texts = absorb if isinstance(absorb, list | tuple) else [absorb]
        factors += [factor for text in texts for factor in _factors(text)]
    factors = [*{frozenset(factor): factor for factor in factors}.values()]
    if factors and is_partitioned(X):
        raise InputError(
            "Absorbed effects cannot be fitted on Dask, as every sweep would be a round. Pass the "
            "files or a data frame, or make the factors ordinary terms."
        )
    if len(factors) > _MOST_FACTORS:
        raise InputError(f"At most {_MOST_FACTORS} factors can be absorbed. Make small ones terms.")
    return factors


def _are_fractions(labels: np.ndarray, is_text: bool) -> bool:
    if not is_text and any(isinstance(label, str) for label in labels):
        return False
    try:
        return bool((labels.astype(np.float64) % 1).any())
    except (TypeError, ValueError):
        return False


def _is_amount(grouping: Grouping, is_text: bool) -> bool:
    """Test whether a factor's levels look like measurements: numbers, many occurring only once."""
    labels, codes = grouping.labels[0], grouping.codes
    if labels.dtype == object:
        least, may_be = len(labels) * _ALONE_FRACTIONS, _are_fractions(labels, is_text)
    else:
        least = _ALONE_ROWS * len(codes)
        may_be = len(labels) >= least and int(labels[-1]) - int(labels[0]) > _SPARSE * len(labels)
    return bool(may_be and np.count_nonzero(np.bincount(codes) == 1) >= max(least, _FEWEST_ALONE))


def require_factor(key: Key, grouping: Grouping, is_text: bool) -> None:
    """Refuse an absorbed factor that looks continuous, as other packages take an instrument after a
    bar. `is_text` is for a file with no types."""
    is_declared = not isinstance(key.given, str) and key.given.is_call("factor")
    if not is_declared and _is_amount(grouping, is_text):
        raise InputError(
            f"The absorbed factor {key.name!r} looks continuous, with {grouping.n_groups:,} "
            f"different numbers in {len(grouping.codes):,} rows. Each would get an effect of its "
            "own: an instrument is written y ~ x | price ~ z. Make it an ordinary term or, if the "
            f"numbers are labels, absorb factor({key.text})."
        )


def read_random(X: Any, formula: Formula | None) -> list[tuple[Key, ...]]:
    factors = [
        tuple(Key(node.text) for node in term) for term in (formula.random if formula else ())
    ]
    if factors and is_partitioned(X):
        raise InputError(
            "Random intercepts cannot be fitted on Dask, as they keep values for each row in "
            "memory. Pass the files or a data frame."
        )
    if (
        len(factors := [*{frozenset(factor): factor for factor in factors}.values()])
        > _MOST_FACTORS
    ):
        raise InputError(f"At most {_MOST_FACTORS} factors can be random. Make small ones terms.")
    return factors


def require_sets(family: Family, absorbed: Sequence[tuple[Key, ...]]) -> None:
    """Check that a Cox model has a censored outcome, and a conditional logit one factor of sets."""
    if not (family.has_labels or family.is_censored):
        raise InputError(
            "A Cox model needs a formula such as Surv(time, event) ~ x, or Surv(start, stop, "
            "event) ~ x, with any strata after a bar."
        )
    if family.has_labels and len(absorbed) != 1:
        raise InputError(
            "A conditional logit needs one factor after a bar for its sets, as in case ~ x | set, "
            "or | a:b for pairs. Make any other factor an ordinary term."
        )


def warn_of_strata(given: SimpleNamespace) -> None:
    """Warn that `strata` is a survey's, as other packages use it to choose the rows to compare."""
    if given.strata is not None and given.weights is None and given.cluster is None:
        warn(
            InputWarning(
                f"{spelt('strata')} is a survey's, and changes only the errors. To compare rows "
                "only within strata, write them after a bar, as in Surv(time, event) ~ x | centre."
            )
        )
