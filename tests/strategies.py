"""`fastmle.testing`'s strategies, as most of our properties want them."""

from dataclasses import replace

from fastmle.families import FAMILIES
from fastmle.testing import problems, strategies

LAYOUTS = strategies.LAYOUTS | {
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "lists": lambda X: X.tolist(),
}
TRACED = [name for name, family in FAMILIES.items() if family.predictors]
# The families that every solver, penalty and path takes.
CONVEX = {name: family for name, family in FAMILIES.items() if name not in TRACED}
ONE_PREDICTOR = [name for name, family in CONVEX.items() if family.has_one_mean]


def plain(families, rows=(1, 300), columns=(1, 19)):
    """Standard columns, and weights that are counts. Each property adds its own awkwardness."""
    off = dict.fromkeys(["scales", "collinearity", "weights", "layouts"], False)
    drawn = problems(families, rows=rows, columns=columns, **off)
    return drawn.map(lambda problem: replace(problem, weighting="counts"))


def fittable(families=tuple(CONVEX)):
    """Enough rows for a finite, well-determined estimate."""
    return plain(families, rows=(200, 600), columns=(1, 6))
