"""Messages name the arguments of `fit`. On the command line they name its flags instead."""

import re

from fastmle.errors import outside_quotes

_OPTIONS = """
    family dispersion positive columns exclude categorical reference where weights weight_type
    offset l1 l2 solver tol max_iter start cov cluster unseen threshold missing_values names text
    delimiter decimal thousands power theta firth exposure absorb bounds monotone penalty_factor
    alphas min_ratio l1_ratio cv groups validation refit
""".split()
_WHOLE = {
    'missing="drop" (--drop-missing)': "--drop-missing",
    'missing="drop"': "--drop-missing",
    "cov=None": "--cov none",
    "fit_intercept=False": "--no-intercept",
    "fastmle.Csv(path, missing_values=[])": "--missing-values ''",
    "weights=...": "--weights",
    "offset=...": "--offset",
    "exposure=...": "--exposure",
    "firth=True": "--firth",
    "refit=True": "--refit",
    "where=True": "--where true",
    "Raise max_iter": "Raise --max-iter",
    "a larger l2": "a larger --l2",
    " (in Python, the same options of fastmle.Csv)": "",
}
_NAME = "|".join(_OPTIONS)
_PATTERN = "|".join(
    [
        *map(re.escape, _WHOLE),
        rf"fastmle\.Csv\(path, (?P<csv>{_NAME})=\.\.\.\)",
        rf"`(?P<named>{_NAME})`",
        rf"(?<![\w/(-])(?P<set>{_NAME})=(?:\"(?P<word>[\w-]+)\")?",
    ]
)


def _flag(match: re.Match[str]) -> str:
    if match[0] in _WHOLE:
        return _WHOLE[match[0]]
    flag = "--" + (match["csv"] or match["named"] or match["set"]).replace("_", "-")
    return f"{flag} {match['word'] or ''}" if match["set"] else flag


def as_flags(text: str) -> str:
    return outside_quotes(_PATTERN, _flag, text)
