"""fixest's i(year, treated, ref=2009), which stands for i(year, ref=2009):treated.

The first part is a factor() whose reference is always left out, whatever the other terms are.
"""

from typing import Any

from fastmle.data.formula.calls import arguments, constant_of
from fastmle.expression.syntax import Node, parse_expression

_USAGE = "Write i(year, treated, ref=2009). The second column and `ref` may be left out."


def is_indicators(node: Node) -> bool:
    return node.is_call("factor") and node.text.startswith("i(")


def _pooled(x: Node, refs: Node) -> str:
    """Write i()'s arguments. Several references merge into the first, as never-treated units
    often have a code."""
    listed = refs.args if refs.op == "list" else (refs,)
    if len(listed) == 1:
        if isinstance(constant_of(listed[0]), tuple):
            raise refs.error("List the references, as in ref=c(-1, -1000).")
        return f"{x.text}, ref={listed[0].text}"
    operand = x.text if x.op in ("column", "call", "group") else f"({x.text})"
    return f"ifelse({operand} in {refs.text}, {listed[0].text}, {operand}), ref={listed[0].text}"


def parts_of_indicators(call: Node) -> list[Node]:
    """Split an i() call into its factor, and then any column that multiplies it."""
    pairs = [*zip(call.keywords, call.args, strict=True)]
    given = {key: arg for key, arg in pairs if key}
    places = [name for name in ("factor_var", "var", "ref") if name not in given]
    given |= dict(zip(places, (arg for key, arg in pairs if not key), strict=False))
    if "var" in given and "ref" not in given and not given["var"].columns:
        given["ref"] = given.pop("var")
    x, multiplier, refs = (given.pop(name, None) for name in ("factor_var", "var", "ref"))
    if given or x is None or len(pairs) > sum(map(bool, (x, multiplier, refs))):
        raise call.error(_USAGE)
    parts = [parse_expression(f"i({_pooled(x, refs) if refs else x.text})")]
    if multiplier is not None:
        is_variable = multiplier.op in ("column", "call")
        parts.append(multiplier if is_variable else parse_expression(f"I({multiplier.text})"))
    return parts


def has_own_reference(node: Node) -> bool:
    return is_indicators(node) and "ref" in node.keywords


def _pooling(node: Node) -> Node | None:
    """The test that `_pooled` wrote, if there are several references."""
    x = arguments(node)["x"]
    is_pooled = x.is_call("ifelse") and x.args[0].op == "in" and x.args[0].args[0] == x.args[-1]
    return x.args[0] if is_pooled else None


def pooled_references(node: Node) -> list[Any]:
    test = _pooling(node) if is_indicators(node) else None
    return [*map(constant_of, test.args[1].args)] if test else []


def subject_of(node: Node) -> Node:
    """Return the expression whose levels an i() call takes, before references are pooled."""
    return test.args[0] if (test := _pooling(node)) else arguments(node)["x"]


def stem_of(node: Node) -> str:
    """Return what the names of an i() call's parameters start with, or "" for any other node."""
    if not is_indicators(node):
        return ""
    x = subject_of(node)
    return str(x.value) if x.op == "column" else x.text
