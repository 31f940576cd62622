"""Numbers as people write them: with decimal commas, thousands separators, % and currency signs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import Place, looks_numeric
from fastmle.errors import InputError
from fastmle.support.remedies import spelt, stock

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
# With a mark in place of @: a number in which it cannot separate thousands, and one where it could.
_DECIMAL = r"^[-+]?(\d*@(\d{1,2}|\d{4,})|(0?|\d{4,})@\d+|\d*@\d+[eE][-+]?\d+)$"
_EITHER = r"^[-+]?\d{1,3}@\d{3}$"
# Numbers that show both marks: @ separates their thousands, so # is the decimal mark.
_GROUPED = r"^[-+]?[1-9]\d{0,2}(@\d{3})+(@\d{3}|#\d+)$"
_OTHER_MARK = {".": ",", ",": "."}
_SPACING = r"[\s\pZ'\x{2019}]"  # These characters can only separate thousands.
_UNITS = "%$£€¥₹"
_SIGNS = re.compile(rf"\s*[{_UNITS}]\s*")
_AMOUNT = r"(?P<number>[-+]?\d[\d.,]*|\.\d+)"
_MEASURES = (
    re.compile(rf"[<>~]?\s*{_AMOUNT}\s*(?P<unit>(°|[^\W\d])[^\s\d]{{0,11}}[23]?)"),
    re.compile(
        rf"(?P<unit>USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?|[A-Z]{{1,2}}\$)\s*{_AMOUNT}"
    ),
)
# Amounts with at most this many distinct numbers, such as 36 and 60 months, are plausible levels.
_FEW_WHOLE, _FEW_FRACTIONS = 20, 8


def first(mask: Any) -> int | None:
    row = pc.index(mask, True).as_py()
    return None if row < 0 else int(row)


def is_number_like(text: Any) -> bool:
    """Tell whether text looks like a number. Accountants' formats put a % or currency sign
    anywhere, with spaces round it, and write 0 as a dash."""
    if not isinstance(text, str):
        return False
    bare, n_signs = _SIGNS.subn("", text.replace("\u2019", "'"), 1)
    return looks_numeric(bare) or (n_signs > 0 and bare.strip() == "-")


def find_measure(texts: Sequence[str]) -> str | None:
    """Return an example, such as 2.5 mg, if these distinct cells are many amounts in few units."""
    found = [match for text in texts for form in _MEASURES if (match := form.fullmatch(text))]
    numbers, units = {m["number"] for m in found}, {m["unit"].lower() for m in found}
    few = _FEW_FRACTIONS if any(not n.isdigit() for n in numbers) else _FEW_WHOLE
    is_measure = 2 * len(found) > len(texts) and len(numbers) > few and len(units) <= 3
    return found[0][0] if is_measure else None


def find_unit(sample: Sequence[str]) -> str | None:
    """Find the % or currency sign that most of the sample carries. Every cell must then have it."""
    return next((u for u in _UNITS if 2 * sum(u in text for text in sample) > len(sample)), None)


def _without_thousands(text: Any, mark: str) -> Any:
    """Remove thousands separators. `mark` is a regular expression for the separator."""
    # Only in whole groups of three, so that a wrong flag cannot turn 1.5 into 15.
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\D\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(text, mark + r"(\d{3})", r"\1"), text)


def _first_like(text: Any, pattern: str, mark: str) -> int | None:
    if not pc.any(pc.match_substring(text, mark)).as_py():  # This is much faster.
        return None
    pattern = pattern.replace("@", re.escape(mark)).replace("#", re.escape(_OTHER_MARK[mark]))
    return first(pc.match_substring_regex(text, pattern))


class NumberReader:
    """Parses numbers. The first numbers that show a decimal mark settle it, for all the files."""

    def __init__(self, options: Csv) -> None:
        self._thousands = options.thousands
        self.decimal = options.decimal_mark
        self._grouped = set[str]()  # The columns in which the other mark separates thousands.

    def parse_plain(self, text: Any) -> np.ndarray | None:
        """Parse the cells by Arrow's fast cast, or return None if they need tidying first."""
        if self.decimal == "," or self._thousands:
            return None
        try:
            return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            return None

    def bare(self, text: Any, unit: str | None) -> Any:
        """Strip the unit and thousands separators. A cell without the unit becomes "?", to fail."""
        thousands = self._thousands
        if unit:
            sign = rf"[\s\pZ]*{re.escape(unit)}[\s\pZ]*"
            bare = pc.replace_substring_regex(
                text, rf"^([-+(\x{{2212}}]?){sign}|{sign}(\)?)$", r"\1\2", max_replacements=1
            )
            text = pc.if_else(pc.match_substring(text, unit), bare, "?")
            text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")  # As accountants write.
            text = pc.if_else(pc.equal(text, "-"), "0", text)
        if pc.any(pc.match_substring_regex(text, rf"{_SPACING}|\x{{2212}}")).as_py():
            text = _without_thousands(pc.replace_substring(text, "\u2212", "-"), _SPACING)
        if unit and unit in "$£" and not thousands and self.decimal != ",":
            thousands = ","
        return _without_thousands(text, re.escape(thousands)) if thousands else text

    def find_decimal(self, columns: Mapping[str, Any], place: Place, doubts_points: bool) -> None:
        """Set the decimal mark if these columns show it, or else refuse any ambiguous number.
        With `doubts_points`, or if any cell has a comma, 1.234 is as ambiguous as 1,234."""
        has_commas = (pc.any(pc.match_substring(text, ",")).as_py() for text in columns.values())
        doubts_points = doubts_points or any(has_commas)
        for text in columns.values():
            for mark, other in _OTHER_MARK.items():
                pattern = _DECIMAL if doubts_points else "@"
                if _first_like(text, _GROUPED, other) is not None or (
                    _first_like(text, pattern, mark) is not None
                    and _first_like(text, _GROUPED, mark) is None
                ):
                    self.decimal = mark
                    return
        for name, text in columns.items():
            for mark in ".,":
                if (row := _first_like(text, _EITHER, mark)) is not None:
                    raise InputError(
                        f"{place(row)}, column {name!r}: {text[row].as_py()!r} is ambiguous. Pass "
                        f"{spelt('decimal', mark)} if that is a decimal mark, or "
                        f"{spelt('thousands', mark)} if it is not."
                    )

    def _ungrouped(self, text: Any, name: str) -> Any:
        """Strip thousands separators, if a cell proves them or the column has only whole numbers.

        A lone 1,234 among fractions may be a slip for 1.234, so it is left to fail.
        """
        if self.decimal is None or self._thousands:
            return text
        mark = _OTHER_MARK[self.decimal]
        if name not in self._grouped and _first_like(text, "@", mark) is not None:
            is_whole = _first_like(text, "@", self.decimal) is None
            if is_whole or _first_like(text, _GROUPED, mark) is not None:
                self._grouped.add(name)
        return _without_thousands(text, re.escape(mark)) if name in self._grouped else text

    def parse(self, text: Any, unit: str | None, name: str, cells: Any, place: Place) -> np.ndarray:
        """Parse `text`, the output of `bare`. `cells` are the original cells, for messages."""
        text = self._ungrouped(text, name)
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
            f"{spelt('decimal', ...)} and {spelt('thousands', ...)}."
        )
    return (
        f"{text!r} is not a number, unlike the rest of the column. Correct it, or "
        f"{stock('make_category')}. If it means missing, list it in "
        f"{spelt('missing_values', ...)}."
    )
