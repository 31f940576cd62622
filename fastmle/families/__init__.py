"""The distributions p(y | x), one to a file."""

import re
from dataclasses import replace
from typing import Any

from fastmle.errors import InputError
from fastmle.families.base import Family
from fastmle.families.cloglog import Cloglog
from fastmle.families.dispersion import PEARSON
from fastmle.families.gamma import Gamma
from fastmle.families.linear import Linear
from fastmle.families.logistic import Logistic
from fastmle.families.multinomial import Multinomial
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.families.ordinal import Ordinal
from fastmle.families.poisson import Poisson
from fastmle.families.probit import Probit
from fastmle.families.tweedie import Tweedie
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt

__all__ = ["FAMILIES", "Family", "choose_family", "usual_name"]

# Each with its default options.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Logistic(),
        Linear(),
        Multinomial(),
        Poisson(),
        Probit(),
        Cloglog(),
        Gamma(),
        Tweedie(),
        NegativeBinomial(),
        Ordinal(),
    )
}

# Our names, and what R and statsmodels call the same models, in lower-case letters alone.
_SPELLINGS = {
    **{name.replace("-", ""): name for name in FAMILIES},
    **dict.fromkeys(["binomial", "bernoulli", "logit"], "logistic"),
    **dict.fromkeys(["gaussian", "normal", "ols", "lm"], "linear"),
    **dict.fromkeys(["negbin", "nb", "glmnb"], "negative-binomial"),
    **dict.fromkeys(["multinom", "mnlogit"], "multinomial"),
    "polr": "ordinal",
}


def usual_name(given: Any) -> Any:
    """Our name for the family that a caller means. One that is not known comes back as it is."""
    if not isinstance(given, str) or given in FAMILIES:
        return given
    letters = re.sub(r"[-_. ]|\(\)$", "", given.lower())
    name = _SPELLINGS.get(letters.removeprefix("quasi"))
    if letters.startswith("quasi") and name in ("logistic", "poisson"):
        raise InputError(
            f"For {spelt('family', given)}, pass {spelt('family', name)} and "
            f"{spelt('dispersion', 'pearson')}."
        )
    if letters == "gamma":
        raise InputError(
            f"{spelt('family', given)} has the inverse link in R and statsmodels, which fastmle "
            f"lacks. For the log link, pass {spelt('family', 'gamma')}."
        )
    return _SPELLINGS.get(letters, given)


def choose_family(name: str, dispersion: str | None = None, **options: Any) -> Family:
    """From the arguments of `fit`. The inverse is `Family.options`."""
    require_choice("family", name, FAMILIES)
    require_choice("dispersion", dispersion, (None, "pearson"))
    options["dispersion"] = dispersion and PEARSON
    family, given = FAMILIES[name], {key: v for key, v in options.items() if v is not None}
    for key in given:
        family.refuse(key)
    return replace(family, **given) if given else family
