"""Families that only compare rows within sets, and so state no distribution for one row's y."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from fastmle.data.readers.arrays import chunks, require_finite
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.roles import Extra
from fastmle.errors import InputError, RowError
from fastmle.families.base import Family, Response
from fastmle.families.links import LogOfHazard, LogOfOdds
from fastmle.families.logistic import Logistic
from fastmle.families.traced import require_events
from fastmle.support.checks import require_choice

_ONLY_NEWTON = "Its rows are compared with each other, which only Newton's method allows for"


class WithinSets(Family):
    """A family whose `mean` is exp(eta): a hazard or odds, relative to a row whose columns are
    0."""

    is_conditional = True
    curvature_rate = 2.0  # Two rows' eta may move apart by twice the largest move.
    refuses: ClassVar[Mapping[Any, str]] = {
        "dispersion": "It has none",
        ("cov", "hc3"): "A row has no single leverage",
        **dict.fromkeys(["bounds", "monotone"], "Its estimates are free"),
        **dict.fromkeys([("solver", "sgd"), ("solver", "newton-cg")], _ONLY_NEWTON),
    }
    instead: ClassVar[str]  # What to use in place of a method that needs a distribution.

    def refuse_method(self, what: str) -> NoReturn:
        raise InputError(
            f"{what} needs a distribution for each row, and {self.title} only compares rows with "
            f"each other. Use {self.instead}."
        )

    def variance(self, mean: np.ndarray) -> np.ndarray:
        self.refuse_method("A variance")

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        self.refuse_method("sample")


@dataclass(frozen=True)
class Cox(WithinSets):
    ties: str = "efron"
    censoring: str | None = None  # The names of the columns beside the time.

    name, link, takes = "cox", LogOfHazard(), ("ties",)
    refuses: ClassVar[Mapping[Any, str]] = {**Family.refuses, **WithinSets.refuses}
    instead = "predict, survival, evaluate, estimate or test_hazards"

    def __post_init__(self) -> None:
        require_choice("ties", self.ties, ("efron", "breslow"))
        require_choice("censoring", self.censoring, (None, "event", "start event"))

    @property
    def title(self) -> str:
        return "a Cox model"

    @property
    def options(self) -> dict[str, Any]:
        return {"ties": self.ties, "censoring": self.censoring}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple((self.censoring or "").split())

    @property
    def is_censored(self) -> bool:
        return self.censoring is not None

    def censored(self, limits: Sequence[str]) -> Self:
        return replace(self, censoring=" ".join(limits) if "event" in limits else None)

    def require_times(
        self, y: np.ndarray, columns: Sequence[np.ndarray], is_present: Any, first_row: int = 0
    ) -> None:
        require_events(columns[-1] * is_present, first_row)
        if len(columns) > 1 and (is_empty := (columns[0] >= y) & is_present).any():
            raise RowError(
                "The interval at row ",
                first_row + (row := int(is_empty.argmax())),
                f" starts at {columns[0][row]:g} and stops at {y[row]:g}. In Surv(start, stop, "
                "event) it must stop later. Correct it, or leave such rows out with `where`.",
            )

    def read(self, source: LocalSource) -> OutcomeSummary:
        require_finite(source.y, "The time")
        for rows in chunks(source.n_rows):
            own = [source.vectors[Extra(name).value][rows] for name in self.columns]
            is_present = True if source.weights is None else source.weights[rows] > 0
            self.require_times(source.y[rows], own, is_present, rows.start)
        return OutcomeSummary()

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        return Response()


class ConditionalLogistic(WithinSets):
    name, link, has_labels = "conditional-logistic", LogOfOdds(), True
    instead = "predict, evaluate or estimate"

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        return Logistic().tally(y, weights, offset)

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        if positive is None:  # "case" sorts before "control", and so would be the reference.
            positive = next((k for k in tally.labels if str(k).lower() == "case"), None)
        response = Logistic().describe(tally, weighting, positive)
        if response.saturated_loss:
            raise InputError(
                f"y holds proportions, and {self.title} needs a case or a control in each row. "
                "Give each its own row, with its count as a frequency weight."
            )
        return Response(response.classes, response.numbers, totals=response.totals)

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        return Logistic().encode(y, classes)
