"""Where a table's encoded chunks wait between passes: in memory, or spilled to disk."""

import math
import mmap
import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fastmle.errors import InputError

# Chunks are joined into parts of about this many bytes, which is all that a pass maps at a time.
_PART_BYTES = 2**25


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The temporary folder is full or cannot be written ({error.strerror}). A fit on files "
            "keeps a binary copy of its columns there. Set TMPDIR to a folder with more room."
        ) from error


def _rounded_up(count: int, step: int) -> int:
    return count + -count % step


class MemoryStore:
    """Keeps the caller's arrays as they are."""

    def __init__(self) -> None:
        self.edges = [0]
        self._parts: list[Mapping[Any, Any]] = []

    def add(self, n_rows: int, arrays: Mapping[Any, np.ndarray]) -> None:
        self._parts.append(arrays)
        self.edges.append(self.edges[-1] + n_rows)

    def load(self, part: int) -> Mapping[Any, np.ndarray]:
        return self._parts[part]

    def finish(self) -> None:
        """Complete the store, after the last `add`. In memory there is nothing to do."""

    def vector(self, key: Any) -> Any:
        pieces = [part[key] for part in self._parts]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def close(self) -> None:
        """Release the store, after the last pass. In memory there is nothing to do."""


class SpillStore(MemoryStore):
    """Keeps parts in a file with no name, which the system removes however the process ends."""

    def __init__(self, most_rows: float = math.inf) -> None:
        super().__init__()
        self._most_rows = most_rows
        with _explaining_failure():
            self._file = tempfile.TemporaryFile(prefix="fastmle-")  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        self._waiting: list[Mapping[Any, np.ndarray]] = []
        self._n_rows = self._n_bytes = 0
        # A part is written while the next is made.
        self._writer, self._buffer = ThreadPoolExecutor(1), np.empty(0, np.uint8)
        self._writing: Future[None] | None = None

    def add(self, n_rows: int, arrays: Mapping[Any, np.ndarray]) -> None:
        self._waiting.append(arrays)
        self._n_rows += n_rows
        self._n_bytes += sum(array.nbytes for array in arrays.values())
        if self._n_bytes >= _PART_BYTES or self._n_rows >= self._most_rows:
            self._end_part()

    def _write(self, chunks: list[Mapping[Any, np.ndarray]], part: int) -> None:
        """Write a part at once, to get large pages: they fill, map and free in half the time."""
        start, length = self._spans[part]
        if len(self._buffer) < length:
            self._buffer = np.zeros(length, np.uint8)
        for key, place in self._parts[part].items():
            np.concatenate(
                [chunk[key] for chunk in chunks], out=np.frombuffer(self._buffer, *place)
            )
        self._file.seek(start)
        self._file.write(self._buffer[:length].data)
        self._file.flush()

    def _wait(self) -> None:
        with _explaining_failure():
            if self._writing:
                self._writing.result()

    def _end_part(self) -> None:
        index, length, start = {}, 0, sum(self._spans[-1]) if self._spans else 0
        for key in self._waiting[0]:
            dtype = np.result_type(*{arrays[key].dtype for arrays in self._waiting})
            index[key] = dtype, self._n_rows, length
            length += _rounded_up(dtype.itemsize * self._n_rows, 64)
        self._spans.append((_rounded_up(start, mmap.ALLOCATIONGRANULARITY), length))
        super().add(self._n_rows, index)  # type: ignore[arg-type]
        self._wait()
        self._writing = self._writer.submit(self._write, self._waiting, len(self._spans) - 1)
        self._waiting, self._n_rows, self._n_bytes = [], 0, 0

    def finish(self) -> None:
        if self._waiting:
            self._end_part()
        self._wait()
        self._buffer = self._buffer[:0].copy()

    def load(self, part: int) -> Mapping[Any, np.ndarray]:
        """Map a part's arrays. Freeing the last one unmaps it, which keeps resident memory flat."""
        start, length = self._spans[part]
        mapped = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
        return {key: np.frombuffer(mapped, *place) for key, place in self._parts[part].items()}

    def read(self, part: int, key: Any, start: int, stop: int) -> np.ndarray:
        dtype, _, offset = self._parts[part][key]
        self._file.seek(self._spans[part][0] + offset + start * dtype.itemsize)
        return np.frombuffer(self._file.read((stop - start) * dtype.itemsize), dtype)

    def vector(self, key: Any) -> Any:
        return _SpilledVector(self, key, np.result_type(*{part[key][0] for part in self._parts}))

    def close(self) -> None:
        self._writer.shutdown()
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()


class _SpilledVector:
    """As much of an array as chunked code needs: a length, a dtype, slices and single rows."""

    ndim = 1

    def __init__(self, store: SpillStore, key: Any, dtype: np.dtype) -> None:
        self._store, self._key, self.dtype = store, key, dtype

    def __len__(self) -> int:
        return self._store.edges[-1]

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, np.ndarray):
            return np.array([self[row] for row in rows], self.dtype)
        if not isinstance(rows, slice):
            return self[rows : rows + 1][0]
        (start, stop, _), edges = rows.indices(len(self)), self._store.edges
        pieces: list[np.ndarray] = []
        while start < stop:
            part = bisect_right(edges, start) - 1
            end = min(stop, edges[part + 1])
            if not pieces and len(edges) > 2 and [start, stop] == edges[part : part + 2]:
                return np.asarray(self._store.load(part)[self._key], self.dtype)  # A whole part.
            pieces.append(self._store.read(part, self._key, start - edges[part], end - edges[part]))
            start = end
        return np.concatenate(pieces, dtype=self.dtype)
