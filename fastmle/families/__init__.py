"""The distributions p(y | x), one to a file."""

from dataclasses import replace

from fastmle.families.base import Family
from fastmle.families.dispersion import PEARSON
from fastmle.families.linear import Linear
from fastmle.families.logistic import Logistic
from fastmle.families.multinomial import Multinomial
from fastmle.families.poisson import Poisson
from fastmle.families.probit import Probit
from fastmle.support.checks import require_choice

__all__ = ["FAMILIES", "Family", "choose_family"]

# Each with its default options.
FAMILIES: dict[str, Family] = {
    family.name: family for family in (Logistic(), Linear(), Multinomial(), Poisson(), Probit())
}


def choose_family(name: str, dispersion: str | None = None) -> Family:
    """From the arguments of `fit`. The inverse is `Family.options`."""
    require_choice("family", name, FAMILIES)
    require_choice("dispersion", dispersion, (None, "pearson"))
    family = FAMILIES[name]
    if dispersion is None:
        return family
    family.refuse("dispersion")
    return replace(family, dispersion=PEARSON)
