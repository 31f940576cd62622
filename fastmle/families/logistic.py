"""p(y | x) = 1 / (1 + exp(-y eta)) for y = +-1."""

from fastmle.families.binary import Binary
from fastmle.families.links import Logit


class Logistic(Binary):
    name = "logistic"
    link = Logit()
    curvature_rate = 1.0  # The curvature p (1 - p) has the derivative p (1 - p) (1 - 2p).
    takes = ("firth",)
    starts_at_discriminant = True
