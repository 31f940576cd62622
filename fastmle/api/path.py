"""What `fit_path` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.api.model import Model, fitted_of
from fastmle.errors import InputError
from fastmle.support.remedies import spelt
from fastmle.support.table import Table, table_of


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Fits at decreasing penalties, and how well each penalty predicts.

    They are of all the rows or, with `validation`, of the training rows.

    Attributes:
        alphas: The penalties. A fit has l1 = alpha * l1_ratio and l2 = alpha * (1 - l1_ratio).
        l1_ratio: The lasso's share of each.
        cv_deviance: For each alpha, the mean deviance of a held-out row. None if none was held out.
        cv_stderr: Its standard error across the folds, which is NaN with `validation`.
    """

    alphas: np.ndarray
    l1_ratio: float
    cv_deviance: np.ndarray | None
    cv_stderr: np.ndarray | None
    _models: tuple[Model, ...] = field(default=())
    _refitted: Model | None = None  # The best penalty's fit on all the rows.

    def __repr__(self) -> str:
        best = "" if self.best is None else f", best at {self.alphas[self.best]:.3g}"
        return f"<fastmle.Path: {self._models[0].family}, {len(self.alphas)} penalties{best}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return self._models[0].names

    @cached_property
    def params(self) -> np.ndarray:
        """One row for each alpha, shaped like a Model's `params`."""
        return np.array([model.params for model in self._models])

    @property
    def best(self) -> int | None:
        """The position of the least `cv_deviance`."""
        return None if self.cv_deviance is None else int(self.cv_deviance.argmin())

    @property
    def best_1se(self) -> int | None:
        """The position of the largest alpha that is within one standard error of the best."""
        if self.cv_deviance is None or self.cv_stderr is None:
            return None
        limit = self.cv_deviance[self.best] + np.nan_to_num(self.cv_stderr[self.best])
        return int((self.cv_deviance <= limit).argmax())

    def model(self, i: Any = None) -> Model:
        """The fit at a position, which is by default `best`.

        After `refit=True`, the fit at `best` is of all the rows. `params` still has the first one.
        """
        count = len(self.alphas)
        if i is None and self.best is None:
            raise InputError(
                "No rows were held out, so no penalty is best. Pass a position, or fit the path "
                f"with {spelt('cv', 5)}."
            )
        i = self.best if i is None else i
        if not isinstance(i, int | np.integer) or not -count <= i < count:
            raise InputError(f"{i!r} is no position in the path. Pass one from 0 to {count - 1}.")
        return self._refitted if self._refitted and i % count == self.best else self._models[i]

    def summary(self) -> Table:
        """A row for each alpha."""
        columns: dict[str, Any] = {
            "position": range(len(self.alphas)),
            "alpha": self.alphas,
            "nonzero": [int(np.count_nonzero(model.coef)) for model in self._models],
            "r2": [round(model.r2, 10) + 0.0 for model in self._models],
        }
        if self.cv_deviance is not None:
            marks = {
                self.best_1se: "best_1se",
                self.best: "best" + ", best_1se" * (self.best == self.best_1se),
            }
            chosen = [marks.get(k, "") for k in range(len(self.alphas))]
            columns |= {
                "cv_deviance": self.cv_deviance,
                "cv_stderr": self.cv_stderr,
                "chosen": chosen,
            }
        kind = {0: "Ridge", 1: "Lasso"}.get(
            self.l1_ratio, f"Elastic net (l1_ratio={self.l1_ratio:g})"
        )  # type: ignore[call-overload]
        return table_of({}, columns, [f"{kind} path of {fitted_of(self._models[0]).family.title}"])
