"""A formula's terms, by the rules of Wilkinson and Rogers (1973) as R applies them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from fastmle.data.formula.calls import (
    arguments,
    checked,
    columns_of,
    require_rowwise,
    uncoded,
)
from fastmle.data.formula.censoring import read_censoring
from fastmle.data.formula.indicators import is_indicators, parts_of_indicators
from fastmle.expression.syntax import (
    Node,
    column_node,
    parse_expression,
    parse_right_side,
    parse_sides,
    with_pi,
)
from fastmle.support.remedies import spelt

MOST_TERMS = 20_000
# Products of terms that may be tried, which bounds the time before a refusal.
_MOST_PRODUCTS = 1_000_000
Term = frozenset[int]  # Its variables, numbered in order of appearance.


def key_of(variable: Node) -> str:
    """A variable's name in a model: a column's own name, or an expression's text."""
    return str(variable.value) if variable.op == "column" else variable.text


class Expansion(NamedTuple):
    terms: list[tuple[Node, ...]]  # By order of interaction, and then of appearance.
    offsets: list[Node]
    intercept: bool | None  # None if the formula does not say.
    random: list[tuple[Node, ...]]  # The variables of each factor of (1 | g).


class _Expander:
    def __init__(self, others: Sequence[str], resolve: Callable[[Node], Node]) -> None:
        self._others, self._resolve, self._n_products = others, resolve, 0
        self.variables: dict[str, tuple[int, Node]] = {}
        self.intercept: bool | None = None
        self.random: list[tuple[Node, ...]] = []
        self.beside: set[Term] = set()  # The `by` of each smooth.

    def _variable(self, node: Node) -> Term:
        number, _ = self.variables.setdefault(node.text, (len(self.variables), node))
        return frozenset([number])

    def _distinct(self, node: Node, terms: Iterable[Term]) -> list[Term]:
        if len(distinct := [*dict.fromkeys(terms)]) > MOST_TERMS:
            raise self._too_many(node)
        return distinct

    @staticmethod
    def _too_many(node: Node) -> Exception:
        return node.error(
            f"This makes too many terms: the limit is {MOST_TERMS:,}. Use fewer interactions."
        )

    def _cross(self, node: Node, left: list[Term], right: list[Term]) -> list[Term]:
        self._n_products += len(left) * len(right)
        if self._n_products > _MOST_PRODUCTS:
            raise self._too_many(node)
        return self._distinct(node, (a | b for a in left for b in right))

    def _sum(self, node: Node, signs: str, keeps: bool) -> list[Term]:
        terms: dict[Term, None] = {}
        for sign, arg in zip(signs, node.args, strict=True):
            for term in self.terms(arg, keeps == (sign == "+")):
                if sign == "+":
                    terms[term] = None
                else:
                    terms.pop(term, None)
            if len(terms) > MOST_TERMS:
                raise self._too_many(arg)
        return [*terms]

    def _power(self, node: Node, keeps: bool) -> list[Term]:
        base, exponent = node.args
        if (
            exponent.op != "constant"
            or not isinstance(exponent.value, float)
            or not exponent.value >= 1
            or exponent.value % 1
        ):
            raise exponent.error(
                "^ needs a whole number, the order of interactions. For a power, write I(x^0.5)."
            )
        if smooth := next((node for node in base.walk() if node.is_call("s")), None):
            raise smooth.error("A smooth cannot be crossed. Take it out of the brackets.")
        first = terms = self.terms(base, keeps)
        if len(first) == 1 and exponent.value > 1:
            raise node.error(
                f"In a formula, ^ crosses terms, so this is just {base.text[:40]!r}. For a power, "
                "wrap it in I(), as in I(x^2)."
            )
        for _ in range(int(min(exponent.value, len(first))) - 1):
            terms = self._cross(node, first, terms)
        return terms

    def _smooth(self, call: Node, own: Term) -> list[Term]:
        """Expand s(x, by=g). Each curve sums to 0, so g is added as a term for their heights."""
        if (by := arguments(call).get("by")) is None:
            return [own]
        if by.op not in ("column", "call") or not columns_of(checked(by)) or by.is_call("offset"):
            raise by.error("`by` must be a column, or a call such as factor(g).")
        self.beside.add(margin := self._variable(self._resolve(by)))
        return [margin, own | margin]

    def terms(self, node: Node, keeps: bool = True) -> list[Term]:
        """Expand a node into terms. `keeps` is False under a minus, which turns 1 into 0."""
        if node.op == "constant" and node.value in (0, 1):
            self.intercept = keeps == bool(node.value)
            return []
        if node.op in ("sum", "negate", "group"):
            return self._sum(node, {"negate": "-", "group": "+"}.get(node.op, node.value), keeps)
        if node.op == "dot":
            return [self._variable(column_node(name)) for name in self._others]
        if is_indicators(node):
            if smooth := next((part for part in node.walk() if part.is_call("s")), None):
                raise smooth.error("A smooth cannot be crossed. Take it out of i().")
            parts = [checked(part, may_be_basis=True) for part in parts_of_indicators(node)]
            if not all(map(columns_of, parts)):
                raise node.error("i() needs columns. Put backticks, not quotes, round a name.")
            return [frozenset().union(*(self._variable(self._resolve(part)) for part in parts))]
        if node.op in ("column", "call"):
            if not columns_of(checked(node, may_be_basis=True)) and not node.is_call("offset"):
                raise node.error("This term uses no column. Leave it out.")
            own = self._variable(self._resolve(node))
            return self._smooth(node, own) if node.is_call("s") else [own]
        if node.op == "|" and node.args[0].op == "constant" and node.args[0].value == 1 and keeps:
            self.random += _random_terms(node.args[1])
            return []
        if node.op == "^":
            return self._power(node, keeps)
        if node.op not in (":", "*", "/", "in"):
            hint = "For arithmetic or a comparison, wrap it in I()."
            if isinstance(node.value, str):
                hint = "Put backticks, not quotes, round a name."
            elif node.op == "|":
                hint = (
                    "Random slopes are not supported, and a random intercept is + (1 | g). For "
                    "`or`, wrap it in I()."
                )
            raise node.error(f"This is no term of a formula. {hint}")
        if smooth := next((part for part in node.walk() if part.is_call("s")), None):
            raise smooth.error(
                "A smooth cannot be crossed. For one in each level, write s(x, by=g)."
            )
        left, right = (self.terms(arg, keeps) for arg in node.args)
        if not (left and right):
            raise node.error("This needs a term on each side. For arithmetic, wrap it in I().")
        if node.op == "/":
            return self._distinct(node, left + self._cross(node, [frozenset().union(*left)], right))
        if node.op == "in":
            return self._cross(node, left, [frozenset().union(*right)])
        return self._distinct(
            node, (left + right) * (node.op == "*") + self._cross(node, left, right)
        )


def parse_condition(text: str, has_column_pi: bool) -> Node:
    node = parse_expression(text)
    return require_rowwise(node if has_column_pi else with_pi(node), spelt("where"))


def absorbed_terms(node: Node) -> list[tuple[Node, ...]]:
    """The variables of each factor after a bar, where ^ means the same as a colon."""

    def variables(term: Node) -> tuple[Node, ...]:
        if term.op in (":", "^"):
            return tuple(dict.fromkeys(variables(term.args[0]) + variables(term.args[1])))
        if term.op not in ("column", "call") or not columns_of(term) or term.is_call("offset"):
            raise term.error("After the bar, write only factors, as in firm + origin:year.")
        return (require_rowwise(term, "An absorbed factor"),)

    if node.op == "constant" and node.value == 0:
        return []
    return [*map(variables, node.args if node.op == "sum" and "-" not in node.value else [node])]


def _random_terms(node: Node) -> list[tuple[Node, ...]]:
    """The variables of each factor in (1 | ...), where a/b stands for a and a:b."""
    if node.op == "group":
        return _random_terms(node.args[0])
    if node.op in ("/", ":"):
        outer, inner = map(_random_terms, node.args)
        crossed = [tuple(dict.fromkeys(outer[-1] + variables)) for variables in inner]
        return (outer if node.op == "/" else outer[:-1]) + crossed
    if node.op not in ("column", "call") or not columns_of(node) or node.is_call("offset"):
        raise node.error("Write one factor here, as in (1 | g), (1 | a:b) or (1 | a/b).")
    return [(require_rowwise(node, "A random factor"),)]


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Node
    right: Node
    trials: Node | None = None  # The trials of cbind(), whose outcome is a proportion.
    absorbed: Sequence[tuple[Node, ...]] = ()
    limits: Mapping[str, Node] = field(default_factory=dict)  # The columns that tell of censoring.
    endogenous: Node | None = None  # The endogenous terms come after all the others.
    instruments: Node | None = None

    @classmethod
    def parse(cls, text: str) -> "Formula":
        outcome, (right, absorbed, endogenous, instruments) = parse_sides(text)
        trials, limits = None, dict[str, Node]()
        if outcome.is_call("Surv", "censored"):
            outcome, limits = read_censoring(outcome)
        if outcome.is_call("cbind"):
            if len(outcome.args) != 2:
                raise outcome.error("cbind() takes successes and failures.")
            for arg in outcome.args:
                require_rowwise(arg, "cbind()")
            outcome, trials = (
                Node(op, f"{op} of {outcome.text}", outcome.args, source=text, at=outcome.at)
                for op in ("share", "trials")
            )
        formula = cls(
            text,
            checked(outcome),
            right,
            trials,
            absorbed_terms(absorbed) if absorbed else (),
            limits,
            endogenous,
            instruments,
        )
        if not columns_of(outcome):
            raise outcome.error(
                "The outcome uses no column. Put backticks, not quotes, round a name."
            )
        formula.intercept  # noqa: B018  Its mistakes are found before any data is opened.
        if instruments:
            formula._require_apart()
        return formula

    @classmethod
    def parse_right(cls, text: str) -> "Formula":
        """Parse the formula of a later predictor, which has no outcome of its own."""
        right, absorbed, endogenous, _ = parse_right_side(text)
        absorbed = absorbed or endogenous
        offsets = [node for node in right.walk() if node.is_call("offset")]
        if absorbed or offsets:
            raise (absorbed or offsets[0]).error(
                "Only the first predictor takes an offset, and none absorbs a factor. Make this "
                "an ordinary term."
            )
        formula = cls(text, Node("constant", "", value=0.0), right)
        if formula.random:
            raise formula.random[0][0].error(
                "A later predictor takes no random intercept. Leave it out."
            )
        return formula

    def _part(self, node: Node) -> "Formula":
        """The endogenous terms or the instruments, as a formula of their own."""
        for inner in node.walk():
            if (
                inner.op == "dot"
                or inner.is_call("offset", "s")
                or (inner.op == "|" and inner is node)
            ):
                raise inner.error(
                    "After the last bar, write only named terms, as in price ~ z1 + z2."
                )
        if (part := Formula(node.text, self.outcome, node)).random or not part._outline.terms:
            raise node.error("After the last bar, each side needs a term, as in price ~ z1 + z2.")
        return part

    def of_instruments(self, has_intercept: bool) -> "Formula":
        """Make the instruments a formula. With no intercept, a category keeps all its levels."""
        assert self.instruments is not None
        args = self._part(self.instruments).right, parse_expression(str(int(has_intercept)))
        return self._part(replace(self.instruments, op="sum", args=args, value="++"))

    @property
    def n_endogenous(self) -> int:
        return len(self._part(self.endogenous)._outline.terms) if self.endogenous else 0

    def _require_apart(self) -> None:
        """Refuse an exogenous term or an instrument that is made from an endogenous term."""
        terms = self._outline.terms
        own = [{node.text for node in term} for term in terms[-self.n_endogenous :]]
        for term in *terms[: -self.n_endogenous], *self.of_instruments(True)._outline.terms:
            parts = {part.text for node in term for part in node.walk()}
            if any(endogenous <= parts for endogenous in own):
                raise term[0].error(
                    "This is made from an instrumented term, so it is not exogenous. Move it to "
                    "the left of the last ~, and give it an instrument of its own."
                )

    def with_pi(self) -> "Formula":
        """Read `pi` as the number, for a table that has no column of that name."""
        trials = self.trials and with_pi(self.trials)
        limits = {name: with_pi(node) for name, node in self.limits.items()}
        return replace(
            self,
            outcome=with_pi(self.outcome),
            right=with_pi(self.right),
            trials=trials,
            limits=limits,
            endogenous=self.endogenous and with_pi(self.endogenous),
            instruments=self.instruments and with_pi(self.instruments),
        )

    @property
    def uncensored(self) -> Node:
        """The outcome, before any limits."""
        return self.outcome.args[0] if self.outcome.op == "censored" else self.outcome

    @cached_property
    def intercept(self) -> bool | None:
        return self._outline.intercept

    @cached_property
    def _outline(self) -> Expansion:
        return self.expand([".", ".."], lambda node: node)

    @property
    def random(self) -> list[tuple[Node, ...]]:
        return self._outline.random

    @property
    def has_smooths(self) -> bool:
        return any(node.is_call("s") for term in self._outline.terms for node in term)

    @property
    def columns(self) -> list[str]:
        """All the columns that the formula names."""
        nodes = (
            self.outcome,
            *self.limits.values(),
            self.right,
            *(node for term in self.absorbed for node in term),
            *filter(None, [self.endogenous, self.instruments]),
        )
        return [*dict.fromkeys(name for node in nodes for name in node.columns)]

    def expand(self, others: Sequence[str], resolve: Callable[[Node], Node]) -> Expansion:
        """List the terms. A dot stands for `others`, and `resolve` checks a variable's columns."""
        expander = _Expander(others, resolve)
        terms = sorted(expander.terms(self.right), key=len)
        nodes: Mapping[int, Node] = dict(expander.variables.values())
        expansion = Expansion([], [], expander.intercept, expander.random)
        grouped = {
            uncoded(variables[0]).text
            for variables in (*expander.random, *self.absorbed)
            if len(variables) == 1
        }
        for term in terms:
            variables = tuple(nodes[number] for number in sorted(term))
            if term in expander.beside and uncoded(variables[0]).text in grouped:
                continue  # Its levels have effects already.
            variables = tuple(
                sorted(variables, key=lambda node: not (node.is_call("s") or is_indicators(node)))
            )
            if not (offsets := [node for node in variables if node.is_call("offset")]):
                expansion.terms.append(variables)
            elif len(variables) > 1:
                raise offsets[0].error(
                    "An offset has no parameter, so it cannot be in an interaction."
                )
            else:
                expansion.offsets.append(require_rowwise(arguments(offsets[0])["x"], "An offset"))
        if self.endogenous:
            expansion.terms.extend(self._part(self.endogenous).expand((), resolve).terms)
        return expansion
