"""Logistic, linear and other regression models by maximum likelihood, over very many rows.

The public interface is the names below, `fastmle.plot`, `fastmle.sklearn` and `fastmle.testing`.
All other modules are private.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fastmle._forks import watch_forks
from fastmle._pickles import register_old_paths
from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InferenceWarning,
    InputError,
    InputWarning,
    SeparationWarning,
)

if TYPE_CHECKING:
    from fastmle.api.comparing import compare, lr_test
    from fastmle.api.cross_validate import CrossValidation, cross_validate
    from fastmle.api.fit import fit
    from fastmle.api.fit_path import fit_path
    from fastmle.api.groups import Groups, fit_groups
    from fastmle.api.model import Model, load
    from fastmle.api.path import Path
    from fastmle.data.readers.csv.options import Csv
    from fastmle.estimators import LinearRegression, LogisticRegression, PoissonRegressor  # noqa: F401
    from fastmle.families.likelihood import Likelihood
    from fastmle.losses import log_loss, log_sigmoid, sigmoid, squared_loss
    from fastmle.support.table import Table

__version__ = "0.3.0"

register_old_paths()
watch_forks()

__all__ = [
    "AliasedColumnWarning",
    "ConvergenceWarning",
    "CrossValidation",
    "Csv",
    "Groups",
    "InferenceWarning",
    "InputError",
    "InputWarning",
    "Likelihood",
    "Model",
    "Path",
    "SeparationWarning",
    "Table",
    "compare",
    "cross_validate",
    "fit",
    "fit_groups",
    "fit_path",
    "load",
    "log_loss",
    "log_sigmoid",
    "lr_test",
    "sigmoid",
    "squared_loss",
]

# The public names are loaded on first use, so that the command's --help need not wait for Numba.
# The estimators are not in __all__, so that `import *` works without scikit-learn.
_ESTIMATORS = ("LinearRegression", "LogisticRegression", "PoissonRegressor")
_MODULES = ("plot", "sklearn", "testing")
_HOMES = {"Csv": "data.readers.csv.options", "Table": "support.table", "fit": "api.fit"}
_HOMES |= {
    "Likelihood": "families.likelihood",
    "Model": "api.model",
    "load": "api.model",
    "fit_path": "api.fit_path",
    "Path": "api.path",
    "Groups": "api.groups",
    "fit_groups": "api.groups",
}
_HOMES |= {"compare": "api.comparing", "lr_test": "api.comparing"}
_HOMES |= dict.fromkeys(["CrossValidation", "cross_validate"], "api.cross_validate")
_HOMES |= dict.fromkeys(_ESTIMATORS, "estimators")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fastmle.{name}")
    if name not in (*__all__, *_ESTIMATORS):
        raise AttributeError(f"module 'fastmle' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastmle.{_HOMES.get(name, 'losses')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    """List only the names that can be loaded, as `help` and `inspect` fetch every one."""
    extras = {"sklearn": [*_ESTIMATORS, "sklearn"], "hypothesis": ["testing"]}
    usable = (name for extra, names in extras.items() if find_spec(extra) for name in names)
    return [*__all__, "plot", *usable]
