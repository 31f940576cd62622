"""Logistic and linear regression by maximum likelihood, over very many rows.

The public interface is the names below and `fastmle.plot`. All other modules are private.
"""

from importlib import import_module

from fastmle.errors import AliasedColumnWarning, ConvergenceWarning, InputError, SeparationWarning
from fastmle.fitting import fit
from fastmle.losses import log_loss, log_sigmoid, sigmoid, squared_loss
from fastmle.model import Model

__version__ = "0.1.0"

__all__ = [
    "AliasedColumnWarning",
    "ConvergenceWarning",
    "InputError",
    "Model",
    "SeparationWarning",
    "fit",
    "log_loss",
    "log_sigmoid",
    "sigmoid",
    "squared_loss",
]


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("fastmle.plot")
    raise AttributeError(f"module 'fastmle' has no attribute {name!r}")
