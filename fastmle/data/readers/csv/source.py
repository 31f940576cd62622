"""The bytes of a text file, which may be compressed or the one file in a zip archive."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from fastmle.errors import InputError, listing

# By suffix: Arrow's name for the compression, and the first bytes of such a file.
COMPRESSIONS = {
    ".gz": ("gzip", rb"\x1f\x8b"),
    ".bz2": ("bz2", rb"BZh\d(1AY|\x17rE)"),
    ".zst": ("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    ".lz4": ("lz4", rb"\x04\x22\x4d\x18"),
}
DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".data", "")


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    names = [member.filename for member in members]
    if len(names) != 1 or PurePosixPath(names[0]).suffix.lower() not in _TEXT_SUFFIXES:
        raise InputError(
            f"{path} holds {listing(names) or 'no file'}, but a zip archive is read only if it "
            "holds one CSV file. Unpack it first."
        )
    # zipfile unpacks the other methods with no bound on memory.
    is_plain = members[0].compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not is_plain or members[0].flag_bits & 1:
        raise InputError(f"{path} has a password or an unusual compression. Unpack it first.")
    return members[0]


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """Open the file as an Arrow stream, which unpacks as it is read."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(_only_member(path, archive)) as member:
            yield pa.PythonFile(member, "r")
    else:
        compression = COMPRESSIONS[suffix][0] if suffix in COMPRESSIONS else None
        with pa.input_stream(str(path), compression=compression) as stream:
            yield stream
