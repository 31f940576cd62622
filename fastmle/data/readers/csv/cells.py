"""Give meaning to cells of text: numbers, truth values, categories and blanks."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.arrow import dates_error
from fastmle.data.readers.csv.numbers import NumberReader, find_unit, first
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import Column, Place, Read, from_levels, looks_numeric
from fastmle.errors import InputError
from fastmle.expression.times import read_iso
from fastmle.expression.values import LARGEST_EXACT, TRUTHS, CellError, Coded, Times
from fastmle.support.remedies import spelt, stock

_BLANKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_NUMBERS, _TRUTHS, _DATES, _WORDS = "numbers", "truth values", "dates", "words"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4})([ T].*)?|\d\d?:\d\d(:[\d.]+)?"
)
_SAMPLE = 1000


def clean_text(text: str) -> str:
    quoted = re.fullmatch(r'\s+"(.*)"\s*', text)  # After a space, a parser keeps the quotes.
    return unicodedata.normalize("NFC", (quoted[1] if quoted else text).strip())


def _trimmed(cells: Any, blanks: Sequence[str]) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(["", *blanks])), None, cells)


def _as_float(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[-+]?\d+(\.\d*)?", text) else None


def _mostly(sample: Sequence[str], test: Callable[[str], Any]) -> bool:
    """Distinct values count too, as one mark for 'missing' may fill most of a column."""
    passed = {text for text in {*sample} if test(text)}
    return 2 * len(passed) > len({*sample}) or 2 * sum(t in passed for t in sample) > len(sample)


def _first_padded(numbers: np.ndarray, cells: Any) -> int | None:
    """The first cell like 007. Searching text is slow, so the cheaper tests come first."""
    whole = (numbers >= 1) & (numbers == np.floor(numbers))
    if whole.any() and pc.any(pc.and_(pc.starts_with(cells, "0"), pa.array(whole))).as_py():
        return first(pc.match_substring_regex(cells, r"^0\d{2,}$"))
    return None


def _dates(name: str, cells: Any, place: Place) -> Times:
    """Only year-month-day is read, as 01/02/2024 is ambiguous. A time is kept as it is written."""
    try:
        return read_iso(cells)
    except CellError as error:
        raise InputError(f"{place(error.row)}, column {name!r}: {error}") from None


@dataclass
class _Style:
    """How a column is written."""

    kind: str
    blanks: Sequence[str]
    unit: str | None = None
    is_plain: bool = True  # Until the fast way fails, which is slow.
    may_be_codes: bool = False


class CellReader:
    """A column's style is settled by its first values, and holds for all the files.

    `literal` columns are kept as written. `folders` has the values of the key=value columns.
    """

    def __init__(
        self,
        options: Csv,
        wanted: Mapping[str, Read],
        literal: Collection[str],
        folders: Mapping[str, Collection[str | None]],
    ) -> None:
        self.wanted, self._literal, self._folders = wanted, literal, folders
        self._reader, self._styles = NumberReader(options), dict[str, _Style]()
        given = options.missing_values
        self._blanks = _BLANKS if given is None else [*map(clean_text, given)]
        self._numeric_blanks = (*_BLANKS, ".") if given is None else self._blanks  # SAS and Stata.
        # So that -200 also stands for -200.0.
        self._blank_numbers = [x for x in map(_as_float, given or ()) if x is not None]

    def _find_style(self, name: str, cells: Any) -> _Style | None:
        """None while the column is all blank."""
        wanted, is_folder = self.wanted[name], name in self._folders
        if is_folder:
            sample = [value for value in self._folders[name] if value]
        else:
            sample = _trimmed(cells, self._numeric_blanks).drop_null()[:_SAMPLE].to_pylist()
        if not sample:
            return None
        is_numeric = (
            all(map(looks_numeric, sample)) if is_folder else _mostly(sample, looks_numeric)
        )
        blanks = () if is_folder else self._numeric_blanks if is_numeric else self._blanks
        if wanted is Read.CATEGORY:
            return _Style(_WORDS, self._blanks if name in self._literal and blanks else blanks)
        if all(text.lower() in ("true", "false") for text in sample):
            return _Style(_TRUTHS, blanks)
        if wanted is not Read.NUMBER and _mostly(sample, _DATE.fullmatch):
            if wanted is not Read.ANY:
                raise dates_error(name)
            return _Style(_DATES, self._blanks)
        unit = find_unit(sample)
        if not (is_numeric or wanted is Read.NUMBER):
            return _Style(_WORDS, blanks)
        return _Style(_NUMBERS, blanks, unit, not unit, may_be_codes=wanted is Read.AS_HELD)

    def read(
        self, cells: Mapping[str, Any], place: Place, delimiter: str | None
    ) -> dict[str, Column]:
        styles = {}
        for name, its in cells.items():
            if style := self._styles.get(name) or self._find_style(name, its):
                self._styles[name] = style
            kind = _WORDS if self.wanted[name] is Read.CATEGORY else _NUMBERS
            styles[name] = style or _Style(kind, self._numeric_blanks)

        reader, numbers, bare = self._reader, {}, {}
        for name, style in styles.items():
            if style.kind != _NUMBERS:
                continue
            if style.is_plain and (found := reader.parse_plain(cells[name])) is not None:
                numbers[name] = found
            else:
                style.is_plain = False
                bare[name] = reader.bare(_trimmed(cells[name], style.blanks), style.unit)
        if reader.decimal is None:
            texts = {
                name: bare.get(name, cells[name])
                for name in cells
                if name in bare or name in numbers
            }
            reader.find_decimal(texts, place, doubts_points=delimiter == ";")
            if reader.decimal == ",":  # What was read the fast way took a point for that mark.
                bare = texts
        for name, text in bare.items():
            numbers[name] = reader.parse(text, styles[name].unit, name, cells[name], place)
        return {
            name: self._checked(name, style, numbers[name], cells[name], place)
            if name in numbers
            else self._words(name, style, cells[name], place)
            for name, style in styles.items()
        }

    def _checked(
        self, name: str, style: _Style, numbers: np.ndarray, cells: Any, place: Place
    ) -> Column:
        """The numbers, unless they are codes that a float64 would change."""
        if self._blank_numbers:
            numbers = np.where(np.isin(numbers, self._blank_numbers), np.nan, numbers)
        if self.wanted[name] is Read.LABEL and (np.abs(numbers) >= LARGEST_EXACT).any():
            words = self._words(name, replace(style, kind=_WORDS), cells, place)
            assert isinstance(words, Coded)
            if all(text is None or re.fullmatch(r"[-+]?\d{1,99}", text) for text in words.levels):
                return Coded(words.codes, [text and int(text) for text in words.levels])
        if style.may_be_codes and (row := _first_padded(numbers, cells)) is not None:
            raise InputError(
                f"{place(row)}, column {name!r}: {cells[row].as_py()!r} has a leading zero, so "
                f"the column may hold codes. For a category, name it in {spelt('text', ...)} or "
                f"in {spelt('categorical')}. For one slope, write I(x) for the column x in a "
                f"formula. Or {stock('leave_out')}."
            )
        return numbers

    def _words(self, name: str, style: _Style, cells: Any, place: Place) -> Column:
        if style.kind == _DATES:
            return _dates(name, _trimmed(cells, style.blanks), place)
        coded, blanks = cells.dictionary_encode(), {"", *style.blanks}
        texts = [clean_text(text) for text in coded.dictionary.to_pylist()]
        if self._blank_numbers and name not in self._literal:
            blanks |= {text for text in texts if _as_float(text) in self._blank_numbers}
        words = from_levels(
            coded.indices.fill_null(-1).to_numpy(), [None if t in blanks else t for t in texts]
        )
        if style.kind == _WORDS:
            is_literal = name in self._literal
            marks = frozenset(blanks).intersection(texts)
            return replace(
                words, is_text=not is_literal, is_literal=is_literal, missing_marks=marks
            )
        truths = words.lookup(
            [{"false": 0, "true": 1}.get(t.lower(), 2) for t in texts], np.nan, float
        )
        if (truths == 2).any():
            row = int((truths == 2).argmax())
            raise InputError(
                f"{place(row)}, column {name!r}: {cells[row].as_py()!r} is neither true nor "
                f"false. Correct it, or {stock('make_category')}."
            )
        if not np.isnan(truths).any():
            return truths.astype(bool)
        is_held = self.wanted[name] in (Read.AS_HELD, Read.ANY)
        return Coded(np.nan_to_num(truths, nan=-1).astype(np.int8), TRUTHS) if is_held else truths
