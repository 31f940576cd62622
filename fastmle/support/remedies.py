"""Remedies in the caller's own words: the arguments of `fit`, an estimator's, or a command's flags.

A message calls `spelt` or `stock` while it is being built, so no finished text is searched.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

ALONE = object()  # In place of a value, where only the option's name is wanted.
_CSV_OPTIONS = (
    "delimiter decimal thousands encoding missing_values names text date_format short_rows sheet "
    "codes"
).split()


def as_keyword(name: str, value: Any) -> str:
    if value is ALONE:
        return f"`{name}`"
    shown = "..." if value is ... else f"{value!r:.60}"
    is_word = isinstance(value, str) and value.replace("-", "_").isidentifier()
    written = f'{name}="{value}"' if is_word else f"{name}={shown}"
    return f"fastmle.Csv(path, {written})" if name in _CSV_OPTIONS else written


class Vocabulary(NamedTuple):
    spell: Callable[[str, Any], str] = as_keyword
    own: Mapping[str, str] = {}  # Replacements for some stock remedies, or for options' names.


_OF_FIT = Vocabulary()
_vocabulary: ContextVar[Vocabulary] = ContextVar("vocabulary")


def current_vocabulary() -> Vocabulary:
    return _vocabulary.get(_OF_FIT)


@contextmanager
def speaking(vocabulary: Vocabulary | None = None, **own: str) -> Iterator[None]:
    """Make messages use `vocabulary`, or else the current one, with the replacements in `own`."""
    spell, known = vocabulary or current_vocabulary()
    token = _vocabulary.set(Vocabulary(spell, {**known, **own}))
    try:
        yield
    finally:
        _vocabulary.reset(token)


def spelt(name: str, value: Any = ALONE) -> str:
    """Spell an option as the caller would write it. A value of ... stands for any they choose."""
    spell, own = current_vocabulary()
    return own[name] if value is ALONE and name in own else spell(name, value)


# Stock remedies, which some callers must reword whole, as respelling an option is not enough.
_STOCK: dict[str, Callable[[], str]] = {
    "some_penalty": lambda: spelt("l2", 0.0001),
    "no_penalty": lambda: f"{spelt('l1', 0)} and {spelt('l2', 0)}",
    "more_penalty": lambda: f"a larger {spelt('l2')}",
    "or_drop_from_fit": lambda: f", or pass {spelt('missing', 'drop')}",
    "or_fill": lambda: f" or, to keep the row, {spelt('missing', 'indicator')}",
    "or_drop_new_rows": lambda: "",
    "or_allow_missing": lambda: f", or pass {spelt('missing', 'nan')}",
    "whole_summary": lambda: "summary().to_frame() or .to_dict()",
    "or_unseen_nan": lambda: f" or {spelt('unseen', 'nan')}",
    "or_name_a_column": lambda: ", or name a column of X in place of the values",
    "leave_out": lambda: f"leave it out with {spelt('exclude')}",
    "make_category": lambda: f"name it in {spelt('categorical')}",
    "keep_spellings": lambda: f"name it in {spelt('categorical')}, or give it a categorical type",
    "keep_predictor": lambda: f"list the predictors in {spelt('columns')}",
    "choose_a_type": lambda: (
        f"Fit with {spelt('weight_type', 'frequency')} if a weight counts copies of its row, "
        f"{spelt('weight_type', 'precision')} if its row is a mean of that many (as in R), or "
        f"{spelt('weight_type', 'sampling')} for survey, population or class weights."
    ),
}


def stock(key: str) -> str:
    own = current_vocabulary().own
    return own[key] if key in own else _STOCK[key]()


def offering_to_fill(can_fill: bool) -> AbstractContextManager[None]:
    """Make a fit's messages offer to fill missing values if `can_fill`, as for a predictor.
    No other column's missing values can be filled."""
    return speaking(or_drop_from_fit=stock("or_drop_from_fit") + stock("or_fill") * can_fill)


def after_the_fit() -> AbstractContextManager[None]:
    """Word remedies for a model's new rows, where `missing` takes other values than in `fit`."""
    remedy = stock("or_allow_missing")
    return speaking(or_drop_from_fit=remedy, or_drop_new_rows=remedy, or_fill="")
