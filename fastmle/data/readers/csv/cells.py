"""Give meaning to cells of text: numbers, truth values, categories and blanks."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.arrow import dates_error
from fastmle.data.readers.csv.dates import (
    DateReader,
    fits,
    iso_levels,
    looks_like_date,
    looks_like_month,
)
from fastmle.data.readers.csv.numbers import (
    NumberReader,
    find_measure,
    find_unit,
    first,
    is_number_like,
)
from fastmle.data.readers.csv.options import Csv
from fastmle.data.readers.table import Column, Place, Read, from_levels
from fastmle.errors import InputError
from fastmle.expression.values import LARGEST_EXACT, TRUTHS, WHOLE_FLOATS, Coded
from fastmle.support.remedies import spelt, stock

_BLANKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_NUMBERS, _TRUTHS, _DATES, _WORDS = "numbers", "truth values", "dates", "words"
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
    """Tell whether most cells, or most distinct values, pass the test.
    Distinct values count because one mark for 'missing' may fill most of a column."""
    passed = {text for text in {*sample} if test(text)}
    return 2 * len(passed) > len({*sample}) or 2 * sum(t in passed for t in sample) > len(sample)


def _first_padded(numbers: np.ndarray, cells: Any) -> int | None:
    """Find the first cell like 007. Searching text is slow, so the cheaper tests come first."""
    whole = (numbers >= 1) & (numbers == np.floor(numbers))
    if whole.any() and pc.any(pc.and_(pc.starts_with(cells, "0"), pa.array(whole))).as_py():
        return first(pc.match_substring_regex(cells, r"^0\d{2,}$"))
    return None


def _require_no_measure(name: str, texts: Any) -> None:
    if example := find_measure(texts[:_SAMPLE].to_pylist()):
        raise InputError(
            f"Column {name!r} holds amounts with their units, such as {example!r}. For one slope, "
            "write them as bare numbers, all in one unit. For a category, "
            f"{stock('make_category')}."
        )


class Blanks(NamedTuple):
    """The cells that mean missing."""

    among_words: Sequence[str]
    among_numbers: Sequence[str]
    numbers: Sequence[float]  # So that -200 also stands for -200.0.

    @classmethod
    def of(cls, options: Csv) -> "Blanks":
        if options.missing_values is None:
            return cls(_BLANKS, (*_BLANKS, "."), ())  # SAS and Stata write a point.
        given = [*map(clean_text, options.missing_values)]
        return cls(given, given, [x for x in map(_as_float, given) if x is not None])

    def without_numbers(self, floats: Any) -> Any:
        return pc.if_else(pc.is_in(floats, pa.array(self.numbers, pa.float64())), None, floats)


@dataclass
class _Style:
    """How a column is written."""

    kind: str
    blanks: Sequence[str]
    unit: str | None = None
    is_plain: bool = True  # False once `parse_plain` has failed, as each failure is slow.
    may_be_codes: bool = False
    is_whole: bool = False  # Whether its first values were written as integers.
    dates: DateReader | None = None
    date_format: str | None = None  # The format of a category's levels, if they are dates.


class CellReader:
    """Converts cells of text. A column's first values settle its style, for all the files.

    `literal` columns are kept as written. `folders` has the values of the key=value columns.
    `whole_column` reads a column's cells afresh, from all the files.
    """

    def __init__(
        self,
        options: Csv,
        wanted: Mapping[str, Read],
        literal: Collection[str],
        folders: Mapping[str, Collection[str | None]],
        whole_column: Callable[[str], Iterable[Any]],
    ) -> None:
        self.wanted, self._literal, self._folders = wanted, literal, folders
        self._reader, self._styles = NumberReader(options), dict[str, _Style]()
        self._blanks, self._numeric_blanks, self._blank_numbers = Blanks.of(options)
        self._date_format, self._whole_column = options.date_format, whole_column

    def as_numbers(self, batch: Any, name: str) -> np.ndarray | None:
        """Read a column as numbers, or return None. This settles no style for later reads."""
        cells = batch[name]
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return np.asarray(cells.to_numpy(zero_copy_only=False), float)
        if not pa.types.is_string(cells.type):
            return None
        text, reader = _trimmed(cells, self._numeric_blanks), deepcopy(self._reader)
        sample = text.drop_null()[:9].to_pylist()
        if not all(map(is_number_like, sample)):
            return None
        if (numbers := reader.parse_plain(text)) is None:
            bare = reader.bare(text, unit := find_unit(sample))
            try:
                if reader.decimal is None:
                    reader.find_decimal({name: bare}, str, doubts_points=False)
                numbers = reader.parse(bare, unit, name, cells, str)
            except InputError:
                return None
        return np.where(np.isin(numbers, self._blank_numbers), np.nan, numbers)

    def _find_style(self, name: str, cells: Any) -> _Style | None:
        """Decide how a column is written, from a sample. Return None while it is all blank."""
        wanted, is_folder = self.wanted[name], name in self._folders
        if is_folder:
            sample = [value for value in self._folders[name] if value]
        else:
            sample = _trimmed(cells, self._numeric_blanks).drop_null()[:_SAMPLE].to_pylist()
        if not sample:
            return None
        is_numeric = (
            all(map(is_number_like, sample)) if is_folder else _mostly(sample, is_number_like)
        )
        blanks = () if is_folder else self._numeric_blanks if is_numeric else self._blanks
        form = self._date_format
        if form and (name in self._literal or not fits(sample, form)):
            form = None
        if wanted is Read.CATEGORY:
            blanks = self._blanks if name in self._literal and blanks else blanks
            return _Style(_WORDS, blanks, date_format=form)
        if all(text.lower() in ("true", "false") for text in sample):
            return _Style(_TRUTHS, blanks)
        has_months = wanted is Read.ANY and _mostly(sample, looks_like_month)
        if wanted is not Read.NUMBER and (form or has_months or _mostly(sample, looks_like_date)):
            if wanted is not Read.ANY:
                raise dates_error(name)
            dates = DateReader(name, sample, self._date_format, partial(self._whole_column, name))
            return _Style(_DATES, self._numeric_blanks, dates=dates)
        unit = find_unit(sample)
        if not (is_numeric or wanted is Read.NUMBER):
            if wanted is Read.AS_HELD and not is_folder:
                _require_no_measure(name, _trimmed(cells.unique(), blanks).drop_null())
            return _Style(_WORDS, blanks)
        is_whole = all(text.lstrip("-").isdigit() for text in sample)
        return _Style(_NUMBERS, blanks, unit, not unit, wanted is Read.AS_HELD, is_whole)

    def read(
        self, cells: Mapping[str, Any], place: Place, delimiter: str | None
    ) -> dict[str, Column]:
        styles = {}
        for name, column in cells.items():
            if style := self._styles.get(name) or self._find_style(name, column):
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
            reader.find_decimal(texts, place, doubts_points=delimiter not in (",", None))
            if reader.decimal == ",":  # `parse_plain` assumed a decimal point, so parse again.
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
        """Finish a column of numbers: mark the missing ones, keep long integers exact, and refuse
        what may be codes with a leading zero."""
        if self._blank_numbers:
            numbers = np.where(np.isin(numbers, self._blank_numbers), np.nan, numbers)
        is_exact = self.wanted[name] in (Read.LABEL, Read.ANY)
        if (is_exact or style.is_whole) and (np.abs(numbers) >= LARGEST_EXACT).any():
            with suppress(pa.ArrowInvalid):
                if not np.isnan(numbers).any():
                    return cells.cast(pa.int64()).to_numpy()
            words = self._words(name, replace(style, kind=_WORDS), cells, place)
            if is_exact and all(
                k is None or re.fullmatch(r"[-+]?\d{1,99}", k) for k in words.levels
            ):
                return Coded(words.codes, [text and int(text) for text in words.levels])
        if style.may_be_codes and (row := _first_padded(numbers, cells)) is not None:
            raise InputError(
                f"{place(row)}, column {name!r}: {cells[row].as_py()!r} has a leading zero, so "
                f"the column may hold codes. For a category, name it in {spelt('text', ...)} or "
                f"in {spelt('categorical')}. For one slope, write I(x) for the column x in a "
                f"formula. Or {stock('leave_out')}."
            )
        is_whole = style.is_whole and not (numbers > np.floor(numbers)).any()
        return numbers.view(WHOLE_FLOATS) if is_whole else numbers

    def _words(self, name: str, style: _Style, cells: Any, place: Place) -> Column:
        if style.dates:
            return style.dates.read(_trimmed(cells, style.blanks), place)
        coded, blanks = cells.dictionary_encode(), {"", *style.blanks}
        texts = [clean_text(text) for text in coded.dictionary.to_pylist()]
        if self._blank_numbers and name not in self._literal:
            blanks |= {text for text in texts if _as_float(text) in self._blank_numbers}
        levels = [None if text in blanks else text for text in texts]
        if style.date_format:
            levels = iso_levels(levels, style.date_format)
        words = from_levels(coded.indices.fill_null(-1).to_numpy(), levels)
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
