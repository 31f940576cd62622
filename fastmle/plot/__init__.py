"""Plots of a fitted model, with matplotlib (the `plot` extra). Each returns its axes,
and `table` of those has the numbers."""

from fastmle.plot.axes import table
from fastmle.plot.checks import binned_residuals, calibration, convergence, lift, one_way, roc
from fastmle.plot.curves import survival
from fastmle.plot.estimates import coefficients, effects, term
from fastmle.plot.events import event_study
from fastmle.plot.paths import cross_validation, path

__all__ = [
    "binned_residuals",
    "calibration",
    "coefficients",
    "convergence",
    "cross_validation",
    "effects",
    "event_study",
    "lift",
    "one_way",
    "path",
    "roc",
    "survival",
    "table",
    "term",
]
