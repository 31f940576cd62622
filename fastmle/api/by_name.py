"""An array with a value for each parameter, which also takes their names as indices."""

from typing import Any

import numpy as np

from fastmle.data.formula.calls import nearest
from fastmle.errors import InputError
from fastmle.model.fitted import Fitted


class ByName(np.ndarray):
    """It prints and pickles as a plain array, and its slices and arithmetic give plain ones."""

    __array_priority__ = -1.0  # Beside a plain array, the result is plain.
    # The model names the last axis. No view or copy inherits it, as their values may have moved.
    _model: Fitted | None = None

    @classmethod
    def of(cls, values: np.ndarray, model: Fitted) -> "ByName":
        """The values belong to all its names, or to those of `coef`."""
        named = values.view(cls)
        named._model = model  # noqa: SLF001
        return named

    def _place(self, name: str) -> int:
        if (model := self._model) is None:
            raise InputError(
                f"This array was made from a model's, and has no names. Take [{name!r}] first, or "
                "use model.summary().to_frame()."
            )
        if name not in model.places:
            raise InputError(
                f"The model has no parameter {name!r}.{nearest(name, model.names)} Choose from "
                "model.names. For all of a term's parameters, index with model.terms[term]."
            )
        place = model.places[name] - model.n_intercepts * (self.shape[-1] < len(model.names))
        if not 0 <= place < self.shape[-1]:
            raise InputError(f"`coef` leaves out {name!r}. Use model.params[{name!r}].")
        return place

    def __getitem__(self, key: Any) -> Any:
        plain = np.asarray(self)
        if isinstance(key, str):
            return plain.take(self._place(key), axis=-1)
        if isinstance(key, list | tuple) and key and all(isinstance(name, str) for name in key):
            return plain.take([*map(self._place, key)], axis=-1)
        return plain[key]

    def sort(self, *arguments: Any, **options: Any) -> None:
        super().sort(*arguments, **options)
        self._model = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)
