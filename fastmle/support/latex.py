"""Write cells as LaTeX that needs no package. Numbers take two columns, which meet at the point."""

import re
from collections.abc import Collection, Sequence

_ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}", "`": "\\`{}"}
_ESCAPES |= {
    c: f"\\text{name}{{}}"
    for c, name in zip(
        "\\~^<>|", "backslash asciitilde asciicircum less greater bar".split(), strict=True
    )
}
_NUMBER = re.compile(r"(\(?<?-?[\d,]+)((?:\.\d+)?(?:e[-+]\d+)?\)?)(\**)")
_INTERVAL = re.compile(r"(\[-?[\d.e+-]+,) (-?[\d.e+-]+\])")


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_ESCAPES.get(c, c) for c in text))


def _digits(text: str) -> str:
    text = re.sub(r"(?<!e)-", "$-$", escaped(text))
    return re.sub(r"e([-+]\d+)", lambda power: f"$\\times10^{{{int(power[1])}}}$", text)


def _halves(cell: str, has_fractions: bool) -> str:
    """Split a cell into two columns at its decimal point, or at an interval's comma.
    Words, and counts among fractions, are centred."""
    if ends := _INTERVAL.fullmatch(cell):
        return f"{_digits(ends[1])} & \\ {_digits(ends[2])}"
    if (parts := _NUMBER.fullmatch(cell)) and (parts[2] or parts[3] or not has_fractions):
        stars = f"$^{{{parts[3]}}}$" * bool(parts[3])
        return f"{_digits(parts[1])} & {_digits(parts[2])}{stars}"
    return _centred(cell)


def _centred(cell: str) -> str:
    return f"\\multicolumn{{2}}{{c}}{{{escaped(cell)}}}" if cell else " & "


def _column(cells: Sequence[str], is_text: bool) -> list[str]:
    header, *body = (cell.strip() for cell in cells)
    if is_text:
        return [*map(escaped, (header, *body))]
    has_fractions = any("." in cell for cell in body)
    return [_centred(header), *(_halves(cell, has_fractions) for cell in body)]


def tabular(rows: Sequence[Sequence[str]], is_text: Sequence[bool], rules: Collection[int]) -> str:
    """Write a `tabular`. The first row is the header, and the rows in `rules` get a line above."""
    columns = map(_column, zip(*rows, strict=True), is_text)
    lines = [
        f"\\begin{{tabular}}{{{''.join('l' if has_text else 'r@{}l' for has_text in is_text)}}}"
    ]
    for k, cells in enumerate(zip(*columns, strict=True)):
        lines += ["\\hline"] * (k < 2 or k in rules) + [f"{' & '.join(cells)} \\\\"]
    return "\n".join([*lines, "\\hline", "\\end{tabular}"])


def floated(body: str, caption: str | None, label: str | None) -> str:
    """Wrap `body` in a `table` float. The label is a key for \\ref, and is never printed."""
    lines = ["\\begin{table}[htbp]", "\\centering", f"\\caption{{{escaped(caption or '')}}}"]
    lines += [f"\\label{{{label}}}"] * bool(label)
    return "\n".join([*lines, "\\medskip", body, "\\end{table}"])
