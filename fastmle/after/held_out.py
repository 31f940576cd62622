"""A fold's scores and predictions, from one read of its rows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.compared import comparison_scores, read_compared
from fastmle.after.grouped import add_by_key
from fastmle.after.metrics import read_metrics, scores_from, tallier
from fastmle.data.terms.new_data import NewRows
from fastmle.model.outcomes import outcomes
from fastmle.model.rows import NewData, counted_rows, joined, reduce_rows


class HeldOut(NamedTuple):
    scores: dict[str, float]
    rows: np.ndarray  # The numbers in X of the rows that were scored.
    means: np.ndarray  # By row and class.
    weights: np.ndarray
    n_unscored: int


def _numbers(rows: NewRows) -> np.ndarray:
    start, picks = (rows.chunk.start, rows.chunk.picks) if rows.chunk else (0, rows.numbers)
    return start + (np.arange(rows.block.n_rows) if picks is None else picks.astype(np.int64))


def _read(tally: Any, starts: Sequence[int], data: NewData) -> tuple[dict[Any, Any], list[Any]]:
    family, pieces = data.model.family, []

    def watched() -> Any:
        for known in outcomes(data):
            some = counted_rows(known.eta, known.weights)
            eta = known.eta[some]
            means = family.mean(eta) if family.has_mean else np.full(len(eta), np.nan)
            weights = np.ones(len(eta)) if known.weights is None else known.weights[some]
            numbers = starts[data.partition or 0] + _numbers(known.rows)[some]
            pieces.append((numbers, means, weights, len(known.eta) - len(eta)))
            yield known

    return tally(data, watched()), pieces


def _plus(first: Any, second: Any) -> Any:
    return add_by_key(first[0], second[0]), first[1] + second[1]


def score_held_out(data: NewData, metrics: Any, starts: Sequence[int]) -> HeldOut:
    """Score and predict a fold's rows. `starts` has the first row of each of X's partitions."""
    names = read_metrics(model := data.model, metrics)
    if model.strata:
        compared, eta, *_, chunks = read_compared(data)
        numbers = joined([_numbers(chunk)[some] for chunk, some, _ in chunks]).astype(int)
        scores, means = comparison_scores(model, compared, eta), np.exp(eta)[:, None]
        return HeldOut(
            scores, numbers, means, np.asarray(compared.weights), sum(chunk[2] for chunk in chunks)
        )
    tallies, pieces = reduce_rows(data, partial(_read, tallier(data, names), starts), _plus)
    scores = {"n_obs": 0, **dict.fromkeys(["log_prob", *names], math.nan)}
    scores = scores_from(model, tallies[()].sums, names) if tallies else scores
    rows, means, weights = (joined([piece[k] for piece in pieces]) for k in range(3))
    width = 1 if model.family.has_one_mean else len(np.asarray(model.classes))
    return HeldOut(
        scores,
        rows.astype(int),
        means.reshape(-1, width),
        weights,
        sum(piece[3] for piece in pieces),
    )
