"""Find the parameters that a caller means by a name, and the names that a reader would use."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

from fastmle.data.formula.calls import columns_of, nearest, transform_of, uncoded
from fastmle.data.formula.formula import key_of
from fastmle.data.formula.indicators import is_indicators, parts_of_indicators, subject_of
from fastmle.data.formula.transforms import Cut
from fastmle.data.terms.options import as_list
from fastmle.data.terms.parts import Numbers, Part, parts_of
from fastmle.data.terms.recipe import squeezed
from fastmle.data.terms.roles import Key
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.expression.syntax import Node, parse_expression
from fastmle.model.fitted import Fitted


def _as_expanded(name: Any) -> Any:
    """Expand a name such as i(year, treated) to its term's label, i(year):treated."""
    with suppress(InputError):
        if str(name).startswith("i(") and is_indicators(call := parse_expression(name)):
            return ":".join(map(key_of, parts_of_indicators(call)))
    return name


def names_meant(model: Fitted, name: Any) -> list[str]:
    """List the parameters that a name means: a term's, else the parameter itself, else those of
    every term that uses that column."""
    terms, recipe, names = (
        dict(model.terms.by_label()),
        model.terms.recipe,
        model.terms.names_by_label,
    )
    name = _as_expanded(name)
    for same in (str, squeezed):
        for label in terms:
            if same(name) == same(label):
                return [*names[label]]
        if found := [parameter for parameter in model.names if same(name) == same(parameter)]:
            return found
    using = (
        label
        for label, t in terms.items()
        if any(name in columns_of(recipe.node(v)) for v in t.variables)
    )
    if found := [parameter for label in using for parameter in names[label]]:
        return found
    raise InputError(
        f"The model has no term, parameter or column {name!r}.{nearest(str(name), terms)} Choose "
        "from model.terms or model.names."
    )


def _short(node: Node) -> str:
    while node.is_call("factor", "cut", "qcut", "lump", "bs", "ns", "poly", "s"):
        node = subject_of(node)
    return key_of(node.args[0] if node.is_call("I") else node)


def short_name(model: Fitted, variable: str) -> str:
    """Return the short name, such as `age` for cut(age, c(0, 18, 65)) or ns(age, df=4)."""
    return _short(model.terms.recipe.node(variable))


def key_name(key: Key) -> str:
    return key.name if isinstance(key.given, str) or key.given.is_call("I") else _short(key.given)


def short_names(model: Fitted, variables: Collection[str]) -> dict[str, str]:
    """Map variables to their short names. Those that would share one keep their full names."""
    short = {variable: short_name(model, variable) for variable in variables}
    counts = Counter(short.values())
    return {variable: name if counts[name] == 1 else variable for variable, name in short.items()}


def level_text(level: Any) -> str:
    return "(missing)" if level is None else str(level)


def bands_in_full(model: Fitted, given: str | Node) -> dict[Any, Any]:
    """Map the labels of a cut() to the full labels to show. Anything but a cut() has none."""
    node = uncoded(model.terms.recipe.node(given) if isinstance(given, str) else given)
    cut = transform_of(node)
    return cut.in_full(model.terms.recipe.learnt.get(node.text, {})) if isinstance(cut, Cut) else {}


def level_texts(model: Fitted, variable: str, levels: Iterable[Any]) -> list[str]:
    full = bands_in_full(model, variable)
    return [level_text(full.get(level, level)) for level in levels]


def parameter_labels(model: Fitted, given: Mapping[str, str]) -> dict[str, str]:
    """The labels of the parameters whose own name, or one of whose variables, has a label."""
    bands = cache(partial(bands_in_full, model))

    def label(part: Part, name: str) -> str:
        (variable,) = part.variables
        text = given.get(variable) or given.get(short_name(model, variable))
        if name in given or not text:
            return given.get(name, name)
        level = name.removeprefix(getattr(part, "stem", "") or variable)[1:-1]
        return f"{text} {bands(variable).get(level, level)}" if level else text

    found = {}
    pairs = zip(model.terms.by_label(), model.terms.names_by_label.values(), strict=True)
    for (_, term), whole_names in pairs if given else ():
        parts = parts_of(term)
        slowest_first = product(*(part.names for part in reversed(parts)))
        for whole, names in zip(whole_names, slowest_first, strict=True):
            if (own := [*map(label, parts, names[::-1])]) != [*names[::-1]]:
                found[whole] = whole.removesuffix(":".join(names[::-1])) + " x ".join(own)
    return found | {name: given[name] for name in model.names if name in given}


def short_bands(model: Fitted) -> dict[str, str]:
    """The short names of the variables that are a cut(), whose calls would crowd a plot."""
    short = short_names(model, model.terms.levels)
    return {variable: name for variable, name in short.items() if bands_in_full(model, variable)}


def chosen_names(model: Fitted, keep: Any, drop: Any) -> set[str]:
    kept, dropped = (
        {parameter for name in as_list(given) for parameter in names_meant(model, name)}
        for given in (keep, drop)
    )
    return ({*model.names} if keep is None else kept) - dropped


def with_names(model: Fitted, columns: tuple[str, ...]) -> Fitted:
    """Return the model of an array, as if its columns had had these names."""
    names = model.names[: model.n_intercepts] + columns
    new = dict(zip(model.names, names, strict=True)).__getitem__
    return replace(
        model,
        names=names,
        aliased=tuple(map(new, model.aliased)),
        separated=tuple(map(new, model.separated)),
        terms=Terms((Numbers(columns),), named=True),
    )
