"""Check a command's --out before the work, so that it costs the user no data and no wait."""

import os
from pathlib import Path
from typing import Any

from fastmle.data.readers.paths import find_files
from fastmle.errors import InputError, collecting
from fastmle.support.atomic import Output, require_replaceable, target_of


def check_output(out: Path, output: Output, data: Any, *others: Path) -> None:
    """`data` is the Csv of the command's data, and `others` are its other inputs."""
    with collecting():  # Its warnings come again when the files are read.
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
