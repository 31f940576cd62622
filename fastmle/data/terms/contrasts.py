"""R's rule for which factors keep all their levels in which terms."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fastmle.data.terms.parts import Factor, Interaction, Numbers, Part, Term, Truth


def _full_codings(
    layout: Sequence[Sequence[str]], categories: Collection[str], has_intercept: bool
) -> Iterator[set[str]]:
    """A factor has a reference level if the rest of its term lies within an earlier term.

    Without an intercept, the very first factor keeps all its levels in any case.
    """
    homes: dict[str, set[int]] = defaultdict(set)  # The earlier terms that have each variable.
    for k, term in enumerate(layout):
        full = set()
        for variable in filter(categories.__contains__, term):
            rest = [homes[other] for other in term if other != variable]
            if not has_intercept or (rest and not set.intersection(*rest)):
                full.add(variable)
            has_intercept = True
        yield full
        for variable in term:
            homes[variable].add(k)


def code_terms(
    layout: Sequence[Sequence[str]],
    parts: Mapping[str, Part],
    has_intercept: bool,
    is_penalised: Callable[[Sequence[str]], bool],
) -> Iterator[Term]:
    """`layout` has each term's variables, and `parts` those that are not plain numbers.

    A penalty makes a reference level unnecessary, and would favour it, so then there is none.
    """
    categories = {variable for variable, part in parts.items() if isinstance(part, Factor | Truth)}
    for term, full in zip(layout, _full_codings(layout, categories, has_intercept), strict=True):
        coded: list[Part] = []
        for variable in term:
            part = parts.get(variable)
            if isinstance(part, Factor):
                part = replace(part, has_reference=not (is_penalised(term) or variable in full))
            if part is None or (isinstance(part, Truth) and variable not in full):
                part = Numbers((variable,))
            coded.append(part)
        yield coded[0] if len(coded) == 1 else Interaction(tuple(coded))
