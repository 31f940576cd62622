"""Summaries of y and the weights, from one read. Summaries of consecutive rows can be added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.weights import Weighting, sum_weights
from fastmle.data.terms.labels import Seen, merge_labels


def _merged(first: Mapping[str, float], second: Mapping[str, float], add: Any) -> dict[str, float]:
    both = {name: float(add(first[name], second[name])) for name in first if name in second}
    return {**first, **second, **both}


def _agree(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether the labels that two orders share come in the same order."""
    shared = {*first} & {*second}
    return [k for k in first if k in shared] == [k for k in second if k in shared]


@dataclass(frozen=True)
class OutcomeSummary:
    """What a family finds in y."""

    sums: Mapping[str, float] = field(default_factory=dict)
    log_sums: Mapping[str, float] = field(default_factory=dict)  # Logs of sums that may overflow.
    labels: Mapping[Any, Seen] = field(default_factory=dict)
    dtype: np.dtype | None = None  # The labels' dtype, if they came in an array.
    order: Sequence[Any] = ()  # The labels' order, if one was declared.
    outside: tuple[int, float] | None = None  # The first row that is no proportion, and its y.
    is_ranked: bool = False  # Whether `order` ranks the labels from least to most.

    def plus(self, later: "OutcomeSummary", first_row: int) -> "OutcomeSummary":
        moved = ((label, Seen(first_row + row, w)) for label, (row, w) in later.labels.items())
        typed = self.dtype is not None and later.dtype is not None
        return OutcomeSummary(
            _merged(self.sums, later.sums, np.add),
            _merged(self.log_sums, later.log_sums, np.logaddexp),
            merge_labels([*self.labels.items(), *moved]),
            np.result_type(self.dtype, later.dtype) if typed else None,
            max(self.order, later.order, key=len),
            self.outside or (later.outside and (first_row + later.outside[0], later.outside[1])),
            self.is_ranked and later.is_ranked and _agree(self.order, later.order),
        )


class RowSummary(NamedTuple):
    n_rows: int
    weighting: Weighting
    tally: OutcomeSummary

    @classmethod
    def of(
        cls, read: Callable[[LocalSource], OutcomeSummary], weight_type: str, source: LocalSource
    ) -> "RowSummary":
        weighting = sum_weights(source.weights, weight_type, source.n_rows)
        return cls(source.n_rows, weighting, read(source))

    def plus(self, later: "RowSummary") -> "RowSummary":
        return RowSummary(
            self.n_rows + later.n_rows,
            self.weighting.plus(later.weighting),
            self.tally.plus(later.tally, self.n_rows),
        )
