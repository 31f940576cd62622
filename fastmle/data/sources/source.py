"""A source is all that a fit knows of its data: it gives sums, subsamples and chunks."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from fastmle.data.readers.sparse import without_repeats
from fastmle.errors import InputError
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Request, Sums

# Steps of the golden ratio spread evenly, and keep in step with no period in the rows.
PILOT = np.sort(np.arange(63) * 0.6180339887498949 % 1)
# Samples are made of runs of rows, as single rows would each cost a trip to memory.
_LONGEST_RUN = 256
# With this many strata, a sample of sorted rows is still a fair one.
_SAMPLE_STRATA, _BATCH_STRATA = 256, 32
View = Callable[[Block], Sequence[Block]]


@dataclass
class Meter:
    rows_read: int = 0
    on_read: Callable[[int], None] | None = None

    def add(self, n_rows: int) -> None:
        self.rows_read += n_rows
        if self.on_read:
            self.on_read(self.rows_read)


class Pilot(NamedTuple):
    """A few typical rows of the dense columns, of y and of the offset."""

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """The rows of a fit, as a sequence of parts. Part k is the rows edges[k]:edges[k + 1]."""

    edges: Sequence[int]
    names: Sequence[str] = ()  # The columns' names, for messages.
    runs: np.ndarray | None = None  # A sample's or batch's (start, stop) rows, sorted. None is all.
    meter: Meter = field(default_factory=Meter)
    # Turns each block of stored rows into the blocks that passes see. It must pickle.
    view: View | None = None

    is_remote: ClassVar[bool] = False  # Whether every pass waits for a scheduler.

    @property
    def n_rows(self) -> int:
        return self.edges[-1] if self.runs is None else int(np.diff(self.runs).sum())

    @property
    def n_parts(self) -> int:
        return len(self.edges) - 1

    @property
    @abstractmethod
    def example(self) -> Design:
        """Some of the rows, which show how the columns are stored."""

    @abstractmethod
    def total(self, function: Callable[[Any], Any], plus: Callable[[Any, Any], Any]) -> Any:
        """Sum `function` over each LocalSource. It runs where the rows lie, so it must pickle."""

    @abstractmethod
    def sums(self, request: Request) -> Sums: ...

    @abstractmethod
    def pilot(self) -> Pilot: ...

    @abstractmethod
    def require_finite(self) -> None: ...

    @abstractmethod
    def with_vector(self, name: str, makers: Sequence[Callable[[Any], np.ndarray]]) -> Self:
        """Add a row vector. Each LocalSource that `total` visits gets its rows of the vector from
        one of the `makers`, in order."""

    def with_made(self, name: str, make: Callable[[Any], np.ndarray]) -> Self:
        """Add a row vector, as `with_vector` does, with the same maker for every LocalSource."""
        return self.with_vector(name, [make] * (self.n_parts if self.is_remote else 1))

    @abstractmethod
    def with_designs(self, change: Callable[[Design], Design]) -> Self: ...

    def without_columns(self) -> Self:
        """Return the same rows with no columns. Passes then read no X, so they are not counted."""
        return replace(self.with_designs(_no_columns), meter=Meter())

    def select(self, chosen: np.ndarray) -> Self:
        return self.with_designs(operator.methodcaller("select", chosen))

    def seen_through(self, view: View) -> Self:
        """Return this source with `view` applied, after any view that it already has."""
        return replace(self, view=partial(_both, self.view, view) if self.view else view)

    def without_repeats(self) -> Self:
        """Add up a CSR matrix's duplicate entries, for a DIAGONAL pass that must be exact."""
        return self.with_designs(without_repeats) if self.example.is_csr else self

    @property
    def most_sampled(self) -> float:
        """The most rows in a sample whose passes are cheap."""
        return math.inf

    def sample(self, n_rows: int, rng: np.random.Generator) -> "Source":
        return replace(self, runs=sample_runs(self.n_rows, n_rows, rng))

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator["Source"]:
        """Deal all the rows into batches, each of which gets one run from every stratum."""
        length = _run_length(self.n_rows // (n_batches * _BATCH_STRATA))
        n_strata = -(-self.n_rows // (length * n_batches))
        starts = np.arange(n_strata * n_batches).reshape(n_strata, n_batches) * length
        for batch in rng.permuted(starts, axis=1).T:
            yield replace(self, runs=_runs(batch[batch < self.n_rows], length, self.n_rows))

    def explain_non_finite(self) -> NoReturn:
        self.require_finite()
        raise InputError(
            "Sums of squares overflow: X, y, weights or offset has values beyond about 1e150. "
            "Rescale them, or drop rows where such a value stands for 'missing'."
        )


def _both(first: View, second: View, block: Block) -> list[Block]:
    return [later for seen in first(block) for later in second(seen)]


def _no_columns(design: Design) -> Design:
    return Design(design.n_rows, 0)


def _runs(starts: np.ndarray, length: int, n_rows: int) -> np.ndarray:
    return np.column_stack([starts, np.minimum(starts + length, n_rows)])


def sample_runs(n_rows: int, n_wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Sample about `n_wanted` rows: one run from a random place in each of many even strata."""
    length = max(32, _run_length(n_wanted // _SAMPLE_STRATA))
    edges = np.linspace(0, n_rows // length, -(-n_wanted // length) + 1).astype(np.int64)
    return _runs(rng.integers(edges[:-1], edges[1:]) * length, length, n_rows)


def runs_within(runs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Clip the runs to the rows start:stop, and number their rows from `start`."""
    first, last = runs[:, 1].searchsorted(start, "right"), runs[:, 0].searchsorted(stop)
    return runs[first:last].clip(start, stop) - start


def _run_length(wanted: int) -> int:
    """Round a run's length down to a power of two, so that runs are made of whole tiles."""
    return 1 << min(max(wanted, 1), _LONGEST_RUN).bit_length() - 1
