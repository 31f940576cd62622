"""Logistic and linear regression by maximum likelihood, over very many rows.

The public interface is the names below and `fastmle.plot`. All other modules are private.
"""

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
