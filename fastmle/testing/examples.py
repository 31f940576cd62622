"""Example intercepts and shape parameters for each family, with which tests draw y."""

from dataclasses import replace
from typing import Any

from fastmle.families import Family, choose_family
from fastmle.families.traced import Custom

N_CLASSES = {"logistic": 2, "probit": 2, "cloglog": 2, "multinomial": 3, "ordinal": 3}
_SHAPES: dict[str, Any] = {
    "negative-binomial": {"theta": 2.0},
    "ordinal": {"thresholds": (-0.6, 0.6)},
}
_INTERCEPTS = {"rate": 1.0, "zero": -0.7, "positive": 0.7, "log_theta": 0.7}
_INTERCEPTS |= {"log_scale": -0.3, "log_df": 1.5, "log_precision": 3.0}
_FIRST = -0.3


def example_of(name: Any) -> tuple[Family, list[float]]:
    """The family that a name or a `Likelihood` stands for, and each predictor's intercept."""
    family = choose_family(name)
    if isinstance(family, Custom):
        return family, [0.0 if start is None else start for start in family.given.start]
    intercepts = [_INTERCEPTS.get(predictor, _FIRST) for predictor in family.predictors]
    return replace(family, **_SHAPES.get(family.name, {})), intercepts or [_FIRST]
