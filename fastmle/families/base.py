"""What a family must provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmle.data.readers.table import require_numbers
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.errors import InputError
from fastmle.families.dispersion import FIXED, Dispersion
from fastmle.families.links import Link
from fastmle.families.losses import stated
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import PADDING, Loss, Request
from fastmle.passes.run import each_row, sums
from fastmle.support.remedies import ALONE, spelt

# The arguments of `fit` that few families take.
_SPECIAL: dict[str, Callable[[], str]] = {
    "exposure": lambda: "It is for a family with a log link, or for cloglog",
    "firth": lambda: f"It is for {spelt('family', 'logistic')}",
    "power": lambda: f"It is for {spelt('family', 'tweedie')}",
    "ties": lambda: f"It is for {spelt('family', 'cox')}",
    "theta": lambda: f"It is for {spelt('family', 'negative-binomial')}",
}


@dataclass(frozen=True)
class Response:
    """What y means, and the sums over it that do not depend on the parameters."""

    classes: np.ndarray | None = None
    numbers: Mapping[Any, int] | None = None  # What the kernels read for each label.
    n_predictors: int = 1
    # The next two are in the caller's units of weight.
    saturated_loss: float = 0.0
    log_constant: float = 0.0
    # The intercept-only fit, if it has a closed form. It ignores offsets unless `null_has_offset`.
    null_eta: Any = None
    null_loss: float | None = None
    null_has_offset: bool = False
    # A row's Fisher information, roughly, where a linear model's or a fair coin's counts as 1.
    # Samples must be larger where it is small, as with a rare class.
    information: float = 1.0
    shows_dispersion: bool = False  # Whether y could vary more than the family allows.
    is_whole: bool = True  # False if y should be a count, and is not.
    mean: float = 1.0  # The mean of y, if y is a count or an amount.
    # Each class's weight, where the rows' weights have mean 1. For a traced family, the mean of
    # |y| and the share of y that is over 0.
    totals: tuple[float, ...] = ()


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of y given the linear predictor. Its fields are the caller's choices."""

    dispersion: Dispersion = FIXED

    name: ClassVar[str]
    # Half the deviance of a row, and its derivatives in eta. See `losses.stated`.
    row_loss: ClassVar[Callable[..., Sequence[Any]]]
    link: ClassVar[Link]
    # A bound M on how fast a row's curvature changes: |l'''| <= M l'', for its loss l(eta).
    # Newton's proofs of a finite optimum and of its accuracy rest on it, so there is no default.
    curvature_rate: ClassVar[float]
    # Whether a row's curvature is free of y, so that observed and expected information agree.
    is_canonical: ClassVar[bool] = True
    # Whether the first Newton step from the null model points along Fisher's discriminant.
    starts_at_discriminant: ClassVar[bool] = False
    has_labels: ClassVar[bool] = False
    # Whether a predictor models y's spread. Only the ratios of precision weights then matter.
    has_spread: ClassVar[bool] = False
    is_conditional: ClassVar[bool] = False  # Whether the family only compares rows within sets.
    has_predictor_per_class: ClassVar[bool] = False
    has_one_mean: ClassVar[bool] = True  # If not, `mean` has a column for each class.
    # The arguments of `fit` that the family cannot take, each with the reason.
    refuses: ClassVar[Mapping[Any, str]] = {"positive": "It has no classes"}
    takes: ClassVar[tuple[str, ...]] = ()  # The arguments in `_SPECIAL` that the family accepts.
    # For each predictor, what it usually means when that predictor's intercept runs to infinity.
    if_unbounded: ClassVar[Mapping[str, str]] = {}
    # The families that this one becomes at an edge of its parameters, each with the predictor that
    # goes there.
    limits: ClassVar[Mapping[str, str]] = {}

    @property
    def title(self) -> str:
        return f"{'an' if self.name[0] in 'aeiou' else 'a'} {self.name} model"

    @property
    def heading(self) -> str:
        return f"{self.name.capitalize().replace('-', ' ')} regression"

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that choose this family, beside its name. A model saves them."""
        return {"dispersion": "pearson"} if self.dispersion.is_quasi else {}

    @property
    def predictors(self) -> tuple[str, ...]:
        """The names of the linear predictors, if each may have a formula. See `traced.py`."""
        return ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the extra columns that the family reads beside y."""
        return ()

    @property
    def has_mean(self) -> bool:
        return True

    @property
    def is_censored(self) -> bool:
        return False

    def censored(self, limits: Sequence[str]) -> Self:
        """Return the family for a censored outcome, whose formula gives the columns `limits`."""
        raise InputError(
            f"The outcome is censored, which {self.title} cannot allow for. Use "
            f"{spelt('family', 'cox')}, 'weibull', 'lognormal' or 'normal'."
        )

    def suited_to(self, response: Response) -> Self:
        """Return the family as the solvers should see it, once y has been read."""
        return self

    def at(self, params: np.ndarray) -> Self:
        """Return the family that a Model predicts with, given its intercepts or thresholds."""
        return self

    @property
    def loss_unit(self) -> float:
        """The factor that turns `row_loss` into half the deviance."""
        return 1.0

    @property
    def parameters(self) -> tuple[float, ...]:
        """What `row_loss` needs beside each row's eta and y."""
        return ()

    @cached_property
    def loss(self) -> Loss:
        return Loss(stated(type(self).row_loss), self.parameters)

    @property
    def has_constant_hessian(self) -> bool:
        return self.curvature_rate == 0

    def count_predictors(self, classes: np.ndarray | None) -> int:
        return len(classes) if classes is not None and self.has_predictor_per_class else 1

    def threshold_names(self, classes: np.ndarray | None) -> tuple[str, ...]:
        """The names of any parameters that take the intercept's place."""
        return ()

    def refuse(self, name: str, value: Any = ALONE) -> None:
        """Raise if this family cannot take an argument that was given."""
        reason = self.refuses.get(name if value is ALONE else (name, value))
        if name in _SPECIAL and not reason:
            reason = _SPECIAL[name]()
        if reason and name not in self.takes:
            raise InputError(
                f"{self.title[0].upper() + self.title[1:]} cannot take {spelt(name, value)}. "
                f"{reason}, so leave it out."
            )

    def refuse_method(self, what: str) -> None:  # noqa: B027
        """Raise if this family states no distribution for a row, as `what` needs."""

    def read(self, source: LocalSource) -> OutcomeSummary:
        return self.tally(source.y, source.weights, source.offset)

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        """Read some rows of y, and check what can be checked row by row. Tallies are added up."""
        return OutcomeSummary()

    @abstractmethod
    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response: ...

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        """Check a y that is given to a fitted model."""
        return require_numbers(y, "y", None)

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        """The log-likelihood with all its constants, from the summed loss."""
        return math.nan if self.dispersion.is_quasi else response.log_constant - loss

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        request = Request(Kind.EACH_LOSS, self.loss, np.zeros(1), np.zeros(0))
        return each_row(Block(Design(len(eta), 0), {"y": y, "offset": eta}), request)

    def loss_slopes(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The derivatives of `losses`, by row and predictor."""
        kept = np.zeros((2, len(eta) + PADDING))
        request = Request(Kind.DERIVATIVES, self.loss, np.zeros(1), np.zeros(0), kept=kept)
        sums(Block(Design(len(eta), 0), {"y": y, "offset": eta}), request)
        return kept[1, : len(eta), None]

    def deviances(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * self.losses(eta, y)

    def log_prob(self, eta: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
        """Return each row's log p(y). `scale` is a linear model's sigma, or any other model's
        dispersion, and may be one value or one for each row."""
        return -self.losses(eta, y)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.mean(eta)

    def score(self, eta: np.ndarray) -> np.ndarray:
        """Return a number that ranks the rows by their mean, for a family with one mean a row."""
        return eta

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray:
        """V in Var(y) = dispersion * V(mean) / weight."""

    @abstractmethod
    def draw(self, eta: np.ndarray, scale: Any, rng: np.random.Generator) -> np.ndarray:
        """Draw a random y, or the number of a class, for each row."""

    def contrasts(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the values that each row's loss depends on, with the rows on the last axis."""
        return eta

    def free_side(self, y: np.ndarray) -> np.ndarray:
        """+1 or -1 where the loss falls for ever as a contrast goes that way, and otherwise 0."""
        return np.zeros(len(y))

    def margin(self, logit: float, side: np.ndarray) -> Any:
        """How far a contrast must go to its free side for the row's loss to be exp(-logit)."""
        below, above = self.link.from_logit(np.array([-logit, logit]))
        return above if above == -below else np.where(side < 0, -below, above)
