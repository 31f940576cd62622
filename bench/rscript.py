"""R as an optional peer. One process holds the data, so that only the fit is timed."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import NamedTemporaryFile

import numpy as np

_SERVER = (
    'input <- file("stdin"); open(input); while (length(line <- readLines(input, 1))) { '
    "found <- as.numeric(eval(parse(text = line), globalenv())); "
    'writeLines(paste(sprintf("%.17g", found), collapse = " ")); flush(stdout()) }'
)


@cache
def has_package(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


class R:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def numbers(self, line: str) -> np.ndarray:
        print(line, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"R stopped at {line}")
        return np.array(answer.split(), float)

    def assign(self, name: str, values: np.ndarray) -> None:
        kind, dtype = ("integer", "i4") if values.dtype.kind == "i" else ("double", "f8")
        with NamedTemporaryFile() as file:
            values.astype(dtype).ravel("F").tofile(file.name)
            read = f"readBin('{file.name}', '{kind}', {values.size})"
            self.numbers(
                f"{name} <- {f'matrix({read}, {len(values)})' if values.ndim > 1 else read}; 0"
            )


@contextmanager
def r_with(package: str) -> Iterator[R | None]:
    """None unless `Rscript` has the package."""
    if not has_package(package):
        yield None
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["Rscript", "-e", _SERVER], **pipes) as process:
        (r := R(process)).numbers(f"suppressMessages(library({package})); 0")
        yield r
