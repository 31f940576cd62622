"""Let skl2onnx, and so orbital, export a drop-in as it does the class that it stands in for.

skl2onnx finds a converter by the exact class, so each subclass needs an entry in its tables. It is
slow to import and seldom wanted, so the entries are made when the program itself imports it.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_TABLES = {
    "skl2onnx._supported_operators": "sklearn_operator_name_map",
    "skl2onnx._parse": "sklearn_parsers_map",
}


def _register(drop_ins: Sequence[type]) -> None:
    for module, name in _TABLES.items():
        # If a later skl2onnx moves a table, only the export may fail, and not its import.
        table = getattr(sys.modules.get(module), name, {})
        for ours in drop_ins:
            if (theirs := ours.__bases__[0]) in table:
                table.setdefault(ours, table[theirs])


class _RegisteringFinder:
    """An import hook that finds skl2onnx as usual, and registers the classes once it has loaded."""

    def __init__(self, drop_ins: Sequence[type]) -> None:
        self.drop_ins = drop_ins

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "skl2onnx" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            _register(self.drop_ins)

        spec.loader.exec_module = load_and_register
        return spec


def register_with_skl2onnx(drop_ins: Sequence[type]) -> None:
    if "skl2onnx" in sys.modules:
        _register(drop_ins)
    else:
        sys.meta_path.insert(0, _RegisteringFinder(drop_ins))
