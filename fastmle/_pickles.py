"""The paths that pickles name, which must therefore resolve in every later release.

A Model or a stream of batches is pickled as `restore` and a versioned state, so this module and
that function must never move. Older pickles name classes by their paths. Those that have moved are
put back in `sys.modules`, as modules that import a name only when a pickle asks for it.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# For each released module that is gone: its pickled names, and where each is now.
_MOVED = {
    "data.csv_options": {"Csv": "data.readers.csv.options:Csv"},
    "data.layout": {"Layout": "_pickles:Fields"},
    "details": {"Details": "_pickles:Fields"},
    "inference.uncertainty": {"Uncertainty": "_pickles:Fields"},
    "kernels.passes": {"Sums": "_pickles:Items"},
    "solvers.trace": {"Iteration": "support.history:Iteration"},
    "streaming": {"Stream": "estimators.online:Stream", "Quadratic": "_pickles:Items"},
    "summary": {"Summary": "model.summary:Summary"},
}
_RESTORERS = {
    "scorer": "model.scoring.scorer:scorer_from_state",
    "model": "model.model:model_from_state",
    "stream": "estimators.online:stream_from_state",
}


class Fields:
    """Stands in for a released dataclass. It holds the pickled fields until they are migrated."""


class Items(tuple):
    """The same for a named tuple."""

    def __new__(cls, *items: Any) -> "Items":
        return super().__new__(cls, items)


def restore(kind: str, state: dict[str, Any]) -> Any:
    return _find(_RESTORERS[kind])(state)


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
