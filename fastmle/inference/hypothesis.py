"""The result of a test."""

import math
from typing import NamedTuple

from fastmle.support.table import number, pvalue


class HypothesisTest(NamedTuple):
    """The result of a test: F on `df` and `df_resid` or, if that is None, χ² on `df`."""

    statistic: float
    df: int
    pvalue: float
    df_resid: float | None = None

    def __repr__(self) -> str:
        name = f"chi-squared({self.df:,})"
        name = name if self.df_resid is None else f"F({self.df:,}, {self.df_resid:,.12g})"
        p = f"= {pvalue(self.pvalue)}".replace("= <", "< ")
        return f"{name} = {number(self.statistic)}, p {p}"


UNTESTED = HypothesisTest(math.nan, 0, math.nan)


def from_chi_squared(value: float, df: int, df_resid: float | None) -> HypothesisTest:
    from scipy.special import chdtrc, fdtrc

    if df_resid is None:
        return HypothesisTest(value, df, float(chdtrc(df, value)))
    return HypothesisTest(value / df, df, float(fdtrc(df, df_resid, value / df)), df_resid)
