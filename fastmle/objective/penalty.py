"""The elastic net, on centred parameters. Its strengths are for a summed loss."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastmle.objective.coordinates import Coordinates


@dataclass(frozen=True)
class Penalty:
    """l1 * |emphasis * sizes * params| + l2 / 2 * |sizes * params|^2, for each predictor.

    To multiply a parameter's penalty by f, its size and its emphasis are each multiplied by √f.
    """

    l1: float = 0.0
    l2: float = 0.0
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(1))  # 0 for the intercept.
    emphasis: np.ndarray = field(default_factory=lambda: np.ones(1))
    has_classes: bool = False  # Whether several predictors are those of a softmax.

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)

    def times(self, share: float) -> "Penalty":
        return replace(self, l1=share * self.l1, l2=share * self.l2) if self else self

    def select(self, chosen: np.ndarray) -> "Penalty":
        places = np.append(0, chosen + 1)
        return (
            replace(self, sizes=self.sizes[places], emphasis=self.emphasis[places])
            if self
            else self
        )

    def _scaled(self, centred: np.ndarray) -> np.ndarray:
        rows = centred.reshape(*centred.shape[:-1], -1, len(self.sizes)) * self.sizes
        # A ridge is least where each column's coefficients sum to 0 over the classes. Measuring
        # from there lets one class be the reference, so that a tiny ridge is not ill-conditioned.
        if self.has_classes and rows.shape[-2] > 1 and not self.l1:
            rows -= rows.mean(axis=-2, keepdims=True)
        return np.asarray(rows)

    def value(self, centred: np.ndarray) -> float:
        if not self:
            return 0.0
        scaled = self._scaled(centred)
        lasso = self.l1 * float((np.abs(scaled) @ self.emphasis).sum()) if self.l1 else 0.0
        return lasso + self.l2 / 2 * float(np.vdot(scaled, scaled)) if self.l2 else lasso

    def at(self, centred: np.ndarray) -> tuple[float, np.ndarray | None]:
        return self.value(centred), self.product(centred, centred)

    def product(self, centred: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
        return self.pull(direction) if self.l2 else None

    def sizes_in(self, coordinates: Coordinates) -> np.ndarray:
        """Give each place's size, for parameters that are scaled but not whitened."""
        sizes = self.sizes if coordinates.scale is None else self.sizes * coordinates.scale
        return np.tile(sizes, coordinates.n_predictors)

    def add_hessian(
        self, centred: np.ndarray, hessian: np.ndarray, coordinates: Coordinates
    ) -> None:
        if not (self.l2 and hessian.size):
            return
        if hessian.ndim == 1:
            hessian += self.l2 * self.sizes_in(coordinates) ** 2
        elif coordinates.whitening is None and coordinates.n_predictors == 1:
            hessian[np.diag_indices(len(hessian))] += (
                self.l2 * self.sizes[coordinates.free_index] ** 2
            )
        else:
            hessian += coordinates.pulled_back(self.pull(coordinates.centred(np.eye(len(hessian)))))

    def pull(self, centred: np.ndarray) -> np.ndarray:
        """The ridge's gradient, which is also its Hessian times a direction."""
        rows = self._scaled(centred)
        rows *= self.l2 * self.sizes
        return rows.reshape(centred.shape)
