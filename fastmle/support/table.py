"""The table that every result shares, as text, HTML, Markdown, LaTeX and CSV."""

import copy
import html
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from fastmle.errors import InputError, printable
from fastmle.support import latex
from fastmle.support.atomic import Output, writing
from fastmle.support.spreadsheets import csv_text

WIDTH = 88
_FIRST_ROWS = 10
_TOTALS = "weight", "exposure", "actual", "expected"


def number(value: float, digits: int = 5) -> str:
    return "NA" if math.isnan(value) else f"{value:#.{digits}g}".rstrip(".")


def pvalue(p: float) -> str:
    return "<1e-300" if p < 1e-300 else number(p, 3)


def _cell(column: str, value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if column == "n_obs" or type(value) is int:
        return f"{value:,.12g}"
    if column in _TOTALS and 1e3 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return pvalue(value) if column == "pvalue" else number(value)


def _starts_with(header: bytes, path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(header)) == header


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#!])", r"\\\1", html.escape(text, quote=False))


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
        """Return the table as a fragment of an HTML page."""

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
        """Return a Markdown pipe table, with any notes around it."""
        header, *body = ([_markdown(cell.strip()) for cell in row] for row in self._table)
        sides = [":--" if is_left else "--:" for is_left in self._is_left()]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [header, sides, *body])
        above, below = (
            "  \n".join(map(_markdown, lines)) for lines in (self._heading, self._notes())
        )
        return "\n\n".join(filter(None, [above, table, below]))

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """Return a `tabular` that needs no package, with aligned decimal points and notes below.

        With a `caption` or a `label` it is inside a `table`.
        """
        if label is not None and not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
            raise InputError(f"label={label!r} is no key for LaTeX. Write it as in 'tab:main'.")
        notes = (
            f"\n\\smallskip{{\\footnotesize {latex.escaped(text)}\\par}}" for text in self._notes()
        )
        body = "\n".join([latex.tabular(self._table, self._is_left(), self._rules), *notes])
        return latex.floated(body, caption, label) if caption or label else body

    def _plain_columns(self) -> dict[str, list[Any]]:
        return self._columns

    def to_csv(self, path: Any = None) -> str:
        """Return the columns as CSV text, with all their digits, and write it to any `path`.

        Text that a spreadsheet would run or misread gets a leading apostrophe. A file is replaced
        only if it has the same header.
        """
        columns = self._plain_columns()
        header, body = csv_text([[*columns]]), csv_text(zip(*columns.values(), strict=True))
        if path is not None:
            output = Output("a table with these columns", partial(_starts_with, header.encode()))
            with writing(path, output) as file:
                file.write((header + body).encode())
        return header + body

    def to_dict(self) -> dict[str, Any]:
        """Return each column as a list of plain Python values."""
        return copy.deepcopy(self._plain_columns())

    def to_frame(self) -> Any:
        """Return the columns as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns)


@dataclass(frozen=True, repr=False)
class RowTable(Table):
    """A table with a row for each row of data. Its columns are arrays, and its first rows print."""

    @classmethod
    def of(cls, columns: Mapping[str, Any], shown: Sequence[str], title: str) -> "RowTable":
        """Make the table from its columns. `shown` has their short names, for the header."""
        first = next(iter(columns.values()))
        is_lazy = hasattr(first, "dask")
        cells = [
            [] if is_lazy else [*map(number, column[:_FIRST_ROWS])] for column in columns.values()
        ]
        footing = ["The columns are Dask arrays."] * is_lazy
        if not is_lazy and len(first) > _FIRST_ROWS:
            footing = [f"The first {_FIRST_ROWS} of {len(first):,} rows. to_frame() has them all."]
        rows = [[*map(printable, shown)], *zip(*cells, strict=True)]
        return cls([title], rows, footing, {**columns}, _n_labels=0)

    def __getitem__(self, column: str) -> Any:
        return (dict(zip(self._table[0], self._columns.values(), strict=True)) | self._columns)[
            column
        ]

    def _arrays(self) -> dict[str, Any]:
        if not hasattr(next(iter(self._columns.values())), "dask"):
            return self._columns
        import dask

        return dict(dask.compute(self._columns)[0])

    def _plain_columns(self) -> dict[str, list[Any]]:
        return {name: column.tolist() for name, column in self._arrays().items()}

    def to_dict(self) -> dict[str, Any]:
        return self._plain_columns()

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self._arrays())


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
