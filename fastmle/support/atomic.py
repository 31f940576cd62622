"""Replace a file only once its new contents are whole, and leave nothing behind otherwise."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fastmle.errors import InputError

# By default these signals end Python without running any `finally`. Windows has only SIGTERM.
_ENDINGS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


class Output(NamedTuple):
    """A kind of file that fastmle writes. It may replace only another of its kind."""

    what: str  # The kind's name, which completes "the file is not ...".
    recognises: Callable[[Path], bool]


def _unwritable(path: Any, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written ({error.strerror}). Choose another place.")


def target_of(path: Any) -> Path:
    """Return the file that a path leads to, through any links."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if os.path.lexists(target) and not os.path.isfile(target):
        raise InputError(f"{path} is not a regular file. Give a file's name.")
    return target


def require_replaceable(path: Any, output: Output) -> None:
    target = target_of(path)
    try:
        status = target.stat()
        # A rename would ignore the file's own permissions, and so does os.access for root.
        if not (status.st_mode & 0o222 and os.access(target, os.W_OK)):
            raise InputError(f"{path} is read-only. Choose another name, or make it writable.")
        if status.st_size and not output.recognises(target):
            raise InputError(
                f"{path} exists and is not {output.what}, so writing there would destroy it. "
                "Choose another name, or delete the file first."
            )
    except FileNotFoundError:
        pass
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def _removing(draft: Path) -> Iterator[None]:
    """Delete the draft on leaving, or on a signal, which then still ends the process.
    Signal handlers that the program has set are left alone."""

    def end(number: int, frame: Any) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # A container's first process is immune to that signal.

    may_handle = threading.current_thread() is threading.main_thread()
    taken = [n for n in _ENDINGS if may_handle and signal.getsignal(n) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, end)
        yield
    finally:
        draft.unlink(missing_ok=True)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def writing(path: Any, output: Output) -> Iterator[BinaryIO]:
    target = target_of(path)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with _removing(draft):
            with draft.open("xb") as file:
                if target.exists():  # Copy the mode first, as the contents may be private.
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            require_replaceable(path, output)  # Last, as a file may have appeared meanwhile.
            draft.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from error
