"""Messages name the arguments of `fit`. On the command line they name its flags instead."""

import shlex
from typing import Any

from fastmle.support.remedies import ALONE, Vocabulary

_SWITCHES = {
    ("missing", "drop"): "--drop-missing",
    ("missing", "nan"): "--drop-missing",
    ("fit_intercept", False): "--no-intercept",
    ("firth", True): "--firth",
    ("short_rows", True): "--short-rows",
    ("refit", True): "--refit",
}


def as_flag(name: str, value: Any) -> str:
    flag = "--" + name.replace("_", "-")
    if value is ALONE or value is ...:
        return flag
    if isinstance(value, str | bool) and (name, value) in _SWITCHES:
        return _SWITCHES[name, value]
    if isinstance(value, list):
        return f"{flag} {shlex.quote(','.join(map(str, value)))}"
    text = str(value).lower() if isinstance(value, bool | None) else str(value)[:60]
    return f"{flag} {shlex.quote(text)}"


FLAGS = Vocabulary(as_flag, {"whole_summary": "--json"})
