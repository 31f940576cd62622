"""Replace a file only once its new contents are whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fastmle.errors import InputError


@contextmanager
def writing(path: Any) -> Iterator[BinaryIO]:
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file. Give a file's name.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            if target.exists():  # Before anything is written, which may be private.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Choose another place."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
