"""How a model was fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastmle.data.terms.spans import Span
from fastmle.inference.hypothesis import HypothesisTest

# The options of `Csv` that say what cells mean, and so hold for later files too.
FILE_OPTIONS = "missing_values", "date_format", "codes"


class Sample(NamedTuple):
    """Which of a table's rows a fit stood on, and how much each counted."""

    where: str | None = None  # A column's name or a condition.
    weights: str | float | None = None  # A column's name, or one number for every row.
    missing: str = "raise"
    missing_values: Sequence[str] | None = None
    date_format: str | None = None
    codes: Sequence[str] | None = None
    groups: Sequence[str] = ()  # The expressions of absorbed factors, clusters, strata and times.
    unnamed: Sequence[str] = ()  # The arguments that came as a value for each row.
    n_rows: int | None = None  # The rows that had weight. Older files do not say.
    # A group's model does not know its key, so methods cannot tell its rows from the others'.
    is_of_group: bool = False

    @property
    def drops(self) -> bool:
        return self.missing != "raise"


class Curve(NamedTuple):
    """One curve of a smooth. A smooth has several if it has a `by`."""

    label: str
    level: str
    edf: float
    width: int  # The curve's number of columns, and so the most that its edf could be.

    @property
    def is_cramped(self) -> bool:
        return self.edf > max(0.85 * self.width, self.width - 2, 1.5)


class Stages(NamedTuple):
    """The tests of a fit with instruments. The mappings are keyed by instrumented column."""

    instruments: Sequence[str]
    first: Mapping[str, HypothesisTest]
    conditional: Mapping[str, HypothesisTest]  # Empty if just one column is instrumented.
    overidentification: HypothesisTest | None  # None without spare instruments.
    endogeneity: HypothesisTest


@dataclass(frozen=True, kw_only=True)
class FitRecord:
    """The options of the fit, as far as predictions and summaries need to know them."""

    family_options: Mapping[str, Any]
    fit_intercept: bool
    has_offset: bool  # Other than an exposure.
    has_exposure: bool
    firth: bool
    weight_type: str | None
    sample: Sample
    l1: float
    l2: float
    standardize: bool
    constraints: Mapping[
        str, Any
    ]  # Those of `penalty_factor`, `bounds` and `monotone` that were given.
    solver: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...]  # Advice that only the summary gives.
    why_no_cov: str
    spans: Mapping[str, Span]
    flags: Sequence[str] | None  # The numeric columns that seemed to hold only 0 or 1, if known.
    clustered_by: Mapping[str, int]  # Each column's number of clusters, where they are named.
    outcome_sums: Sequence[float]  # Total weight, y's mean and totals. Other rows rarely match.
    fingerprints: Sequence[int] = ()  # Hashes by which `lr_test` tells offsets and arrays apart.
    design: Mapping[str, Any] = field(default_factory=dict)  # A survey's strata, or HAC's times.
    stages: Stages | None = None

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def is_limited(self) -> bool:
        return "bounds" in self.constraints or "monotone" in self.constraints
