"""How a model's variables are made from raw columns, with all that the fit learnt for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fastmle.data.formula.building import Builder
from fastmle.data.formula.calls import checked, transform_of
from fastmle.data.formula.evaluation import Scope
from fastmle.data.formula.formula import Formula
from fastmle.data.formula.transforms import Learnt, Shape
from fastmle.data.readers.table import Place
from fastmle.expression.column_types import UNKNOWN, ColumnType
from fastmle.expression.slopes import slope_of
from fastmle.expression.syntax import Node, column_node, parse_expression, with_pi


@dataclass(frozen=True)
class Recipe:
    """The rules for making the variables. Expressions are text, which only our own parser reads."""

    formula: str | None = None
    expressions: tuple[str, ...] = ()  # The variables that are not just columns.
    learnt: Mapping[str, Learnt] = field(default_factory=dict)  # By the text of its call.
    fills: Mapping[str, float | None] = field(default_factory=dict)  # As for `Scope`.
    # With missing="indicator", the means of the numbers that had no gaps. See `with_new_gaps`.
    spare_fills: Mapping[str, float] = field(default_factory=dict)
    takes_new_gaps: bool = False
    offsets: tuple[str, ...] = ()  # The offsets that are written in the formula.
    has_other_offset: bool = False  # Whether `offset` was given beside those.
    truths: tuple[str, ...] = ()  # The variables that are true or false.
    categories: tuple[str, ...] = ()  # The columns that `categorical` named.
    types: Mapping[str, ColumnType] = field(default_factory=dict)  # For each column that was read.
    has_pi: bool = False  # Whether `pi` is the number, as the table had no such column.

    def parse(self, text: str, may_be_basis: bool = False) -> Node:
        node = parse_expression(text)
        return checked(with_pi(node) if self.has_pi else node, may_be_basis)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {text: self.parse(text, True) for text in self.expressions}

    @cached_property
    def parsed(self) -> Formula | None:
        formula = None if self.formula is None else Formula.parse(self.formula)
        return formula.with_pi() if formula and self.has_pi else formula

    @cached_property
    def offset(self) -> Node | None:
        """The sum of the formula's offsets."""
        if not self.offsets:
            return None
        args = tuple(self.parse(text) for text in self.offsets)
        return Node("sum", " + ".join(f"offset({t})" for t in self.offsets), args, "+" * len(args))

    def with_new_gaps(self) -> "Recipe":
        """Allow gaps in columns that had none: as a new level with no effect, or else the mean."""
        return replace(self, fills={**self.spare_fills, **self.fills}, takes_new_gaps=True)

    def node(self, variable: str) -> Node:
        return self.nodes.get(variable) or column_node(variable)

    def shape(self, variable: str) -> Shape:
        transform = transform_of(self.nodes[variable])
        if transform is None or not transform.is_basis:
            raise ValueError(f"{variable} is no basis")
        return transform.shape(self.learnt[variable])

    def scope(
        self, column: Callable[[str], Any], n_rows: int, place: Place, known: Any = ()
    ) -> Scope:
        return Scope(column, n_rows, place, self.learnt, self.fills, known, self.types)

    @property
    def builder(self) -> Builder:
        return Builder(lambda name: self.types.get(name, UNKNOWN), self.learnt, self.fills)

    def has_slope(self, node: Node, name: str) -> bool:
        """Whether a node has a slope in the column: False if it changes only in steps, or never."""
        return name in node.columns and slope_of(self.builder.build(node), name) is not None


def squeezed(text: Any) -> str:
    return "".join(str(text).split())


def is_called(term: Sequence[str], recipe: Recipe, name: Any) -> bool:
    """Whether a name is a term's label or, as `age` is for cut(age, 4), its one column."""
    operand = recipe.node(term[0]).args[:1] if len(term) == 1 else ()
    is_of_column = any(
        operand_node.op == "column" and operand_node.value == name for operand_node in operand
    )
    is_call = is_of_column and recipe.node(term[0]).is_call(
        "cut", "qcut", "lump", "bs", "ns", "poly", "factor", "s"
    )
    return is_call or squeezed(name) == squeezed(":".join(term))
