"""Wald's tests of linear restrictions on one model's parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastmle.errors import InputError, listing
from fastmle.inference.hypothesis import HypothesisTest, from_chi_squared
from fastmle.inference.wald import DeltaMethod
from fastmle.model.fitted import Fitted
from fastmle.support.remedies import spelt


def _independent(rows: np.ndarray) -> np.ndarray:
    """Drop the restrictions that the others imply, and refuse any that contradict each other."""
    from scipy.linalg import qr

    def basis(matrix: np.ndarray) -> np.ndarray:
        matrix = matrix / np.abs(matrix).max(axis=0).clip(1e-300)
        upper, order = qr(matrix.T, mode="r", pivoting=True)
        return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-10)])

    if len(kept := basis(rows[:, :-1])) < len(basis(rows)):
        raise InputError("The restrictions contradict each other. Leave one out.")
    return np.asarray(rows[kept])


def _refusal(model: Fitted, places: np.ndarray) -> InputError:
    """Make the error for a test that touches parameters with no estimate of their own."""
    names = [*dict.fromkeys(model.names[j] for j in places % len(model.names))]
    why = dict.fromkeys(model.aliased, "aliased") | dict.fromkeys(model.separated, "separated")
    cause = why.get(names[0], "at a bound, or pooled")
    remedy = "use anova" if names[0] in model.aliased else "compare two fits with fastmle.lr_test"
    return InputError(
        f"The test touches {listing(names)}, which is {cause}, so Wald's test has no meaning. "
        "Test the other parameters, or "
        f"{'fit again without limits' if model.record.is_limited else remedy}."
    )


@dataclass(frozen=True)
class Wald:
    """Tests of one model. They share the work that reads its whole covariance."""

    model: Fitted

    @cached_property
    def _has_no_errors(self) -> bool:
        return bool(np.isnan(self.model.errors.root).any())

    @cached_property
    def _root(self) -> np.ndarray:
        return self.model.errors.own_root()

    @cached_property
    def _delta(self) -> DeltaMethod:
        return self.model.errors.delta_method()

    @cached_property
    def _is_aliased(self) -> np.ndarray:
        return np.isin(self.model.names, self.model.aliased)

    def test(
        self, rows: np.ndarray, given: np.ndarray | None = None, are_estimable: bool = False
    ) -> HypothesisTest:
        """Test what some restrictions add to those `given`, which they are independent of.

        If they `are_estimable`, they mean the same whichever of some aliased columns is left out.
        """
        model, errors = self.model, self.model.errors
        n_given = 0 if given is None else len(given)
        rows = rows if given is None else np.vstack([given, rows])
        if not len(used := np.flatnonzero(rows[:, :-1].any(axis=0))):
            raise InputError("The hypothesis restricts no parameter. Name one of model.names.")
        if touched := model.smooth_names & {model.names[j] for j in used % len(model.names)}:
            raise InputError(
                f"The test touches {min(touched)!r}. REML chose that smooth's strength from the "
                "same rows, so Wald's test does not hold. Read the band of plot.term, or test "
                "ns(x, df=5)."
            )
        if self._has_no_errors:
            raise InputError(
                "The standard errors are NaN, as the fit did not converge or has no rows to "
                f"spare. Raise {spelt('max_iter')}, or use fewer columns."
            )
        rows, root = rows[:, [*used, -1]], self._root[:, used]
        rows = _independent(rows) if given is None else rows
        if are_estimable:
            root[:, self._is_aliased[used % len(model.names)]] = 0.0
        if len(unknown := used[np.isnan(root).any(axis=0)]):
            raise _refusal(model, unknown)
        if errors.n_clusters and len(rows) >= errors.n_clusters:
            raise InputError(
                f"The test has {len(rows):,} restrictions, but {errors.n_clusters:,} clusters "
                f"can support only {errors.n_clusters - 1:,}. Test fewer at once."
            )
        if errors.unmeasured is not None and (
            np.isnan(self._delta.stderr_of(rows[:, :-1], used, are_averages=False)).any()
        ):
            raise InputError(
                "Nothing in the data measures the error of what is tested, as the fit's warning "
                "says. Test only parameters that have standard errors."
            )
        spread, misses = root @ rows[:, :-1].T, rows @ np.append(model.params.ravel()[used], 1.0)
        sizes = np.linalg.norm(spread, axis=0).clip(1e-300)
        upper = np.asarray(np.linalg.qr(spread / sizes, "r"))
        if len(upper) < len(rows) or np.linalg.svd(upper, compute_uv=False)[-1] < 1e-11:
            raise InputError(
                "The covariance of these restrictions is singular, as when the fit is perfect. "
                "Test fewer at once."
            )
        # Each z value is that of a restriction, given the ones before it.
        z = np.linalg.solve(upper.T, misses / sizes)[n_given:]
        own = spread if errors.doubts is None else np.linalg.qr(spread / sizes)[0][:, n_given:]
        return from_chi_squared(float(z @ z), len(z), errors.joint_freedom(own))
