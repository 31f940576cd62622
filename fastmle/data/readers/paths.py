"""Turn a path, glob, folder or list of them into files. No data file is silently skipped."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastmle.errors import InputError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What Hadoop, Spark, Hive, Impala, Databricks, Delta and Arrow write beside their data, and the
# lock that Excel keeps beside an open workbook.
_WRITERS_OWN = re.compile(
    r"_(SUCCESS|FAILED|(common_|spark_)?metadata|temporary|logs|manifest|delta_log|change_data"
    r"|symlink_format_manifest|impala_insert_staging|orc_acid_version|\$folder\$"
    r"|(started|committed)_.*|tmp\..*|.*\.(crc|json|log|md|xml|ya?ml))|~\$.*"
)
# Tables whose folders keep the files of deleted rows: what marks each, and how to read it.
_LOGGED_TABLES = {
    "_delta_log": "a Delta table. Pass deltalake.DeltaTable(path).to_pyarrow_dataset()",
    "metadata/*.metadata.json": "an Iceberg table. Pass pyiceberg's scan().to_arrow_batch_reader()",
    ".hoodie": "a Hudi table. Pass the Arrow batches that its own reader gives",
}


class File(NamedTuple):
    path: Path
    partition: dict[str, str | None]  # From key=value subfolders.
    above: dict[str, str | None]  # From key=value folders in the path as it was given.


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_data(relative: Path) -> bool:
    """Return False for a hidden name, like .part.crc, or a writer's metadata, like _SUCCESS."""
    return not any(
        (name.startswith(".") and "=" not in name and name != "..") or _WRITERS_OWN.fullmatch(name)
        for name in relative.parts
    )


def _require_clear_names(path: Path, root: Path, source: Path) -> None:
    """Refuse a name that starts with _, unless it was asked for or is a key=value folder.
    Spark and Arrow pass over every such name, and a shell passes over none."""
    asked_for = [part for part in source.parts[len(root.parts) :] if part.startswith("_")]
    for name in path.relative_to(root).parts:
        if (
            name.startswith("_")
            and "=" not in name
            and not any(fnmatch(name, p) for p in asked_for)
        ):
            raise InputError(
                f"It is not clear whether {path} holds rows to use, as the _ in {name!r} can mark "
                "what is to be passed over. Rename it or move it away, or list the files to read."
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


def _matches(pattern: Path, root: Path) -> list[Path]:
    for depth in range(len(root.parts), len(pattern.parts)):  # glob skips what it cannot read.
        for folder in map(Path, glob.glob(str(Path(*pattern.parts[:depth])), recursive=True)):
            if os.path.isdir(folder) and _is_data(folder.relative_to(root)):
                _entries(folder)
    return [*map(Path, glob.glob(str(pattern), recursive=True))]


def _require_no_log(paths: Iterable[Path]) -> None:
    folders = {path.absolute().parent for path in paths}
    for folder in sorted(folders.union(*(folder.parents for folder in folders))):
        for mark, what in _LOGGED_TABLES.items():
            if glob.glob(mark, root_dir=folder):
                raise InputError(f"{folder} may hold deleted rows too, as it is {what}.")


def _expand(source: Path) -> list[File]:
    """List the files of one path. A key=value subfolder is a column if it lies below the given
    folder, or at or after a glob's first wildcard."""
    if os.path.isfile(source):
        return [File(source, {}, _keys(source.parent))]
    root, matches = source, [source]
    if not os.path.isdir(source):
        root = Path(*takewhile(lambda name: not glob.has_magic(name), source.parts))
        matches = _matches(source, root)
    paths = sorted({path for match in matches for path in _walk(match)})
    _require_no_log(paths)
    paths = [path for path in paths if _is_data(path.relative_to(root))]
    for path in paths:
        _require_clear_names(path, root, source)
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} is a pipe or a device. Save its contents as a file first.")
    return [File(path, _keys(path.relative_to(root).parent), _keys(root)) for path in paths]


def _as_one_glob(files: list[File]) -> list[File]:
    """Treat listed files as a glob that a shell expanded, with a wildcard where folders differ."""
    _require_no_log(file.path for file in files)
    folders = [Path(os.path.abspath(file.path)).parent.parts for file in files]
    depth = len([*takewhile(lambda names: len({*names}) == 1, zip(*folders, strict=False))])
    return [
        file._replace(partition=_keys(Path(*parts[depth:])) | file.partition)
        for file, parts in zip(files, folders, strict=True)
    ]


def find_files(given: Any) -> list[File]:
    sources, files = [given] if is_path(given) else [*given], list[File]()
    if is_listed := len(sources) > 1:
        sources = [s for s in sources if not _WRITERS_OWN.fullmatch(Path(s).name)] or sources
    for source in sources:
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
    return _as_one_glob(files) if is_listed else files
