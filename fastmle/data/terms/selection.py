"""Which of a table's columns play which role, and the variables and terms that they make."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from fastmle.data.formula.calls import (
    arguments,
    columns_of,
    constant_of,
    learns,
    operands,
    readings,
    uncoded,
    walk,
)
from fastmle.data.formula.formula import Formula, key_of
from fastmle.data.readers.table import Read, Table, find_name
from fastmle.data.terms.leaks import Suspects, columns_with_roles
from fastmle.data.terms.options import DataOptions, as_list
from fastmle.data.terms.recipe import Recipe, squeezed
from fastmle.data.terms.roles import (
    CONDITION_ROLES,
    Beside,
    Extra,
    Role,
    condition_of,
    require_columns,
    require_name,
)
from fastmle.errors import InputError, listing
from fastmle.expression.syntax import PI, Node, column_node
from fastmle.support.checks import require_distinct
from fastmle.support.remedies import spelt

Layout = Sequence[tuple[str, ...]]  # The variables of each term.


def _default_predictors(
    table: Table, options: DataOptions, by_name: Mapping[Beside, str], excluded: Collection[str]
) -> list[str]:
    """The columns with no other role, and those that are named as categories."""
    categories = [*as_list(options.categorical), *(options.reference or ())]
    named = {find_name(name, table.names) for name in categories} - {by_name.get(Role.Y)}
    taken = {*by_name.values(), *table.index_names} - named
    return [name for name in table.names if name not in taken and name not in excluded]


def lost_order_error(name: str, cause: str) -> InputError:
    return InputError(
        f"The order of the levels of {name} is not known, as {cause}. Give it in a formula, as "
        f"factor(x, levels=c(3, 2, 1)) for the column x. For two classes, {spelt('positive')} "
        "will do."
    )


def _ranked_columns(selection: "Selection", options: DataOptions) -> Iterator[str]:
    """The columns whose declared order the model depends on."""
    for key in options.needs_order:
        name = selection.by_name.get(key, key)
        node = selection.made.get(key) or selection.expressions.get(name)
        if node and node.is_call("factor") and len(given := arguments(node)) == 1:
            name = key_of(given["x"])
        if isinstance(name, str):
            yield name
    for root in *selection.nodes, *selection.conditions:
        for node in walk(root):
            if node.op in ("<", "<=", ">", ">=") and any(
                arg.op == "constant" and isinstance(arg.value, str) for arg in node.args
            ):
                yield from (arg.value for arg in node.args if arg.op == "column")


def _require_orders(selection: "Selection", table: Table, options: DataOptions) -> None:
    lost = getattr(table, "lost_orders", ())
    for written in _ranked_columns(selection, options) if lost else ():
        if (name := find_name(written, table.names)) in lost:
            cause = "Parquet does not keep that of a category of numbers"
            raise lost_order_error(repr(name), cause)


def _rowwise_parts(node: Node) -> Iterator[Node]:
    """The largest parts of an expression that can be evaluated before anything is learnt."""
    if not any(map(learns, walk(node))):
        yield from [node] * bool(columns_of(node))
    else:
        for operand in operands(node):
            yield from _rowwise_parts(operand)


def missing_where(node: Node) -> Node:
    """Make an expression that learns nothing, and is missing in the same rows as the node."""
    parts = tuple(_rowwise_parts(node))
    return Node("gaps", f"gaps of {node.text}", parts)


@dataclass(frozen=True)
class Selection:
    layouts: Sequence[Layout]  # One for each predictor.
    by_name: Mapping[Beside, str]
    # The variables that are no plain columns, and what a formula makes of y, weights and offset.
    expressions: Mapping[str, Node] = field(default_factory=dict)
    made: Mapping[Beside, Node] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    categorical: Sequence[str] = ()
    reference: Mapping[str, Any] = field(default_factory=dict)
    fills: bool = False
    conditions: Sequence[Node] = ()
    implied: Sequence[str] = ()  # The predictors that nobody named.
    namesakes: Mapping[Beside, str] = field(default_factory=dict)  # The name of each series passed.

    @classmethod
    def of(cls, table: Table, options: DataOptions) -> "Selection":
        names, vectors = table.names, dict(options.vectors)
        require_distinct(names, "Rename them.")
        conditions = {
            r: condition
            for r in CONDITION_ROLES
            if (condition := condition_of(vectors.get(r), names))
        }
        vectors = {role: given for role, given in vectors.items() if role not in conditions}
        by_name = {
            r: require_name(v, names, r.subject) for r, v in vectors.items() if isinstance(v, str)
        }
        excluded = {require_name(n, names, "An excluded column") for n in as_list(options.exclude)}
        if both := excluded & {find_name(name, names) for name in as_list(options.categorical)}:
            raise InputError(
                f"{listing(sorted(both))} is in both {spelt('categorical')} and "
                f"{spelt('exclude')}. Choose one."
            )
        formulas = [*filter(None, [options.formula, *options.later.values()])]
        has_pi = any(PI in formula.columns for formula in formulas) and find_name(PI, names) is None
        if options.formula:
            selection = _of_formula(table, options, by_name, excluded, has_pi)
        else:
            if options.columns is None:
                predictors = _default_predictors(table, options, by_name, excluded)
            else:
                predictors = [
                    require_name(n, names, "A predictor") for n in as_list(options.columns)
                ]
                require_distinct(predictors, f"List each once in {spelt('columns')}.")
            if by_name.get(Role.Y) in predictors:
                raise InputError(
                    f"{by_name[Role.Y]!r} is the target. Take it out of {spelt('columns')}."
                )
            layout = [(name,) for name in predictors if name not in excluded]
            selection = cls(
                [layout],
                by_name,
                recipe=Recipe(has_pi=has_pi),
                implied=predictors * (options.columns is None),
            )
        for formula in options.later.values():
            selection = _with_predictor(selection, formula, table, options, excluded)
        selection = replace(selection, conditions=[*conditions.values()])
        _require_orders(selection, table, options)
        used = selection._may_be_categories(names) if options.categorical is not None else []
        categorical = [
            require_name(n, used, "A categorical predictor") for n in as_list(options.categorical)
        ]
        reference = selection._references(options.reference or {})
        named = {*categorical, *reference}
        namesakes = {r: str(v.name) for r, v in vectors.items() if hasattr(v, "name")}
        return replace(
            selection,
            implied=[n for n in selection.implied if n not in named or n == namesakes.get(Role.Y)],
            namesakes=namesakes,
            categorical=categorical,
            recipe=replace(selection.recipe, categories=tuple(categorical)),
            reference=reference,
            fills=options.fills,
        )

    def _may_be_categories(self, names: Sequence[str]) -> list[str]:
        """The variables, the columns with a role, and those that an expression reads as words."""
        written = readings([*self.nodes, *self.conditions])
        words = (
            find_name(name, names) for name, reading in written.items() if reading is Read.CATEGORY
        )
        return [*dict.fromkeys([*self.variables, *self.by_name.values(), *filter(None, words)])]

    def _references(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        """Map variables to reference levels. A column's name also means its factor() or cut()."""
        calls = {v: arguments(n) for v, n in self.expressions.items() if n.is_call("factor")}
        aliases = {
            key_of(subject): v
            for v, n in self.expressions.items()
            if n.is_call("factor", "cut", "qcut", "lump")
            and key_of(subject := uncoded(operands(n)[0])) not in self.variables
        }
        aliases |= {squeezed(v): v for v in self.expressions}
        found = {
            v: constant_of(call_arguments["ref"])
            for v, call_arguments in calls.items()
            if "ref" in call_arguments
        }
        for name, level in given.items():
            name = squeezed(name) if squeezed(name) in aliases else name
            name = require_name(name, [*self.variables, *aliases], f"A key of {spelt('reference')}")
            found[aliases.get(name, name)] = level
        return found

    @cached_property
    def layout(self) -> Layout:
        """The terms of all the predictors."""
        return [term for layout in self.layouts for term in layout]

    @cached_property
    def variables(self) -> dict[str, None]:
        return {variable: None for term in self.layout for variable in term}

    @cached_property
    def late_outcome(self) -> Node | None:
        """y, if it is something like scale(x), which must wait for what is learnt."""
        outcome = self.made.get(Role.Y)
        return outcome if outcome and any(map(learns, walk(outcome))) else None

    @cached_property
    def inputs(self) -> dict[str, Node]:
        """What is evaluated and stored as the table is read, beside the variables that are columns.

        The rest waits for what is learnt. If missing values are to be filled, everything does.
        """
        nodes = [*self.expressions.values(), *filter(None, [self.late_outcome])]
        if self.fills:
            found = [part for node in nodes for part in walk(node) if part.op == "column"]
        else:
            found = [part for node in nodes for part in _rowwise_parts(node)]
        is_plain = self.variables.keys() - self.expressions.keys()
        return {key_of(node): node for node in found if key_of(node) not in is_plain}

    @property
    def wanted(self) -> dict[str, Read]:
        """The columns that are stored as they are."""
        categories = {*self.categorical}
        wanted = {v: Read.CATEGORY if v in categories else Read.AS_HELD for v in self.variables}
        return {name: reading for name, reading in wanted.items() if name not in self.expressions}

    @property
    def nodes(self) -> list[Node]:
        return [*self.expressions.values(), *self.made.values()]

    def columns(self, names: Sequence[str]) -> set[str]:
        """Return the names of all the table's columns that are read."""
        written = readings([*self.nodes, *self.conditions])
        found = {require_name(name, names, "A column") for name in written}
        return {*found, *self.wanted, *self.by_name.values()}

    def without_leaks(self, suspects: Suspects) -> "Selection":
        """Drop predictors passed in another role, as in fit(d, d["y"]) or weights=d["w"]."""
        if not suspects:
            return self
        has_formula = self.recipe.formula is not None
        is_y_named = has_formula or Role.Y in self.by_name
        taken = columns_with_roles(
            suspects, self.namesakes, len(self.layouts[0]), is_y_named, has_formula
        )
        return replace(
            self, layouts=[[*filter(taken.isdisjoint, layout)] for layout in self.layouts]
        )


def _resolved(node: Node, names: Sequence[str]) -> Node:
    require_columns(node, names)
    return column_node(require_name(node.value, names, "")) if node.op == "column" else node


def _expanded(
    formula: Formula, outcomes: Sequence[Node], table: Table, unclaimed: Callable[[], list[str]]
) -> tuple[Layout, dict[str, Node], list[Node], list[str]]:
    """A formula's layout, expressions and offsets, and the columns that only a dot stands for.

    `outcomes` are y and then any columns that tell of its censoring.
    """
    names, others = table.names, []
    if any(node.op == "dot" for node in formula.right.walk()):
        taken = {find_name(name, names) for node in outcomes for name in columns_of(node)}
        for node in filter(None, [formula.endogenous, formula.instruments]):
            taken |= {find_name(name, names) for name in node.columns}
        others = [name for name in unclaimed() if name not in taken]
    terms, offsets, *_ = formula.expand(others, partial(_resolved, names=names))
    variables = {node.text: node for term in terms for node in term}
    for node in outcomes[:1]:
        y = node.args[0] if node.op == "censored" else node
        if y.text in variables:
            raise (formula.outcome if formula.outcome.source else formula.right).error(
                f"{key_of(y)[:80]!r} is the outcome. Take it out of the right side."
            )
    require_distinct(map(key_of, variables.values()), "Rename the column.")
    written = {find_name(name, names) for name in formula.columns} if others else ()
    return (
        [tuple(map(key_of, term)) for term in terms],
        {text: node for text, node in variables.items() if node.op != "column"},
        offsets,
        [name for name in others if name not in written],
    )


def _of_formula(
    table: Table,
    options: DataOptions,
    by_name: dict[Beside, str],
    excluded: Collection[str],
    has_pi: bool,
) -> Selection:
    assert options.formula is not None
    formula = options.formula.with_pi() if has_pi else options.formula
    is_beside = Role.Y in options.vectors.keys() - by_name.keys()  # Then X need not hold y.
    outcome = formula.outcome if is_beside else _resolved(formula.outcome, table.names)
    limits = {
        Extra(name): require_columns(limit, table.names) for name, limit in formula.limits.items()
    }
    unclaimed = partial(_default_predictors, table, options, by_name, excluded)
    layout, expressions, offsets, implied = _expanded(
        formula, [outcome, *limits.values()], table, unclaimed
    )
    recipe = Recipe(
        formula.text,
        tuple(expressions),
        has_pi=has_pi,
        offsets=tuple(node.text for node in offsets),
        has_other_offset=bool(offsets) and Role.OFFSET in options.vectors,
    )
    own = {
        Role.Y: None if outcome.op == "column" else outcome,
        Role.WEIGHTS: formula.trials,
        Role.OFFSET: recipe.offset,
    }
    made: dict[Beside, Node] = {
        role: node for role, node in (*own.items(), *limits.items()) if node
    }
    return Selection([layout], by_name, expressions, made, recipe, implied=implied)


def _with_predictor(
    selection: Selection,
    formula: Formula | None,
    table: Table,
    options: DataOptions,
    excluded: Collection[str],
) -> Selection:
    """Add one more linear predictor to the selection, after those that it has."""
    if formula is None:
        return replace(selection, layouts=[*selection.layouts, []])
    by_name, made = selection.by_name, selection.made
    y = column_node(by_name[Role.Y]) if Role.Y in by_name else made.get(Role.Y)
    limits = [node for role, node in made.items() if isinstance(role, Extra)]
    layout, expressions, _, implied = _expanded(
        formula.with_pi() if selection.recipe.has_pi else formula,
        [*filter(None, [y]), *limits],
        table,
        partial(_default_predictors, table, options, by_name, excluded),
    )
    expressions = {**selection.expressions, **expressions}
    return replace(
        selection,
        layouts=[*selection.layouts, layout],
        expressions=expressions,
        recipe=replace(selection.recipe, expressions=tuple(expressions)),
        implied=[*dict.fromkeys([*selection.implied, *implied])],
    )
