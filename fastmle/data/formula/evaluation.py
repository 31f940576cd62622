"""Check an expression's calls, evaluate it on some rows, and say where it has no value."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fastmle.data.formula.functions import FUNCTIONS
from fastmle.data.formula.operators import OPERATORS
from fastmle.data.formula.splines import BSpline, NaturalSpline
from fastmle.data.formula.syntax import Node
from fastmle.data.formula.transforms import Cut, Learnt, Poly, Scale, Transform, center
from fastmle.data.formula.values import (
    BasisValues,
    MisuseError,
    absent,
    as_dates,
    as_numbers,
    from_days,
    is_date,
    is_iso_date,
    not_finite,
    to_days,
    with_missing_level,
)
from fastmle.data.readers.arrays import why_unusable
from fastmle.data.readers.table import Coded, Place, Read, plain_level
from fastmle.errors import InputError, listing

_TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "scale": Scale,
    "center": center,
    "poly": Poly,
    "bs": BSpline,
    "ns": NaturalSpline,
    "cut": Cut,
}
# These see a column's missing values, even where missing="indicator" fills them for the others.
_UNFILLED = "is_missing", "fill", "factor", "C"
# In what a cut() learnt, this says that missing values have a band. Older models fill them first.
HAS_MISSING_BAND = "has_missing_band"
# Those of fixest and mgcv, where the nearest name would lead to another model.
_FOREIGN = {
    "i": "For levels write C(g, ref=...), and for a slope in each write C(g):x.",
    "s": "For a smooth curve, write ns(x, df=5).",
    **dict.fromkeys(["l", "f", "d", "lag"], "Make lags, leads and differences as columns first."),
    **dict.fromkeys(
        ["sw", "sw0", "csw", "csw0"], "Fit each model apart, and pass them to compare."
    ),
}
_signature = cache(inspect.signature)


def nearest(name: str, names: Collection[str]) -> str:
    lower = {known.lower(): known for known in names}
    close = difflib.get_close_matches(name[:200].lower(), lower, 1, 0.5)
    return f" Did you mean {lower[close[0]]!r}?" if close else ""


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except MisuseError as error:
        raise node.error(f"In {node.text[:80]!r}, {error}") from None


def arguments(call: Node) -> dict[str, Node]:
    """By their names in the function's signature. The column is `x`."""
    if call.value not in FUNCTIONS | _TRANSFORMS:
        names = [*FUNCTIONS, *_TRANSFORMS]
        advice = (
            f" {_FOREIGN[call.value]}" if call.value in _FOREIGN else nearest(call.value, names)
        )
        raise call.error(
            f"The function {call.value[:40]!r} is not known.{advice} The "
            f"functions are {', '.join(sorted(names, key=str.lower))}."
        )
    signature = _signature(FUNCTIONS.get(call.value) or _TRANSFORMS[call.value])
    if call.value in _TRANSFORMS:
        first = inspect.Parameter("x", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        signature = signature.replace(parameters=[first, *signature.parameters.values()])
    pairs = [*zip(call.keywords, call.args, strict=True)]
    named = {key.lower().replace(".", "_"): arg for key, arg in pairs if key}
    try:
        if len(named) < sum(map(bool, call.keywords)):
            raise TypeError("an argument is given twice")
        # As in R, arguments without names fill whichever places are left.
        places = [name for name in signature.parameters if name not in named]
        unnamed = [arg for key, arg in pairs if not key]
        if len(unnamed) > len(places):
            raise TypeError("too many arguments")
        return signature.bind(**dict(zip(places, unnamed, strict=False)), **named).arguments
    except TypeError as error:
        raise call.error(
            f"{call.value}() takes {', '.join(signature.parameters)}: {error}."
        ) from None


def constant(node: Node) -> Any:
    if node.op == "column" and node.value in ("T", "F", "None", "NULL"):
        return {"T": True, "F": False}.get(node.value)
    if node.columns or any(its.op == "dot" for its in node.walk()):
        raise node.error("This must be a constant, such as 4, 'a' or c(1, 5), and not a column.")
    return Scope(lambda name: None, 1, str).value(checked(node))


@lru_cache(1024)
def transform_of(node: Node) -> Transform | None:
    if not node.is_call(*_TRANSFORMS):
        return None
    options = {name: constant(arg) for name, arg in arguments(node).items() if name != "x"}
    with blaming(node):
        return _TRANSFORMS[node.value](**options)


def operands(node: Node) -> Sequence[Node]:
    """The arguments that may vary from row to row."""
    return [arguments(node)["x"]] if node.is_call(*_TRANSFORMS, "factor", "C") else node.args


def walk(node: Node) -> Iterator[Node]:
    """Operands come before what is made of them."""
    for operand in operands(node):
        yield from walk(operand)
    yield node


def columns_of(node: Node) -> list[str]:
    return [*dict.fromkeys(its.value for its in walk(node) if its.op == "column")]


def learns(node: Node) -> bool:
    return (transform := transform_of(node)) is not None and transform.learns


def banded_columns(node: Node) -> list[str]:
    """For a cut(), the columns whose missing values leave it without an interval."""
    sees_missing = any(part.is_call(*_UNFILLED) for part in walk(node))
    return columns_of(node) if node.is_call("cut") and not sees_missing else []


def is_basis(node: Node) -> bool:
    return (transform := transform_of(node)) is not None and transform.is_basis


def checked(root: Node, may_be_basis: bool = False) -> Node:
    """Refuse all that can be refused without the data."""
    for node in walk(root):
        if node.op == "call":
            for name, arg in arguments(node).items():
                if name in ("ref", "levels"):
                    constant(arg)
        if is_basis(node) and not (node is root and may_be_basis):
            raise node.error(
                f"{node.value}() makes several columns, so it must be a term of its own."
            )
        if node.op == "dot" or (node.is_call("offset") and node is not root):
            raise node.error("This can only be a term of a formula, outside any call.")
        if transform_of(node) and not columns_of(node):
            raise node.error(f"{node.value}() needs a column.")
    return root


def readings(roots: Collection[Node]) -> dict[str, Read]:
    """How to read each column. One that serves only as codes is kept exactly, as a category."""
    wanted: dict[str, Read] = {}

    def is_words(node: Node) -> bool:
        leaves = [its for its in node.walk() if not its.args]
        return all(
            its.op == "constant" and isinstance(its.value, str) and not is_iso_date(its.value)
            for its in leaves
        )

    def visit(node: Node, as_codes: bool) -> None:
        if node.op == "column" and wanted.get(node.value) is not Read.ANY:
            wanted[node.value] = Read.CATEGORY if as_codes else Read.ANY
        is_match = node.op in ("==", "!=", "in", "not in") or node.is_call("fill")
        as_codes = node.is_call("factor", "C") or (is_match and any(map(is_words, node.args)))
        for operand in operands(node):
            visit(operand, as_codes)

    for root in roots:
        visit(root, False)
    return wanted


def numbers_for(value: Any) -> np.ndarray:
    """What a transform sees. As in R, a date is its days since 1970."""
    return np.asarray(to_days(value) if is_date(value) else as_numbers(value))


@dataclass
class Scope:
    """Some rows, on which each expression is evaluated once."""

    column: Callable[[str], Any]
    n_rows: int
    place: Place
    learnt: Mapping[str, Learnt] = field(default_factory=dict)
    # What stands for a column's missing values: its mean, or None for a level of their own.
    fills: Mapping[str, float | None] = field(default_factory=dict)
    known: Collection[str] = ()  # Expressions that `column` has too, by their text.

    def __post_init__(self) -> None:
        self._values: dict[str, Any] = {}

    def _filled(self, name: str) -> Any:
        values = self.column(name)
        if name not in self.fills:
            return values
        if (mean := self.fills[name]) is None:
            return with_missing_level(values) if isinstance(values, Coded) else values
        if is_date(values):
            return np.where(absent(values), from_days(mean), as_dates(values))
        return np.where(absent(values), mean, as_numbers(values))

    def _with_missing_band(self, node: Node, bands: Coded) -> Coded:
        filled = [name for name in columns_of(node) if name in self.fills]
        lacking = np.logical_or.reduce([absent(self.column(name)) for name in filled])
        codes = np.where(lacking, np.int16(len(bands.levels)), bands.codes)
        return replace(bands, codes=codes, levels=[*bands.levels, None])

    def _compute(self, node: Node) -> Any:
        if node.op == "constant":
            return node.value
        if node.op == "column":
            return self._filled(node.value)
        if node.text in self.known:
            return self.column(node.text)
        if transform := transform_of(node):
            x = numbers_for(self.value(operands(node)[0]))
            value = transform.apply(x, learnt := self.learnt.get(node.text, {}))
            return self._with_missing_band(node, value) if HAS_MISSING_BAND in learnt else value
        if node.op == "call":
            given = {
                name: constant(arg)
                if name in ("ref", "levels")
                else self.column(arg.value)
                if arg.op == "column" and node.value in _UNFILLED
                else self.value(arg)
                for name, arg in arguments(node).items()
            }
            return FUNCTIONS[node.value](**given)
        if node.op != "sum":
            return OPERATORS[node.op](*map(self.value, node.args))
        total = self._compute(node.args[0])
        for sign, arg in zip(node.value[1:], node.args[1:], strict=True):
            total = OPERATORS[sign](total, self._compute(arg))
        return total

    def value(self, node: Node) -> Any:
        """A constant comes as a plain float, truth value, text or tuple."""
        if node.text not in self._values:
            with blaming(node), np.errstate(all="ignore"):
                value = self._compute(node)
            is_scalar = isinstance(value, np.ndarray | np.generic) and not value.ndim
            self._values[node.text] = value.item() if is_scalar and not is_date(value) else value
        return self._values[node.text]

    def rows(self, node: Node) -> Any:
        """With a value for each row."""
        value = self.value(node)
        if isinstance(value, np.ndarray | Coded | BasisValues):
            return value
        if isinstance(value, tuple | str):
            raise node.error(
                "This has no value for each row. Put backticks, not quotes, round a name."
            )
        return np.full(self.n_rows, value)

    def _leaves(self, node: Node) -> Iterator[Node]:
        if node.op == "column" or node.text in self.known:
            yield node
        else:
            for operand in operands(node):
                yield from self._leaves(operand)

    def undefined(self, node: Node, or_missing: bool) -> np.ndarray | None:
        """A mask of the rows where it has no finite value, or None if there are none.

        Without `or_missing`, those where that is for want of some column are left out.
        """
        mask = not_finite(self.rows(node))
        if mask is None or or_missing:
            return mask
        for leaf in self._leaves(node):
            if leaf.value not in self.fills or node.is_call(*_UNFILLED):
                mask = mask & ~absent(self.column(leaf.value if leaf.op == "column" else leaf.text))
        return mask if mask.any() else None

    def _shown(self, node: Node, row: int) -> Any:
        value = self.rows(node)
        if isinstance(value, Coded):
            return None if value.codes[row] < 0 else value.levels[value.codes[row]]
        return plain_level(value[row].item())

    def _lacks(self, node: Node, row: int) -> bool:
        mask = not_finite(self.rows(node)) if columns_of(node) else None
        return mask is not None and bool(mask[row])

    def explain(self, node: Node, row: int, droppable: bool) -> InputError:
        """Name the innermost part of it that has no finite value in this row."""
        varying = [] if node.text in self.known else [n for n in operands(node) if columns_of(n)]
        if inner := next((operand for operand in varying if self._lacks(operand, row)), None):
            return self.explain(inner, row, droppable)
        if node.op == "column":
            value = None if absent(self.rows(node))[row] else self.rows(node)[row]
            return InputError(
                f"{self.place(row)}, column {node.value!r}{why_unusable(value, droppable)}"
            )
        causes = " and ".join(
            f"{n.text[:80]!r} is {listing([self._shown(n, row)])}" for n in varying
        )
        problem, remedy = "has no finite value", "Change the formula, as with log1p or clip"
        if node.is_call("cut"):
            problem, remedy = "has no interval", "Widen the breaks, as with -Inf and Inf"
        elif node.op in ("share", "trials"):
            remedy = "Give cbind() successes and failures, both 0 or more"
        elif node.is_call("factor", "C"):
            problem, remedy = "has no level", "Add it to its levels"
        return InputError(
            f"{self.place(row)}: {node.text[:80]!r} {problem}{f', as {causes}' * bool(causes)}. "
            f"{remedy}, or leave out such rows."
        )

    def require_defined(self, node: Node, or_missing: bool, droppable: bool = False) -> None:
        if (mask := self.undefined(node, or_missing)) is not None:
            raise self.explain(node, int(mask.argmax()), droppable)
