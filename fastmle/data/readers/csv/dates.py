"""Dates as people write them. The whole column must settle which number is the day."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmle.data.readers.arrow import from_arrow
from fastmle.data.readers.csv.numbers import first
from fastmle.data.readers.table import Column, Place, Read
from fastmle.errors import InputError
from fastmle.expression.levels import plain_level
from fastmle.expression.times import read_iso
from fastmle.expression.values import CellError, Times
from fastmle.support.remedies import spelt

_EITHER_ORDER = [f"%{a}{mark}%{b}{mark}%Y" for mark in "/.-" for a, b in ("dm", "md")]
# A space matches any number of spaces, as in 01Jan2019, and %b matches a month's full name too.
_ONE_ORDER = [
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%b-%d", "%Y %b %d"),
    *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d, %Y", "%b %d %Y", "%b-%d-%Y"),
    *("%b %Y", "%b-%Y", "%m/%Y"),
]
_TIMES = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S", ":%H:%M:%S")
_SHORTHANDS = {".%f": "", "%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%e": "%d"}
_FRACTION = r"(?P<whole>:\d\d)(?P<fraction>\.\d+)"

_MONTH = r"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[^\W\d]{0,6}\.?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th|\.)?", r"(\d\d|\d{4})"
# Wider than the formats, so that a date that none of them reads is refused.
_DATE_LIKE = re.compile(
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}(?P<a>[-/.]) ?\d\d?(?P=a) ?\d\d?|\d\d?(?P<b>[-/.]) ?\d\d?(?P=b) ?\d{2,4}"
    rf"|({_DAY}|\d{{4}})[-/ ]*(of )?{_MONTH}[-/, ]*{_YEAR}|\d{{4}}[-/ ]*{_MONTH}[-/ ]*\d"
    rf"|{_MONTH}[-/ ]*{_DAY}[-/, ]+{_YEAR}|\d{{4}}年\d\d?月\d\d?日)"
    r"([ T:,].*)?|\d\d?:\d\d(:[\d.]+)?",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?!.*[AP]M)", re.IGNORECASE)


# A month of a year is a fair level, but in an expression it must not be compared as text.
_MONTH_LIKE = re.compile(rf"{_MONTH}[-/, ]*{_YEAR}|(0?[1-9]|1[0-2])/\d{{4}}", re.IGNORECASE)


def looks_like_month(text: str) -> bool:
    return _MONTH_LIKE.fullmatch(text) is not None


def looks_like_date(text: str) -> bool:
    return _DATE_LIKE.fullmatch(text) is not None


def _iso_dates(name: str, cells: Any, place: Place) -> Times:
    try:
        return read_iso(cells)
    except CellError as error:
        raise InputError(f"{place(error.row)}, column {name!r}: {error}") from None


def _strptime(texts: Any, form: str) -> Any:
    """Parse dates strictly, with null for a misfit. Arrow alone would read 39 as the year 39."""
    read = pc.strptime(texts, form, "us", error_is_null=True)
    if read.null_count == len(read):
        return read
    is_sound = pc.greater_equal(pc.year(read.cast(pa.timestamp("us"))), 1000)
    if "%z" in form:  # The day as written is that of its own zone.
        local = pc.replace_substring_regex(texts, r"\s*(Z|[-+]\d\d(:?\d\d)?)$", "")
        is_sound = _strptime(local, form.replace("%z", "").strip()).is_valid()
    elif "%d" in form:
        # Some versions turn 31 February into March. Read as seconds, the day stays as written.
        day_as_seconds = form.replace("%S", "%M").replace("%d", "%S")
        written = pc.second(pc.strptime(texts, day_as_seconds, "us", error_is_null=True))
        is_sound = pc.and_(is_sound, pc.equal(written, pc.day(read)))
    return pc.if_else(is_sound, read, None)


def _parse(texts: Any, form: str) -> Any:
    """Parse dates. A cell may add a time to a format that has none, or a fraction of a second."""
    microseconds = None
    if pc.any(pc.match_substring_regex(texts, _FRACTION)).as_py():
        fractions = pc.struct_field(pc.extract_regex(texts, _FRACTION), "fraction")
        scaled = pc.round(pc.multiply(fractions.cast(pa.float64()).fill_null(0), 1e6))
        microseconds = scaled.cast(pa.int64()).cast(pa.duration("us"))
        texts = pc.replace_substring_regex(texts, _FRACTION, r"\1")
    for short, full in _SHORTHANDS.items():
        form = form.replace(short, full)
    read = _strptime(texts, form)
    if not _has_time(form) and pc.any(pc.match_substring(texts, ":")).as_py():
        for time in _TIMES[1:]:
            if read.null_count > texts.null_count:
                read = pc.coalesce(read, _strptime(texts, form + time))
    return read if microseconds is None else pc.add(read, microseconds)


def _has_time(form: str) -> bool:
    return re.search("%[HIMSTR]", form) is not None


def fits(sample: Sequence[str], form: str) -> bool:
    """Tell whether most cells have the format `form`. Bare digits must all match it in full."""
    texts = pa.array([*{*sample}], pa.string())
    read = _parse(texts, form)
    if read.null_count < len(read) and all(map(str.isdigit, sample)):
        written = pc.strftime(read.cast(pa.timestamp("s")), form)
        return bool(pc.all(pc.equal(written, texts), skip_nulls=False).as_py())
    return bool(2 * read.null_count < len(read))


def iso_levels(texts: Sequence[str | None], form: str) -> list[str | None]:
    """Rewrite dates as the ISO levels that a typed column would have. Other text stays as it is."""
    levels = [*texts]
    for k, time in enumerate(_parse(pa.array(texts, pa.string()), form).to_pylist()):
        if time is not None:
            levels[k] = plain_level(time)
    return levels


class DateReader:
    """Reads one column. The formats that fit all its cells so far are kept for the later ones.

    `whole_column` rereads the column, for when a batch leaves the order of day and month open.
    """

    def __init__(
        self,
        name: str,
        sample: Sequence[str],
        given: str | None,
        whole_column: Callable[[], Iterable[Any]],
    ) -> None:
        self._name, self._given, self._whole_column = name, given, whole_column
        self._is_iso = self._has_times = False
        if given and fits(sample, given):
            self._formats = [given]
        else:
            dates = [text for text in sample if looks_like_date(text) or looks_like_month(text)]
            self._is_iso = all(map(_ISO.match, dates)) or (
                bool(_ISO.match(dates[0])) and not all(re.match(r"\d{4}-", text) for text in dates)
            )
            self._formats = [*([given] if given else _EITHER_ORDER), *_ONE_ORDER]
            if not self._is_iso:  # Most formats fail on a few cells, which spares trying them all.
                self._keep_best(pa.array(dates[:50], pa.string()))

    def read(self, cells: Any, place: Place) -> Column:
        if self._is_iso:
            return _iso_dates(self._name, cells, place)
        coded = cells.dictionary_encode()
        texts = coded.dictionary

        def cell(text: int) -> str:
            row = first(pc.equal(coded.indices, text)) or 0
            return f"{place(row)}, column {self._name!r}: {texts[text].as_py()!r}"

        readings = {form: _parse(texts, form) for form in self._formats}
        best = min(readings, key=lambda form: readings[form].null_count)
        if (misfit := first(readings[best].is_null())) is not None:
            is_known = len(readings) <= 2 or readings[best].null_count < len(texts)
            cause = self._why_no_date(texts, misfit, best if is_known else None)
            raise InputError(f"{cell(misfit)} {cause}")
        self._formats = [form for form, read in readings.items() if not read.null_count]
        if not all(readings[form].equals(readings[best]) for form in self._formats):
            self._narrow()
        one, *others = self._formats
        for other in others:
            if (text := first(pc.not_equal(readings[one], readings[other]))) is not None:
                raise InputError(
                    f"{cell(text)} is ambiguous, as no date in the column shows whether the day or "
                    f"the month comes first. Pass {spelt('date_format', one)} if it is the day, or "
                    f"{spelt('date_format', other)} if it is the month."
                )
        dates = readings[one].take(coded.indices)
        self._has_times |= _has_time(one) or bool(pc.any(pc.match_substring(texts, ":")).as_py())
        return from_arrow(
            dates if self._has_times else dates.cast(pa.date32()), self._name, Read.ANY
        )

    def _keep_best(self, texts: Any) -> None:
        """Keep only the formats that read the most of these cells."""
        misfits = {form: _parse(texts, form).null_count for form in self._formats}
        self._formats = [form for form, n in misfits.items() if n == min(misfits.values())]

    def _narrow(self) -> None:
        for cells in self._whole_column():
            self._keep_best(pc.utf8_trim_whitespace(cells.unique()))
            if len(self._formats) == 1:
                return

    def _why_no_date(self, texts: Any, misfit: int, form: str | None) -> str:
        """Say why a cell is no date. `form` is the format of the column's other dates, if known."""
        if form and form != self._given:
            return (
                f"is no date in the format {form}, of the column's other dates. Correct it, so "
                "that they are all written alike. If it means missing, list it in "
                f"{spelt('missing_values', ...)}."
            )
        if self._given:
            return (
                f"is no date in the format of {spelt('date_format', self._given)}. Correct one or "
                "the other."
            )
        short = [known.replace("%Y", "%y") for known in (*_EITHER_ORDER, *_ONE_ORDER)]
        if fitting := [known for known in short if not _parse(texts, known).null_count]:
            choices = " or ".join(spelt("date_format", known) for known in fitting[:2])
            return (
                "has a year of two digits, so its century is not clear. Write years in full, or "
                f"pass {choices}, where %y is a year from 1969 to 2068."
            )
        return (
            "is not a date in a known format. Write it as 2013-07-01 or 2013-07-01 18:30, or "
            f"give its format, as in {spelt('date_format', '%d/%m/%Y')}."
        )
