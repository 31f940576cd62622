"""Plots of a fitted model, with matplotlib (the `plot` extra). Each returns its axes."""

from fastmle.plot.checks import binned_residuals, calibration, convergence, lift, roc
from fastmle.plot.estimates import coefficients, effects, term
from fastmle.plot.paths import cross_validation, path

__all__ = [
    "binned_residuals",
    "calibration",
    "coefficients",
    "convergence",
    "cross_validation",
    "effects",
    "lift",
    "path",
    "roc",
    "term",
]
