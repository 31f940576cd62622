"""Lines of JSON, whose fields take the types that all their rows fit."""

import io
import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from fastmle.data.readers.arrow import PandasNotes
from fastmle.data.readers.csv.source import unpacked
from fastmle.data.readers.limits import require_few_columns
from fastmle.errors import InputError
from fastmle.support.remedies import stock

_BLOCK_BYTES = 2**20


def _common_type(one: Any, other: Any) -> Any:
    """Find a type that fits both, or None. Arrow reads text as times if it all looks like times."""
    if one is None or other is None or one == other:
        return one if one == other else None
    if {one, other} == {pa.string(), pa.timestamp("s")}:
        return pa.string()
    schemas = [pa.schema({"field": kind}) for kind in (one, other)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return None


def _field_types(block: bytes) -> dict[str, Any]:
    """Find each field's type, or None for a field of mixed types.
    Such a field stops Arrow from inferring any types, though Arrow can skip it when reading."""
    try:
        whole = pa.json.ReadOptions(use_threads=False, block_size=len(block))
        return {f.name: f.type for f in pa.json.read_json(pa.BufferReader(block), whole).schema}
    except pa.ArrowInvalid:
        fields = defaultdict(list)
        for row in map(json.loads, filter(bytes.strip, block.splitlines())):
            if not isinstance(row, dict):
                raise
            for name, value in row.items():
                fields[name].append(value)
    types = dict[str, Any].fromkeys(fields)
    for name, values in fields.items():
        with suppress(pa.ArrowException, OverflowError):
            types[name] = pa.array(values).type
    return types


class JsonFile:
    is_text, delimiter, notes = False, None, PandasNotes()

    def __init__(self, path: Path) -> None:
        self.path, self._types = path, dict[str, Any]()
        with self._bytes() as stream:
            lines = io.BufferedReader(stream)
            while block := lines.read(_BLOCK_BYTES):
                block += (rest := lines.readline(_BLOCK_BYTES))
                if len(rest) == _BLOCK_BYTES:
                    raise InputError(
                        f"{path} has a line of over 1 MB, which is the limit for JSON. Write one "
                        "row a line, with only the fields in use."
                    )
                if block.strip():
                    self._learn(block)
        if not self._types:
            raise InputError(f"{path} is empty. Check the export that made it.")
        self.names = [*self._types]

    def _learn(self, block: bytes) -> None:
        for name, kind in _field_types(block).items():
            self._types[name] = _common_type(self._types.get(name, kind), kind)
        require_few_columns(self.path, len(self._types))

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with unpacked(self.path) as stream:
                yield stream
        except (pa.ArrowException, OSError, ValueError, RecursionError) as error:
            raise InputError(
                f"{self.path} is not lines of JSON, with one object on each ({error}). "
                "Convert it to Parquet or CSV."
            ) from None

    def place(self, row: int) -> str:
        return f"{self.path}, row {row}"

    def batches(self, wanted: Collection[str]) -> Iterator[Any]:
        for name in wanted:
            if self._types[name] is None:
                raise InputError(
                    f"{self.path}: the field {name!r} does not keep one type of JSON. Give it "
                    f"one, or {stock('leave_out')}."
                )
        parsing = pa.json.ParseOptions(
            pa.schema({name: self._types[name] for name in wanted}),
            unexpected_field_behavior="ignore",
        )
        with self._bytes() as stream:
            reading = pa.json.ReadOptions(block_size=2 * _BLOCK_BYTES)
            yield from pa.json.open_json(stream, reading, parsing)
