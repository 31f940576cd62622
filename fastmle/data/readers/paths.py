"""Turn a path, glob, folder or list of them into files."""

import glob
import os
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastmle.errors import InputError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    path: Path
    partition: dict[str, str | None]  # From key=value subfolders.


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_data(relative: Path) -> bool:
    """Writers mark their own files, such as _SUCCESS and .part.crc, by the first character."""
    return not any(
        name.startswith(("_", ".")) and "=" not in name and name != ".." for name in relative.parts
    )


def _file(path: Path, root: Path) -> File:
    pairs = (
        map(unquote, name.split("=", 1))
        for name in path.relative_to(root).parent.parts
        if "=" in name
    )
    return File(path, {key: None if value == _NULL_PARTITION else value for key, value in pairs})


def _expand(source: Path) -> list[File]:
    """Subfolders are columns below a folder that is given, or from a glob's first wildcard on."""
    if source.is_file():
        return [File(source, {})]
    root, matches = source, [source]
    if not source.is_dir():
        root = Path(*takewhile(lambda name: not glob.has_magic(name), source.parts))
        matches = [*map(Path, glob.glob(str(source), recursive=True))]
    paths = {
        path for match in matches for path in (match.rglob("*") if match.is_dir() else [match])
    }
    return [_file(p, root) for p in sorted(paths) if p.is_file() and _is_data(p.relative_to(root))]


def find_files(sources: Any) -> list[File]:
    files: list[File] = []
    for source in [sources] if is_path(sources) else sources:
        files += (found := _expand(Path(source).expanduser()))
        if not found:
            raise InputError(f"No data file matches {str(source)!r}. Check the path.")
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError("A file is given twice, which would double its rows. Give each once.")
    return files
