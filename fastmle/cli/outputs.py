"""Check a command's --out before the work, so that it costs the user no data and no wait."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from fastmle.data.readers.paths import find_files
from fastmle.errors import InputError, collecting
from fastmle.support.atomic import Output, require_replaceable, target_of


def check_output(out: Path, output: Output, data: Any, *others: Path) -> None:
    """Raise unless `out` is safe to write. `data` is the command's Csv, and `others` are its other
    inputs."""
    with collecting():  # Drop the warnings, which come again when the files are read.
        inputs = *others, *(file.path for file in find_files(data.path))
    target = target_of(out)
    if target.exists() and any(path.exists() and path.samefile(target) for path in inputs):
        raise InputError(f"--out {out} would overwrite an input. Choose another name.")
    for given in data.path:
        if target.is_relative_to(os.path.realpath(Path(given).expanduser())):
            raise InputError(
                f"--out {out} is inside the input {given}, where it would be read as data the "
                "next time. Choose a place outside that folder."
            )
    if not target.parent.is_dir():
        raise InputError(f"The folder of --out {out} does not exist. Create it.")
    require_replaceable(out, output)


def free_parquet_name(out: Path) -> Path:
    """Suggest a Parquet name like `out` that no file has. The obvious one may be the data's."""
    stem = Path(out.stem).stem if out.suffix.lower() == ".gz" else out.stem
    names = (out.with_name(f"{stem}{f'-{k}' * (k > 1)}.parquet") for k in count(1))
    return next(name for name in names if not os.path.lexists(name))
