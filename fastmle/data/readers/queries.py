"""Tell from a query's plan whether it gives its rows in the same order each time it runs."""

import json
import re
from typing import Any

from fastmle.errors import InputError

# The steps that leave rows in whatever order their hash tables and threads produce.
_POLARS_UNORDERED = re.compile(
    r"^(AGGREGATE(?!\[maintain_order: true)|(UNIQUE|UNION)\[maintain_order: false"
    r"|(?!AS.?OF)[A-Z]+ JOIN)|\.(unique|value_counts|mode|shuffle|sample\w*)\("
)
_DUCKDB_UNORDERED = re.compile(r"GROUP_BY|(?<!POSITIONAL)_JOIN|CROSS_PRODUCT|^WINDOW|SAMPLE")
_VIEW = "fastmle_query"  # A name that hides none of the caller's tables.


def quoted_in_sql(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def polars_keeps_order(query: Any) -> bool:
    """Tell whether a Polars query's rows come in a fixed order.
    The plan has a line for each step, and a step's inputs are indented below it."""
    import polars as pl

    sort_depth = None
    for line in query.explain(optimized=False).splitlines():
        depth, step = len(line) - len(line.lstrip()), line.strip()
        if sort_depth is not None and depth > sort_depth:
            continue
        sort_depth = None
        if _POLARS_UNORDERED.search(step):
            return False
        if step.startswith("SORT BY"):
            keys = {*re.findall(r'col\("(.*?)"\)', step)}
            can_check = keys and keys <= {*query.collect_schema().names()}
            if not (
                can_check and query.select(pl.struct(keys).is_duplicated().any()).collect()[0, 0]
            ):
                sort_depth = depth  # The sort decides the order, whatever its input was.
            elif "maintain_order: true" not in step:
                return False
    return True


def _has_no_ties(keys: Any) -> bool:
    """Tell whether the sort keys are distinct. Tied rows may come in any order."""
    import duckdb

    try:
        return len(keys.distinct()) == len(keys)
    except duckdb.Error as error:
        raise InputError(
            "X is a sorted query, which must be run more than once to check its order, and that "
            f"failed ({error}). Collect a new one as a data frame, and take everything from that."
        ) from error


def _duckdb_step_keeps_order(query: Any, step: Any, scans_in_order: bool) -> bool:
    if step["name"] in ("ORDER_BY", "TOP_N"):
        written = step["extra_info"]["Order By"]  # Such as "main.sales.day ASC".
        keys = {
            key.rpartition(" ")[0].rpartition(".")[2].strip('"')
            for key in ([written] if isinstance(written, str) else written)
        }
        if not keys <= {*query.columns}:
            return "random()" not in str(step["children"])
        sorted_by = query.project(", ".join(map(quoted_in_sql, keys)))
        return _has_no_ties(sorted_by)
    if _DUCKDB_UNORDERED.search(step["name"]) or not (step["children"] or scans_in_order):
        return False
    return all(_duckdb_step_keeps_order(query, child, scans_in_order) for child in step["children"])


def duckdb_keeps_order(query: Any) -> bool:
    # The setting explain_output may put logical plans before the physical one.
    *_, (_, plan) = query.query(_VIEW, f"explain (format json) from {_VIEW}").fetchall()
    setting = "select current_setting('preserve_insertion_order')"
    ((scans_in_order,),) = query.query(_VIEW, setting).fetchall()
    return all(_duckdb_step_keeps_order(query, step, scans_in_order) for step in json.loads(plan))
