"""From data and options to a Model, in three steps: prepare, solve and build."""

from fastmle.fitting.api import fit

__all__ = ["fit"]
