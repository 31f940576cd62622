"""Outcomes that are censored: Surv(time, event), Surv(start, stop, event) and censored(y, ...)."""

import math

from fastmle.data.formula.calls import (
    constant_of,
    require_rowwise,
)
from fastmle.expression.syntax import (
    Node,
)


def read_censoring(call: Node) -> tuple[Node, dict[str, Node]]:
    """The y of Surv(time, event) or censored(y, lower, upper), and its other columns by name."""
    names = ["time", "event"] if call.is_call("Surv") else ["y", "lower", "upper"]
    pairs = [*zip(call.keywords, call.args, strict=True)]
    if has_start := call.is_call("Surv") and len(pairs) == 3:
        names = ["start", "stop", "event"]
    given = {key: arg for key, arg in pairs if key}
    places = [name for name in names if name not in given]
    given |= dict(zip(places, (arg for key, arg in pairs if not key), strict=False))
    if len(given) < max(2, len(pairs)) or names[0] not in given or given.keys() - {*names}:
        raise call.error(
            "Write Surv(time, event) for times that are censored on the right, Surv(start, stop, "
            "event), or censored(y, lower=0, upper=100) with one limit or both."
        )
    y = given.pop(names[has_start])
    for arg in y, *given.values():
        require_rowwise(arg, f"{call.value}()")
    if call.is_call("Surv"):
        return y, {name: given[name] for name in names if name in given}
    ends = {"lower": -math.inf, "upper": math.inf}
    limits = {
        n: given[n]
        for n in ends
        if n in given and (given[n].columns or constant_of(given[n]) != ends[n])
    }
    if not any(arg.columns for arg in limits.values()):
        low, high = (constant_of(limits[n]) if n in limits else end for n, end in ends.items())
        if not (isinstance(low, float) and isinstance(high, float) and low < high):
            raise call.error("The limits must be numbers, with `lower` below `upper`.")
    args = y, *(limits.get(n, Node("constant", str(end), value=end)) for n, end in ends.items())
    return Node("censored", call.text, args, source=call.source, at=call.at), limits
