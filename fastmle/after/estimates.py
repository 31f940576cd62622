"""Functions of the parameters, with errors by the delta method, as a table that can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.naming import short_bands
from fastmle.data.terms.recipe import squeezed
from fastmle.errors import InputError, listing
from fastmle.inference.wald import DeltaMethod
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice
from fastmle.support.table import Table, table_of

NUMBERS = "estimate", "stderr", "pvalue", "lower", "upper"
EFFECT, PREDICTION = "Average marginal effect", "Average prediction"
CONTRASTS = "reference", "pairwise"
_SAME = 1e-5
_MOST_IN_COV, _MOST_DIFFERENCES, _MOST_VALUES = 10_000, 200_000, 2**26


def pairs_of(count: int, contrast: str) -> list[tuple[int, int]]:
    """List the pairs of levels to contrast, each as (earlier, later)."""
    if contrast == "pairwise":
        return [*combinations(range(count), 2)]
    return [(0, later) for later in range(1, count)]


@np.errstate(invalid="ignore")
def errors_of(
    model: Fitted, delta: DeltaMethod | None, gradients: np.ndarray, are_averages: bool = True
) -> np.ndarray:
    """Return a standard error and degrees of freedom (or NaN) for each row of `gradients`."""
    found = np.full((len(gradients), 2), np.nan)
    if delta:
        found[:, 0] = delta.stderr_of(gradients, are_averages=are_averages)
        if model.errors.doubts is not None:
            found[:, 1] = model.errors.freedom_of(gradients)
    return found


class Results(NamedTuple):
    model: Fitted
    values: np.ndarray  # Logarithms, if `are_logs`. Tests and intervals are made on this scale.
    errors: np.ndarray  # Standard errors and degrees of freedom, from `errors_of`.
    gradients: np.ndarray | None  # None if they were too many to keep.
    level: float
    are_logs: bool

    @np.errstate(all="ignore")
    def numbers(self) -> dict[str, list[float]]:
        values, stderr = self.values, self.errors[:, 0] + 0 * self.values
        pvalues = lower = upper = np.nan * values
        if errors := self.model.uncertainty:
            errors = errors.with_freedom(self.errors[:, 1])
            pvalues = errors.pvalues(values / stderr)
            lower, upper = errors.around(values, stderr, self.level).T
        if self.are_logs:
            values, lower, upper = np.exp([values, lower, upper])
            stderr = stderr * values
        return dict(
            zip(NUMBERS, np.array([values, stderr, pvalues, lower, upper]).tolist(), strict=True)
        )

    def table(
        self,
        labels: Mapping[str, Sequence[Any]],
        heading: Sequence[str],
        footing: Sequence[str],
        quantity: str,
    ) -> "Estimates":
        facts = {"quantity": quantity, "are_logs": self.are_logs, "short": short_bands(self.model)}
        plain = table_of(labels, self.numbers(), heading, footing)
        fields: Any = vars(plain) | {"_facts": facts}
        return Estimates(**fields, _results=self._asdict())


def how_found(model: Fitted, level: float, are_logs: bool) -> str:
    if not model.uncertainty:
        return "The model has no standard errors."
    scale = " on the log scale" * are_logs
    return f"Intervals are {100 * level:g}%, by the delta method{scale}."


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimates(Table):
    """What `estimate`, `marginal_effects` and `average_prediction` return."""

    _results: dict[str, Any]  # A plain dict, as pickles hold it.

    def _gradients(self, what: str) -> np.ndarray:
        if (gradients := self._results["gradients"]) is None:
            raise InputError(
                f"{what} needs each row's gradient, and this table is too large to have kept them. "
                "Make it again with fewer groups or variables."
            )
        return np.asarray(gradients)

    @property
    def cov(self) -> np.ndarray:
        """The covariance of the rows' estimates. It is NaN for those that have no error."""
        results, gradients = Results(**self._results), self._gradients("cov")
        if len(gradients) > _MOST_IN_COV:
            raise InputError(f"cov takes at most {_MOST_IN_COV:,} rows. Use differences.")
        spreads = gradients @ results.model.errors.delta_method().root
        spreads *= np.exp(results.values * results.are_logs)[:, None]
        spreads[np.isnan(self["stderr"])] = np.nan
        return np.asarray(spreads @ spreads.T)

    def differences(self, column: str, contrast: str = "pairwise") -> "Estimates":
        """Subtract the rows that differ only in this column: each later one less each earlier one.

        With contrast="reference" it is each less the first. Ratios are divided.
        """
        results, gradients = Results(**self._results), self._gradients("differences")
        labels = {name: column for name, column in self._columns.items() if name not in NUMBERS}
        column = next((name for name in labels if squeezed(name) == squeezed(column)), column)
        require_choice("column", column, [*labels])
        require_choice("contrast", contrast, CONTRASTS)
        alike: dict[Any, list[int]] = {}
        for k in range(len(gradients)):
            alike.setdefault(
                (*(cells[k] for n, cells in labels.items() if n != column),), []
            ).append(k)
        sizes = np.array([*map(len, alike.values())])
        count = int((sizes * (sizes - 1) // 2 if contrast == "pairwise" else sizes - 1).sum())
        if not count:
            raise InputError(f"No two rows differ only in {listing([column])}. Choose another.")
        if count > min(_MOST_DIFFERENCES, _MOST_VALUES // gradients.shape[1]):
            raise InputError(
                f'{count:,} differences are too many. Pass contrast="reference", or use fewer '
                "groups."
            )
        pairs = [
            (rows[a], rows[b]) for rows in alike.values() for a, b in pairs_of(len(rows), contrast)
        ]
        (earlier, later), model = np.transpose(pairs), results.model
        gradients = gradients[later] - gradients[earlier]
        errors = errors_of(model, model.delta_method(), gradients)
        errors[np.isnan(results.errors[later, 0] + results.errors[earlier, 0])] = np.nan
        values = results.values[later] - results.values[earlier]
        # The model's form may make two results equal. Set their difference to 0, or its test
        # would divide one rounding error by another.
        is_same = errors[:, 0] < _SAME * (results.errors[later, 0] + results.errors[earlier, 0])
        is_same &= np.abs(values) < _SAME * results.errors[later, 0] + 1e-12 * np.abs(
            results.values[later]
        )
        values[is_same] = errors[is_same, 0] = gradients[is_same] = 0.0
        shown = {name: [column[k] for k in later.tolist()] for name, column in labels.items()}
        own = [_contrast_part(label) for label in labels[column]]
        shown[column] = [f"{own[b]} {'-/'[results.are_logs]} {own[a]}" for a, b in pairs]
        title = f"{'Ratios' if results.are_logs else 'Differences'} between values of {column!r}"
        results = results._replace(values=values, errors=errors, gradients=gradients)
        return results.table(
            shown,
            [*self._heading, title],
            self._footing,
            "Ratio" if results.are_logs else "Difference",
        )


def for_plots(table: Table) -> tuple[int | None, str, dict[str, str]]:
    """Return the value that means no effect (or None), the quantity's name, and any short names."""
    usual = EFFECT if "contrast" in table.to_dict() else PREDICTION
    quantity = (facts := vars(table)["_facts"]).get("quantity", usual)
    null = None if quantity == PREDICTION else int(facts.get("are_logs", 0))
    return null, quantity, facts.get("short", {})


def _contrast_part(label: Any) -> str:
    """Write one side of a - b, in brackets if it is itself such a contrast."""
    text = "(missing)" if label is None else str(label)
    return f"({text})" if " - " in text or " / " in text else text
