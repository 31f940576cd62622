"""p(y | x) = Φ(y eta) for y = +-1, where Φ is the standard normal distribution function."""

from fastmle.families import links
from fastmle.families.binary import Binary


class Probit(Binary):
    name = "probit"
    link = links.Probit()
    # Far on its own class's side, a row's curvature falls like exp(-eta^2 / 2), at the rate |eta|.
    # Before |eta| reaches 40 that curvature has underflowed to 0, so the rate is never higher.
    curvature_rate = 40.0
    is_canonical = False
