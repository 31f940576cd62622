"""CSV whose text a spreadsheet will neither run nor turn into something else."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

FORMULA, NUMBER = r"^(\s*[-+=@]|[\t\r])", r"^[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"
# A spreadsheet would read (0.12) as -0.12, the band 1-3 as a date, and the code 007 as 7.
_MISREAD = re.compile(r"\([\d.,e+-]+\)|\d\d?[-/]\d\d?|0\d+")


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return None if isinstance(value, float) and math.isnan(value) else value
    is_formula = re.match(FORMULA, value) and not re.match(NUMBER, value)
    return f"'{value}" if is_formula or _MISREAD.fullmatch(value) else value


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Write rows as CSV text. Numbers keep all their digits, and a missing one is empty."""
    csv.writer(text := io.StringIO()).writerows([*map(_cell, row)] for row in rows)
    return text.getvalue()
