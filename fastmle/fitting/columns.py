"""What the terms say of the design's columns, for telling which of them are aliased."""

import numpy as np

from fastmle.data.terms.parts import Interaction
from fastmle.fitting.prepare import Prepared
from fastmle.support.grain import grain_of


def grains(data: Prepared) -> np.ndarray:
    """Find how coarsely each column was rounded, from its values or from the coarsest of the
    columns that it is made from."""
    terms, found = data.terms, np.zeros(len(data.terms.names))
    found[data.source.example.places] = [*map(grain_of, data.pilot.X.T)]
    if not (coarse := {name: span.grain for name, span in data.spans.items() if span.grain}):
        return found
    for variable, places in terms.places.items():
        if variable not in terms.levels and variable not in terms.recipe.truths:
            own = max(coarse.get(name, 0.0) for name in ["", *terms.recipe.node(variable).columns])
            found[places] = np.maximum(found[places], own)
    return found


def reference_places(data: Prepared) -> list[tuple[np.ndarray, range]]:
    """List the `references` and all the places in (1, x) of each interaction that may need them."""
    found, start = [], 1
    for term in data.terms.terms:
        places = range(start, start := start + term.width)
        if isinstance(term, Interaction) and term.prefers_references:
            found.append((places.start + term.references, places))
    return found
