"""The paths that pickles name, which must therefore resolve in every later release.

A Model or a stream of batches is pickled as `restore` and a versioned state, so this module and
that function must never move. Older pickles name classes by their paths. Those that have moved are
put back in `sys.modules`, as modules that import a name only when a pickle asks for it.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# For each released module that is gone: its pickled names, and where each is now.
_MOVED = {
    "data.csv_options": {"Csv": "data.readers.csv.options:Csv"},
    "data.layout": {"Layout": "_pickles:Fields"},
    "details": {"Details": "_pickles:Fields"},
    "fitting.api": {"fit": "api.fit:fit"},
    "inference.uncertainty": {"Uncertainty": "_pickles:Fields"},
    "kernels.passes": {"Sums": "_pickles:Items"},
    "model.comparison": {"compare": "api.comparing:compare"},
    "model.hypotheses": {
        "HypothesisTest": "inference.hypothesis:HypothesisTest",
        "lr_test": "api.comparing:lr_test",
    },
    "model.influence": {"Influence": "after.influence:Influence"},
    "model.model": {"Model": "api.model:Model", "load": "api.model:load"},
    "model.summary": {"Summary": "after.summary:Summary"},
    "paths": {},
    "paths.api": {"fit_path": "api.fit_path:fit_path"},
    "paths.path": {"Path": "api.path:Path"},
    "solvers.trace": {"Iteration": "support.history:Iteration"},
    "streaming": {"Stream": "estimators.online:Stream", "Quadratic": "_pickles:Items"},
    "summary": {"Summary": "after.summary:Summary"},
}
# For each package that still exists: the pickled names that have left it, and where each is now.
_MOVED_OUT = {
    "fitting": {"fit": "api.fit:fit"},
    "model": {"Model": "api.released:model_from_fields", "load": "api.model:load"},
}
_RESTORERS = {
    "collection": "many.groups.collection:collection_from_state",
    "groups": "api.groups:groups_from_state",
    "fitted": "model.fitted:fitted_from_state",
    "likelihood": "families.likelihood:likelihood_from_state",
    "model": "api.model:model_from_state",
    "scorer": "api.released:scorer_from_state",
    "stream": "estimators.online:stream_from_state",
}


class Fields:
    """Stands in for a released dataclass. It holds the pickled fields until they are migrated."""


class Items(tuple):
    """Stands in for a released named tuple. It holds the pickled items until they are migrated."""

    def __new__(cls, *items: Any) -> "Items":
        return super().__new__(cls, items)


def restore(kind: str, state: dict[str, Any]) -> Any:
    return _find(_RESTORERS[kind])(state)


def _find(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f"fastmle.{module}"), name)


def _look_up(module: str, name: str) -> Any:
    if name not in (moved := (_MOVED | _MOVED_OUT)[module]):
        raise AttributeError(f"module 'fastmle.{module}' has no attribute {name!r}")
    return _find(moved[name])


def moved_from(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for the module, which finds the names that have moved out of it."""
    return partial(_look_up, module)


def register_old_paths() -> None:
    for name in _MOVED:
        module = ModuleType(f"fastmle.{name}")
        vars(module)["__getattr__"] = moved_from(name)
        sys.modules[module.__name__] = module
