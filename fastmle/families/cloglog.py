"""p(y = 1 | x) = 1 - exp(-exp(eta)): the chance of any event at the rate exp(eta)."""

from typing import Any

import numpy as np

from fastmle.families import links
from fastmle.families.binary import Binary
from fastmle.families.losses import (
    exp_excess,
    log_in_range,
    muladd,
)


class Cloglog(Binary):
    name = "cloglog"
    link = links.Cloglog()
    # An almost certain event's curvature falls like exp(-exp(eta)), at the rate exp(eta). Before
    # that reaches 750 the curvature has underflowed to 0.
    curvature_rate = 750.0
    is_canonical = False
    takes = ("exposure",)

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        # The event has the probability p = 1 - exp(-rate). Outside these bounds on the rate, p is
        # the rate itself, or 1.
        is_rare = (rate := np.exp(eta)) < 1e-18
        bounded = np.where(rate > 1e3, 1e3, np.where(is_rare, 1e-18, rate))
        survival, excess = np.exp(-bounded), exp_excess(-bounded)
        inverse = 1 / np.where(bounded < 0.3, bounded - excess, 1 - survival)
        pull = bounded * survival * inverse
        surprise = np.where(is_rare, 0 - eta, log_in_range(inverse, survival * inverse))
        missed = np.where(y == 1, 0, (1 - y) * rate)
        return (
            muladd(y, surprise, missed),
            missed - y * pull,
            muladd(y, np.where(is_rare, 0.5 * rate, pull * excess * inverse), missed),
            np.where(is_rare, rate, bounded * pull),
        )
