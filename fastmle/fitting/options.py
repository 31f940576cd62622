"""The options of `fit` that do not describe the data: checked once, with their defaults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmle.data.sources.weights import WEIGHT_TYPES, Weighting
from fastmle.errors import InputError
from fastmle.families import FAMILIES
from fastmle.inference.covariance import KINDS
from fastmle.solvers.newton import Accuracy
from fastmle.support.checks import require_choice, require_count, require_number

SOLVERS = ("auto", "newton", "newton-cg", "sgd")
# Up to here Newton runs to rounding level, which costs next to nothing.
SMALL = 100_000
_NEWTON_TOL, _SGD_TOL = 1e-9, 2e-5
# Beyond this, factorising a Hessian takes longer than solving without one.
WIDE = 2000
# A Hessian of this side takes 800 MB, and a fit holds several.
_MOST_FOR_HESSIAN = 10_000
_MOST_PARAMETERS = 20_000_000


@dataclass(frozen=True)
class Options:
    family: str
    weight_type: str
    fit_intercept: bool
    l1: float
    l2: float
    standardize: bool
    solver: str
    tol: float | None
    max_iter: int | None
    cov: str | None
    clustered: bool
    n_threads: int | None
    callback: Callable[[Any], object] | None

    def __post_init__(self) -> None:
        require_choice("family", self.family, FAMILIES)
        require_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        require_choice("solver", self.solver, SOLVERS)
        require_choice("cov", self.cov, ("auto", None, *KINDS))
        for name in "l1", "l2":
            require_number(name, getattr(self, name), lambda x: 0 <= x < math.inf, "0 or more")
        if self.l1 and self.solver == "sgd":
            raise InputError('SGD cannot find the exact zeros of `l1`. Use solver="auto".')
        if self.tol is not None:
            require_number("tol", self.tol, lambda tol: 0 < tol < math.inf, "above 0")
        require_count("max_iter", self.max_iter)
        require_count("n_threads", self.n_threads)
        for name in "fit_intercept", "standardize":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name}={getattr(self, name)!r} must be True or False.")
        if self.callback is not None and not callable(self.callback):
            raise InputError("callback must be a function of one argument, a row of the history.")

    @property
    def penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def iteration_limit(self) -> int:
        return self.max_iter or (50 if self.solver == "sgd" else 100)

    @property
    def sgd_tol(self) -> float:
        return self.tol or _SGD_TOL

    def accuracy(self, weighting: Weighting, cov: str | None) -> Accuracy:
        tol = self.tol or _NEWTON_TOL
        slack, rounding_level = math.sqrt(tol / _NEWTON_TOL), 1e-9
        # The Hessian enters a sandwich twice.
        move = slack * (1.8e-3 if cov in (None, "classical") else 0.9e-3)
        small = self.tol is None and weighting.n_present <= SMALL
        move = rounding_level if small else min(max(move, rounding_level), 0.1)
        decrement = 1e-3 * slack / math.sqrt(max(1.0, weighting.unit))
        return Accuracy(
            max(tol, 1e-20), max(decrement, 1e-9), move, small or cov is not None, small
        )

    def for_size(self, n_parameters: int) -> "Options":
        """With "auto" replaced by a solver, if the size is within the limits."""
        wants_cov = self.cov not in ("auto", None)
        needs_hessian = wants_cov or (self.solver == "newton" and not self.l1)
        if n_parameters > _MOST_PARAMETERS:
            raise InputError(
                f"The model has {n_parameters:,} parameters, and the limit is "
                f"{_MOST_PARAMETERS:,}. Use fewer columns."
            )
        if needs_hessian and n_parameters > _MOST_FOR_HESSIAN:
            raise InputError(
                f"A Hessian of {n_parameters:,} parameters would take {8e-9 * n_parameters**2:.1f} "
                f'GB, and the limit is {_MOST_FOR_HESSIAN:,} parameters. Use solver="newton-cg" '
                "and cov=None, or fewer columns."
            )
        if self.solver != "auto":
            return self
        return replace(self, solver="newton" if wants_cov or n_parameters <= WIDE else "newton-cg")

    def covariance(self, n_parameters: int) -> tuple[str | None, str]:
        """The kind of covariance to compute or, if none, how to get one."""
        robust = self.clustered or self.weight_type == "sampling"
        kind, reason = self.cov, 'The fit had cov=None. Fit again with cov="auto".'
        if self.penalised:
            reason = (
                "A penalty biases the estimates towards 0, so standard errors and p-values would "
                "mislead. Fit again with l1=0 and l2=0."
            )
            if kind not in ("auto", None):
                raise InputError(f"cov={kind!r} cannot go with a penalty. {reason}")
            kind = None
        elif kind == "auto":
            kind = "hc1" if robust else "classical"
            if self.solver in ("sgd", "newton-cg") or n_parameters > WIDE:
                when = (
                    f"past {WIDE:,} parameters"
                    if n_parameters > WIDE
                    else f'with solver="{self.solver}"'
                )
                kind, reason = None, f'cov="auto" skips them {when}. Fit again with cov="{kind}".'

        if self.clustered and kind is None:
            raise InputError(
                f"`cluster` changes only the standard errors, and there are none. {reason}"
            )
        if self.clustered and kind not in ("hc0", "hc1"):
            raise InputError(f'cov={kind!r} cannot go with `cluster`. Use "hc0" or "hc1".')
        if robust and kind == "classical":
            raise InputError('Sampling weights need robust errors. Use cov="hc0", "hc1" or "hc3".')
        return kind, "" if kind else reason
