"""Read `cluster`, `strata` and `time`, which say how the rows depend on each other."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.table import find_name
from fastmle.data.terms.roles import Key, Units
from fastmle.errors import InputError
from fastmle.expression.syntax import quoted
from fastmle.fitting.formulas import with_names
from fastmle.support.remedies import spelt

_MOST_WAYS = 4


class Dependence(NamedTuple):
    X: Any  # Opened as a table, if its columns' names were needed.
    units: Units
    arrays: dict[Key, Any]  # The keys that came as a label for each row.
    cluster: Any  # The `cluster` argument, or None if it became keys in `units`.
    grouped_by: str  # As in `Options`.

    def or_by(self, keys: tuple[Key, ...]) -> "Dependence":
        """Return a copy clustered by `keys`, unless there are clusters or times already."""
        if self.cluster is not None or self.units.clusters or self.units.time:
            return self
        units = self.units._replace(clusters=[keys])
        return self._replace(units=units, grouped_by=self.grouped_by or "cluster")


def _cluster_names(X: Any, cluster: Any) -> list[str]:
    """Return the names in `cluster` if it is a list of columns, and else an empty list."""
    is_formula = isinstance(cluster, str) and cluster.startswith("~")
    is_nested = (
        isinstance(cluster, list)
        and cluster
        and hasattr(cluster[0], "dtype")
        and np.ndim(cluster[0])
    )
    if is_formula or is_nested or (hasattr(cluster, "columns") and len(cluster.columns) > 1):
        raise InputError(
            "To cluster in several ways, pass the columns' names, as in cluster=['firm', 'year']."
        )
    if not isinstance(cluster, list | tuple) or not 0 < len(cluster) <= 2 * _MOST_WAYS:
        return []
    n_rows = getattr(X, "n_rows", None) or getattr(X, "shape", [None])[0]
    are_names = all(isinstance(name, str) for name in cluster) and len({*cluster}) == len(cluster)
    if not are_names or (isinstance(n_rows, int) and n_rows == len(cluster)):
        return []  # The list holds a label for each row, and not names.
    if len(cluster) > _MOST_WAYS:
        raise InputError(
            f"{spelt('cluster')} takes at most {_MOST_WAYS} columns. Leave out nested ones."
        )
    return [*cluster]


def _require_one_rule(given: SimpleNamespace, cov: Any, n_ways: int) -> None:
    if given.time is None and (cov == "hac" or given.lags is not None):
        raise InputError(
            f"{spelt('cov', 'hac')} and {spelt('lags')} need each row's time. Pass "
            f"{spelt('time')}, as a column of numbers or dates."
        )
    if given.time is not None and (given.cluster is not None or given.strata is not None):
        raise InputError(
            f"{spelt('time')} cannot go with {spelt('cluster')} or {spelt('strata')}, as its "
            "errors already allow for any dependence among the rows of a time. Choose one."
        )
    if given.strata is not None and n_ways > 1:
        raise InputError(
            f"With {spelt('strata')}, {spelt('cluster')} is the first stage of sampling. Pass that "
            "column alone."
        )


def read_dependence(X: Any, given: SimpleNamespace, cov: Any, is_sorted: bool) -> Dependence:
    """Read the arguments. `is_sorted` says that the fit moves rows, so labels must follow."""
    cluster, arrays = given.cluster, {}
    ways = _cluster_names(X, cluster)
    _require_one_rule(given, cov, len(ways))
    texts = [
        value for value in (*ways, cluster, given.strata, given.time) if isinstance(value, str)
    ]
    X, names = with_names(X, texts) if any(":" in text for text in texts) else (X, ())

    def keys(argument: str, value: Any) -> tuple[Key, ...]:
        if isinstance(value, str):
            is_crossed = ":" in value and argument != "time" and find_name(value, names) is None
            parts = map(str.strip, value.split(":")) if is_crossed else [value]
            return tuple(Key(quoted(name)) for name in parts)
        if value is None:
            return ()
        arrays[key := Key(quoted(f"{argument} labels"))] = value
        return (key,)

    is_key = given.strata is not None or (
        isinstance(cluster, str) and (is_sorted or ":" in cluster)
    )
    ways = ways or [cluster] * (is_key and cluster is not None)
    clusters = [keys("cluster", way) for way in ways]
    units = Units(clusters, keys("strata", given.strata), keys("time", given.time))
    arguments = (name for name in ("strata", "time", "cluster") if getattr(given, name) is not None)
    return Dependence(X, units, arrays, None if ways else cluster, next(arguments, ""))
