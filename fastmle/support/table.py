"""The table that every result shares, as text, HTML, Markdown and LaTeX."""

import copy
import html
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fastmle.errors import printable

WIDTH = 88
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}", "`": "\\`{}"}
_LATEX |= {
    c: f"\\text{name}{{}}"
    for c, name in zip(
        "\\~^<>|", "backslash asciitilde asciicircum less greater bar".split(), strict=True
    )
}


def number(value: float, digits: int = 5) -> str:
    return "NA" if math.isnan(value) else f"{value:#.{digits}g}".rstrip(".")


def pvalue(p: float) -> str:
    return "<1e-300" if p < 1e-300 else number(p, 3)


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if column == "n_obs" or type(value) is int:
        return f"{value:,.12g}"
    return pvalue(value) if column == "pvalue" else number(value)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#!])", r"\\\1", html.escape(text, quote=False))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(c, c) for c in text))


@dataclass(frozen=True, repr=False)
class Table:
    """A result that prints, and renders in a notebook. `table["estimate"]` is one of its
    columns."""

    _heading: Sequence[str]
    _table: Sequence[Sequence[str]]  # The cells as they are shown. The first row is the header.
    _footing: Sequence[str]
    _columns: dict[str, list[Any]]
    _facts: dict[str, Any] = field(default_factory=dict)
    _n_labels: int = 1  # The first columns, which are text.
    _rules: Sequence[int] = ()  # The rows of `_table` that have a line above them.

    _ends_in_remarks: ClassVar[bool] = False

    def __getitem__(self, column: str) -> list[Any]:
        return [*self._columns[column]]

    def _remarks(self) -> list[tuple[str, str]]:
        notes = [("Note", text) for text in self._facts.get("notes", ())]
        return [("Warning", text) for text in self._facts.get("warnings", ())] + notes

    def _is_left(self) -> list[bool]:
        count = len(self._table[0])
        return [
            k < self._n_labels or (self._ends_in_remarks and k == count - 1) for k in range(count)
        ]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._table, strict=True)]
        lines = [*self._heading, *[""] * bool(self._heading)]
        for k, row in enumerate(self._table):
            sized = zip(row, widths, self._is_left(), strict=True)
            cells = [
                cell.ljust(width) if is_left else cell.rjust(width)
                for cell, width, is_left in sized
            ]
            if self._ends_in_remarks:
                cells[-2:] = [" ".join(cells[-2:])]
            lines += ["-" * len("  ".join(cells))] * (k in self._rules) + [
                "  ".join(cells).rstrip()
            ]
        lines += [*[""] * bool(self._footing), *self._footing]
        for kind, text in self._remarks():
            lines += ["", *textwrap.wrap(f"{kind}: {printable(text)}", WIDTH)]
        return "\n".join(lines)

    def to_html(self) -> str:
        """A fragment of a page."""

        def paragraph(lines: Sequence[str]) -> str:
            text = "<br>".join(map(html.escape, lines))
            return f'<p style="white-space:pre-wrap">{text}</p>' * bool(lines)

        def row(k: int, tag: str) -> str:
            style = "padding:0 .6em" + ";border-top:1px solid" * (k in self._rules)
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{"left" if is_left else "right"};{style}">'
                    f"{html.escape(cell)}</{tag}>"
                    for cell, is_left in zip(self._table[k], self._is_left(), strict=True)
                )
            )

        rows = "".join(row(k, "td") for k in range(1, len(self._table)))
        warnings = (f"<p><b>{kind}:</b> {html.escape(text)}</p>" for kind, text in self._remarks())
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="font-variant-numeric:tabular-nums">'
            f"{paragraph(self._heading)}<table><thead>{row(0, 'th')}</thead><tbody>{rows}"
            f"</tbody></table>{paragraph(self._footing)}{''.join(warnings)}</div>"
        )

    _repr_html_ = to_html

    def _notes(self) -> list[str]:
        return [*self._footing, *(f"{kind}: {printable(text)}" for kind, text in self._remarks())]

    def to_markdown(self) -> str:
        """A pipe table, with any notes around it."""
        header, *body = ([_markdown(cell.strip()) for cell in row] for row in self._table)
        sides = [":--" if is_left else "--:" for is_left in self._is_left()]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [header, sides, *body])
        above, below = ("  \n".join(map(_markdown, its)) for its in (self._heading, self._notes()))
        return "\n\n".join(filter(None, [above, table, below]))

    def to_latex(self) -> str:
        """A `tabular` environment that needs no package, with any notes under it."""
        lines = [f"\\begin{{tabular}}{{{''.join('rl'[left] for left in self._is_left())}}}"]
        for k, row in enumerate(self._table):
            lines += ["\\hline"] * (k < 2 or k in self._rules)
            cells = [_latex(cell.strip()) for cell in row]
            for j in range(self._n_labels, len(cells) if k else 0):
                stars = re.sub(
                    r"(\{\*\})+$", lambda m: f"\\rlap{{$^{{{'*' * (len(m[0]) // 3)}}}$}}", cells[j]
                )
                cells[j] = re.sub("^-", "$-$", stars)
            lines.append(f"{' & '.join(cells)} \\\\")
        notes = (f"\n{{\\footnotesize {_latex(text)}}}" for text in self._notes())
        return "\n".join([*lines, "\\hline", "\\end{tabular}", *notes])

    def to_dict(self) -> dict[str, Any]:
        """Each column as a list of plain Python values."""
        return copy.deepcopy(self._columns)

    def to_frame(self) -> Any:
        """As a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns)


def table_of(
    labels: Mapping[str, Sequence[Any]],
    numbers: Mapping[str, Sequence[Any]],
    heading: Sequence[str] = (),
    footing: Sequence[str] = (),
) -> Table:
    cells = [
        [printable(name), *("(missing)" if v is None else printable(str(v)) for v in values)]
        for name, values in labels.items()
    ]
    cells += [[name, *(_cell(name, v) for v in values)] for name, values in numbers.items()]
    columns = {name: [*values] for name, values in {**labels, **numbers}.items()}
    return Table(heading, [*zip(*cells, strict=True)], footing, columns, _n_labels=len(labels))
