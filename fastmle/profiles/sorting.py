"""Copy rows in the order of their groups."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastmle.data.readers.arrays import CHUNK, chunks
from fastmle.data.sources.local import LocalSource
from fastmle.kernels.groups import graphs
from fastmle.kernels.jit.line import LINE
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request
from fastmle.passes.run import each_row
from fastmle.passes.threads import in_shares, on_threads


class Sorting:
    """A counting sort of the rows that are `kept`, by their `codes`, and otherwise as they came."""

    def __init__(self, codes: np.ndarray, kept: np.ndarray, n_codes: int = 0) -> None:
        self.counts = np.bincount(codes if kept.all() else codes[kept], minlength=n_codes)
        self.starts = np.append(0, np.cumsum(self.counts))
        self.n_kept, self._places = int(self.starts[-1]), np.empty(len(codes), np.int32)
        graphs.place_rows(codes, kept, self.starts.copy(), self._places)
        self._done: dict[int, tuple[Any, np.ndarray]] = {}  # A factor is often a cluster too.

    def vector(self, values: Any) -> np.ndarray:
        if id(values) not in self._done:
            moved, bits = np.empty(self.n_kept + 1, values.dtype), f"u{values.dtype.itemsize}"
            whole, places = values[:], self._places

            def place(start: int, stop: int) -> None:
                for rows in chunks(stop - start):
                    part = np.array(whole[start:stop][rows]).view(bits)
                    graphs.scatter(part[None], places[start:stop][rows], moved.view(bits)[:, None])

            place(0, 1)  # The first call may compile, which only one thread should do.
            in_shares(place, len(places))
            self._done[id(values)] = values, moved[:-1]
        return self._done[id(values)][1]

    def columns(self, source: LocalSource) -> np.ndarray:
        """Copy the sorted rows of X to a flat array. Zeros follow, as kernels read whole lines."""
        p, n_kept = source.example.n_columns, self.n_kept
        flat = np.zeros((n_kept + 1) * p + LINE)
        rows = flat[: (n_kept + 1) * p].reshape(n_kept + 1, p)
        request = Request(Kind.EACH_ETA, None, np.eye(p, p + 1, 1).ravel(), np.zeros(p))

        def place(design: Design, own: np.ndarray, span: slice) -> bool:
            design = design.slice(span.start, span.stop)
            is_plain = design.sparse is None and design.picks is None
            made = (
                design.dense_columns
                if is_plain
                else np.atleast_2d(each_row(Block(design), request).T)
            )
            graphs.scatter(columns := np.array(made, np.float64, order="C"), own[span], rows)
            return bool(np.isfinite(columns).all())

        for part, (start, stop) in enumerate(pairwise(source.edges) if p else ()):
            spans = [*chunks(stop - start, CHUNK // (1 + p // 8))]
            work = partial(place, source.design(part), self._places[start:stop])
            if not all([*on_threads(work, spans)]):
                source.explain_non_finite()
        rows[-1] = 0.0
        return flat
