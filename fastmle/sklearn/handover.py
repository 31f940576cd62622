"""What is left to scikit-learn: its advice on arguments, and the fits that need its solver."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import wraps
from typing import Any, NoReturn, cast

import numpy as np
from sklearn import config_context, get_config

from fastmle.errors import ConvergenceWarning, InputError, SeparationWarning, collecting, warn
from fastmle.estimators.base import Method, as_theirs

_USUAL_MAX_ITER = 100


class NeedsTheirSolver(Exception):
    """Only scikit-learn's own solver gives the model that scikit-learn gives."""


def _needs_their_solver(estimator: Any, X: Any) -> bool:
    """Whether only scikit-learn's solver will do: callbacks follow its steps, max_iter=0 asks for
    its start, or X may be on a GPU."""
    is_foreign = hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)
    return (
        hasattr(estimator, "_skl_callbacks")
        or getattr(estimator, "max_iter", None) == 0
        or (is_foreign and get_config()["array_api_dispatch"])
    )


def step_limit(estimator: Any) -> int | None:
    """Return a low `max_iter`, or None. Other fits run to their optimum, whatever `tol` is."""
    given = getattr(estimator, "max_iter", None)
    return None if given is None or given >= _USUAL_MAX_ITER else given


def _pass_on(concerns: list[Warning], estimator: Any) -> None:
    """Issue only the warnings that doubt the coefficients. The summary of `model_` has the rest."""
    stalls = [concern for concern in concerns if isinstance(concern, ConvergenceWarning)]
    if stalls and step_limit(estimator) is None:
        raise NeedsTheirSolver
    for concern in concerns:
        if isinstance(concern, ConvergenceWarning | SeparationWarning):
            warn(as_theirs(concern))


def instead_of(their_fit: Callable[..., Any]) -> Callable[[Method], Method]:
    """Decorate a `fit`, so that `their_fit` gets whatever it cannot do.

    That includes all input that fastmle refuses, which scikit-learn fits or refuses in its turn.
    """

    def decorate(fit: Method) -> Method:
        @wraps(fit)
        def either(self: Any, X: Any, y: Any, *arguments: Any, **options: Any) -> Any:
            vars(self).pop("model_", None)
            before = dict(vars(self))
            if not _needs_their_solver(self, X):
                if not get_config()["skip_parameter_validation"]:
                    self._validate_params()
                with suppress(NeedsTheirSolver, InputError):
                    with collecting() as concerns:
                        fit(self, X, y, *arguments, **options)
                    _pass_on(concerns, self)
                    return self
            before.pop("_start", None)
            self.__dict__ = before  # scikit-learn must not warm-start from a failed attempt.
            return their_fit(self, X, y, *arguments, **options)

        return cast(Method, either)

    return decorate


class _ReachedTheData(Exception):
    pass


class _Unreadable:
    """An X that stops a fit at the first attempt to read it."""

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise _ReachedTheData


def review_arguments(their_fit: Callable[..., Any], estimator: Any, **params: Any) -> None:
    """Give the installed scikit-learn's warnings of deprecated or clashing arguments.

    Its logistic fits give them all before they read X, so one is run that far. It is told of the
    "saga" solver, which takes every penalty, as fastmle does.
    """
    stand_in = copy(estimator)
    stand_in.solver, stand_in.dual = "saga", False
    with config_context(skip_parameter_validation=True), suppress(_ReachedTheData):
        their_fit(stand_in, _Unreadable(), (), **params)
