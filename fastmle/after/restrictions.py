"""Read a hypothesis such as "2 * a = b + 1" as linear restrictions on a model's parameters."""

import re
from contextlib import suppress

import numpy as np

from fastmle.after.naming import names_meant
from fastmle.data.formula.evaluation import nearest
from fastmle.data.formula.syntax import MOST_DEPTH, error_at
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")


def _places(model: Fitted) -> dict[str, list[int]]:
    """In the flat parameters. With several classes, a name alone means each but the reference."""
    places = np.arange(model.params.size).reshape(len(np.atleast_2d(model.params)), -1)
    if len(places) == 1:
        return {name: [j] for j, name in enumerate(model.names)}
    classes = np.asarray(model.classes).tolist()
    found = {name: places[1:, j].tolist() for j, name in enumerate(model.names)}
    return found | {
        f"{classes[k]}: {model.names[j]}": [int(at)] for (k, j), at in np.ndenumerate(places)
    }


def _units(model: Fitted, places: list[int]) -> np.ndarray:
    rows = np.zeros((len(places), model.params.size + 1))
    rows[np.arange(len(places)), places] = 1.0
    return rows


class _Parser:
    """A value is rows of multipliers of (parameters, 1). Names may hold any sign, so the longest
    one that fits is taken."""

    def __init__(self, model: Fitted, text: str) -> None:
        self._model, self._text, self._at, self._places = model, text, 0, _places(model)

    def _accept(self, *signs: str) -> str | None:
        self._at = len(self._text) - len(self._text[self._at :].lstrip())
        sign = next((its for its in signs if self._text.startswith(its, self._at)), None)
        self._at += len(sign or "")
        return sign

    def _error(self, message: str) -> InputError:
        return error_at(self._text, self._at, message)

    def _name(self) -> tuple[str, str] | None:
        rest = self._text[self._at :]
        spellings = ((its, name) for name in self._places for its in (name, f"`{name}`"))
        whole = (
            pair
            for pair in spellings
            if rest.startswith(pair[0]) and not re.match(r"[\w.\[:]", rest[len(pair[0]) :])
        )
        return max(whole, key=lambda pair: len(pair[0]), default=None)

    def _factor(self, depth: int) -> np.ndarray:
        self._accept()
        if depth > MOST_DEPTH:
            raise self._error("This is nested too deeply. Simplify it.")
        number, name = _NUMBER.match(self._text, self._at), self._name()
        if name and not (number and len(number[0]) >= len(name[0])):
            self._at += len(name[0])
            return _units(self._model, self._places[name[1]])
        if number:
            self._at = number.end()
            return float(number[0]) * _units(self._model, [-1])
        if sign := self._accept("-", "+"):
            return self._factor(depth + 1) * (-1 if sign == "-" else 1)
        if not self._accept("("):
            word = re.split(r"\s", self._text[self._at :])[0]
            raise self._error(
                f"Expected a number or one of model.names.{nearest(word, self._places)}"
            )
        value = self._sum(depth + 1)
        if not self._accept(")"):
            raise self._error("Expected ')'.")
        return value

    def _product(self, depth: int) -> np.ndarray:
        value = self._factor(depth)
        while sign := self._accept("*", "/"):
            other = self._factor(depth)
            if sign == "*" and other[:, :-1].any():
                value, other = other, value
            if other[:, :-1].any() or (sign == "/" and not other[0, -1]):
                raise self._error("A test must be linear in the parameters. Multiply it out.")
            value = value * other[0, -1] if sign == "*" else value / other[0, -1]
        return value

    def _sum(self, depth: int) -> np.ndarray:
        value = self._product(depth)
        while sign := self._accept("+", "-"):
            value = value + self._product(depth) * (-1 if sign == "-" else 1)
        return value

    def equations(self) -> np.ndarray:
        sides = [self._sum(0)]
        while self._accept("==", "="):
            sides.append(self._sum(0))
        if self._at < len(self._text):
            raise self._error("Expected +, -, *, / or =. Pass each restriction as an argument.")
        return np.vstack([sides[0] - side for side in sides[1:]] or sides)


def zero_restrictions(model: Fitted, names: list[str]) -> np.ndarray:
    places = _places(model)
    return _units(model, [at for name in names for at in places[name]])


def _without_references(model: Fitted, names: list[str]) -> list[str]:
    """The aliased ones go if only the others and the effects determine them, as in an event study.

    Such a one is 0 by choice, and the others are measured from it.
    """
    aliases = model.uncertainty.aliases if model.uncertainty else None
    free = [name for name in names if name not in model.aliased]
    if aliases is None or not free:
        return names
    is_outside = ~np.isin(model.names[model.n_intercepts :], names)
    n_own = np.count_nonzero(~aliases[:, is_outside].any(axis=1))
    return free if len(free) + n_own == len(names) else names


def restrictions(model: Fitted, text: str) -> np.ndarray:
    """Rows R, for the hypothesis R @ (parameters, 1) = 0."""
    if not isinstance(text, str):
        raise InputError(f"A hypothesis is text, such as 'a = b', and not {type(text).__name__}.")
    with suppress(InputError):
        names = names_meant(model, re.sub(r"\s*==?\s*0\s*$", "", text))
        return zero_restrictions(model, _without_references(model, names))
    return _Parser(model, text).equations()
