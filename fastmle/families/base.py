"""What a family must provide, beside its tile function in `kernels.likelihoods`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmle.data.readers.table import require_numbers
from fastmle.data.sources.row_summary import OutcomeSummary
from fastmle.data.sources.weights import Weighting
from fastmle.kernels.kinds import Kind
from fastmle.passes.block import Block
from fastmle.passes.design import Design
from fastmle.passes.request import Loss, Request
from fastmle.passes.run import each_row


@dataclass(frozen=True)
class Response:
    """What y means, and the sums over it that do not depend on the parameters."""

    classes: np.ndarray | None = None
    numbers: Mapping[Any, int] | None = None  # What the kernels read for each label.
    n_predictors: int = 1
    # These are in the caller's units of weight.
    saturated_loss: float = 0.0
    log_constant: float = 0.0
    # The intercept-only fit, where it has a closed form. It has no offset, unless it says so.
    null_eta: Any = None
    null_loss: float | None = None
    null_has_offset: bool = False
    # What a row tells, beside a row of a linear model. A rare class makes this small.
    information: float = 1.0


class Family(ABC):
    name: str  # Also of its tile function.
    # A quadratic loss has a constant Hessian, and a standard deviation to estimate afterwards.
    quadratic = False
    has_labels = False
    # The arguments of `fit` that it cannot take, each with the remedy.
    refuses: Mapping[str, str] = {"positive": "It has no classes"}
    # What exp(parameter) is called, where it means something.
    ratio_name: str | None = None

    def tally(self, y: Any, weights: Any, offset: Any) -> OutcomeSummary:
        """Read some rows of y, and check what can be checked row by row. Tallies are added up."""
        return OutcomeSummary()

    @abstractmethod
    def describe(self, tally: OutcomeSummary, weighting: Weighting, positive: Any) -> Response: ...

    def encode(self, y: Any, classes: np.ndarray | None) -> np.ndarray:
        """Check a y that is given to a fitted model."""
        return require_numbers(y, "y", lambda row: f"Row {row}")

    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        """The log-likelihood with all its constants, from the summed loss."""
        return response.log_constant - loss

    def losses(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        request = Request(Kind.EACH_LOSS, Loss(self.name), np.zeros(1), np.zeros(0))
        return each_row(Block(Design(len(eta), 0), {"y": y, "offset": eta}), request)

    def log_prob(self, eta: np.ndarray, y: np.ndarray, sigma: float | None) -> np.ndarray:
        return -self.losses(eta, y)

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def draw(self, eta: np.ndarray, sigma: float | None, rng: np.random.Generator) -> np.ndarray:
        """A y for each row, or the number of its class."""

    def contrasts(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """What a row's loss depends on. The last axis is the rows."""
        return eta

    def free_side(self, y: np.ndarray) -> np.ndarray:
        """+1 or -1 where the loss falls for ever as a contrast goes that way, and otherwise 0."""
        return np.zeros(len(y))
