"""The distributions p(y | x), one to a file."""

from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.families.base import Family, Response
from fastmle.families.classifier import Classifier
from fastmle.families.linear import Linear
from fastmle.families.logistic import Logistic
from fastmle.families.multinomial import Multinomial
from fastmle.families.poisson import Poisson

__all__ = ["FAMILIES", "Classifier", "Family", "OutcomeSummary", "Response"]

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Logistic(), Linear(), Multinomial(), Poisson())
}
