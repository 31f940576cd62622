"""The distributions p(y | x)."""

import re
from dataclasses import replace
from typing import Any

from fastmle.errors import InputError
from fastmle.families import counts
from fastmle.families.base import Family
from fastmle.families.beta import Beta
from fastmle.families.cloglog import Cloglog
from fastmle.families.conditional import ConditionalLogistic, Cox
from fastmle.families.dispersion import PEARSON
from fastmle.families.gamma import Gamma
from fastmle.families.likelihood import Likelihood, likelihood_from_state
from fastmle.families.linear import Linear
from fastmle.families.location_scale import Lognormal, Normal, StudentT, Weibull
from fastmle.families.logistic import Logistic
from fastmle.families.multinomial import Multinomial
from fastmle.families.negative_binomial import NegativeBinomial
from fastmle.families.ordinal import Ordinal
from fastmle.families.poisson import Poisson
from fastmle.families.probit import Probit
from fastmle.families.traced import Custom
from fastmle.families.tweedie import Tweedie
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt

__all__ = ["FAMILIES", "Family", "choose_family", "usual_name"]

# The families that state a distribution for each row, by name, with their default options.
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
        Normal(),
        Lognormal(),
        StudentT(),
        Weibull(),
        Beta(),
        counts.ZeroInflatedPoisson(),
        counts.ZeroInflatedNegativeBinomial(),
        counts.HurdlePoisson(),
        counts.HurdleNegativeBinomial(),
    )
}
# `FAMILIES`, and the families that state no distribution for a row.
_EVERY = FAMILIES | {family.name: family for family in (Cox(), ConditionalLogistic())}

# Our names, and what R and statsmodels call the same models, in lower-case letters alone.
_SPELLINGS = {
    **{name.replace("-", ""): name for name in _EVERY},
    **dict.fromkeys(["binomial", "bernoulli", "logit"], "logistic"),
    **dict.fromkeys(["gaussian", "ols", "lm"], "linear"),
    **dict.fromkeys(["negbin", "nb", "glmnb"], "negative-binomial"),
    **dict.fromkeys(["multinom", "mnlogit"], "multinomial"),
    **{"polr": "ordinal", "coxph": "cox", "clogit": "conditional-logistic"},
    **{"t": "student-t", "tobit": "normal", "betareg": "beta"},
    **{"zip": "zero-inflated-poisson", "zinb": "zero-inflated-negative-binomial"},
}


def usual_name(given: Any) -> Any:
    """Return our name for the family that a caller means. An unknown name comes back unchanged."""
    if not isinstance(given, str) or given in _EVERY:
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


def choose_family(name: Any, dispersion: str | None = None, **options: Any) -> Family:
    """Build the family that the arguments of `fit` ask for. The inverse is `Family.options`."""
    is_varying = options.pop("varying", None)  # Whether later predictors were given formulas.
    if name == Custom.name and "likelihood" in options:
        name = likelihood_from_state(options.pop("likelihood"))
    if isinstance(name, Likelihood):
        family: Family = Custom(given=name)
    elif is_varying and name == NegativeBinomial.name:
        family = counts.VaryingTheta()
    elif callable(name) and not isinstance(name, type):
        raise InputError("family is a function. Pass it as family=fastmle.Likelihood(log_prob).")
    else:
        require_choice("family", name, _EVERY)
        family = _EVERY[name]
    require_choice("dispersion", dispersion, (None, "pearson"))
    options["dispersion"] = dispersion and PEARSON
    given = {key: v for key, v in options.items() if v is not None}
    for key in given:
        family.refuse(key)
    return replace(family, **given) if given else family
