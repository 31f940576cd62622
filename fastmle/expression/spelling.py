"""Refuse labels that may or may not mean the same, such as male and Male, or 250 and 250.00."""

import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from fastmle.errors import InputError, listing
from fastmle.expression.levels import read_decimal
from fastmle.expression.values import Coded
from fastmle.support.remedies import spelt, stock

_ALIKE = "differ only in case, spaces, letter width or a full stop"


def _folded(texts: Collection[str]) -> list[str]:
    """Normalise texts so that alike ones are equal. One call for all is several times as fast."""
    if (joined := "\0".join(texts)).count("\0") >= len(texts):  # Some exports pad with NUL.
        joined = "\0".join(text.replace("\0", " ") for text in texts)
    folded = unicodedata.normalize("NFKC", joined).casefold().split("\0")
    return [text.strip().rstrip(".") for text in folded[: len(texts)]]


def require_one_spelling(label: str, levels: Iterable[Any]) -> None:
    """Refuse levels that are spelt almost alike. This is for columns not declared as categories."""
    texts = [*{level for level in levels if isinstance(level, str)}]
    if len(texts) < 2 or len({*(keys := _folded(texts))}) == len(texts):
        return
    alike: dict[str, list[str]] = {}
    for key, text in zip(keys, texts, strict=True):
        alike.setdefault(key, []).append(text)
    groups = sorted(listing(sorted(group)) for key, group in alike.items() if key and group[1:])
    if groups:
        rest = f" (and {len(groups) - 3:,} more sets)" * (len(groups) > 3)
        raise InputError(
            f"{label} has levels that {_ALIKE}: {'; '.join(groups[:3])}{rest}. If they mean the "
            f"same, spell them alike. If they do not, {stock('keep_spellings')}."
        )


def as_other_types(words: Iterable[Any]) -> dict[str, str]:
    """Map what a reader that guesses types makes of each word, such as 2 of '02', to that word.

    Each key is in lower case, as a database would write it.
    """
    found: dict[str, str] = {}
    for word in (word for word in words if isinstance(word, str)):
        answer = {"yes": 1, "true": 1, "no": 0, "false": 0}.get(word.lower())
        if answer is not None:
            found |= {str(answer): word, str(bool(answer)).lower(): word}
        elif (number := read_decimal(word)) != word and word not in (str(number), f"{number}.0"):
            found[str(number)] = word
    return found


def padded_codes(labels: Collection[Any]) -> list[str]:
    """List the labels, such as 007, that a reader of numbers would turn into unknown ones."""
    retyped = as_other_types(k for k in labels if isinstance(k, str) and k[-1:].isdigit())
    known = {*map(str, labels)} if retyped else ()
    return [word for number, word in retyped.items() if number not in known]


def why_retyped(levels: Iterable[Any], words: Collection[Any]) -> str | None:
    """Why a column of numbers or truth values may have lost the words that are sought."""
    if retyped := as_other_types(words):
        for level in levels:
            word = retyped.get(str(level).lower())
            if word and not isinstance(level, str) and str(level) not in words:
                return (
                    f"the column has {level!r}, which may once have been the text {word!r}. Load "
                    "it as text."
                )
    return None


def why_read_as_missing(column: Coded, words: Collection[Any]) -> str | None:
    if marks := sorted(mark for mark in column.missing_marks if mark in words):
        return (
            f"the file's {listing(marks)} was read as a missing value, so nothing matches it. If "
            f"it is a real value, pass {spelt('missing_values', [])}."
        )
    return None


def why_no_clear_match(column: Coded, words: Collection[str]) -> str | None:
    """Why a search of a column for these words may miss rows that are meant, or else None."""
    if cause := why_read_as_missing(column, words):
        return f"{cause} If it is not, test for it with is_missing()."
    if (cause := why_retyped(column.levels, words)) or column.is_category:
        return cause
    others = {
        level: code
        for code, level in enumerate(column.levels)
        if isinstance(level, str) and level not in words
    }
    sought = dict(zip(_folded(words), words, strict=True))
    for key, (level, code) in zip(_folded(others), others.items(), strict=True):
        if key and key in sought and np.any(column.codes == code):
            return (
                f"the column has {level!r}, and that and {sought[key]!r} {_ALIKE}. To match both, "
                f"write x in [{sought[key]!r}, {level!r}]. To tell them apart, write factor(x) for "
                "the column x, or give it a categorical type."
            )
    return None


def one_number_error(label: str, first: Any, second: Any) -> InputError:
    return InputError(
        f"{label} has {first!r} and {second!r}, which are one number but may be two codes. To "
        f"keep them apart, name the column in {spelt('text', ...)}. To join them, write them "
        "alike or, in a formula, write factor(I(x)) for the column x."
    )


def require_one_way_to_write(
    label: str, texts: Iterable[Any], meanings: Iterable[Any], written: dict[Any, str]
) -> None:
    """Refuse two spellings of one number in a text file. `written` gathers the spellings seen."""
    for text, meaning in zip(texts, meanings, strict=True):
        is_read = isinstance(text, str) and not isinstance(meaning, str)
        if is_read and written.setdefault(meaning, text) != text:
            raise one_number_error(label, written[meaning], text)
