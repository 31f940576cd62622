"""`Model.estimate`: any smooth expression of the parameters, such as a ratio of two."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastmle.after.estimates import Estimates, Results, errors_of, how_found
from fastmle.after.restrictions import places_by_name, sides_of
from fastmle.data.formula.building import Builder
from fastmle.data.formula.calls import checked, transform_of
from fastmle.errors import InferenceWarning, InputError, listing, warn
from fastmle.expression.arrays import evaluate
from fastmle.expression.column_types import NUMBER
from fastmle.expression.slopes import slope_of
from fastmle.expression.syntax import PI, Node, with_pi
from fastmle.model.fitted import Fitted


def _parsed(text: Any, places: Mapping[str, list[int]]) -> Node:
    if not isinstance(text, str):
        raise InputError(f"An expression is text, such as 'a + b', and not {type(text).__name__}.")
    root, *others = sides_of(text, places, may_call=True)
    if others:
        raise others[0].error("An estimate has no sides. Write a - b, or use `test`.")
    root = checked(root if PI in places else with_pi(root))
    if learning := next(filter(transform_of, root.walk()), None):
        raise learning.error("This is no function of a number. Use one of model.names.")
    if not root.columns:
        raise root.error("This uses no parameter. Name one of model.names.")
    return root


def _each_class(
    model: Fitted, root: Node, places: Mapping[str, list[int]]
) -> Iterator[tuple[float, np.ndarray, list[int]]]:
    """For each class: the expression's value, its gradient and the parameters that it uses."""
    expr, params = Builder(lambda name: NUMBER, {}, {}).number(root), model.params.ravel()
    count = max(len(places[name]) for name in root.columns)
    own = {name: np.broadcast_to(places[name], count) for name in root.columns}
    gradients = np.zeros((count, len(params)))
    for name, at in own.items():
        if (slope := slope_of(expr, name)) is None:
            raise root.error(f"This changes with {name!r} only in steps, so it has no error.")
        gradients[range(count), at] += evaluate(slope, lambda name: params[own[name]], count)
    values = evaluate(expr, lambda name: params[own[name]], count)
    if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
        raise root.error("At the estimates, this has no finite value or slope. Check its signs.")
    return zip(values.tolist(), gradients, np.transpose([*own.values()]).tolist(), strict=True)


def estimate(model: Fitted, given: Sequence[Any], exponentiate: bool, level: float) -> Estimates:
    texts = [
        text
        for expression in given
        for text in (expression if isinstance(expression, list | tuple) else [expression])
    ]
    if not texts:
        raise InputError("estimate() needs an expression, such as 'a + b' or 'a / b'.")
    places, labels, rows = places_by_name(model), list[str](), list[Any]()
    for text in texts:
        own = [*_each_class(model, _parsed(text, places), places)]
        classes = np.asarray(model.classes)[1:].tolist() if len(own) > 1 else ()
        labels += [f"{label}: {text}" for label in classes] or [text]
        rows += own
    values, gradients = (np.array([row[k] for row in rows]) for k in (0, 1))
    delta = model.delta_method()
    errors = errors_of(model, delta, gradients, are_averages=False)
    undetermined = np.isnan(model.errors.own_root()[0]) if delta else np.zeros(gradients.shape[1])
    lost = dict[str, None]()
    for k, (_, _, used) in enumerate(rows):
        names = [model.names[j % len(model.names)] for j in used]
        is_aliased = np.isin(names, model.aliased)
        lost |= dict.fromkeys(np.compress(own := is_aliased | (undetermined[used] > 0), names))
        errors[k], values[k] = (
            np.nan if own.any() else errors[k],
            np.nan if is_aliased.any() else values[k],
        )
    if lost:
        warn(
            InferenceWarning(
                f"Some results are NaN, as they rest on {listing(lost)}. Each is aliased, "
                "separated or at a limit. Use parameters that have standard errors."
            )
        )
    results = Results(model, values, errors, gradients, level, bool(exponentiate))
    heading = ["The exponentials of some expressions"] * results.are_logs
    return results.table(
        {"expression": labels}, heading, [how_found(model, level, results.are_logs)], "Estimate"
    )
