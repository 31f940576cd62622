"""p(y = 1 | x) = 1 - exp(-exp(eta)): the chance of any event at the rate exp(eta)."""

from fastmle.families import links
from fastmle.families.binary import Binary


class Cloglog(Binary):
    name = "cloglog"
    link = links.Cloglog()
    # An almost certain event's curvature falls like exp(-exp(eta)), at the rate exp(eta). Before
    # that reaches 750 the curvature has underflowed to 0.
    curvature_rate = 750.0
    is_canonical = False
    takes = ("exposure",)
