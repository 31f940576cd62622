"""Find the parameters that a caller means by a name."""

from dataclasses import replace
from typing import Any

from fastmle.data.formula.calls import columns_of, nearest
from fastmle.data.terms.parts import Numbers
from fastmle.data.terms.recipe import squeezed
from fastmle.data.terms.selection import as_list
from fastmle.data.terms.terms import Terms
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted


def names_meant(model: Fitted, name: Any) -> list[str]:
    """A term's, else the parameter itself, else those of every term that uses a column."""
    terms, recipe, names = (
        dict(model.terms.by_label()),
        model.terms.recipe,
        model.terms.names_by_label,
    )
    for same in (str, squeezed):
        for label in terms:
            if same(name) == same(label):
                return [*names[label]]
        if found := [its for its in model.names if same(name) == same(its)]:
            return found
    using = (
        label
        for label, t in terms.items()
        if any(name in columns_of(recipe.node(v)) for v in t.variables)
    )
    if found := [its for label in using for its in names[label]]:
        return found
    raise InputError(
        f"The model has no term, parameter or column {name!r}.{nearest(str(name), terms)} Choose "
        "from model.terms or model.names."
    )


def chosen_names(model: Fitted, keep: Any, drop: Any) -> set[str]:
    kept, dropped = (
        {its for name in as_list(given) for its in names_meant(model, name)}
        for given in (keep, drop)
    )
    return ({*model.names} if keep is None else kept) - dropped


def with_names(model: Fitted, columns: tuple[str, ...]) -> Fitted:
    """A model of an array, as if its columns had had these names."""
    names = model.names[: model.n_intercepts] + columns
    new = dict(zip(model.names, names, strict=True)).__getitem__
    return replace(
        model,
        names=names,
        aliased=tuple(map(new, model.aliased)),
        separated=tuple(map(new, model.separated)),
        terms=Terms((Numbers(columns),), named=True),
    )
