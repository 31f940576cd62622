"""A density that a user has written down, as graphs."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

from fastmle.errors import InputError, listing, prefixed
from fastmle.expression.graph import Expr, nodes_of
from fastmle.expression.listing import unlisted
from fastmle.expression.special import FOR_QUANTILES
from fastmle.expression.tracing import Symbol, graph_of
from fastmle.families.losses import as_json, eta_name

# The time to compile grows as the operations times the square of the predictors.
_MOST_PREDICTORS, _MOST_OPERATIONS = 12, 1000
_ROLES = "log_prob", "mean", "quantile"


def column_name(number: int) -> str:
    return f"column {number}"


def _arguments(log_prob: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Name the predictors and columns of `log_prob`. An argument with a default is a constant."""
    try:
        found = inspect.signature(log_prob).parameters.values()
    except (TypeError, ValueError):
        found = {}.values()
    needed = [parameter for parameter in found if parameter.default is parameter.empty]
    positional = [
        parameter.name for parameter in needed if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    if not 2 <= len(positional) <= _MOST_PREDICTORS + 1:
        raise InputError(
            f"A likelihood must be a function of y and then of 1 to {_MOST_PREDICTORS} linear "
            "predictors, each with a name, as in def log_prob(y, mean, log_scale)."
        )
    return positional[1:], [
        parameter.name for parameter in needed if parameter.kind is parameter.KEYWORD_ONLY
    ]


def _traced(role: str, function: Any, names: Sequence[str], columns: Sequence[str] = ()) -> Expr:
    symbols = [*map(Symbol.named, names)]
    keywords = {name: Symbol.named(column_name(k)) for k, name in enumerate(columns)}
    try:
        inspect.signature(function).bind(*symbols, **keywords)
    except ValueError:  # NumPy's own functions may have no signature.
        pass
    except TypeError:
        first = "a probability and then " * (role == "quantile")
        raise InputError(
            f"`{role}` must be a function of {first}all the predictors, in order, and of no more."
        ) from None
    with prefixed(f"`{role}` cannot be traced."):
        root = graph_of(function(*symbols, **keywords))
    _require_usable(role, root)
    return root


def _require_same_order(role: str, function: Any, predictors: Sequence[str]) -> None:
    """Raise if `function` names the predictors in another order, as they are passed by position."""
    try:
        names = [*inspect.signature(function).parameters][role == "quantile" :]
    except (TypeError, ValueError):
        return
    for name, predictor in zip(names, predictors, strict=False):
        if name != predictor and name in predictors:
            raise InputError(
                f"`{role}` takes {name!r} where `log_prob` has {predictor!r}. Give it all the "
                f"predictors in the same order: {', '.join(predictors)}."
            )


def _require_usable(role: str, root: Expr) -> None:
    ops = [expr.op for expr in nodes_of(root)]
    if len(ops) > _MOST_OPERATIONS:
        raise InputError(
            f"`{role}` has {len(ops):,} operations, and the limit is {_MOST_OPERATIONS:,}. Use "
            "fewer terms of any series in it."
        )
    if role != "quantile" and (others := sorted(FOR_QUANTILES.keys() & ops)):
        raise InputError(
            f"`{role}` calls {others[0]}, which only `quantile` may. If it is of the data alone, "
            "make that a column, and name it as a keyword-only argument."
        )


def _starts(start: Any, predictors: Sequence[str]) -> tuple[float | None, ...]:
    start = {} if start is None else start
    is_sound = isinstance(start, Mapping) and all(
        name in predictors and isinstance(value, Real) and math.isfinite(value)
        for name, value in start.items()
    )
    if not is_sound:
        raise InputError(
            f"`start` must map predictors to finite numbers, as in {{{predictors[-1]!r}: 1.0}}. "
            f"They are {listing(predictors, _MOST_PREDICTORS)}."
        )
    return tuple(float(start[name]) if name in start else None for name in predictors)


@dataclass(frozen=True, init=False, repr=False)
class Likelihood:
    """Any p(y | x), for `fit(family=...)`. The functions are traced once, and are not kept.

    Args:
        log_prob: log p(y | x), in plain NumPy and `scipy.special`. Its first argument is y, and
            each further positional one is a linear predictor. Keyword-only arguments are more
            columns of the data, by name. An argument with a default is a constant.
        mean: The mean of y, from the predictors in order. It enables `predict`, effects and SQL.
        quantile: A quantile of y, from a probability and then the predictors in order. It enables
            `quantile`, `cdf`, `sample` and intervals for new rows.
        start: Where the search for each predictor's intercept begins, by name. By default at 0.

    Attributes:
        predictors: The names of the linear predictors.
        columns: The names of the keyword-only arguments.
    """

    name: str
    predictors: tuple[str, ...]
    columns: tuple[str, ...]
    start: tuple[float | None, ...]
    listings: tuple[str | None, ...]  # Each function's graph, as JSON.

    def __init__(
        self,
        log_prob: Callable[..., Any],
        mean: Callable[..., Any] | None = None,
        quantile: Callable[..., Any] | None = None,
        start: Mapping[str, float] | None = None,
    ) -> None:
        predictors, columns = _arguments(log_prob)
        _require_same_order("mean", mean, predictors)
        _require_same_order("quantile", quantile, predictors)
        etas = [*map(eta_name, range(len(predictors)))]
        roots = [
            _traced("log_prob", log_prob, ["y", *etas], columns),
            None if mean is None else _traced("mean", mean, etas),
            None if quantile is None else _traced("quantile", quantile, ["q", *etas]),
        ]
        used = {expr.value for expr in nodes_of(roots[0]) if expr.op == "column"}  # type: ignore[arg-type]
        if idle := [name for name, eta in zip(predictors, etas, strict=True) if eta not in used]:
            raise InputError(
                f"`log_prob` never uses its predictor {idle[0]!r}, so no data could tell it. "
                "Use it, or leave it out."
            )
        name = getattr(getattr(log_prob, "func", log_prob), "__name__", "")
        vars(self).update(
            name=name if name.isidentifier() else "log_prob",
            predictors=tuple(predictors),
            columns=tuple(columns),
            start=_starts(start, predictors),
            listings=tuple(root and as_json([root]) for root in roots),
        )

    def __repr__(self) -> str:
        arguments = ["y", *self.predictors, *["*"] * bool(self.columns), *self.columns]
        return f"<fastmle.Likelihood: {self.name}({', '.join(arguments)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        from fastmle._pickles import restore

        return restore, ("likelihood", likelihood_state(self))


@cache
def graph_in(likelihood: Likelihood, role: str) -> Expr | None:
    """The graph of "log_prob", "mean" or "quantile", if it was given."""
    if (text := likelihood.listings[_ROLES.index(role)]) is None:
        return None
    names = [*map(eta_name, range(len(likelihood.predictors)))]
    own = ["y", *map(column_name, range(len(likelihood.columns)))]
    names += {"log_prob": own, "quantile": ["q"]}.get(role, [])
    (root,) = unlisted(json.loads(text), names)
    _require_usable(role, root)
    return root


def likelihood_state(likelihood: Likelihood) -> dict[str, Any]:
    graphs = (text and json.loads(text) for text in likelihood.listings)
    lists = {key: [*getattr(likelihood, key)] for key in ("predictors", "columns", "start")}
    return {"name": likelihood.name, **lists, **dict(zip(_ROLES, graphs, strict=True))}


def likelihood_from_state(state: Mapping[str, Any]) -> Likelihood:
    """Rebuild a saved Likelihood. Raise on anything that tracing could not have made."""
    names = [state["name"], *state["predictors"], *state["columns"]]
    if not (all(map(str.isidentifier, names)) and 0 < len(state["predictors"]) <= _MOST_PREDICTORS):
        raise ValueError("its likelihood's names are no function's")
    pairs = zip(state["predictors"], state["start"], strict=True)
    likelihood = object.__new__(Likelihood)
    vars(likelihood).update(
        name=state["name"],
        predictors=tuple(state["predictors"]),
        columns=tuple(state["columns"]),
        start=_starts({name: v for name, v in pairs if v is not None}, state["predictors"]),
        listings=tuple(None if state[role] is None else json.dumps(state[role]) for role in _ROLES),
    )
    if not [graph_in(likelihood, role) for role in _ROLES][0]:  # noqa: RUF015  It checks them all.
        raise ValueError("its likelihood has no graph")
    return likelihood
