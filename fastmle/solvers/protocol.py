"""What a solver may know of its function, and what a caller may know of the solver."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fastmle.objective.diagonal import Diagonal
from fastmle.objective.point import Point
from fastmle.solvers.cholesky import Cholesky
from fastmle.solvers.lbfgs import Lbfgs


class Function(Protocol):
    """A loss summed over rows, and perhaps a penalty. Only `LocalNewton` needs no convexity."""

    @property
    def saturated(self) -> float:
        """What has been subtracted from the summed loss. It sets the rounding in a value."""

    @property
    def hessian_cost(self) -> float:
        """How many evaluations without a Hessian take as long as one with."""

    @property
    def has_constant_hessian(self) -> bool: ...

    def evaluate(self, params: np.ndarray, hessian: bool = False, trial: bool = False) -> Point:
        """A `trial` point may have an infinite value, and may lack its Hessian.

        A trial changes nothing, so a solver is free to reject it.
        """

    def narrowed(self) -> Self:
        """The same function, but its Hessians may be rougher, if that makes them faster."""


class MatrixFree(Function, Protocol):
    """A function for solvers that form no Hessian."""

    @property
    def is_penalised(self) -> bool: ...

    @property
    def ridge(self) -> np.ndarray | None:
        """A diagonal that the Hessian is known to exceed, with 0 for the intercepts."""

    def eta_change(self, params: np.ndarray, step: np.ndarray) -> float:
        """Measure a step's eta change by a pass. See `Cholesky.eta_changes`."""

    def with_diagonal(self) -> Self:
        """The same function, with just the Hessian's diagonal in each Curvature."""

    def diagonal(self, point: Point) -> Diagonal: ...

    def sharpener(self) -> Callable[[Diagonal, Point], Diagonal] | None: ...

    def product(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray: ...

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        """Leave out the fixed parameters, which a diagonal includes."""


class Divisible(MatrixFree, Protocol):
    """A function for solvers that work on some of the rows, or some of the columns."""

    @property
    def size(self) -> int: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def allows_hessian(self) -> bool: ...

    @property
    def information(self) -> float: ...

    @property
    def most_sampled(self) -> float: ...

    @property
    def is_in_parts(self) -> bool: ...

    def sample(self, n_rows: int, rng: np.random.Generator) -> Self: ...

    def batches(self, n_batches: int, rng: np.random.Generator) -> Iterator[Self]: ...

    def select(self, chosen: np.ndarray) -> tuple[Self, np.ndarray]: ...

    def largest_by_column(self, values: np.ndarray) -> np.ndarray: ...


class Logistic(Function, Protocol):
    """A function for Firth's solver."""

    def jeffreys_gradient(self, params: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, float]:
        """The gradient with Jeffreys' prior, and the largest x' H^-1 x, for H^-1 = root' root."""


class FallbackStart(NamedTuple):
    """The parameters to go back towards, from a start whose objective is over `ceiling`."""

    params: np.ndarray
    ceiling: float


class Start(NamedTuple):
    """Where to begin. The other fields are hints, which a solver may ignore."""

    params: np.ndarray
    lbfgs: Lbfgs | None = None  # Stands in for the Hessian for as long as it serves.
    fallback: FallbackStart | None = None
    null_rows: int | None = None  # The number of rows, if this is the null model of two classes.
    is_narrow: bool = False  # Whether a sample has shown that float32 products will do.


class Stop(Enum):
    CONVERGED = auto()
    MAX_ITER = auto()
    STALLED = auto()
    UNBOUNDED = auto()  # Steps still go far and gain nothing, and no separation was proved.
    UNPROVEN = auto()  # It seems to be the optimum, but the columns are too dependent to be sure.
    UNABSORBED = auto()  # The absorbed effects were not shown to be at their optimum.
    UNSETTLED = auto()  # Smooths' strengths, or random factors' variances, did not settle.
    # With these two the caller changes the objective, and solves again.
    ILL_CONDITIONED = auto()
    DIVERGING = auto()


class Outcome(NamedTuple):
    stop: Stop
    params: np.ndarray
    value: float
    gap: float
    cholesky: Cholesky | None = None  # Exact at `params`, to the promised accuracy.
    # The decrement of a last step that was taken without a pass. The caller, who may still refine
    # that step, adds it to the trace.
    last_decrement: float | None = None
    # The parameters that were held at 0, as their columns are constant.
    constant: Sequence[int] = ()
    may_hide_aliases: bool = False
    # From a path of least squares: some parameters, and the Hessian in just those.
    path_hessian: tuple[np.ndarray, np.ndarray] | None = None
    # From `LocalNewton`, if some parameters run off: rows of those directions, and of the others.
    flat: tuple[np.ndarray, np.ndarray] | None = None


class StepMonitor(Protocol):
    """The checks on a step that need more than the function's derivatives. They may take passes."""

    @property
    def stall_decrement(self) -> float:
        """A step that is shorter than this, about one standard error, gains almost nothing."""

    @property
    def may_lengthen(self) -> bool:
        """Whether stalled steps are put down to far-out rows, and not to separation."""

    def check_conditioning(self, cholesky: Cholesky) -> bool:
        """Whether the solver may go on with this Hessian."""

    def check_step(self, params: np.ndarray, step: np.ndarray) -> float | None:
        """The step's true `eta_change_bound`, or None if it leads to infinity."""

    # For solvers that form no Hessian.

    def check_directions(
        self, params: np.ndarray, guesses: list[np.ndarray], step: np.ndarray
    ) -> bool:
        """Whether a guess, or some part of the step or the parameters, leads to infinity."""

    @property
    def has_aliases(self) -> bool:
        """Whether the columns are dependent, whatever the rows' curvatures."""

    @property
    def is_separated(self) -> bool:
        """Whether some rows have been left out, which makes the columns dependent in the rest."""


class Solver(Protocol):
    def minimise(self, function: Any, start: Start, monitor: StepMonitor | None) -> Outcome:
        """Minimise a function. Each solver names the kind of Function that it needs.

        Without a monitor, the function must have a finite optimum.
        """
