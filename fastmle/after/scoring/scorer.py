"""A model as a function of one row, in plain Python."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmle._pickles import restore
from fastmle.after.scoring.lowering import means_of
from fastmle.errors import InputError
from fastmle.expression.arrays import ColumnError
from fastmle.expression.graph import nodes_of
from fastmle.expression.levels import is_missing
from fastmle.expression.scalars import Row, UnseenError, compile_rows
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice
from fastmle.support.remedies import spelt


class Scorer:
    """Call it with a dict of one row's raw columns. It gives the mean, the positive class's
    probability, or a dict of each class's."""

    def __init__(
        self, model: Fitted, offset: Any, exposure: Any, missing: str, unseen: str
    ) -> None:
        require_choice("missing", missing, ("raise", "nan"))
        require_choice("unseen", unseen, ("raise", "nan", "zero"))
        self._arguments, self._missing, self._unseen = (model, offset, exposure), missing, unseen
        means = means_of(model, offset, exposure, unseen)
        self._columns = [expr.value for expr in nodes_of(*means) if expr.op == "column"]
        self._means = compile_rows(means)
        self._classes = None if model.family.has_one_mean else np.asarray(model.classes).tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("scorer", [*self._arguments, self._missing, self._unseen])

    def _why_no_value(self, row: Row) -> InputError:
        remedy = f"or pass {spelt('missing', 'nan')}."
        for name in self._columns:
            if is_missing(value := row[name]):
                return InputError(f"{name!r} is missing. Fill it in, {remedy}")
            if value in (math.inf, -math.inf):
                return InputError(f"{name!r} is {value}, which is no finite number. Correct it.")
        return InputError(f"A term has no value in this row, as with log(0). Correct it, {remedy}")

    def _why_unseen(self, error: UnseenError) -> InputError:
        (name, why), level = error.args
        if name is None:
            return InputError(why[0].upper() + why[1:])
        return InputError(
            f"{name!r}: the level {level!r} was not met in training. Pass "
            f"{spelt('unseen', 'zero')} or {spelt('unseen', 'nan')}."
        )

    def __call__(self, row: Row) -> Any:
        try:
            means = self._means(row)
            if math.isnan(means[0]) and self._missing == "raise":
                raise self._why_no_value(row)
        except KeyError as error:
            raise InputError(f"The row lacks {error}, which the model needs. Add it.") from None
        except (IndexError, TypeError):
            if isinstance(row, Mapping):
                raise
            raise InputError(
                "A scorer takes one row as a dict of its columns. For arrays, use predict."
            ) from None
        except ColumnError as error:
            raise InputError("Column {1!r}: {0}".format(*error.args)) from None
        except UnseenError as error:
            if self._unseen == "raise":
                raise self._why_unseen(error) from None
            means = [math.nan] * len(self._classes or [None])
        return means[0] if self._classes is None else dict(zip(self._classes, means, strict=True))
