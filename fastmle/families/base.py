"""What a family must provide, beside its loss in `kernels.likelihoods`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmle.data.weights import Weighting


@dataclass(frozen=True)
class Response:
    """y as the kernels read it, and the sums over y that do not depend on the parameters."""

    values: np.ndarray
    classes: np.ndarray | None = None
    # These are in the caller's units of weight.
    saturated_loss: float = 0.0
    log_constant: float = 0.0
    # The intercept-only fit with no offset, where it has a closed form.
    null_eta: float | None = None
    null_loss: float | None = None
    # What a row tells, beside a row of a linear model. A rare class makes this small.
    information: float = 1.0


class Family(ABC):
    name: str
    code: int
    # A quadratic loss has a constant Hessian, and a standard deviation to estimate afterwards.
    quadratic = False
    has_labels = False
    # What exp(parameter) is called, where it means something.
    ratio_name: str | None = None

    @abstractmethod
    def read(
        self, y: np.ndarray, weights: np.ndarray | None, weighting: Weighting, positive: Any
    ) -> Response:
        """Check the y of a fit."""

    @abstractmethod
    def encode(self, y: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        """Check a y that is given to a fitted model."""

    @abstractmethod
    def loglik(self, loss: float, response: Response, weighting: Weighting) -> float:
        """The log-likelihood with all its constants, from the summed loss."""

    @abstractmethod
    def log_prob(self, loss: np.ndarray, sigma: float | None) -> np.ndarray:
        """The same for each row."""

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def draw(self, eta: np.ndarray, sigma: float | None, rng: np.random.Generator) -> np.ndarray:
        """A y for each row, or the number of its class."""

    def free_side(self, y: np.ndarray) -> np.ndarray:
        """+1 or -1 where a row's loss falls for ever as eta goes that way, and otherwise 0."""
        return np.zeros(len(y))
