"""Numbers as people write them: with decimal commas, thousands separators, % and currency signs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import Place
from fastmle.errors import InputError
from fastmle.support.remedies import spelt, stock

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
# With a mark in place of @: a number in which it cannot separate thousands, and one where it could.
_DECIMAL = r"^[-+]?(\d*@(\d{1,2}|\d{4,})|(0?|\d{4,})@\d+|\d*@\d+[eE][-+]?\d+)$"
_EITHER = r"^[-+]?\d{1,3}@\d{3}$"
_UNITS = "%$£€"
_SAME = "(in Python, the same options of fastmle.Csv)"


def first(mask: Any) -> int | None:
    row = pc.index(mask, True).as_py()
    return None if row < 0 else int(row)


def find_unit(sample: Sequence[str]) -> str | None:
    """The sign that most of these numbers carry. All of their column must then carry it."""
    return next((u for u in _UNITS if 2 * sum(u in text for text in sample) > len(sample)), None)


def _without_thousands(text: Any, separator: str) -> Any:
    mark = r"[\s\pZ]" if separator.isspace() else re.escape(separator)
    # Only in whole groups of three, so that a wrong flag cannot turn 1.5 into 15.
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\D\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(text, mark + r"(\d{3})", r"\1"), text)


def _first_like(text: Any, pattern: str, mark: str) -> int | None:
    if not pc.any(pc.match_substring(text, mark)).as_py():  # This is much faster.
        return None
    return first(pc.match_substring_regex(text, pattern.replace("@", re.escape(mark))))


class NumberReader:
    """The decimal mark is settled by the first numbers that show it, and holds for all files."""

    def __init__(self, options: Csv) -> None:
        self._thousands = options.thousands
        self.decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")

    def parse_plain(self, text: Any) -> np.ndarray | None:
        """The fast way, for cells that need no tidying. Otherwise None."""
        if self.decimal == "," or self._thousands:
            return None
        try:
            return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            return None

    def bare(self, text: Any, unit: str | None) -> Any:
        """Without the unit and any thousands separators. A cell that lacks the unit is spoilt."""
        thousands = self._thousands
        if unit:
            sign = rf"[\s\pZ]*{re.escape(unit)}[\s\pZ]*"
            text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")  # As accountants write.
            bare = pc.replace_substring_regex(
                text, rf"^([-+]?){sign}|{sign}$", r"\1", max_replacements=1
            )
            text = pc.if_else(pc.match_substring(text, unit), bare, "?")
            thousands = thousands or ("," if unit in "$£" and self.decimal != "," else None)
        return _without_thousands(text, thousands) if thousands else text

    def find_decimal(self, columns: Mapping[str, Any], place: Place, doubts_points: bool) -> None:
        """Where semicolons separate the fields, 1.234 is as ambiguous as 1,234 is anywhere."""
        for text in columns.values():
            for mark in ".,":
                pattern = _DECIMAL if mark == "," or doubts_points else "@"
                if _first_like(text, pattern, mark) is not None:
                    self.decimal = mark
                    return
        for name, text in columns.items():
            for mark in ".,":
                if (row := _first_like(text, _EITHER, mark)) is not None:
                    raise InputError(
                        f"{place(row)}, column {name!r}: {text[row].as_py()!r} is ambiguous. Pass "
                        f"--decimal {mark} if that is a decimal mark, or --thousands {mark} if it "
                        f"is not {_SAME}."
                    )

    def parse(self, text: Any, unit: str | None, name: str, cells: Any, place: Place) -> np.ndarray:
        """`text` is bare, and `cells` are the same as they were written."""
        if self.decimal == ",":  # A point must fail, as it may stand for thousands.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        if unit == "%":  # Dividing by 100 would round twice.
            text = pc.binary_join_element_wise(text, "e-2", "")
        try:
            return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            row = first(pc.invert(pc.match_substring_regex(text, _NUMBER))) or 0
            cause = _why_no_number(cells[row].as_py().strip(), unit)
            raise InputError(f"{place(row)}, column {name!r}: {cause}") from None


def _why_no_number(text: str, unit: str | None) -> str:
    if unit and unit not in text and any(map(str.isdigit, text)):
        return f"{text!r} lacks the {unit} that the rest of the column has. Write them all alike."
    if re.fullmatch(r"[-+]?[\d.,'\s]*\d[.,'\s]\d[\d.,]*", text.strip(f"{unit or ''} ")):
        return (
            f"{text!r} has separators that do not match the other numbers'. Name them with "
            f"--decimal and --thousands {_SAME}."
        )
    return (
        f"{text!r} is not a number, unlike the rest of the column. Correct it, or "
        f"{stock('make_category')}. If it means missing, list it in "
        f"{spelt('missing_values', ...)}."
    )
