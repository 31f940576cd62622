"""Parse a formula or a condition into a tree, by precedence climbing (Pratt 1973)."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fastmle.errors import FormulaError, InputError, printable

MOST_CHARACTERS, MOST_DEPTH = 100_000, 50
LONGEST_RANGE, _MOST_IN_RANGES = 10_000, 50_000
_TOKEN = re.compile(
    r"""\s*(?:
    (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<name>(?:[^\W\d]|\.[^\W\d])[\w.]*)
    |(?P<quoted>`(?:[^`]|``)*`)
    |(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    |(?P<sign>%in%|%%|%/%|\*\*|[<>=!]=|&&|\|\||[-+*/:^~!&|<>=,()\[\].])
    |(?P<end>\Z)
    |(?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {"**": "^", "&&": "&", "||": "|", "and": "&", "or": "|", "not": "!", "%in%": "in"}
# R's precedence. `in` binds as a comparison does, and `%in%` as it does in R.
_NOT, _COMPARISON, _SUM, _NEGATION = 3, 4, 5, 9
_PRECEDENCE = {
    "|": 1,
    "&": 2,
    "+": _SUM,
    "-": _SUM,
    "*": 6,
    "/": 6,
    "%%": 7,
    "%/%": 7,
    ":": 8,
    "^": 10,
}
_PRECEDENCE |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "in", "not in"], _COMPARISON)
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False, "Inf": math.inf}
_CONSTANTS |= {"np.inf": math.inf, "np.pi": math.pi}
PI = "pi"  # It is parsed as a column, and is the number only where a table has no such column.
OTHER_NAMES = {"C": "factor", "as.factor": "factor", "relevel": "factor", "is.na": "is_missing"}
OTHER_NAMES |= {"i": "factor"}  # See `data/formula/indicators.py`.


@dataclass(frozen=True)
class Node:
    """`op` is an operator, or column, constant, list, call, group, sum, negate or dot."""

    op: str
    text: str  # As it was written, with the usual spaces. It names the node's parameters.
    args: tuple["Node", ...] = ()
    value: Any = None  # A column's or function's name, a constant, or the signs of a sum.
    keywords: tuple[str | None, ...] = ()  # The names of a call's arguments.
    source: str = field(default="", compare=False, repr=False)
    at: int = field(default=0, compare=False, repr=False)
    depth: int = field(default=1, compare=False, repr=False)

    def walk(self) -> Iterator["Node"]:
        """Yield every node below this one, and then this one."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(node.value for node in self.walk() if node.op == "column")]

    def is_call(self, *names: str) -> bool:
        return self.op == "call" and self.value in names

    def error(self, message: str) -> FormulaError:
        return error_at(self.source, self.at, message)


def error_at(source: str, at: int, message: str) -> FormulaError:
    start, flat = max(0, at - 50), re.sub(r"\s", " ", source[: at + 30])
    before = "..." * (start > 0) + printable(flat[start:at])
    after = printable(flat[at:]) + "..." * (len(source) > len(flat))
    return FormulaError(f"{message}\n  {before}{after}\n  {' ' * len(before)}^")


def quoted(name: str) -> str:
    """A column's name as a formula writes it."""
    token = _TOKEN.fullmatch(name)
    is_plain = token and token["name"] == name and name not in {*_CONSTANTS, *_SYNONYMS, "in"}
    return name if is_plain else "`{}`".format(name.replace("`", "``"))


def column_node(name: str) -> Node:
    return Node("column", quoted(name), value=name)


def with_pi(node: Node) -> Node:
    """Replace the column `pi` with the number, throughout the tree."""
    if node.op == "column" and node.value == PI:
        return replace(node, op="constant", value=math.pi)
    return replace(node, args=tuple(map(with_pi, node.args))) if PI in node.columns else node


def _number(text: str) -> float | int:
    """Parse a number as a float, or as an int if it is an integer that a float would round."""
    is_long = text.isdigit() and 15 < len(text) < 38 and int(text) != float(text)
    return int(text) if is_long else float(text)


class _Token(NamedTuple):
    kind: str
    text: str
    at: int

    @property
    def op(self) -> str | None:
        return _SYNONYMS.get(self.text, self.text) if self.kind in ("sign", "name") else None


def _tokens(
    source: str, name_at: Callable[[int], tuple[str, int] | None] | None
) -> Iterator[_Token]:
    at, kind = 0, ""
    while kind != "end":
        match: Any = _TOKEN.match(source, at)
        kind, at = match.lastgroup, match.end()
        start = match.start(kind)
        # A name wins over a number only if it is longer, so that 1 stays a number.
        if name_at and (found := name_at(start)) and (kind != "number" or found[1] > at):
            kind, at = "quoted", found[1]
            yield _Token(kind, "`{}`".format(found[0].replace("`", "``")), start)
        else:
            yield _Token(kind, match[kind], start)


class Parser:
    """The parser. `name_at` gives any name that starts at a place, signs and all, and its end."""

    def __init__(
        self, source: str, name_at: Callable[[int], tuple[str, int] | None] | None = None
    ) -> None:
        # Spaces do not count, as a node's text gains some, and is parsed again.
        if len(source) > 4 * MOST_CHARACTERS or len(source.replace(" ", "")) > MOST_CHARACTERS:
            raise InputError(
                f"The formula has {len(source):,} characters, and the limit is "
                f"{MOST_CHARACTERS:,}. Write . for all the other columns."
            )
        self._tokens = [*_tokens(source, name_at)]
        self._source, self._next, self._nesting, self._n_in_ranges = source, 0, 0, 0.0

    def _peek(self, ahead: int = 0) -> _Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def _take(self) -> _Token:
        self._next += 1
        return self._peek(-1)

    def _unexpected(self, wanted: str) -> FormulaError:
        token = self._peek()
        found = "the end" if token.kind == "end" else repr(token.text[:40])
        hint = ""
        if token.text == "=":
            hint = " To compare, write ==."
        elif token.text == "~":
            hint = " A second ~ is for instruments, as in y ~ x | price ~ z."
        elif token.text == "[":
            hint = " For a slope in each group, write C(g):x before any bar."
        elif token.text in ("'", '"', "`"):
            hint = " That quote is never closed."
        elif token.kind in ("name", "number", "other"):
            hint = " Put backticks round a name that has spaces or signs in it."
        return error_at(self._source, token.at, f"Expected {wanted}, but found {found}.{hint}")

    def accept(self, text: str) -> bool:
        is_next = self._peek().text == text
        self._next += is_next
        return is_next

    def expect(self, text: str) -> None:
        if self._peek().text != text:
            raise self._unexpected(repr(text) if text else "an operator or the end")
        self._take()

    def _too_deep(self, at: int) -> FormulaError:
        message = f"This is nested over {MOST_DEPTH} deep, which is the limit. Simplify it."
        return error_at(self._source, at, message)

    def _node(self, token: _Token, op: str, text: str, args: Any = (), *rest: Any) -> Node:
        depth = 1 + max((arg.depth for arg in args), default=0)
        if depth > MOST_DEPTH:
            raise self._too_deep(token.at)
        return Node(op, text, tuple(args), *rest, source=self._source, at=token.at, depth=depth)  # type: ignore[misc]

    def _count_range(self, token: _Token, first: Any, last: Any) -> None:
        """Limit the values in all ranges. A range whose ends are not plain numbers, such as -5:5,
        counts as a tenth of the longest."""
        is_plain = {type(first), type(last)} == {float}
        self._n_in_ranges += (
            min(abs(last - first), LONGEST_RANGE) if is_plain else LONGEST_RANGE / 10
        )
        if self._n_in_ranges > _MOST_IN_RANGES:
            message = f"The ranges hold over {_MOST_IN_RANGES:,} values, which is the limit."
            raise error_at(self._source, token.at, f"{message} Compare with their ends.")

    def _arguments(self, closing: str) -> tuple[list[Node], list[str | None], str]:
        args, keywords = [], list[str | None]()
        while self._peek().text != closing:
            is_named = self._peek().kind == "name" and self._peek(1).text == "="
            keywords.append(self._peek().text if is_named else None)
            self._next += 2 * is_named
            args.append(self.expression())
            if self._peek().text != ",":
                break
            self._take()
        self.expect(closing)
        pairs = zip(keywords, args, strict=True)
        return args, keywords, ", ".join(f"{key}={a.text}" if key else a.text for key, a in pairs)

    def _bracketed(self, token: _Token) -> Node:
        closing = "]" if token.text == "[" else ")"
        args, keywords, text = self._arguments(closing)
        if any(keywords):
            raise error_at(
                self._source, token.at, "Only a function takes name=. To compare, write ==."
            )
        is_group = closing == ")" and len(args) == 1
        return self._node(token, "group" if is_group else "list", token.text + text + closing, args)

    def _operand(self) -> Node:
        token = self._peek()
        kind, text, op = token.kind, token.text, token.op
        is_sign = kind == "sign" and text in ("(", "[", ".", "-", "+", "!", "~")
        if not (is_sign or kind in ("number", "name", "quoted", "text")):
            raise self._unexpected("a column, a number or a function")
        self._take()
        if op in ("!", "~"):
            arg = self.expression(_NOT)
            return self._node(token, "!", text + " " * (kind == "name") + arg.text, [arg])
        if op in ("-", "+"):
            arg = self.expression(_NEGATION)
            return self._node(token, "negate" if op == "-" else "group", text + arg.text, [arg])
        if is_sign:
            return self._node(token, "dot", text) if op == "." else self._bracketed(token)
        if kind == "name" and self._peek().text == "(":
            self._take()
            args, keywords, inner = self._arguments(")")
            name = OTHER_NAMES.get(text, text.removeprefix("np."))
            op = "list" if name == "c" else "call"
            return self._node(token, op, f"{text}({inner})", args, name, tuple(keywords))
        if kind == "text":
            return self._node(
                token, "constant", text, (), re.sub(r"\\([\\'\"])", r"\1", text[1:-1])
            )
        if kind == "number" or text in _CONSTANTS:
            value = _number(text) if kind == "number" else _CONSTANTS[text]
            return self._node(token, "constant", text, (), value)
        name = text[1:-1].replace("``", "`") if kind == "quoted" else text
        return self._node(token, "column", quoted(name), (), name)

    def _sum(self, first: Node) -> Node:
        """Parse a sum as one node, so that a sum of many terms is not deep."""
        token, args, signs, texts = self._peek(), [first], "+", [first.text]
        while self._peek().op in ("+", "-"):
            signs += self._take().text
            args.append(self.expression(_SUM))
            texts += signs[-1], args[-1].text
        return self._node(token, "sum", " ".join(texts), args, signs)

    def expression(self, floor: int = 0) -> Node:
        """Parse up to the next operator that binds no tighter than `floor`."""
        self._nesting += 1
        if self._nesting > MOST_DEPTH:
            raise self._too_deep(self._peek().at)
        left, has_compared = self._operand(), False
        while True:
            token, is_not_in = (
                self._peek(),
                (self._peek().text, self._peek(1).text) == ("not", "in"),
            )
            op, text = ("not in",) * 2 if is_not_in else (token.op or "", token.text)
            precedence = _PRECEDENCE["%%"] if text == "%in%" else _PRECEDENCE.get(op, 0)
            if precedence <= floor:
                break
            if precedence == _SUM:
                left = self._sum(left)
                continue
            if has_compared and precedence == _COMPARISON:
                raise error_at(
                    self._source, token.at, "Comparisons do not chain. Join them with &."
                )
            has_compared, self._next = precedence == _COMPARISON, self._next + 1 + is_not_in
            right = self.expression(precedence - (op == "^"))
            if op == ":" and not (left.columns or right.columns):
                self._count_range(token, left.value, right.value)
            space = "" if op in ("^", ":") else " "
            left = self._node(token, op, space.join([left.text, text, right.text]), [left, right])
        self._nesting -= 1
        return left


def parse_expression(source: str) -> Node:
    node = (parser := Parser(source)).expression()
    parser.expect("")
    return node


def parse_equations(source: str, name_at: Callable[[int], tuple[str, int] | None]) -> list[Node]:
    """The sides of a = b = c."""
    sides = [(parser := Parser(source, name_at)).expression(_COMPARISON)]
    while parser.accept("==") or parser.accept("="):
        sides.append(parser.expression(_COMPARISON))
    parser.expect("")
    return sides


class Sides(NamedTuple):
    """What follows the ~ of y ~ right | absorbed | endogenous ~ instruments."""

    right: Node
    absorbed: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None


def parse_sides(source: str) -> tuple[Node, Sides]:
    """The two sides of a formula's first ~."""
    if source.lstrip().startswith("~"):
        raise error_at(source, source.index("~"), "The formula has no outcome. Write y ~ x.")
    left = (parser := Parser(source)).expression()
    parser.expect("~")
    return left, _after_tilde(parser)


def parse_right_side(source: str) -> Sides:
    """Parse a formula that has no outcome, and so may leave out its ~."""
    if not (parser := Parser(source)).accept("~") and re.match(r"[^`'\"]*~", source):
        raise error_at(source, 0, "Only the main formula has an outcome. Write ~ x.")
    return _after_tilde(parser)


def _after_tilde(parser: Parser) -> Sides:
    parts, instruments = [parser.expression(_PRECEDENCE["|"])], None
    while parser.accept("|"):
        parts.append(parser.expression(_PRECEDENCE["|"]))
    if len(parts) > 1 and parser.accept("~"):
        instruments = parser.expression(_PRECEDENCE["|"])
    if (instruments and parser.accept("|")) or len(parts) > 2 + bool(instruments):
        raise parts[-1].error(
            "A formula takes one bar for absorbed factors, which + joins, and then one for "
            "instruments, as in y ~ x | firm + year | price ~ z."
        )
    parser.expect("")
    endogenous = parts.pop() if instruments else None
    return Sides(parts[0], parts[1] if len(parts) > 1 else None, endogenous, instruments)
