"""The fits of a path: one of all the rows, and one without each fold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.sources.source import Source
from fastmle.errors import InputError, InputWarning, collecting, listing, warn
from fastmle.fitting.options import Options
from fastmle.fitting.prepare import Prepared
from fastmle.fitting.problem import FitProblem, build_problem
from fastmle.lockstep.sums import split
from fastmle.many.paths.folds import Training
from fastmle.support.remedies import spelt


class Member(NamedTuple):
    problem: FitProblem  # The problem at an alpha of 1.
    fold: int | None = None  # The fold that this member holds out.
    numbers: np.ndarray | None = None  # If it lacks some classes: its own number for each, or -1.
    held_out_weight: float = 0.0
    folded: Source | None = None  # All the rows, with their folds.

    def at(self, alpha: float) -> FitProblem:
        objective, options = self.problem.objective, self.problem.options
        # A source keeps the weights that its view makes. A fold's must go when its solve ends.
        source = objective.source if self.fold is None else replace(objective.source)
        return replace(
            self.problem,
            objective=replace(objective, source=source, penalty=objective.penalty.times(alpha)),
            options=replace(options, l1=alpha * options.l1, l2=alpha * options.l2),
        )


def add_by_fold(
    first: dict[int, RowSummary], later: dict[int, RowSummary]
) -> dict[int, RowSummary]:
    return first | {k: first[k].plus(new) if k in first else new for k, new in later.items()}


def _summaries(options: Options, source: LocalSource) -> dict[int, RowSummary]:
    def of_blocks() -> Iterator[dict[int, RowSummary]]:
        for block in source.without_columns().blocks():
            yield {
                k: RowSummary.of(
                    options.family.read,
                    options.weight_type,
                    LocalSource.of(rows.design, rows.vectors),
                )
                for k, rows in split(block)
                if rows.weights is None or rows.weights.any()
            }

    return reduce(add_by_fold, of_blocks())


def _member(
    whole: FitProblem, folded: Source, fold: int, summary: RowSummary, held_out_weight: float
) -> Member:
    data, family, tally, numbers = whole.data, whole.options.family, summary.tally, None
    classes = data.response.classes
    if not family.has_one_mean:
        assert classes is not None
        tally = replace(tally, labels={k: seen for k, seen in tally.labels.items() if seen.weight})
        if not (is_met := np.isin(np.arange(len(classes)), [*tally.labels])).all():
            numbers = np.where(is_met, is_met.cumsum() - 1, -1)
            warn(
                InputWarning(
                    f"All the rows of the class {listing(classes[~is_met])} are held out together. "
                    "No fit can predict them, so cv_deviance leaves them out. Merge rare classes."
                )
            )
            classes = classes[is_met]
    try:
        with collecting():
            response = family.describe(tally, summary.weighting, None)
    except InputError:  # There is just one class, or there are no events.
        raise InputError(
            "One fold has all the events, or all the rows of a class, so the others cannot be "
            "fitted. Pass folds that share those rows or, if there is only one such row, leave "
            f"out {spelt('cv')}."
        ) from None
    # `mean` and `information` set only the loss's units, which fits must share to share a pass.
    response = replace(
        response, classes=classes, mean=data.response.mean, information=data.response.information
    )
    source = folded.seen_through(Training(fold, numbers))
    own = replace(data, source=source, response=response, weighting=summary.weighting)
    member = Member(build_problem(own, whole.options), fold, numbers, held_out_weight, folded)
    return member._replace(problem=member.at(1.0))


def make_members(data: Prepared, options: Options, folded: Source | None) -> list[Member]:
    """Make the members. The first has all the rows. `folded` is the source with its folds."""
    if folded is None:
        return [Member(build_problem(data, options))]
    # Its models describe the rows as they were given, and not the pieces that folds may make.
    whole = replace(build_problem(replace(data, source=folded), options), data=data)
    members, summaries = [Member(whole)], folded.total(partial(_summaries, options), add_by_fold)
    for fold in sorted(summaries):
        others = reduce(RowSummary.plus, (summaries[k] for k in sorted(summaries) if k != fold))
        members.append(_member(whole, folded, fold, others, summaries[fold].weighting.total))
    return members
