"""The fitted distribution and its uses. No other folder reads a Model's private fields."""

from fastmle.model.model import Model, load

__all__ = ["Model", "load"]
