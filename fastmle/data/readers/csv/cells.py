"""Give meaning to cells of text: numbers, truth values, categories and blanks."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import Column, Place, from_arrow, from_levels, looks_numeric
from fastmle.errors import InputError

BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
_NUMBERS, _TRUTHS, _WORDS = "numbers", "truth values", "words"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4})([ T].*)?|\d\d?:\d\d(:[\d.]+)?"
)
# A comma that cannot be a thousands separator, and one that could be either.
_DECIMAL_COMMA = r"^[-+]?(\d*,(\d{1,2}|\d{4,})|(0?|\d{4,}),\d+|\d*,\d+[eE][-+]?\d+)$"
_EITHER_COMMA = r"^[-+]?\d{1,3},\d{3}$"
_SAMPLE = 1000


def clean_text(text: str) -> str:
    quoted = re.fullmatch(r'\s+"(.*)"\s*', text)  # After a space, a parser keeps the quotes.
    return unicodedata.normalize("NFC", (quoted[1] if quoted else text).strip())


def _trimmed(cells: Any) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(BLANKS)), None, cells)


def _first(mask: Any) -> int | None:
    row = pc.index(mask, True).as_py()
    return None if row < 0 else int(row)


class CellReader:
    """A column's kind is settled by its first values, and holds for all the files."""

    def __init__(self, options: Csv, categories: Collection[str], numbers: Collection[str]) -> None:
        self._thousands = options.thousands
        self._decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
        self._kinds = dict.fromkeys(numbers, _NUMBERS) | dict.fromkeys(categories, _WORDS)
        self._untidy: set[str] = set()
        self.literal: set[str] = set()  # Columns in which NA is a word: those from folder names.
        self._unsure = set(numbers)  # A model's numbers may be written as truth values.

    def read(self, cells: Mapping[str, Any], place: Place) -> dict[str, Column]:
        for name in cells:
            if name not in self._kinds or name in self._unsure:
                self._settle(name, cells[name])
        return {name: self._column(name, cells, place) for name in cells}

    def _settle(self, name: str, cells: Any) -> None:
        sample = (
            (cells if name in self.literal else _trimmed(cells)).drop_null()[:_SAMPLE].to_pylist()
        )
        if not sample:
            return

        def mostly(test: Callable[[str], Any]) -> bool:
            # Distinct values count too, as one mark for 'missing' may fill most of a column.
            passed = {text for text in {*sample} if test(text)}
            return 2 * len(passed) > len({*sample}) or 2 * sum(t in passed for t in sample) > len(
                sample
            )

        if all(text.lower() in ("true", "false") for text in sample):
            self._kinds[name] = _TRUTHS
        elif name not in self._unsure:
            if mostly(_DATE.fullmatch):
                from_arrow(pa.array([], pa.date32()), name, as_category=False)  # Raises.
            self._kinds[name] = _NUMBERS if mostly(looks_numeric) else _WORDS
        self._unsure.discard(name)

    def _column(self, name: str, cells: Mapping[str, Any], place: Place) -> Column:
        kind = self._kinds.get(name, _NUMBERS)  # An unsettled one is all blank so far.
        if kind == _NUMBERS:
            return self._numbers(name, cells, place)
        coded, blanks = cells[name].dictionary_encode(), () if name in self.literal else BLANKS
        texts = [clean_text(text) for text in coded.dictionary.to_pylist()]
        words = from_levels(
            coded.indices.fill_null(-1).to_numpy(), [None if t in blanks else t for t in texts]
        )
        if kind == _WORDS:
            return words
        truths = words.lookup(
            [{"false": 0, "true": 1}.get(t.lower(), 2) for t in texts], np.nan, float
        )
        if (truths == 2).any():
            row = int((truths == 2).argmax())
            raise InputError(
                f"{place(row)}, column {name!r}: {cells[name][row].as_py()!r} is neither true nor "
                "false. Correct it, or read the column as categories with --categorical."
            )
        return truths if np.isnan(truths).any() else truths.astype(bool)

    def _numbers(self, name: str, cells: Mapping[str, Any], place: Place) -> Column:
        text = cells[name]
        if self._decimal != "," and not self._thousands and name not in self._untidy:
            try:
                numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                self._untidy.add(name)  # A cast that fails is slow.
            else:
                if self._decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
                    self._decimal = "."
                return np.asarray(numbers)

        text = _trimmed(text)
        if self._thousands:
            mark = r"[\s\pZ]" if self._thousands.isspace() else re.escape(self._thousands)
            # Only in whole groups of three, so that a wrong flag cannot turn 1.5 into 15.
            grouped = pc.match_substring_regex(
                text, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\D\d*)?$"
            )
            head = pc.replace_substring_regex(text, mark + r"(\d{3})", r"\1")
            text = pc.if_else(grouped, head, text)
        if self._decimal is None:
            self._find_decimal(name, text, cells, place)
        if self._decimal == ",":  # A point must fail, as it may stand for thousands.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        try:
            return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            row = _first(pc.invert(pc.match_substring_regex(text, _NUMBER))) or 0
            cause = _not_a_number(cells[name][row].as_py())
            raise InputError(f"{place(row)}, column {name!r}: {cause}") from None

    def _find_decimal(self, name: str, text: Any, cells: Mapping[str, Any], place: Place) -> None:
        numeric = (_trimmed(c) for other, c in cells.items() if self._kinds.get(other) == _NUMBERS)
        if pc.any(pc.match_substring(text, ".")).as_py():
            self._decimal = "."
        elif not pc.any(pc.match_substring(text, ",")).as_py():
            return
        elif any(
            pc.any(pc.match_substring_regex(c, _DECIMAL_COMMA)).as_py() for c in (text, *numeric)
        ):
            self._decimal = ","
        elif (row := _first(pc.match_substring_regex(text, _EITHER_COMMA))) is not None:
            raise InputError(
                f"{place(row)}, column {name!r}: {text[row].as_py()!r} is ambiguous. Pass "
                "--decimal , if its comma is a decimal mark, or --thousands , if it is not (in "
                "Python, the same options of fastmle.Csv)."
            )


def _not_a_number(text: str) -> str:
    if re.fullmatch(r"[-+]?[\d.,'\s]*\d[.,'\s]\d[\d.,]*", text.strip()):
        return (
            f"{text!r} has separators that do not match the other numbers'. Name them with "
            "--decimal and --thousands (in Python, the same options of fastmle.Csv)."
        )
    return (
        f"{text!r} is not a number, unlike the rest of the column. Correct it, leave the cell "
        "empty if it is missing, or read the column as categories with --categorical."
    )
