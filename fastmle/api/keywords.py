"""Refuse an unknown keyword in the name of the function that the user called."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from fastmle.data.formula.calls import nearest
from fastmle.errors import listing
from fastmle.model.reading import RowOptions

Function = TypeVar("Function", bound=Callable[..., Any])


def checks_keywords(function: Function) -> Function:
    """Make a function refuse unknown keywords. Any `**options` stand for `RowOptions`."""
    known: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            known += RowOptions.__annotations__
        elif name != "self":
            known.append(name)

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name in options:
            if name not in known:
                raise TypeError(
                    f"{function.__qualname__} has no argument {name!r}.{nearest(name, known)} It "
                    f"takes {listing(known, most=len(known))}."
                )
        return function(*arguments, **options)

    return cast(Function, checked)
