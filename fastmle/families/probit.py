"""p(y | x) = Φ(y eta) for y = +-1, where Φ is the standard normal distribution function."""

from typing import Any

import numpy as np

from fastmle.expression.special import ROOT_TWO_PI
from fastmle.families import links
from fastmle.families.binary import Binary
from fastmle.families.losses import (
    hazard_excess,
    log1p_unit,
    log_in_range,
    muladd,
)


class Probit(Binary):
    name = "probit"
    link = links.Probit()
    # Far on its own class's side, a row's curvature falls like exp(-eta^2 / 2), at the rate |eta|.
    # Before |eta| reaches 40 that curvature has underflowed to 0, so the rate is never higher.
    curvature_rate = 40.0
    is_canonical = False

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        hit, missed = np.where(eta > 0, y, 1 - y), np.where(eta > 0, 1 - y, y)
        # The less likely class has the probability density / hazard. Its logarithm is taken from
        # those two, so it stays exact long after the probability itself has underflowed.
        t = abs(eta)
        excess, density = hazard_excess(t), np.exp(-0.5 * t * t) * (1 / ROOT_TWO_PI)
        hazard = t + excess
        mills = density * hazard / (hazard - density)  # Density / P(the likelier class).
        scaled = ROOT_TWO_PI * hazard
        surprise = missed * t * (0.5 * t) + missed * log_in_range(scaled, scaled - 1)
        outwards = missed * hazard - hit * mills
        return (
            muladd(hit, log1p_unit(mills / hazard), surprise),
            np.where(eta > 0, outwards, 0 - outwards),
            hit * mills * (mills + t) + missed * hazard * excess,
            mills * hazard,
        )
