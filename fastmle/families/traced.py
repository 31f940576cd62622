"""A family that is a `Likelihood`: any density, of any number of predictors.

Its loss need not be convex, and has no bound on its third derivative. So it has a solver of its
own, `solvers/local.py`, which borrows none of Newton's proofs.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmle.data.readers.arrays import chunks, require_finite
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.data.terms.roles import Extra
from fastmle.errors import InputError, RowError
from fastmle.expression.arrays import evaluate
from fastmle.expression.graph import Expr, nodes_of
from fastmle.families.base import Response
from fastmle.families.likelihood import Likelihood, column_name, graph_in, likelihood_state
from fastmle.families.links import Link, Unstated
from fastmle.families.losses import as_json, eta_name, with_derivatives
from fastmle.families.quantity import Quantity, least_number
from fastmle.passes.request import Loss

_NOT_CONVEX = "That needs a loss that is known to be convex"
# These functions' arguments are pure numbers, with no units.
_TRANSCENDENTAL = "exp expm1 expit logaddexp ndtr log_ndtr tanh sin cos".split()


def require_events(events: np.ndarray, first_row: int) -> None:
    if (is_odd := (np.abs(events - 0.5) != 0.5) & ~np.isnan(events)).any():
        raise RowError(
            "The event at row ",
            first_row + (row := int(is_odd.argmax())),
            f" is {events[row]:g}, and must be 1 or true for an event and 0 or false for a "
            "censored time. For other codes write a condition, as in Surv(time, status == 2).",
        )


@cache
def _loss_graph(likelihood: Likelihood) -> str:
    log_prob = graph_in(likelihood, "log_prob")
    assert log_prob is not None
    return as_json(with_derivatives(-log_prob, len(likelihood.predictors)))


@cache
def _unitless(root: Expr) -> frozenset[str]:
    """The columns that reach a transcendental function through sums and constant factors alone."""
    linear_in, found = dict[Expr, frozenset[str]](), frozenset[str]()
    for expr in nodes_of(root):
        inner = frozenset[str]().union(*(linear_in[arg] for arg in expr.args))
        is_scaled = expr.op in ("*", "/") and expr.args[1].is_constant
        is_scaled = is_scaled or (expr.op == "*" and expr.args[0].is_constant)
        is_linear = is_scaled or expr.op in ("+", "-", "negate", "if")
        linear_in[expr] = frozenset(
            [expr.value] if expr.op == "column" else inner if is_linear else ()
        )
        found |= inner if expr.op in _TRANSCENDENTAL else frozenset()
    return found


class Traced(Quantity):
    """A family whose loss is traced from a density. Its methods' eta has a column for each
    predictor and then, in methods that evaluate the density, for each of the family's `columns`."""

    curvature_rate = math.inf
    refuses: ClassVar[Mapping[Any, str]] = {
        **Quantity.refuses,
        "dispersion": "Its own density gives its spread",
        ("cov", "hc3"): "A row has no single leverage",
        **dict.fromkeys(["l1", "bounds", "monotone", "absorb"], _NOT_CONVEX),
        **dict.fromkeys([("solver", "sgd"), ("solver", "newton-cg")], _NOT_CONVEX),
    }

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @abstractmethod
    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        """Guesses at the intercepts, from a few typical values of y. The likeliest comes first."""

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.likelihood.predictors

    @property
    def columns(self) -> tuple[str, ...]:
        return self.likelihood.columns

    @cached_property
    def loss(self) -> Loss:
        return Loss(_loss_graph(self.likelihood), (), tuple(Extra(n).value for n in self.columns))

    @property
    def is_unitless(self) -> np.ndarray:
        """For each predictor, whether it is a logarithm, a logit or the like.

        A move of 1 in such a predictor is a large one, whatever the units of y.
        """
        names = _unitless(self.graph("log_prob", ""))
        return np.array([eta_name(k) in names for k in range(len(self.predictors))])

    def count_predictors(self, classes: np.ndarray | None) -> int:
        return len(self.predictors)

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        sums = np.zeros(3)
        for rows in chunks(len(y)):
            part, weight = y[rows], None if weights is None else weights[rows].astype(np.float64)
            if not -math.inf < part.min() <= part.max() < math.inf:
                require_finite(y, "y")
            self.require_range(
                part, rows.start, self.is_outside(part) & (weight is None or weight > 0)
            )
            terms = part, np.abs(part), part > 0
            sums += [
                term.sum(dtype=np.float64) if weight is None else weight @ term for term in terms
            ]
        return OutcomeSummary(dict(zip(["total", "size", "positive"], sums.tolist(), strict=True)))

    def read(self, source: LocalSource) -> OutcomeSummary:
        for rows in chunks(source.n_rows * bool(self.columns)):
            own = [source.vectors[Extra(name).value][rows] for name in self.columns]
            is_present = True if source.weights is None else source.weights[rows] > 0
            self.require_columns([values * is_present for values in own], rows.start)
        return super().read(source)

    def require_columns(self, columns: Sequence[np.ndarray], first_row: int) -> None:
        """Check the values in the family's extra `columns`."""

    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response:
        mean, size, share = (tally.sums[k] / weighting.total for k in ("total", "size", "positive"))
        return Response(n_predictors=len(self.predictors), mean=mean, totals=(size, share))

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        """Return NaN if the family has a spread and precision weights. They count as copies of
        rows, so the log-likelihood would depend on their units."""
        is_scaled = self.has_spread and weighting.is_given and weighting.kind == "precision"
        return math.nan if is_scaled else super().loglik(loss, response, weighting)

    def graph(self, role: str, what: str) -> Expr:
        """The graph of "log_prob", "mean" or "quantile", which `what` needs."""
        if (root := graph_in(self.likelihood, role)) is None:
            raise InputError(
                f"{what} needs the {role} of y, and this likelihood was given none. Fit with "
                f"Likelihood({self.likelihood.name}, {role}=...), or use linear_predictor."
            )
        return root

    def inputs(self, eta: np.ndarray, **others: np.ndarray) -> Callable[[str], np.ndarray]:
        """Return a function that gives the values of a graph's columns, by name."""
        names = [
            *map(eta_name, range(len(self.predictors))),
            *map(column_name, range(len(self.columns))),
        ]
        known = dict(zip(names, np.atleast_2d(eta.T), strict=False)) | others
        return lambda name: np.asarray(known[name], np.float64)

    def _values(self, root: Expr, eta: np.ndarray, **others: np.ndarray) -> np.ndarray:
        """Evaluate a graph. A NaN in a row's eta gives NaN, even in a column that is not used."""
        values = evaluate(root, self.inputs(eta, **others), len(eta))
        return np.where(np.isnan(np.atleast_2d(eta.T)).any(axis=0), np.nan, values)

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -self._values(self.graph("log_prob", ""), eta, y=y)

    def loss_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        count = len(self.predictors)
        roots = with_derivatives(-self.graph("log_prob", ""), count)[1 : 1 + count]
        return np.transpose([self._values(root, eta, y=y) for root in roots])

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self._values(self.mean_graph, eta)

    @property
    def mean_graph(self) -> Expr:
        return self.graph("mean", "A prediction")

    @property
    def may_have_infinite_mean(self) -> bool:
        """Whether the mean is written as infinite in places, as a heavy tail's may be."""
        return any(
            expr.is_constant and expr.value in (math.inf, -math.inf)
            for expr in nodes_of(self.mean_graph)
        )

    def mean_slopes(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean's first and second derivatives, by predictor and then by row."""
        count = len(self.predictors)
        found = np.array(
            [self._values(root, eta) for root in with_derivatives(self.mean_graph, count)[1:]]
        )
        found[:, ~np.isfinite(self.mean(eta))] = np.nan  # An infinite mean has no slope.
        second, (later, earlier) = np.empty((count, count, len(eta))), np.tril_indices(count)
        second[later, earlier] = second[earlier, later] = found[count:]
        return found[:count], second

    def variance(self, mean: np.ndarray) -> np.ndarray:
        raise InputError(
            f"The mean of {self.title} does not tell its variance. Use cdf or quantile."
        )

    def score(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta)

    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        return self.quantile(eta, rng.random(len(eta)).clip(2.0**-54), scale)


@dataclass(frozen=True, kw_only=True)
class Custom(Traced):
    """The family of a user's own `Likelihood`."""

    given: Likelihood
    has_events: bool = field(default=False, compare=False)  # Whether the outcome is a Surv().

    name = "likelihood"
    link: ClassVar[Link] = Unstated()

    @property
    def takes(self) -> tuple[str, ...]:  # type: ignore[override]
        """Allow an exposure only if the first predictor, which gets its log, is a logarithm too."""
        return ("exposure",) * bool(self.is_unitless[0])

    @property
    def has_spread(self) -> bool:  # type: ignore[override]
        """Assume that any later predictor is a spread, as robust errors hold either way."""
        return len(self.predictors) > 1

    @property
    def likelihood(self) -> Likelihood:
        return self.given

    @property
    def title(self) -> str:
        return "a model of your own likelihood"

    @property
    def heading(self) -> str:
        return f"Likelihood {self.given.name}({', '.join(self.predictors)})"

    @property
    def has_mean(self) -> bool:
        return graph_in(self.given, "mean") is not None

    @property
    def options(self) -> dict[str, Any]:
        return {"likelihood": likelihood_state(self.given)}

    def censored(self, limits: Sequence[str]) -> Self:
        if lacked := [name for name in limits if name not in self.columns]:
            raise InputError(
                f"The outcome is censored, but {self.given.name} takes no keyword-only argument "
                f"`{lacked[0]}` by which to know it. Add that, or give a plain outcome."
            )
        if len(sides := {"lower", "upper"} & {*limits}) == 1 and {"lower", "upper"} <= {
            *self.columns
        }:
            raise InputError(
                f"{self.given.name} takes both limits, and the outcome gives only `{sides.pop()}`. "
                "Write the other as lower=-Inf or upper=Inf."
            )
        return replace(self, has_events="event" in limits)

    def require_columns(self, columns: Sequence[np.ndarray], first_row: int) -> None:
        if self.has_events:
            require_events(columns[self.columns.index("event")], first_row)

    def starts(self, y: np.ndarray, response: Response) -> Sequence[Sequence[float]]:
        """A predictor with no given start begins at 0. Later guesses use y's size and spread."""
        size = float(np.std(y)) or response.totals[0] or 1.0
        guesses = [(0.0, 0.0), (1.0, 0.0), (response.mean, math.log(size)), (size, math.log(size))]
        pairs = [*zip(self.given.start, self.is_unitless.tolist(), strict=True)]
        found = [
            tuple(guess[is_unitless] if given is None else given for given, is_unitless in pairs)
            for guess in guesses
        ]
        # Add a start at different quantiles of y, as a mixture's parts stay alike if they begin so.
        places = np.quantile(y, np.resize([0.2, 0.8, 0.5], len(pairs))).tolist()
        found.append(
            tuple(
                (math.log(size) if is_unitless else place) if given is None else given
                for (given, is_unitless), place in zip(pairs, places, strict=True)
            )
        )
        return [*dict.fromkeys(found)]

    def quantile(self, eta: np.ndarray, q: np.ndarray, scale: Any) -> np.ndarray:
        return self._values(self.graph("quantile", "This"), eta, q=q)

    def cdf(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        """The least probability whose quantile is over y."""
        found = least_number(lambda q: self.quantile(eta, q, scale) > y, len(y), 1.0)
        return np.where(np.isnan(self.quantile(eta, np.full(len(y), 0.5), scale)), np.nan, found)


@cache
def _likelihood_of(family: "BuiltIn") -> Likelihood:
    return Likelihood(family.log_density, family.mean_of)


@dataclass(frozen=True)
class BuiltIn(Traced):
    """A built-in traced family. It is saved by name, so later releases may improve its formulas."""

    log_density: ClassVar[Any]  # This and `mean_of` are `Likelihood`'s `log_prob` and `mean`.
    mean_of: ClassVar[Any]

    @property
    def heading(self) -> str:
        name = self.name.replace("negative-", "negative ").replace("poisson", "Poisson")
        name = name.replace("hurdle-", "hurdle ").replace("inflated-", "inflated ")
        return f"{name[0].upper()}{name[1:]} regression" + " with censoring" * self.is_censored

    @property
    def likelihood(self) -> Likelihood:
        return _likelihood_of(self)
