"""Optional peers in other interpreters. One process holds the data, so only the fit is timed."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

_R_SERVER = (
    'input <- file("stdin"); open(input); while (length(line <- readLines(input, 1))) { '
    "found <- as.numeric(eval(parse(text = line), globalenv())); "
    'writeLines(paste(sprintf("%.17g", found), collapse = " ")); flush(stdout()) }'
)
# adelie needs an older NumPy than fastmle does, so `make bench` installs it apart.
_ADELIE_PYTHON = Path(__file__).parent.parent / ".venv-adelie/bin/python"


class Interpreter:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def numbers(self, line: str) -> np.ndarray:
        print(line, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args[0]} stopped at {line}")
        return np.array(answer.split(), float)


class R(Interpreter):
    def assign(self, name: str, values: np.ndarray) -> None:
        kind, dtype = ("integer", "i4") if values.dtype.kind == "i" else ("double", "f8")
        with NamedTemporaryFile() as file:
            values.astype(dtype).ravel("F").tofile(file.name)
            read = f"readBin('{file.name}', '{kind}', {values.size})"
            self.numbers(
                f"{name} <- {f'matrix({read}, {len(values)})' if values.ndim > 1 else read}; 0"
            )


def _runs(*command: str | Path) -> bool:
    return (
        bool(shutil.which(command[0]))
        and not subprocess.run(command, capture_output=True).returncode
    )


def _start(*command: str | Path) -> subprocess.Popen:
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@contextmanager
def r_with(package: str) -> Iterator[R | None]:
    """None unless `Rscript` has the package."""
    if not _runs("Rscript", "-e", f"library({package})"):
        yield None
        return
    with _start("Rscript", "-e", _R_SERVER) as process:
        (r := R(process)).numbers(f"suppressMessages(library({package})); 0")
        yield r


@contextmanager
def adelie_with(**arrays: np.ndarray) -> Iterator[Interpreter | None]:
    """None unless it is installed. See `adelie_paths.py`."""
    if not _runs(_ADELIE_PYTHON, "-c", "import adelie"):
        yield None
        return
    with NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **arrays)
        with _start(
            _ADELIE_PYTHON, Path(__file__).with_name("adelie_paths.py"), file.name
        ) as process:
            yield Interpreter(process)
