"""Read `absorb` and a list of clusters as the variables that sort rows into groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmle.data.formula.formula import Formula, absorbed_terms
from fastmle.data.formula.syntax import parse_expression, quoted
from fastmle.data.sources.dask import is_partitioned
from fastmle.data.terms.roles import Key
from fastmle.errors import FormulaError, InputError

_MOST_WAYS, _MOST_FACTORS = 4, 20


def _factors(text: Any) -> list[tuple[Key, ...]]:
    if not isinstance(text, str):
        raise InputError("`absorb` takes names of columns, as in ['firm', 'origin:year'].")
    try:
        terms = absorbed_terms(parse_expression(text))
    except FormulaError:  # It is a name with spaces or signs in it.
        return [tuple(Key(quoted(name.strip())) for name in text.split(":"))]
    return [tuple(Key(node.text) for node in term) for term in terms] or [(Key(quoted(text)),)]


def read_absorbed(X: Any, formula: Formula | None, absorb: Any) -> list[tuple[Key, ...]]:
    factors = (
        [tuple(Key(node.text) for node in term) for term in formula.absorbed] if formula else []
    )
    if absorb is not None:
        texts = absorb if isinstance(absorb, list | tuple) else [absorb]
        factors += [factor for text in texts for factor in _factors(text)]
    factors = [*{frozenset(factor): factor for factor in factors}.values()]
    if factors and is_partitioned(X):
        raise InputError(
            "Absorbed effects cannot be fitted on Dask, as every sweep would be a round. Pass the "
            "files or a data frame, or make the factors ordinary terms."
        )
    if len(factors) > _MOST_FACTORS:
        raise InputError(f"At most {_MOST_FACTORS} factors can be absorbed. Make small ones terms.")
    return factors


def read_clusters(X: Any, cluster: Any, absorbed: Sequence[Any]) -> list[Key]:
    """Empty unless `cluster` names columns that are to be read as keys."""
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
    if isinstance(cluster, str) and absorbed:
        cluster = [cluster]
    if not isinstance(cluster, list | tuple) or not 0 < len(cluster) <= 2 * _MOST_WAYS:
        return []
    n_rows = getattr(X, "n_rows", None) or getattr(X, "shape", [None])[0]
    are_names = all(isinstance(name, str) for name in cluster) and len({*cluster}) == len(cluster)
    if not are_names or (isinstance(n_rows, int) and n_rows == len(cluster)):
        return []  # They are the rows' own labels.
    if len(cluster) > _MOST_WAYS:
        raise InputError(f"`cluster` takes at most {_MOST_WAYS} columns. Leave out nested ones.")
    return [Key(quoted(name)) for name in cluster]
