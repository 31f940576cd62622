"""The distributions p(y | x), one to a file."""

from fastmle.families.base import Family, Response
from fastmle.families.linear import Linear
from fastmle.families.logistic import Logistic

__all__ = ["FAMILIES", "Family", "Response"]

FAMILIES: dict[str, Family] = {family.name: family for family in (Logistic(), Linear())}
