"""The module paths that pickles name, which must therefore resolve in every later release.

pickle stores the path of each class. Those that have moved are put back in `sys.modules` here, as
modules that import a name only when a pickle asks for it.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# For each released module that is gone: its pickled names, and where each is now.
_MOVED = {
    "data.csv_options": {"Csv": "data.readers.csv.options:Csv"},
    "data.layout": {"Layout": "data.terms.terms:Terms"},
    "details": {"Details": "model.record:FitRecord"},
    "inference.uncertainty": {"Uncertainty": "inference.wald:Uncertainty"},
    "kernels.passes": {"Sums": "passes.request:Sums"},
    "solvers.trace": {"Iteration": "support.history:Iteration"},
    "streaming": {"Stream": "estimators.online:Stream", "Quadratic": "estimators.online:Quadratic"},
    "summary": {"Summary": "model.summary:Summary"},
}


def _find(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f"fastmle.{module}"), name)


def _look_up(module: str, name: str) -> Any:
    if name not in _MOVED[module]:
        raise AttributeError(f"module 'fastmle.{module}' has no attribute {name!r}")
    return _find(_MOVED[module][name])


def register_old_paths() -> None:
    for name in _MOVED:
        module = ModuleType(f"fastmle.{name}")
        vars(module)["__getattr__"] = partial(_look_up, name)
        sys.modules[module.__name__] = module
