"""One side of a law: data, a call of `fit`, and how to put its answers in common terms."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

import fastmle
from tests.laws.cases import HELD_OUT, OWN, Case
from tests.laws.containers import CONTAINERS

SMOOTHS = {"x + g": "s(x, k=6) + g", "x + g + x:g": "g + s(x, by=g, k=5)"}
DESIGNS = {
    "clustered": {"cluster": "site"},
    "stratified": {"cluster": "site", "strata": "season"},
    "hac": {"time": "site"},
}


def take(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


@dataclass(frozen=True, eq=False)
class Fit:
    """Rows are matched with the other side's by `id`, which is -1 if they are to be left out."""

    case: Case
    columns: dict
    options: dict  # Of `fit`.
    path_options: dict
    terms: str
    absorbed: str
    container: str
    outcome: str = "y"
    units: dict = field(default_factory=dict)  # What each column has been multiplied by.
    arrays: dict = field(default_factory=dict)  # Those of `options` that methods must get again.
    row_options: dict = field(default_factory=dict)  # For methods that give a result for each row.
    evaluate_options: dict = field(default_factory=dict)
    restored: Callable = lambda fitted: fitted  # Each model and path goes through this.

    def but(self, **changes):
        """A copy, in which any dicts are updated and other fields replaced."""
        for name, value in changes.items():
            changes[name] = getattr(self, name) | value if isinstance(value, dict) else value
        return replace(self, **changes)

    # What is fitted.

    @cached_property
    def X(self):
        return CONTAINERS[self.container](self.columns)

    @property
    def formula(self):
        terms, instruments = self.terms, ""
        if self.case.has_instruments:
            terms = " + ".join(term for term in terms.split(" + ") if term != "z")
            instruments = " | z ~ lever + pull"
        elif self.case.avoids_formula and not {*"(:"} & {*self.outcome, *self.terms}:
            return None
        return (
            f"{self.outcome} ~ {terms}" + f" | {self.absorbed}" * bool(self.absorbed) + instruments
        )

    def _fitted_by(self, function, options):
        if not self.formula:
            options = options | {"columns": self.terms.split(" + ")}
            options["absorb"] = self.absorbed.split(" + ") if self.absorbed else None
        return self.restored(function(self.X, self.formula or self.outcome, **options))

    @cached_property
    def model(self):
        return self._fitted_by(fastmle.fit, self.options)

    @property
    def _unclustered(self):
        """Options that keep the same rows, though some were dropped for lack of a cluster."""
        drops = self.case.cov in DESIGNS and self.options.get("missing") == "drop"
        return (
            self.options
            | dict.fromkeys(["cluster", "strata", "time"])
            | ({"where": "site >= 0"} if drops else {})
        )

    @cached_property
    def classical(self):
        """The same with classical errors, which tests of the likelihood need."""
        errors = self.model.summary().to_dict()["cov"]
        if errors == "classical" or self.options.get("weight_type") == "sampling":
            return self
        return self.but(options=self._unclustered | {"cov": "classical"})

    @cached_property
    def smaller(self):
        """A classical model that is nested in this one: it has no t."""
        terms = [term for term in self.terms.split(" + ") if "t" not in term.split(":")]
        return self.classical.but(terms=" + ".join(terms)).model

    @cached_property
    def path(self):
        options = self._unclustered | {"cov": "auto", "firth": False}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The best penalty is at an end of the grid")
            return self._fitted_by(fastmle.fit_path, options | self.path_options)

    @cached_property
    def validated(self):
        """Its models go through `restored` in other observers."""
        options = self._unclustered | {"cov": None, "cv": "fold"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Half of the rows may be too few for an estimate.
            return replace(self, restored=lambda found: found)._fitted_by(
                fastmle.cross_validate, options
            )

    @cached_property
    def answers(self):
        """By observer, so that laws which share this side ask it only once."""
        return {}

    # Units.

    def unit(self, column):
        return self.units.get(column, 1.0)

    @property
    def eta_unit(self):
        """With a log link, y's unit is added to eta as `eta_origin` instead."""
        return 1.0 if self.case.traits.takes_exposure else self.unit("y")

    @property
    def eta_origin(self):
        return np.log(self.unit("y") / self.eta_unit)

    @property
    def deviance_unit(self):
        return (
            1.0 if self.case.traits.later else self.unit("y") ** (2 - (self.case.traits.power or 0))
        )

    def parameter_unit(self, name):
        predictor, _, name = name.rpartition("~")
        unit = 1.0 if predictor else self.eta_unit
        return unit / np.prod([self.unit(column) for column in name.split(":")])

    # Rows.

    def by_id(self, values, only_fitted=False):
        """From a value for each row, or each fitted row, to one for each id in order."""
        ids, values = self.columns["id"], np.asarray(values)
        ids = ids[ids >= 0] if only_fitted else ids
        assert len(values) == len(ids), f"There are {len(values)} values for {len(ids)} rows"
        distinct, firsts = np.unique(ids, return_index=True)
        return values[firsts[distinct >= 0]]

    def _arrays_for(self, method):
        takes = {"exposure", *inspect.signature(method).parameters}
        return {role: values for role, values in self.arrays.items() if role in takes}

    def on_rows(self, method, **options):
        return method(self.X, **self._arrays_for(method) | options)

    def each_row(self, method, **options):
        return self.by_id(self.on_rows(method, **self.row_options | options))

    @cached_property
    def _few(self):
        return self.by_id(range(len(self.columns["id"])))[-8:]

    @property
    def few_rows(self):
        """The same rows on both sides."""
        return take(self.columns, self._few)

    def on_few_rows(self, method, **options):
        return method(self.few_rows, **take(self._arrays_for(method), self._few) | options)


@lru_cache(maxsize=64)
def plain(case):
    """The case as it is. Most laws compare it with a changed copy."""
    options = {"family": OWN if case.family == "likelihood" else case.family}
    options |= case.traits.variants.get(case.variant, {})
    options |= {"predictors": dict.fromkeys(case.traits.later[:1], f"~ {case.later_terms}")}
    options |= DESIGNS.get(case.cov, {"cov": case.cov})
    options |= {"weights": "w", "weight_type": case.weight_type} if case.weight_type else {}
    options |= {"exposure": "years"} if case.has_exposure else {}
    path_options = {"alphas": 2, "min_ratio": 0.1, "l1_ratio": case.l1_ratio, "standardize": True}
    path_options |= HELD_OUT[case.held_out]
    terms = SMOOTHS[case.terms] if case.is_smooth else case.terms
    terms = " + ".join(filter(None, [terms, "z + t", case.random]))
    outcome = "Surv(y, event)" if case.is_censored else "y"
    return Fit(
        case, case.columns(), options, path_options, terms, case.absorbed, case.container, outcome
    )
