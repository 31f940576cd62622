"""The options for reading a file, which users know as `fastmle.Csv`."""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fastmle.errors import InputError
from fastmle.support.remedies import spelt


@dataclass(frozen=True)
class Csv:
    """A file and how to read it, to pass as X. `path` may also be a glob, a folder or a list.

    Args:
        delimiter: By default whichever of comma, semicolon, tab and bar splits the header.
        decimal: "." or ",". By default what the numbers show, with an error if they are ambiguous.
        thousands: A separator to remove from numbers.
        encoding: The encoding of the file's text. It is never guessed.
        missing_values: The cells that mean missing, in place of NA, NULL and the like. An empty
            cell always does.
        names: The names of the columns, for a file with no header.
        text: Columns to keep as they are written, as categories: codes such as 02116 or 250.00.
        date_format: As for strptime, such as "%d/%m/%Y". By default what the dates show, with an
            error if they are ambiguous.
        short_rows: Whether a row may leave off its last fields, which are then missing.
        sheet: The name of a workbook's sheet. By default the one with the columns in use.
        codes: Columns of a Stata or SPSS file to read as their codes, and not as their labels.
    """

    path: Any
    _: KW_ONLY
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    missing_values: Any = None
    names: Any = None
    text: Any = None
    date_format: str | None = None
    short_rows: bool = False
    sheet: str | None = None
    codes: Any = None

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that was given, or else the one that `thousands` implies, or None."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    def __post_init__(self) -> None:
        for option in "missing_values", "names", "text", "codes":
            if (given := getattr(self, option)) is not None:
                is_one = isinstance(given, str) or not isinstance(given, Iterable)
                object.__setattr__(self, option, tuple(map(str, [given] if is_one else given)))
        if self.sheet is not None:
            object.__setattr__(self, "sheet", str(self.sheet))
        if self.date_format is not None and not re.search("%[YyFD]", str(self.date_format)):
            raise InputError(
                f"{spelt('date_format', self.date_format)} has no year. Write it with strptime's "
                f"codes, as in {spelt('date_format', '%d/%m/%Y')}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(
                f"{spelt('decimal', self.decimal)} cannot be used. It must be '.' or ','."
            )
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'
        ):
            raise InputError(
                f"{spelt('delimiter', self.delimiter)} cannot be used. Give one ASCII character."
            )
        if self.thousands is not None and (
            len(self.thousands) != 1 or self.thousands == self.decimal
        ):
            raise InputError("thousands must be one character, and not the decimal mark.")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"The encoding {self.encoding!r} is not known. Try cp1252 or utf-16."
            ) from None
