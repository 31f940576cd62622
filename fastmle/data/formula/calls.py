"""What an expression shows without any data: its calls' arguments, its columns, and mistakes."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from fastmle.data.formula.smooths import Smooth
from fastmle.data.formula.splines import BSpline, NaturalSpline
from fastmle.data.formula.transforms import (
    Cut,
    Lump,
    Poly,
    QuantileCut,
    Scale,
    Transform,
    center,
)
from fastmle.data.readers.table import Read
from fastmle.expression import graph
from fastmle.expression.functions import FUNCTIONS
from fastmle.expression.operators import OPERATORS, sum_of
from fastmle.expression.syntax import OTHER_NAMES, PI, Node, with_pi
from fastmle.expression.times import is_iso
from fastmle.expression.values import (
    MisuseError,
)

_TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "scale": Scale,
    "center": center,
    "poly": Poly,
    "bs": BSpline,
    "ns": NaturalSpline,
    "s": Smooth,
    "cut": Cut,
    "qcut": QuantileCut,
    "lump": Lump,
}
# These functions see a column's missing values, even where missing="indicator" fills them.
UNFILLED = "is_missing", "fill", "factor"
_BANDS = "cut", "qcut"
# A key in what a cut() learnt: missing values have a band. Older models fill them first.
HAS_MISSING_BAND = "has_missing_band"
# Advice for other packages' functions, where the nearest name would lead to another model.
_FOREIGN = {
    **dict.fromkeys(["Surv", "censored"], "It can only be the whole outcome of a formula."),
    "strata": "Write strata after a bar, as in Surv(time, event) ~ x | centre.",
    "cluster": "Name the column in the argument `cluster`, outside the formula.",
    "pspline": "Write ns(x, df=4) or s(x).",
    "if_else": "Write ifelse().",
    "where": "Write ifelse().",
    **dict.fromkeys(
        ["te", "ti", "t2"], "A smooth takes one column. Write s(x) + s(z), or s(x, by=z)."
    ),
    **dict.fromkeys(["l", "f", "d", "lag"], "Make lags, leads and differences as columns first."),
    **dict.fromkeys(
        ["sw", "sw0", "csw", "csw0"], "Fit each model apart, and pass them to compare."
    ),
}
_signature = cache(inspect.signature)


def nearest(name: str, names: Collection[str], cutoff: float = 0.5) -> str:
    lower = {known.lower(): known for known in names}
    close = difflib.get_close_matches(name[:200].lower(), lower, 1, cutoff)
    return f" Did you mean {lower[close[0]]!r}?" if close else ""


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except MisuseError as error:
        raise node.error(f"In {node.text[:80]!r}, {error}") from None


def arguments(call: Node) -> dict[str, Node]:
    """Match a call's arguments to the names in the function's signature. The column is `x`."""
    if call.value not in FUNCTIONS and call.value not in _TRANSFORMS:
        names = [*FUNCTIONS, *_TRANSFORMS, *OTHER_NAMES]
        advice = (
            f" {_FOREIGN[call.value]}"
            if call.value in _FOREIGN
            else nearest(call.value, names, 0.65)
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
    if "others" in signature.parameters and call.args and not any(call.keywords):
        return {"x" + "'" * k: arg for k, arg in enumerate(call.args)}
    named = {key.lower().replace(".", "_"): arg for key, arg in pairs if key}
    try:
        if len(named) < sum(map(bool, call.keywords)):
            raise TypeError("an argument is given twice")
        # As in R, arguments without names fill whichever places are left.
        places = [name for name in signature.parameters if name not in {*named, "others"}]
        unnamed = [arg for key, arg in pairs if not key]
        if len(unnamed) > len(places):
            raise TypeError("too many arguments")
        return signature.bind(**dict(zip(places, unnamed, strict=False)), **named).arguments
    except TypeError as error:
        raise call.error(
            f"{call.value}() takes {', '.join(signature.parameters)}: {error}."
        ) from None


def express(node: Node, operand: Callable[[Node], Any]) -> Any:
    """Build the graph of an operator, or a call that learns nothing, from its operands' graphs."""
    if node.op == "constant":
        return graph.constant(node.value)
    if node.op == "sum":
        return sum_of(node.value, [*map(operand, node.args)])
    if node.op != "call":
        return OPERATORS[node.op](*map(operand, node.args))
    given = {
        name: constant_of(arg) if name in ("ref", "levels") else operand(arg)
        for name, arg in arguments(node).items()
    }
    function = FUNCTIONS[node.value]
    return function(*given.values()) if "x'" in given else function(**given)


def _folded(node: Node) -> Any:
    if node.op == "column":
        return graph.constant(math.pi)
    with blaming(node):
        return express(node, _folded)


def _plain(node: Node, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_plain(node, item) for item in value)
    if not value.is_constant or value.type.is_time:
        raise node.error("This must be a number, some text or a list of those.")
    is_truth = value.type.kind == "boolean" and value.value == value.value
    return bool(value.value) if is_truth else value.value


def constant_of(node: Node) -> Any:
    """Evaluate a constant expression as a plain number, truth value, text or tuple."""
    if node.op == "column" and node.value in ("T", "F", "None", "NULL"):
        return {"T": True, "F": False}.get(node.value)
    if {*node.columns} - {PI} or any(part.op == "dot" for part in node.walk()):
        raise node.error("This must be a constant, such as 4, 'a' or c(1, 5), and not a column.")
    return _plain(node, _folded(checked(with_pi(node))))


def _require_one_curve(call: Node) -> None:
    """Refuse what only mgcv's s() takes: a second column, or a basis other than "cr"."""
    unnamed = [arg for key, arg in zip(call.keywords, call.args, strict=True) if not key]
    if len(unnamed) > 1 and unnamed[1].columns:
        raise unnamed[1].error("A smooth takes one column. Write s(x) + s(z), or s(x, by=z).")
    if "bs" in call.keywords and (kind := call.args[call.keywords.index("bs")]).value != "cr":
        raise kind.error('The only basis is "cr". Leave out bs or, for bs="re", write (1 | g).')


@lru_cache(1024)
def transform_of(node: Node) -> Transform | None:
    if not node.is_call(*_TRANSFORMS):
        return None
    if node.is_call("s"):
        _require_one_curve(node)
    options = {n: constant_of(arg) for n, arg in arguments(node).items() if n not in ("x", "by")}
    with blaming(node):
        return _TRANSFORMS[node.value](**options)


def operands(node: Node) -> Sequence[Node]:
    """The arguments that may vary from row to row."""
    return [arguments(node)["x"]] if node.is_call(*_TRANSFORMS, "factor") else node.args


def walk(node: Node) -> Iterator[Node]:
    """Yield the root and all the operands below it, each after its own operands."""
    for operand in operands(node):
        yield from walk(operand)
    yield node


def uncoded(node: Node) -> Node:
    """Strip any factor() calls, so that t, factor(t) and C(t, ref=2) all give t."""
    return uncoded(operands(node)[0]) if node.is_call("factor") else node


def columns_of(node: Node) -> list[str]:
    return [*dict.fromkeys(part.value for part in walk(node) if part.op == "column")]


def learns(node: Node) -> bool:
    return (transform := transform_of(node)) is not None and transform.learns


def banded_columns(node: Node) -> list[str]:
    """For a cut(), the columns whose missing values leave it without an interval."""
    sees_missing = any(part.is_call(*UNFILLED) for part in walk(node))
    return columns_of(node) if node.is_call(*_BANDS) and not sees_missing else []


def is_basis(node: Node) -> bool:
    return (transform := transform_of(node)) is not None and transform.is_basis


def checked(root: Node, may_be_basis: bool = False) -> Node:
    """Refuse all that can be refused without the data."""
    for node in walk(root):
        if node.op == "call":
            for name, arg in arguments(node).items():
                if name in ("ref", "levels"):
                    constant_of(arg)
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
    """Decide how to read each column. One that serves only as codes stays exact, as a category."""
    wanted: dict[str, Read] = {}

    def is_words(node: Node) -> bool:
        leaves = [part for part in node.walk() if not part.args]
        return all(
            part.op == "constant" and isinstance(part.value, str) and not is_iso(part.value)
            for part in leaves
        )

    def visit(node: Node, as_codes: bool) -> None:
        if node.op == "column" and wanted.get(node.value) is not Read.ANY:
            wanted[node.value] = Read.CATEGORY if as_codes else Read.ANY
        is_match = node.op in ("==", "!=", "in", "not in") or node.is_call("fill")
        as_codes = node.is_call("factor", "lump", "tolower", "date") or (
            is_match and any(map(is_words, node.args))
        )
        for operand in operands(node):
            visit(operand, as_codes)

    for root in roots:
        visit(root, False)
    return wanted


def require_rowwise(root: Node, what: str) -> Node:
    if learning := next(filter(learns, walk(checked(root))), None):
        raise learning.error(
            f"{what} cannot use {learning.value}(), which learns from the fitted rows. Use "
            f"constants."
        )
    return root
