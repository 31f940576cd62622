"""Leave out the new rows that a fit would leave out: the incomplete, and those of weight 0.

That comes before a design is made, as such a row may have a level that the fit never met.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.formula.calls import columns_of
from fastmle.data.formula.evaluation import Scope
from fastmle.data.terms.chunks import Chunk
from fastmle.data.terms.labels import as_column
from fastmle.data.terms.roles import Beside, Role
from fastmle.data.terms.table_rows import TableRows
from fastmle.expression.syntax import Node
from fastmle.expression.values import Coded, absent, is_absent, not_finite
from fastmle.passes.design import Design


def missing_rows(values: Any) -> np.ndarray:
    """Return a mask of the missing rows, for numbers, dates or labels of any type."""
    is_boxed = not isinstance(values, Coded) and values.dtype.kind == "O"
    return is_absent(as_column(values) if is_boxed else values)


def _lacking(scope: Scope, node: Node) -> Iterator[np.ndarray]:
    """Yield a mask of the rows where a missing column leaves an expression with no value. An error
    such as log(0) does not count."""
    if not any(absent(scope.column(name)).any() for name in columns_of(node)):
        return
    if (lacking := not_finite(scope.rows(node))) is not None:
        undefined = scope.undefined(node, or_missing=False)
        yield lacking if undefined is None else lacking & ~undefined


@dataclass(frozen=True)
class Screen:
    """Which missing values leave a row out. A weight of 0 always does."""

    predictors: bool = False
    vectors: Collection[Beside] = ()
    others: Sequence[Node] = ()  # Expressions that are read only to see where they are missing.

    def _by_vectors(
        self, vectors: Mapping[Any, Any], made: Collection[Beside] = ()
    ) -> Iterator[np.ndarray]:
        given = (role for role in self.vectors if role in vectors and role not in made)
        yield from (missing_rows(vectors[role]) for role in given)
        if isinstance(weights := vectors.get(Role.WEIGHTS), np.ndarray):
            yield weights == 0

    def of_matrix(self, design: Design, vectors: Mapping[Beside, Any]) -> np.ndarray:
        """A mask of the rows that stay."""
        gone = np.zeros(design.n_rows, bool)
        for mask in self._by_vectors({r: v for r, v in vectors.items() if v is not None}):
            gone |= mask
        for rows, _, values in design.non_finite() if self.predictors else ():
            gone[rows[np.isnan(values)]] = True
        return np.asarray(~gone)

    def _by_table(self, chunk: Chunk, maker: TableRows) -> Iterator[np.ndarray]:
        terms, scope = maker.terms, maker.scope(chunk)
        vectors = {role: vector for role, vector in maker.vectors.items() if role is not Role.WHERE}
        made = {role: vector.expression for role, vector in vectors.items() if vector.expression}
        unfilled = replace(scope, fills={})
        for node in (*(made[role] for role in self.vectors if role in made), *self.others):
            yield from _lacking(unfilled, node)
        yield from self._by_vectors({role: chunk.columns[role] for role in vectors}, made)
        for variable in terms.variables if self.predictors else ():
            if None not in terms.levels.get(variable, ()):
                yield from _lacking(scope, terms.recipe.node(variable))

    def of_chunk(self, chunk: Chunk, maker: TableRows, in_memory: bool) -> Chunk:
        """Return the chunk with only the rows that stay."""
        masks = [mask for mask in self._by_table(chunk, maker) if mask.any()]
        return chunk.narrowed(~np.logical_or.reduce(masks), in_memory) if masks else chunk
