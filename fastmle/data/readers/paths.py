"""Turn a path, glob, folder or list of them into files. None is passed over in silence."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastmle.errors import InputError, InputWarning, listing, warn

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATA_SUFFIXES = (".parquet", ".csv", ".tsv", ".gz", ".arrow", ".feather")
# Tables whose folders keep the files of deleted rows: what marks each, and how to read it.
_LOGGED_TABLES = {
    "_delta_log": "a Delta table. Pass deltalake.DeltaTable(path).to_pyarrow_dataset()",
    "metadata/*.metadata.json": "an Iceberg table. Pass pyiceberg's scan().to_arrow_batch_reader()",
    ".hoodie": "a Hudi table. Pass the Arrow batches that its own reader gives",
}


class File(NamedTuple):
    path: Path
    partition: dict[str, str | None]  # From key=value subfolders.
    above: dict[str, str | None]  # From such folders in the path as it was given.


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_data(relative: Path) -> bool:
    """Writers mark their own files, such as _SUCCESS and .part.crc, by the first character."""
    return not any(
        name.startswith(("_", ".")) and "=" not in name and name != ".." for name in relative.parts
    )


def _keys(folder: Path) -> dict[str, str | None]:
    pairs = (map(unquote, name.split("=", 1)) for name in folder.parts if "=" in name)
    return {key: None if value == _NULL_PARTITION else value for key, value in pairs}


def _entries(folder: Path) -> list[Path]:
    try:
        return [*folder.iterdir()]
    except OSError as error:
        raise InputError(
            f"The folder {folder} cannot be read ({error.strerror}). Check its permissions."
        ) from None


def _walk(path: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
        return
    if path.resolve() in outer:
        raise InputError(f"{path} links back to a folder that holds it. Remove the link.")
    for entry in _entries(path):
        if _is_data(Path(entry.name)):
            yield from _walk(entry, (*outer, path.resolve()))
        elif entry.name.startswith("_") and entry.suffix in _DATA_SUFFIXES:
            yield entry  # For the warning that it is left out.


def _matches(pattern: Path, root: Path) -> list[Path]:
    for depth in range(len(root.parts), len(pattern.parts)):  # glob skips what it cannot read.
        for folder in map(Path, glob.glob(str(Path(*pattern.parts[:depth])), recursive=True)):
            if os.path.isdir(folder) and _is_data(folder.relative_to(root)):
                _entries(folder)
    return [*map(Path, glob.glob(str(pattern), recursive=True))]


def _logged_table(paths: Iterable[Path]) -> str | None:
    folders = {path.absolute().parent for path in paths}
    for folder in sorted(folders.union(*(folder.parents for folder in folders))):
        for mark, what in _LOGGED_TABLES.items():
            if glob.glob(mark, root_dir=folder):
                return f"{folder} may hold deleted rows too, as it is {what}."
    return None


def _expand(source: Path) -> list[File]:
    """Subfolders are columns below a folder that is given, or from a glob's first wildcard on."""
    if os.path.isfile(source):
        return [File(source, {}, _keys(source.parent))]
    root, matches = source, [source]
    if not os.path.isdir(source):
        root = Path(*takewhile(lambda name: not glob.has_magic(name), source.parts))
        matches = _matches(source, root)
    paths = sorted({path for match in matches for path in _walk(match)})
    if table := _logged_table(paths):
        raise InputError(table)
    hidden = [p for p in paths if _is_data(p.relative_to(root).parent) and p.name.startswith("_")]
    if skipped := [str(path) for path in hidden if path.suffix in _DATA_SUFFIXES]:
        warn(
            InputWarning(
                f"Left out, because of the _ that starts its name: {listing(skipped)}. If it holds "
                "rows to use, rename it or list it."
            )
        )
    paths = [path for path in paths if _is_data(path.relative_to(root))]
    for path in paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} is a pipe or a device. Save its contents as a file first.")
    return [File(path, _keys(path.relative_to(root).parent), _keys(root)) for path in paths]


def find_files(sources: Any) -> list[File]:
    files: list[File] = []
    for source in [sources] if is_path(sources) else sources:
        if re.match(r"\w\w+://", str(source)):
            raise InputError(
                f"{str(source)!r} is a URL. Download it or, in Python, pass a stream of it, such "
                "as pyarrow.dataset.dataset(url) or a DuckDB query."
            )
        if source == "-":
            raise InputError("Standard input is a pipe. Save its contents as a file first.")
        files += (found := _expand(Path(source).expanduser()))
        if not found:
            raise InputError(f"No data file matches {str(source)!r}. Check the path.")
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError("A file is given twice, which would double its rows. Give each once.")
    # A table's own reader may have listed these files, but so may a shell.
    if (
        not is_path(sources)
        and len(sources) > 1
        and (table := _logged_table(f.path for f in files))
    ):
        warn(InputWarning(table))
    return files
