"""p(y | x) = 1 / (1 + exp(-y eta)) for y = +-1."""

from typing import Any

import numpy as np

from fastmle.families.binary import Binary
from fastmle.families.links import Logit
from fastmle.families.losses import (
    log1p_unit,
    muladd,
)


class Logistic(Binary):
    name = "logistic"
    link = Logit()
    curvature_rate = 1.0  # The curvature p (1 - p) has the derivative p (1 - p) (1 - 2p).
    takes = ("firth",)
    starts_at_discriminant = True

    @staticmethod
    def row_loss(eta: Any, y: Any) -> tuple[Any, ...]:
        """The loss is written in terms of the less likely class, so nothing cancels in a tail."""
        odds = np.exp(-abs(eta))
        likely = 1 / (1 + odds)
        unlikely, missed = odds * likely, np.where(eta > 0, 1 - y, y)
        slope = np.where(eta > 0, missed - unlikely, unlikely - missed)
        return muladd(missed, abs(eta), log1p_unit(odds)), slope, unlikely * likely
