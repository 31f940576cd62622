"""Sort rows into the sets of a Cox model or a conditional logit, according to the weights' type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.sources.weights import UNSTATED, require_stated
from fastmle.errors import InputError
from fastmle.families import Family
from fastmle.families.conditional import Cox
from fastmle.profiles.matched_sets import MatchedSets, require_small
from fastmle.profiles.risk_sets import RiskSets, rank_times
from fastmle.profiles.sets import Sets
from fastmle.support.remedies import spelt


class Rows(NamedTuple):
    y: np.ndarray
    columns: Sequence[np.ndarray]  # The values of `family.columns`, such as a Cox model's events.
    strata: Any  # A code for each row, or None.
    weights: np.ndarray | None


class Arranged(NamedTuple):
    sets: Sets
    sorting: Any
    times: np.ndarray  # The distinct times, by rank.
    copies: np.ndarray | None = None  # How many times each sorted row is repeated in the sets.


def _risk_sets(family: Cox, rows: Rows, weight_type: str) -> Arranged:
    (*starts, events), weights = rows.columns, rows.weights
    is_event = np.asarray(events) == 1
    if not (is_event if weights is None else is_event & (weights > 0)).any():
        raise InputError(
            "No row has an event, so there is nothing to compare. Check the last argument of "
            "Surv()."
        )
    ranks, times = rank_times(np.concatenate([rows.y, *starts]) if starts else rows.y)
    exits, entries = np.split(ranks, 2) if starts else (ranks, None)
    if entries is not None:  # An interval within rounding of none still holds its own event.
        entries = np.minimum(entries, exits - 1)
    are_copies = family.ties == "efron" and weight_type == "frequency"
    ties = "copies" if are_copies else family.ties
    sets, sorting = RiskSets.of(rows.strata, entries, exits, is_event, weights, ties)
    is_open = weight_type == UNSTATED and ties == "efron"
    if is_open and (sets.counts != np.rint(sets.totals).clip(min=1)).any():
        require_stated(UNSTATED, f"Efron's count of events, unlike {spelt('ties', 'breslow')},")
    return Arranged(sets, sorting, times)


def _matched_sets(rows: Rows, weight_type: str) -> Arranged:
    sets, sorting = MatchedSets.of(rows.strata, np.asarray(rows.y) == 1, rows.weights)
    weights, firsts = sets.weights, sets.edges[:-1]
    if weights is None or (weights == 1).all():
        return Arranged(sets, sorting, np.zeros(0))
    require_stated(weight_type, "A conditional logit")
    if weight_type != "frequency":
        if (weights != weights[firsts].repeat(np.diff(sets.edges))).any():
            raise InputError(
                "The weights differ among the rows of a set, which share one likelihood. Give a "
                "set one weight or, if they count copies, pass "
                f"{spelt('weight_type', 'frequency')}."
            )
        return Arranged(sets, sorting, np.zeros(0))
    if (weights % 1).any():
        raise InputError(
            "Frequency weights put copies of a row in its set, so they must be whole. To weigh "
            f"whole sets, pass {spelt('weight_type', 'sampling')}."
        )
    weights = np.where((np.diff(sets.edges) == 1).repeat(np.diff(sets.edges)), 1, weights)
    require_small(*(np.add.reduceat(weights * (sets.is_event == side), firsts) for side in (1, 0)))
    edges = np.append(0, (copies := weights.astype(np.int64)).cumsum())[sets.edges]
    return Arranged(
        MatchedSets(edges, sets.is_event.repeat(copies), None), sorting, np.zeros(0), copies
    )


def arrange(family: Family, rows: Rows, weight_type: str) -> Arranged:
    if isinstance(family, Cox):
        return _risk_sets(family, rows, weight_type)
    return _matched_sets(rows, weight_type)
