"""The distributions p(y | x), one to a file."""

from dataclasses import replace
from typing import Any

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

__all__ = ["FAMILIES", "Family", "choose_family"]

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


def choose_family(name: str, dispersion: str | None = None, **options: Any) -> Family:
    """From the arguments of `fit`. The inverse is `Family.options`."""
    require_choice("family", name, FAMILIES)
    require_choice("dispersion", dispersion, (None, "pearson"))
    options["dispersion"] = dispersion and PEARSON
    family, given = FAMILIES[name], {key: v for key, v in options.items() if v is not None}
    for key in given:
        family.refuse(key)
    return replace(family, **given) if given else family
